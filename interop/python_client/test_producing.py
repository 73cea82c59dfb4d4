"""Open transactions, timers, linger and outages, in each style."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from interop.harness.clients import unique_name
from interop.harness.waiting import wait_until
from interop.python_client.inbox import bodies_of, numbered
from txrocket import (
    Message,
    NotSupported,
    Refusal,
    SendStatus,
    TopicUnavailable,
    blocking,
)
from txrocket.client.threaded.shortcut import STREAK


def due_in(topic, seconds, body):
    return Message(topic, body, deliver_at=datetime.now(timezone.utc) + timedelta(seconds=seconds))


def test_a_block_that_outlasts_a_check_is_delivered(address, listen, topic, style):
    inbox, asked, shop = listen(), [], unique_name("shop")
    producer = style.start(
        "Producer",
        address,
        shop,
        check_transaction=lambda message: bool(asked.append(message.body)),
    )
    with producer.transaction(Message(topic, "slow")):
        # A later transaction is checked no sooner than this one.
        with (
            blocking.Producer(address, shop) as other,
            pytest.raises(KeyboardInterrupt),
            other.transaction(Message(topic, "left")),
        ):
            raise KeyboardInterrupt
        wait_until(lambda: asked, "a check")
    assert (inbox.bodies(1), set(asked)) == ([b"slow"], {b"left"})


def test_timers_are_cancelled_or_refused(kind, address, listen, topic, style):
    producer, admin = style.start("Producer", address), style.start("Admin", address)
    if kind.name == "apache":
        for refused in (
            lambda: producer.cancel_timer(topic, "0A"),
            lambda: admin.cancel_timer(topic, "0A"),
            admin.timers,
            producer.transaction(due_in(topic, 5, "never")).__enter__,
        ):
            with pytest.raises(NotSupported, match="no timers"):
                refused()
        assert producer.stats().requests == 0
        return
    inbox, kept = listen(), due_in(topic, 1.5, "kept")
    with producer.transaction(due_in(topic, 600, "cancelled")) as half:
        pass
    assert [timer.message.message_id for timer in admin.timers(topic)] == [half.message_id]
    assert producer.cancel_timer(topic, half.message_id)
    assert not admin.cancel_timer(topic, half.message_id)
    with producer.transaction(kept):
        pass
    assert inbox.wait_for(1)[0].stored_at >= kept.deliver_at - timedelta(milliseconds=1)
    assert admin.timers(topic) == []


def test_gathered_messages_keep_their_fields_and_receipts(address, listen, topic, style):
    inbox, producer = listen(), style.start("Producer", address, linger=0.2)
    producer.queues(topic)
    messages = [Message(topic, n, tag=n, keys=n, properties={"é": n}) for n in "01234567"]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(producer.send, messages))
    got = {m.message_id: m for m in inbox.wait_for(8)}
    for n, result in zip("01234567", results, strict=True):
        its = got[result.message_id]
        assert (its.body, its.tag, its.keys, its.properties) == (n.encode(), n, (n,), {"é": n})
        assert result[2:] == (its.offset_message_id, its.queue, its.queue_offset)
    assert producer.stats().requests < producer.stats().sent_messages == 8


def test_a_blocking_thread_sends_by_itself(producer, listen, topic):
    inbox, messages = listen(), numbered(topic, 20 * STREAK)
    results = [producer.send(message) for message in messages]
    assert producer._shortcut._tally.sent
    got = {(m.body, m.offset_message_id, m.queue_offset) for m in inbox.wait_for(len(messages))}
    assert got == {
        (body, result.offset_message_id, result.queue_offset)
        for body, result in zip(bodies_of(messages), results, strict=True)
    }


def test_sends_outlast_a_restart_and_a_refused_neighbour(lab, kind, running):
    namesrv = lab.namesrv(kind)
    broker = lab.broker(kind, namesrv, maxMessageSize=2000)
    broker.create_topic("Orders", 1)
    used, new = (running(blocking.Producer(namesrv.address, timeout=60, linger=0.3)) for _ in "12")
    used.queues("Orders")
    with ThreadPoolExecutor(3) as threads:
        bodies = b"small", os.urandom(3000), b"small too"
        sends = [threads.submit(used.send, Message("Orders", body)) for body in bodies]
        assert [type(send.exception()) for send in sends] == [type(None), Refusal, type(None)]

        broker.stop()
        with pytest.raises(TopicUnavailable):
            new.send(Message("Orders", "x"), timeout=0.5)
        sends = [threads.submit(each.send, Message("Orders", "x")) for each in (used, new)]
        wait_until(lambda: not used.health, "the broker to be missed")
        broker.start()
        assert [send.result().status for send in sends] == [SendStatus.OK] * 2
    assert used.health
    assert new.health
