"""Our clients through failovers, on fake time."""

import logging
from itertools import pairwise

import pytest
from twisted.internet.defer import Deferred

from tests.support.logs import no_traceback_logged
from tests.support.world.client_scene import QUEUES, Scene
from tests.support.world.etcd import ETCD_IP
from txrocket import Message, Refusal, SendStatus, TopicNotFound, Unanswered
from txrocket.client import Admin, Producer, PullConsumer, PushConsumer
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

# The longest that acknowledgements or deliveries may stop for.
GAPS_S = {"kill": 1.5, "pause": 5, "partition": 5, "power cut": 5, "switchover": 1.5}

each_fault = pytest.mark.parametrize("fault", GAPS_S)
seeds = pytest.mark.parametrize("seed", range(2))


@pytest.fixture(autouse=True)
def _no_bugs(caplog):
    with no_traceback_logged():
        yield
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


def longest_gap_s(times):
    return max(later - earlier for earlier, later in pairwise(sorted(times)))


def assert_whole_and_in_order(queues, count):
    """A repeat is no disorder, but each message's first copy must follow those before it."""
    firsts = [list(dict.fromkeys(numbers)) for numbers in queues]
    assert firsts == [sorted(numbers) for numbers in firsts]
    assert sorted(number for numbers in firsts for number in numbers) == list(range(count))


@each_fault
@seeds
@pytest.mark.parametrize("proxy_lag_s", [None, 0.3], ids=["direct", "behind a proxy"])
def test_sends_ride_a_failover_out(fault, seed, proxy_lag_s):
    scene = Scene(seed, proxy_lag_s)
    scene.keep_sending(scene.run(Producer))
    scene.advance(seed / 3)
    scene.strike(fault)
    scene.advance(8)
    scene.stop_sending()
    assert scene.failures() == []
    allowed_s = GAPS_S[fault] + (1.5 if proxy_lag_s else 0)
    assert longest_gap_s(at_s for _, at_s, _ in scene.outcomes) <= allowed_s
    assert_whole_and_in_order(stored := scene.stored(), scene.sent)
    assert fault != "switchover" or sum(map(len, stored)) == scene.sent


@seeds
@pytest.mark.parametrize("proxy_lag_s", [None, 0.3], ids=["direct", "behind a proxy"])
def test_a_rolling_restart_fails_no_send_and_waits_for_none_of_our_clients(seed, proxy_lag_s):
    scene, seen = Scene(seed, proxy_lag_s), []
    scene.run(PushConsumer, "billing", {"Orders": "*"}, seen.append, orderly=True)
    idle = scene.run(Producer, topics=["Orders"])
    scene.keep_sending(scene.run(Producer))
    for _ in range(3):
        master = scene.master()
        scene.wait(master.terminate(), timeout_s=5)
        master.start()
        scene.advance(3)
    scene.stop_sending()
    scene.advance(2)
    assert scene.failures() == []
    assert_whole_and_in_order(stored := scene.stored(), scene.sent)
    assert sum(map(len, stored)) == len(seen) == scene.sent
    assert scene.result(idle.send(Message("Orders", "x"))).status is SendStatus.OK


def test_a_producer_leaves_a_former_master_that_passes_its_sends_on():
    scene = Scene()
    producer = scene.run(Producer)
    scene.result(producer.send(Message("Orders", "0")))
    former = scene.strike("switchover")
    scene.result(producer.send(Message("Orders", "1")))
    scene.advance(0.5)
    former.pause()
    scene.advance(3)  # until it is dropped from those in sync
    assert scene.result(producer.send(Message("Orders", "2")), timeout_s=0.3)


def without_a_master(scene):
    for member in scene.replicas():
        scene.network.cut(member.ip, ETCD_IP)
    scene.master().kill()
    scene.advance(0.1)


def test_a_first_send_waits_for_a_master_though_the_route_has_none():
    scene = Scene()
    without_a_master(scene)
    sent = scene.run(Producer).send(Message("Orders", "0"))
    scene.advance(3)
    scene.network.heal()
    assert scene.result(sent).status is SendStatus.OK


def test_a_send_fails_at_its_timeout_and_names_the_cause():
    scene = Scene()
    without_a_master(scene)
    producer, began_s = scene.run(Producer), scene.network.now_s
    with pytest.raises(Unanswered, match="broker-a has no master"):
        scene.result(producer.send(Message("Orders", "0"), timeout=7))
    assert scene.network.now_s - began_s == pytest.approx(7, abs=0.1)


def test_a_send_that_is_cancelled_while_it_waits_is_never_sent():
    scene = Scene()
    without_a_master(scene)
    producer = scene.run(Producer)
    cancelled, kept = (producer.send(Message("Orders", body), order_key=0) for body in "01")
    scene.advance(1)
    cancelled.addErrback(id).cancel()
    scene.network.heal()
    scene.result(kept)
    assert [number for numbers in scene.stored() for number in numbers] == [1]


def test_what_no_other_master_would_take_fails_at_once():
    scene = Scene(autoCreateTopicEnable="false", maxMessageSize=100)
    producer, began_s = scene.run(Producer), scene.network.now_s
    with pytest.raises(TopicNotFound):
        scene.result(producer.send(Message("Unknown", "x")))
    with pytest.raises(Refusal) as refusal:
        scene.result(producer.send(Message("Orders", "x" * 200)))
    assert refusal.value.code == ResponseCode.MESSAGE_ILLEGAL
    assert scene.network.now_s - began_s < 0.3


@each_fault
def test_a_transaction_is_committed_at_the_new_master(fault):
    scene = Scene()
    producer = scene.run(Producer)

    async def transact():
        async with producer.transaction(Message("Orders", "7")):
            await works

    works = Deferred()
    done = Deferred.fromCoroutine(transact())
    scene.advance(1)
    scene.strike(fault)
    works.callback(None)
    scene.result(done, timeout_s=GAPS_S[fault])
    assert [number for numbers in scene.stored() for number in numbers] == [7]


@each_fault
@seeds
@pytest.mark.parametrize("orderly", [False, True], ids=["concurrent", "orderly"])
def test_a_group_reads_on_and_keeps_its_shares(fault, seed, orderly):
    scene, seen = Scene(seed), []

    def member(name):
        def handle(message):
            seen.append((int(message.body), message.queue.id, name, scene.network.now_s))

        return scene.run(PushConsumer, "billing", {"Orders": "*"}, handle, orderly=orderly)

    members = [member(name) for name in "ab"]
    scene.advance(3)
    shares = [each.queues for each in members]
    scene.keep_sending(scene.run(Producer))
    scene.strike(fault)
    scene.advance(10)
    scene.stop_sending()
    scene.advance(2)
    assert [each.queues for each in members] == shares
    assert len({(queue, name) for _, queue, name, _ in seen}) == QUEUES
    stored = scene.stored()
    for queue in range(QUEUES):
        read = [(number, at_s) for number, its, _, at_s in seen if its == queue]
        assert [number for number, _ in read] == stored[queue]
        assert longest_gap_s(at_s for _, at_s in read) <= GAPS_S[fault] + 1
        assert scene.master().client.committed(queue=queue) == len(stored[queue])


@pytest.mark.parametrize("fault", ["pause", "partition"])
def test_an_idle_consumer_finds_the_new_master_without_being_told(fault):
    scene, seen = Scene(notifyConsumerIdsChangedEnable="false"), []
    scene.run(PushConsumer, "billing", {"Orders": "*"}, seen.append)
    scene.advance(3)
    old = scene.strike(fault)
    assert scene.wait_until(lambda: scene.serving() not in (None, old), 6)
    scene.master().client.send()
    assert scene.advance(3.5, until=lambda: seen)


def test_offsets_that_the_new_master_lacks_are_committed_again():
    scene = Scene()
    consumer = scene.run(PullConsumer, "billing", {"Orders": "*"})
    scene.master().client.send_numbered(5)
    scene.advance(1)
    assert len(scene.result(consumer.poll())) == 5
    scene.result(consumer.commit())
    scene.strike("kill")
    scene.advance(1.5)
    assert scene.master().client.committed() == 5


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_consumer_that_stops_during_a_failover_commits_and_unlocks(fault):
    scene, handling = Scene(), Deferred()
    consumer = scene.run(PushConsumer, "billing", {"Orders": "*"}, lambda _: handling, orderly=True)
    scene.master().client.send()
    scene.advance(2)
    scene.strike(fault)
    handling.callback(None)
    scene.result(consumer.stop(), timeout_s=GAPS_S[fault] + 1)
    assert scene.master().client.committed() == 1
    assert not scene.master().core.lock_table.owners


def test_a_member_that_the_new_master_does_not_list_yet_keeps_its_share_for_a_while():
    scene = Scene()
    scene.master().client.join(client_id="a stock client")  # which has greeted no replica
    consumer = scene.run(PushConsumer, "billing", {"Orders": "*"}, id)
    assert len(consumer.queues) == QUEUES / 2
    scene.strike("kill")
    scene.advance(4)
    assert len(consumer.queues) == QUEUES / 2
    scene.advance(3)
    assert len(consumer.queues) == QUEUES


@each_fault
def test_an_admins_change_reaches_the_new_master(fault):
    scene = Scene()
    admin = scene.run(Admin)
    scene.result(admin.brokers())
    if fault == "switchover":  # which is then under way
        scene.master().client.begin(requests.HandOver())
    else:
        scene.strike(fault)
    scene.result(admin.create_topic("Refunds", 3), timeout_s=7)
    scene.advance(1)
    assert scene.master().core.topics.by_name["Refunds"].write_queue_nums == 3
