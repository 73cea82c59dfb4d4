"""What a pop gets."""

import pytest

from tests.support.broker import Rig, bodies
from tests.support.popping import bodies_of, jobs_in, pop_request
from txrocket.wire import fastjson, pop_requests, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ALL_QUEUES, PopCode, ResponseCode


def test_workers_share_one_queue_and_each_message_is_hidden_from_the_rest(rig, client):
    sent = client.send_numbered(10)
    shares = [bodies_of(rig.connect().pop(3)) for _ in range(5)]
    assert shares == [sent[:3], sent[3:6], sent[6:9], sent[9:], []]
    assert bodies_of(client.pop(group="others")) == sent


def test_queues_take_turns_and_one_pop_can_span_them(client):
    for queue in range(3):
        client.send_numbered(3, queue=queue)
    assert [client.pop(1)[0].place for _ in range(4)] == [(0, 0), (1, 0), (2, 0), (0, 1)]
    fields = client.ok(pop_request(4)).fields
    assert fields["startOffsetInfo"] == "0 1 1;0 2 1"
    assert (fields["msgOffsetInfo"], fields["restNum"]) == ("0 1 1,2;0 2 1,2", "1")


def test_a_pop_of_one_queue_leaves_the_others(client):
    client.send(b"zero")
    client.send(b"one", queue=1)
    assert bodies_of(client.pop_all(queue=1)) == [b"one"]


def test_a_group_that_starts_at_the_end_misses_nothing_sent_after_its_first_pop():
    client = Rig(accessMessageInMemoryMaxRatio=0).client
    client.send_numbered(3)
    assert client.pop(init_mode=1) == []
    client.create_topic(reads=8)
    for queue in (0, 1, 7):
        client.send(b"new", queue=queue)
    assert bodies_of(client.pop_all(init_mode=1)) == [b"new"] * 3


@pytest.mark.parametrize(("kind", "expression"), [("TAG", "paid"), ("SQL92", "n = 1 OR n = 4")])
def test_what_a_filter_passes_over_is_finished(kind, expression):
    client = Rig(enablePropertyFilter="true").client
    for n in range(6):
        client.send(b"%d" % n, TAGS="paid" if n in (1, 4) else "new", n=str(n))
    jobs = client.pop(exp_type=kind, exp=expression)
    assert [job.place for job in jobs] == [(0, 1), (0, 4)]
    assert client.committed(group="workers") == 1
    client.ack(*jobs)
    assert client.committed(group="workers") == 6


def test_a_waiting_pop_reads_past_any_number_that_its_filter_passes_over(rig, client, monkeypatch):
    monkeypatch.setattr("txrocket.store.lookup.MAX_SCANNED_ENTRIES", 10)
    client.send_numbered(100, TAGS="new")
    client.send(b"wanted", TAGS="paid")
    assert bodies_of(client.pop(exp="paid", wait_s=20)) == [b"wanted"]


def test_an_answer_keeps_to_the_size_of_a_pull_but_has_one_message_at_least():
    client = Rig(maxTransferBytesOnMessageInMemory=5000).client
    for queue, size in enumerate((2000, 2000, 9000)):
        client.send_numbered(2, size=size, queue=queue)
    assert [len(client.pop()) for _ in range(5)] == [2, 2, 1, 1, 0]


def test_a_handle_that_came_with_a_message_is_taken_off(client):
    client.send(b"passed on", POP_CK="0 1 2 3 0 broker-b 0 0", other="kept")
    (job,) = client.pop()
    assert (job.body, job.record.properties["other"]) == (b"passed on", "kept")
    assert "POP_CK" not in job.record.properties


def test_a_peek_shows_what_a_pop_would_get_and_hides_nothing(rig, client):
    sent = client.send_numbered(4)
    client.pop(1, hidden_s=1)
    client.pop(1)
    rig.advance(2)
    peek = pop_requests.Peek("Orders", ALL_QUEUES, "workers")
    assert bodies(client.ok(peek)) == bodies_of(client.pop()) == [sent[0], *sent[2:]]
    assert client.call(peek).code == ResponseCode.PULL_NOT_FOUND


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"count": 33}, PopCode.INVALID_PARAMETER, "up to 32 messages"),
        ({"count": -1}, PopCode.INVALID_PARAMETER, "up to 32 messages"),
        ({"queue": 4}, PopCode.INVALID_PARAMETER, "no queue 4"),
        ({"hidden_s": 0}, PopCode.INVALID_PARAMETER, "not for 0 ms"),
        ({"hidden_s": 8 * 86400}, PopCode.INVALID_PARAMETER, "7 days"),
        ({"topic": "Nothing"}, ResponseCode.TOPIC_NOT_EXIST, "Nothing"),
        ({"group": "stopped"}, ResponseCode.NO_PERMISSION, "switched off"),
        ({"exp_type": "SQL92", "exp": "a >"}, ResponseCode.SUBSCRIPTION_PARSE_FAILED, ""),
    ],
)
def test_a_wrong_pop_is_refused_and_hides_nothing(fields, code, cause):
    client = Rig(enablePropertyFilter="true").client
    client.create_topic()
    client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("stopped", consume_enable=False)))
    client.send()
    reply = client.call(pop_request(**fields))
    assert (reply.code, cause in reply.remark) == (code, True), reply.remark
    assert len(client.pop()) == 1


def test_pops_that_read_the_disk_at_once_do_not_get_the_same_message():
    rig = Rig(accessMessageInMemoryMaxRatio=0)
    sent = rig.client.send_numbered(6)
    rig = rig.restarted()
    rig.client.pop(0)
    rig.machine.readers.is_held = True
    waiting = [rig.client.begin(pop_request(2)) for _ in range(3)]
    rig.settle()
    rig.machine.readers.is_held = False
    assert sorted(job.body for at in waiting for job in jobs_in(rig.client.reply(at))) == sent


class TestOrderly:
    def test_a_queue_has_one_batch_out_at_a_time(self, client):
        sent = client.send_numbered(4)
        client.send(b"other queue", queue=1)
        first, second = client.pop(2, order=True)
        assert bodies_of(client.pop_all(order=True)) == [b"other queue"]
        waiting = client.begin(pop_request(order=True, wait_s=20))
        client.ack(first)
        assert client.reply(waiting) is None
        client.ack(second)
        assert bodies_of(jobs_in(client.reply(waiting))) == sent[2:]

    def test_what_is_not_acknowledged_comes_first_and_is_counted(self, rig, client):
        sent = client.send_numbered(3)
        client.ack(client.pop(2, hidden_s=5, order=True)[0])
        rig.advance(6)
        reply = client.ok(pop_request(order=True))
        assert bodies(reply) == sent[1:]
        assert (reply.fields["orderCountInfo"], reply.fields["reviveQid"]) == ("0 qo0%1 1", "999")

    def test_an_attempt_whose_answer_was_lost_gets_its_batch_again(self, client):
        sent = client.send_numbered(3)
        client.pop(2, order=True, attempt_id="one")
        assert client.pop(order=True, attempt_id="two") == []
        again = client.pop(2, order=True, attempt_id="one")
        assert [(job.body, job.retries) for job in again] == [(sent[0], 0), (sent[1], 0)]
        client.ack(*again)
