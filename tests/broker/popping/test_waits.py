"""Long polling, and the bounds on what is in flight."""

import pytest

from tests.support.broker import Rig
from tests.support.popping import bodies_of, jobs_in, pop_request
from txrocket.broker.popping import pops, waits
from txrocket.wire import pop_requests, requests
from txrocket.wire.codes import ALL_QUEUES, PopCode

PLACE = "Orders", ALL_QUEUES, "workers"


@pytest.fixture(autouse=True)
def _topic(client):
    client.create_topic()
    client.pop()


def answered(client, waiting):
    return [reply for reply in map(client.reply, waiting) if reply]


def test_a_message_wakes_one_of_many_pops(client, monkeypatch):
    def counted(*arguments):
        reads.append(arguments)
        return take(*arguments)

    reads, take = [], pops.Pops._take
    monkeypatch.setattr(pops.Pops, "_take", counted)
    waiting = [client.begin(pop_request(wait_s=20)) for _ in range(100)]
    assert client.ok(pop_requests.GetPollingInfo(*PLACE)).fields["pollingNum"] == "100"
    reads.clear()
    client.send(queue=3)
    assert len(jobs_in(client.reply(waiting[0]))) == 1
    assert (answered(client, waiting), len(reads)) == ([], 1)


def test_a_burst_wakes_as_many_as_it_can_feed(rig, client):
    waiting = [client.begin(pop_request(2, wait_s=20)) for _ in range(10)]
    rig.settle()
    for _ in range(7):
        client.begin(requests.SendV2("shop", "Orders", 0), b"job")
    assert sorted(len(jobs_in(reply)) for reply in answered(client, waiting)) == [1, 2, 2, 2]


def test_each_group_gets_the_message(client):
    waiting = [client.begin(pop_request(wait_s=20, group=group)) for group in "ab"]
    assert answered(client, waiting) == []
    client.send()
    assert len(answered(client, waiting)) == 2


def test_a_pop_waits_its_time_by_the_brokers_clock(rig, client):
    waiting = client.begin(pop_request(wait_s=15, born_time=1))
    rig.advance(14.9)
    assert client.reply(waiting) is None
    rig.advance(1.1)
    assert client.reply(waiting).code == PopCode.POLLING_TIMEOUT


def test_a_pop_whose_client_has_gone_takes_nothing(rig, client):
    (gone := rig.connect()).begin(pop_request(wait_s=20))
    waiting = client.begin(pop_request(wait_s=20))
    rig.settle()
    gone.hang_up()
    client.send()
    assert len(jobs_in(client.reply(waiting))) == 1


def test_a_full_line_refuses_the_next(client, monkeypatch):
    monkeypatch.setattr(waits, "MAX_LINE", 2)
    waiting = [client.begin(pop_request(wait_s=20)) for _ in range(3)]
    assert [reply.code for reply in answered(client, waiting)] == [PopCode.POLLING_FULL]
    assert client.ok(pop_requests.Notification(*PLACE, 1000)).fields["pollingFull"] == "true"


def test_a_notification_tells_one_and_then_the_next_if_nobody_pops(rig, client):
    waiting = [client.begin(pop_requests.Notification(*PLACE, 20_000)) for _ in range(3)]
    client.send()
    assert [reply.fields["hasMsg"] for reply in answered(client, waiting)] == ["true"]
    rig.advance(1.5 * waits.HEAD_START_S)
    assert len(answered(client, waiting)) == 1
    assert len(client.pop()) == 1
    rig.advance(21)
    assert [reply.fields["hasMsg"] for reply in answered(client, waiting)] == ["false"]


def test_a_pop_at_the_groups_bound_waits_for_an_ack():
    client = Rig(maxInFlightPerGroup=5).client
    sent = client.send_numbered(8)
    jobs = client.pop_all()
    waiting = client.begin(pop_request(wait_s=20))
    assert (len(jobs), len(client.pop(group="others")), client.reply(waiting)) == (5, 5, None)
    client.ack(jobs[2])
    assert bodies_of(jobs_in(client.reply(waiting))) == [sent[5]]


def test_a_group_at_its_bound_still_gets_those_that_return():
    rig = Rig(maxInFlightPerGroup=2)
    sent = rig.client.send_numbered(3)
    rig.client.pop(hidden_s=1)
    rig.advance(2)
    assert bodies_of(rig.client.pop_all()) == sent[:2]


def test_room_under_the_brokers_bound_goes_to_another_group():
    client = Rig(maxInFlight=3).client
    client.send_numbered(3)
    jobs = client.pop()
    waiting = client.begin(pop_request(wait_s=20, group="others"))
    assert client.reply(waiting) is None
    client.ack(jobs[0])
    assert len(jobs_in(client.reply(waiting))) == 1


def test_a_stop_answers_the_pops_that_wait(rig, client):
    waiting = client.begin(pop_request(wait_s=20))
    rig.settle()
    rig.stop()
    assert client.reply(waiting).code == PopCode.POLLING_TIMEOUT
