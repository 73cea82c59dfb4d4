"""Blocking sends that the calling thread makes itself."""

import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import CAN_FORK, press_ctrl_c
from txrocket import Message, Refusal, SendStatus, Unanswered, blocking
from txrocket.client.threaded import shortcut
from txrocket.wire.codes import ResponseCode

MESSAGE = Message("Orders", "x")


@pytest.fixture(autouse=True)
def _no_pause_is_too_long(monkeypatch):
    monkeypatch.setattr(shortcut, "GAP_S", math.inf)
    monkeypatch.setattr(shortcut, "_IDLE_S", 3600)


def taken(producer):
    return producer._shortcut._tally.requests


def warm_up(producer):
    for _ in range(shortcut.STREAK + 1):
        producer.send(MESSAGE)
    assert taken(producer) == 1
    return producer


@pytest.fixture
def producer(rocketmq):
    with blocking.Producer(rocketmq.namesrv) as started:
        yield warm_up(started)


def copies(rocketmq, body):
    return [m for m in rocketmq.messages("Orders") if m.body == body]


@pytest.mark.rocketmq(brokers=2)
def test_it_sends_what_the_reactor_would(rocketmq, producer):
    queues, large = producer.queues("Orders"), b"large" * 1000
    assert sorted(producer.send(MESSAGE).queue for _ in queues) == queues
    result = producer.send(Message("Orders", large, tag="paid", keys="7"), queue=queues[-1])
    (got,) = copies(rocketmq, large)
    assert result[1:] == (got.message_id, got.offset_message_id, got.queue, got.queue_offset)
    assert (got.tag, got.keys, got.queue) == ("paid", ("7",), queues[-1])
    assert taken(producer) == len(queues) + 2
    assert producer.stats().sent_messages == len(rocketmq.messages("Orders"))


def test_the_reactor_takes_over_after_any_failure(rocketmq, producer):
    faults = rocketmq.faults
    for number, fault in enumerate(
        [
            lambda: faults.fail_sends(2),
            lambda: faults.drop_connections(1, kind="send"),
            lambda: faults.disconnect(),
        ]
    ):
        before = taken(producer)
        while taken(producer) == before:
            keyed = producer.send(MESSAGE, order_key="7")
        fault()
        assert producer.send(Message("Orders", str(number)), order_key="7").queue == keyed.queue
        assert len(copies(rocketmq, b"%d" % number)) == 1
    assert (producer.stats().failed_messages, producer.stats().in_flight) == (0, 0)


def test_its_attempt_counts_as_one_of_the_three(rocketmq, producer):
    with rocketmq.faults.fail_sends() as fault, pytest.raises(Refusal):
        producer.send(MESSAGE)
    assert (fault.hits, taken(producer), producer.stats().failed_messages) == (3, 2, 1)


def test_a_status_short_of_ok_is_passed_on_and_not_sent_again(rocketmq, producer):
    rocketmq.faults.fail_sends(1, code=ResponseCode.FLUSH_DISK_TIMEOUT)
    assert producer.send(Message("Orders", "once")).status is SendStatus.FLUSH_DISK_TIMEOUT
    assert (len(copies(rocketmq, b"once")), taken(producer)) == (1, 2)


def test_a_send_that_is_never_answered_times_out(rocketmq, producer):
    with rocketmq.faults.drop_replies(), pytest.raises(Unanswered, match="may have been stored"):
        producer.send(Message("Orders", "once"), timeout=0.35)
    assert (len(copies(rocketmq, b"once")), taken(producer)) == (1, 2)


def test_it_never_overtakes_a_one_way_send(producer):
    producer.send_oneway(MESSAGE)
    producer.send(MESSAGE)
    assert taken(producer) == 1
    producer.send(MESSAGE)
    assert taken(producer) == 2


def test_other_threads_go_on_meanwhile_and_a_stop_waits_for_it(rocketmq, producer):
    fault = rocketmq.faults.add_latency(0.3, 1, kind="send")
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(producer.send, Message("Orders", "slow"))
        while not (fault.hits or slow.done()):
            rocketmq.messages("Orders")
        producer.send(MESSAGE)
        producer.stop()
        assert len(copies(rocketmq, b"slow")) == 1
    assert slow.result().status is SendStatus.OK


def test_an_interrupted_send_leaves_no_answer_for_the_next(rocketmq, producer):
    def interrupt():
        while not fault.hits:
            rocketmq.messages("Orders")
        press_ctrl_c()

    fault = rocketmq.faults.drop_replies(1)
    with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt):
        thread.submit(interrupt), producer.send(MESSAGE)
    result = producer.send(Message("Orders", "next"))
    assert result.queue_offset == copies(rocketmq, b"next")[0].queue_offset
    assert (producer.stats().failed_messages, producer.stats().in_flight) == (1, 0)


@pytest.mark.rocketmq(replicas=3)
@pytest.mark.parametrize("fault", ["switch_over", "kill_master"])
def test_it_follows_a_new_master(rocketmq, producer, fault):
    getattr(rocketmq, fault)()
    for number in range(40):
        producer.send(Message("Orders", f"after {number:02}"), order_key="7")
    after = [m.body for m in rocketmq.messages("Orders") if m.body != b"x"]
    assert after == [b"after %02d" % number for number in range(40)]


@pytest.mark.rocketmq(replicas=3)
def test_it_leaves_a_silent_master_that_has_been_replaced(rocketmq, producer, monkeypatch):
    monkeypatch.setattr(shortcut, "SILENCE_S", 0)
    fault = rocketmq.faults.drop_replies(1)
    with ThreadPoolExecutor(1) as thread:
        unanswered = thread.submit(producer.send, MESSAGE, timeout=20)
        while not (fault.hits or unanswered.done()):
            rocketmq.messages("Orders")
        rocketmq.switch_over()
    assert (unanswered.result().status, taken(producer)) == (SendStatus.OK, 2)


def test_its_socket_is_closed_when_sends_pause(producer, monkeypatch):
    (line,) = (its := producer._shortcut)._lines.values()
    monkeypatch.setattr(shortcut, "_IDLE_S", 0)
    its._close_if_idle(its._lines)
    producer.send(MESSAGE)
    assert (line.socket.fileno(), taken(producer)) == (-1, 1)


@pytest.mark.skipif(not CAN_FORK, reason="Windows has no fork")
def test_a_forked_child_leaves_the_parents_socket_alone(rocketmq, producer):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
        child = os.fork()
    if not child:
        try:
            producer.send(Message("Orders", "child"))
            os._exit(taken(producer) + abs(producer.stats().sent_messages - 1))
        finally:
            os._exit(9)
    assert os.waitpid(child, 0)[1] == 0
    producer.send(MESSAGE)
    assert (taken(producer), producer.stats().retries, len(copies(rocketmq, b"child"))) == (2, 0, 1)
