"""Transactions, timers, linger and statistics, in each style."""

import runpy
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from txrocket import (
    InvalidArgument,
    Message,
    ProducerStats,
    Refusal,
    TransactionConflict,
    Unanswered,
    blocking,
)

MESSAGE = Message("Orders", "placed")


def due_in(minutes, body="due"):
    due = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(minutes=minutes)
    return Message("Orders", body, deliver_at=due)


def bodies(rocketmq):
    return [message.body for message in rocketmq.messages("Orders")]


def checker(style, rocketmq, check):
    return style.start("Producer", rocketmq.namesrv, check_transaction=check, topics=["Orders"])


def test_a_producer_does_not_decide_against_its_own_open_block(rocketmq, style):
    asked = []
    producer = checker(style, rocketmq, lambda message: bool(asked.append(message)))
    with producer.transaction(MESSAGE):
        rocketmq.advance(minutes=3)
        assert len(rocketmq.requests(37)) == 3
    assert (bodies(rocketmq), asked) == ([b"placed"], [])


@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("ends_well", [True, False])
def test_a_block_raises_if_another_producer_decided_otherwise(rocketmq, style, verdict, ends_well):
    producer, raised = style.start("Producer", rocketmq.namesrv), None
    checker(style, rocketmq, lambda _: verdict)
    try:
        with producer.transaction(MESSAGE) as half:
            rocketmq.advance(minutes=3)
            if not ends_well:
                raise KeyError
    except (KeyError, TransactionConflict) as error:
        raised = error
    if verdict == ends_well:
        assert not isinstance(raised, TransactionConflict)
    else:
        assert (raised.message_id, raised.is_committed) == (half.message_id, verdict)
    assert bodies(rocketmq) == [b"placed"] * verdict


def test_a_block_that_outlasts_all_checks_raises(rocketmq, style):
    producer = checker(style, rocketmq, lambda _: True)
    with pytest.raises(TransactionConflict, match="given up"), producer.transaction(MESSAGE):
        rocketmq.advance(minutes=20)
    assert bodies(rocketmq) == []


def test_the_example_saves_no_order_whose_message_another_process_has_dropped(rocketmq, tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/transaction.py")

    class SlowShop(example["Shop"]):
        def save(self, order, message_id):
            if order == "slow to begin":
                rocketmq.advance(minutes=3)
            super().save(order, message_id)
            rocketmq.advance(minutes=3)

    shop = SlowShop(tmp_path / "shop.db")
    with (
        closing(sqlite3.connect(shop.path)) as database,
        blocking.Producer(check_transaction=shop.was_committed, topics="Orders"),
        blocking.Producer() as producer,
    ):
        database.executescript(example["SCHEMA"])
        shop.place(producer, "slow-to-end")
        with pytest.raises(sqlite3.IntegrityError), producer.transaction(MESSAGE) as half:
            shop.save("slow to begin", half.message_id)
        assert database.execute("select id from orders").fetchall() == [("slow-to-end",)]
    assert [message.keys for message in rocketmq.messages("Orders")] == [("slow-to-end",)]


@pytest.mark.rocketmq(brokers=2)
def test_timers_are_listed_and_cancelled_on_any_broker(rocketmq, style):
    producer, admin = (
        style.start(name, rocketmq.namesrv, namespace="shop") for name in ("Producer", "Admin")
    )
    style.start("Producer", rocketmq.namesrv).send(due_in(1, "of no namespace"))
    queues = producer.queues("Orders")
    messages = [due_in(minutes, str(minutes)) for minutes in (30, 20, 10)]
    sent = [producer.send(m, queue=queues[n]) for m, n in zip(messages, (0, -1, 0), strict=True)]
    assert [(due_at, m.topic, m.message_id) for due_at, m in admin.timers()] == [
        (m.deliver_at, "Orders", result.message_id)
        for m, result in zip(messages, sent, strict=True)
    ][::-1]
    assert (len(admin.timers("Orders", limit=2)), admin.timers("Other")) == (2, [])
    for client, result in ((producer, sent[1]), (admin, sent[0])):
        assert [client.cancel_timer("Orders", result.message_id) for _ in "12"] == [True, False]
    rocketmq.advance(hours=1)
    assert [message.body for message in rocketmq.messages("shop%Orders")] == [b"10"]
    assert producer.cancel_timer("Orders", sent[2].message_id) is False


@pytest.mark.rocketmq(brokers=2)
def test_a_timer_on_a_broker_that_is_down_is_not_reported_as_gone(rocketmq):
    with blocking.Producer(timeout=0.3) as producer:
        queues = producer.queues("Orders")
        up, down = (producer.send(due_in(5), queue=queues[n]) for n in (0, -1))
        with rocketmq.faults.broker_down(down.queue.broker):
            assert producer.cancel_timer("Orders", up.message_id)
            with pytest.raises(Unanswered, match="connect"):
                producer.cancel_timer("Orders", down.message_id)
        assert producer.cancel_timer("Orders", down.message_id)


def test_a_transaction_can_carry_a_timer(rocketmq, style):
    producer = style.start("Producer", rocketmq.namesrv)
    with producer.transaction(due_in(10, "kept")):
        rocketmq.advance(minutes=4)
    with producer.transaction(due_in(5, "cancelled")) as half:
        assert not producer.cancel_timer("Orders", half.message_id)
    with pytest.raises(KeyError), producer.transaction(due_in(5, "rolled back")):
        raise KeyError
    assert producer.cancel_timer("Orders", half.message_id)
    rocketmq.advance(minutes=5)
    assert bodies(rocketmq) == []
    rocketmq.advance(minutes=2)
    assert bodies(rocketmq) == [b"kept"]


def test_linger_gathers_the_sends_of_many_callers(rocketmq, style):
    producer = style.start("Producer", rocketmq.namesrv, linger=60, timeout=600)
    producer.queues("Orders")
    with ThreadPoolExecutor(8) as threads:
        sends = {n: threads.submit(producer.send, Message("Orders", n)) for n in "01234567"}
        while producer.stats().in_flight < 8:
            assert not any(each.done() for each in sends.values())
        producer.stop()
    stored = {m.message_id: m.body.decode() for m in rocketmq.messages("Orders")}
    assert {each.result().message_id: n for n, each in sends.items()} == stored
    assert len(rocketmq.requests("send")) == 1
    with pytest.raises(InvalidArgument, match="linger"):
        style.start("Producer", rocketmq.namesrv, linger=-1)


def test_statistics_and_health_from_before_the_start_to_after_the_stop(rocketmq, style):
    producer = style.make("Producer", rocketmq.namesrv)
    real = producer.real  # so they are read from another thread than the style's
    assert (real.stats(), bool(real.health)) == (ProducerStats(), False)
    producer.start()
    producer.send_batch([MESSAGE] * 2)
    producer.send_oneway(MESSAGE)
    producer.send(MESSAGE, queue=producer.queues("Orders")[0])
    with rocketmq.faults.fail_sends(4):
        with pytest.raises(Refusal):
            producer.send(MESSAGE)
        producer.send(MESSAGE)
    assert (real.health.is_healthy, real.health.problems) == (True, ())
    producer.stop()
    stats = real.stats()
    assert stats == ProducerStats(5, 30, 1, 8, 3, 0, stats.send_seconds)
    assert stats.send_seconds > 0
    assert not real.health
    assert "stopped" in real.health.problems[0]
