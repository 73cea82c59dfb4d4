"""Handles, messages that return, and dead letters."""

import errno

import pytest
from msgspec.structs import replace

from tests.support.disk import os_error
from tests.support.popping import VOID, batch_ack, bodies_of, jobs_in, pop_request
from txrocket.wire import fastjson, pop_requests, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import PopCode, ResponseCode
from txrocket.wire.names import POP_NOTES_TOPIC
from txrocket.wire.pop import RefusedAcks

DEAD = "%DLQ%workers"


def allow_retries(client, count):
    client.ok(
        requests.UpdateGroup(), fastjson.encode(GroupConfig("workers", retry_max_times=count))
    )


def test_one_slow_job_brings_back_none_of_those_finished_after_it(rig, client):
    client.send_numbered(100)
    slow, *quick = client.pop_all()
    client.ack(*quick)
    rig.advance(31)
    assert [(job.body, job.retries) for job in client.pop_all()] == [(slow.body, 1)]


def test_a_message_returns_on_time_to_a_pop_that_waits(rig, client):
    client.send()
    client.pop(hidden_s=7)
    waiting = client.begin(pop_request(wait_s=20))
    rig.advance(6.99)
    assert client.reply(waiting) is None
    rig.advance(0.02)
    assert [job.retries for job in jobs_in(client.reply(waiting))] == [1]


@pytest.mark.parametrize("seconds", [2, 100])
def test_the_invisible_time_can_be_changed_either_way(rig, client, seconds):
    client.send()
    client.hide(client.pop()[0], seconds)
    rig.advance(seconds - 0.01)
    assert client.pop() == []
    rig.advance(0.02)
    assert [job.retries for job in client.pop()] == [1]


@pytest.mark.parametrize(("untried", "retries"), [(False, 1), (True, 0)])
def test_a_message_can_be_given_back_at_once(client, untried, retries):
    client.send()
    client.hide(client.pop()[0], 0, untried=untried)
    assert [job.retries for job in client.pop()] == [retries]


def used(rig, job):
    rig.client.ack(job)


def expired(rig, job):
    rig.advance(30)


def changed(rig, job):
    rig.client.hide(job, 60)


def popped_again(rig, job):
    rig.client.hide(job, 0)
    rig.client.pop()


@pytest.mark.parametrize(
    ("make_void", "cause", "comes_again"),
    [
        (used, "not in flight", False),
        (expired, "invisible time is over", True),
        (changed, "has replaced it", True),
        (popped_again, "has replaced it", True),
    ],
)
def test_a_void_handle_is_refused_with_the_cause(rig, client, make_void, cause, comes_again):
    client.send()
    (job,) = client.pop()
    make_void(rig, job)
    for request in (job.ack(), job.change(500)):
        reply = client.call(request)
        assert (reply.code, cause in reply.remark) == (VOID, True), reply.remark
    rig.advance(61)
    assert len(client.pop()) == comes_again


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"topic": "Nothing"}, ResponseCode.TOPIC_NOT_EXIST),
        ({"queue_id": 99}, ResponseCode.MESSAGE_ILLEGAL),
        ({"offset": 5}, VOID),
        ({"consumer_group": "others"}, VOID),
        ({"extra_info": "nonsense"}, ResponseCode.SYSTEM_ERROR),
    ],
)
def test_a_wrong_ack_is_refused(client, fields, code):
    client.send()
    (job,) = client.pop()
    assert client.call(replace(job.ack(), **fields)).code == code
    client.ack(job)


def test_acks_that_arrive_together_each_get_their_own_answer(rig, client):
    client.send_numbered(6)
    jobs = [*client.pop(3), *client.pop(3)]
    client.hide(jobs[1], 10)
    acks = [job.ack() for job in (*reversed(jobs[1:]), jobs[4])]
    acks.append(replace(jobs[0].ack(), extra_info="nonsense"))
    opaques, frames = zip(*map(client.frame, acks), strict=True)
    client.connection.dataReceived(b"".join(frames))
    assert [client.reply(opaque).code for opaque in opaques] == [0, 0, 0, 0, VOID, VOID, 1]
    rig.advance(31)
    assert bodies_of(client.pop_all()) == [b"0", b"1"]


def test_a_batch_ack_takes_the_good_handles_and_names_the_void(rig, client):
    client.send_numbered(20)
    client.send(b"other queue", queue=1)
    jobs = client.pop_all()
    client.hide(jobs[3], 10)
    reply = client.call(*batch_ack(jobs[1:]))
    assert (reply.code, fastjson.decode(reply.body, RefusedAcks).refused) == (VOID, [[3], []])
    rig.advance(31)
    assert bodies_of(client.pop_all()) == [b"0", b"3"]


@pytest.mark.parametrize("body", [b'{"acks":[]}', b"{}", b"[", b'{"acks":[{"b":"!"}]}'])
def test_a_batch_ack_of_nothing_is_no_success(client, body):
    reply = client.call(pop_requests.BatchAck(), body)
    assert reply.code in (PopCode.INVALID_PARAMETER, ResponseCode.SYSTEM_ERROR)


@pytest.mark.parametrize(("fields", "tries"), [({}, 3), ({"max_reconsume_times": 0}, 1)])
def test_after_the_last_retry_it_is_a_dead_letter(rig, client, fields, tries):
    allow_retries(client, 2)
    receipt = client.send(b"poison", TAGS="paid", UNIQ_KEY="ID1")
    for retries in range(tries):
        assert [job.retries for job in client.pop(hidden_s=1, **fields)] == [retries]
        rig.advance(1.1)
    assert client.pop() == []
    (dead,) = client.read_all(DEAD)
    assert (dead.body, dead.reconsume_times) == (b"poison", tries)
    assert dead.properties.items() >= {
        ("UNIQ_KEY", "ID1"),
        ("TAGS", "paid"),
        ("RETRY_TOPIC", "Orders"),
        ("ORIGIN_MESSAGE_ID", receipt.fields["msgId"]),
    }
    assert client.committed(group="workers") == 1


def test_time_without_a_consumer_uses_up_no_retries(rig, client):
    allow_retries(client, 2)
    client.send()
    client.pop(hidden_s=1)
    rig.advance(60)
    assert [job.retries for job in client.pop()] == [1]


def test_a_dead_letter_that_meets_a_full_disk_is_stored_later(rig, client):
    def full(operation, path):
        if operation == "write" and path.parent.name == "commitlog":
            raise os_error(errno.ENOSPC)

    client.send(b"poison")
    client.pop(hidden_s=1, max_reconsume_times=0)
    rig.disk.before = full
    rig.advance(5)
    assert client.committed(group="workers") == 0
    rig.disk.mend()
    rig.advance(15)
    assert client.bodies(DEAD) == [b"poison"]


def test_one_that_cannot_be_a_dead_letter_goes_on_returning(rig, client, log):
    client.send(b"poison", padding="p" * 32_720)
    client.pop(hidden_s=1, max_reconsume_times=0)
    rig.advance(2)
    assert bodies_of(client.pop()) == [b"poison"]
    assert "goes on returning" in log.lines("warn")[-1]


def test_pops_and_acks_share_a_note_whatever_their_number(rig, client):
    client.send_numbered(200)
    jobs = client.pop_all()
    rig.advance(1)
    client.ack(*jobs)
    rig.advance(60)
    notes = rig.core.store.lookup.records_now((POP_NOTES_TOPIC, 0), 0)
    assert [len(note.body) < 400 for note in notes] == [True, True]
