"""A producer and brokers that are away for a while, on fake time."""

import pytest
from twisted.internet.defer import Deferred

from tests.support.world.masters import Masters
from tests.support.world.replica_set import CLIENT_IP
from txrocket import (
    InvalidArgument,
    Message,
    Refusal,
    SendResult,
    TopicNotFound,
    TopicUnavailable,
    Unanswered,
)
from txrocket.client import Admin, Producer
from txrocket.remoting.errors import Unreachable, Untrusted
from txrocket.wire.codes import ResponseCode

MESSAGE = Message("Orders", "x")

with_and_without_linger = pytest.mark.parametrize("linger", [None, 0.005])


def brokers_of(outcomes):
    return {result.queue.broker for result, _ in outcomes}


@with_and_without_linger
@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("knows_the_route", [True, False])
def test_sends_wait_in_order_while_the_only_broker_is_away(how, knows_the_route, linger):
    scene = Masters(queues=1)
    producer, (broker,) = scene.run(Producer, linger=linger), scene.members
    if knows_the_route:
        scene.result(producer.queues("Orders"))
    broker.stop(retires=False) if how == "stop" else broker.kill()
    outcomes = []
    for number in range(60):
        if number == 40:
            assert not any(outcomes)
            assert not producer.health
            scene.bring_up(broker)
        outcomes.append(scene.begin(producer.send(Message("Orders", str(number)))))
        scene.advance(0.05)
    scene.advance(1)
    assert [result.queue_offset for result, _ in outcomes] == list(range(60))
    assert (producer.health.is_healthy, producer.health.problems) == (True, ())


@with_and_without_linger
def test_a_frozen_master_is_avoided_until_a_probe_finds_it_back(linger):
    scene = Masters(2)
    producer = scene.run(Producer, linger=linger)
    assert brokers_of(scene.send_for(producer, 1)) == {"a", "b"}
    scene.members[0].pause()
    caught = scene.send_for(producer, 4)
    spared = scene.send_for(producer, 20)
    assert brokers_of(caught + spared) == {"b"}
    assert max(took_s for _, took_s in spared) < 0.2
    assert producer.health
    assert producer.health.problems[0].startswith("broker a is away")
    scene.members[0].resume()
    scene.advance(3)
    assert producer.health.problems == ()
    assert brokers_of(scene.send_for(producer, 1)) == {"a", "b"}


@with_and_without_linger
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_no_send_fails_while_two_masters_are_restarted_in_turn(how, linger):
    scene, outcomes = Masters(2), []
    producer = scene.run(Producer, linger=linger)
    for turn in range(6):
        outcomes += scene.send_for(producer, 0.2 + turn / 3)
        broker = scene.members[turn % 2]
        broker.stop(retires=False) if how == "stop" else broker.kill()
        outcomes += scene.send_for(producer, 1.5)
        scene.bring_up(broker)
    scene.advance(3)
    assert {type(result) for result, _ in outcomes} == {SendResult}
    assert max(took_s for _, took_s in outcomes) < 1
    assert brokers_of(scene.send_for(producer, 1)) == {"a", "b"}


def test_an_idle_producer_is_healthy_again_when_its_broker_is_back():
    scene = Masters()
    producer = scene.run(Producer, timeout=1)
    scene.result(producer.send(MESSAGE))
    scene.members[0].kill()
    with pytest.raises(Unanswered):
        scene.result(producer.send(MESSAGE))
    scene.advance(100)
    assert producer.health.problems[0] == "every broker of topic Orders is away"
    scene.bring_up(scene.members[0])
    assert scene.advance(3, until=lambda: producer.health)


def test_a_topic_whose_master_is_down_is_unavailable_and_not_unknown():
    scene = Masters(autoCreateTopicEnable="false")
    producer, admin = scene.run(Producer, timeout=3), scene.run(Admin)
    with pytest.raises(TopicNotFound) as unknown:
        scene.result(producer.send(Message("Misspelt", "x")), timeout_s=0.5)
    assert (unknown.type, unknown.value.retriable) == (TopicNotFound, False)
    scene.members[0].stop(retires=False)
    for asking in (producer.send(MESSAGE), admin.queues("Orders")):
        with pytest.raises(TopicNotFound, match="unavailable") as down:
            scene.result(asking, timeout_s=3.1)
        assert (down.type, down.value.retriable) == (TopicUnavailable, True)


@with_and_without_linger
def test_a_send_that_was_stored_unanswered_says_so_though_the_last_attempt_did_not_connect(linger):
    scene = Masters(queues=1)
    producer, (broker,) = scene.run(Producer, timeout=2, linger=linger), scene.members
    scene.result(producer.send(MESSAGE))
    lookup = broker.core.store.lookup
    outcome = scene.begin(producer.send(Message("Orders", "stored")))
    assert scene.advance(1, until=lambda: lookup.written_end_of("Orders", 0) == 2)
    scene.network.cut(broker.ip, CLIENT_IP)
    broker.kill()
    scene.network.heal()
    scene.advance(3)
    assert type(outcome[0]) is not Unreachable
    assert isinstance(outcome[0], Unanswered)
    assert "may have been stored" in str(outcome[0])
    with pytest.raises(Unreachable) as unsent:
        scene.result(producer.send(MESSAGE))
    assert "stored" not in str(unsent.value)
    scene.bring_up(broker)
    assert scene.bodies() == ["x", "stored"]


def test_a_decision_waits_for_the_only_broker_to_restart():
    scene, works = Masters(queues=1), Deferred()
    producer = scene.run(Producer)

    async def transact():
        async with producer.transaction(MESSAGE):
            await works

    done = Deferred.fromCoroutine(transact())
    scene.advance(1)
    scene.members[0].stop(retires=False)
    works.callback(None)
    scene.advance(2)
    scene.bring_up(scene.members[0])
    scene.result(done, timeout_s=2)
    assert scene.bodies() == ["x"]


@pytest.mark.parametrize(
    ("error", "is_retriable"),
    [
        (InvalidArgument(), False),
        (Unreachable(), True),
        (Untrusted(), False),
        (Refusal(ResponseCode.SYSTEM_BUSY, ""), True),
        (Refusal(ResponseCode.SERVICE_NOT_AVAILABLE, ""), True),
        (Refusal(ResponseCode.FLUSH_SLAVE_TIMEOUT, ""), True),
        (Refusal(ResponseCode.MESSAGE_ILLEGAL, ""), False),
        (Refusal(ResponseCode.NO_PERMISSION, ""), False),
    ],
)
def test_an_error_says_whether_it_is_worth_retrying(error, is_retriable):
    assert error.retriable is is_retriable
