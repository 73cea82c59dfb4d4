"""What `advance` ages, and what it leaves on real time."""

from datetime import datetime, timedelta, timezone

import pytest

from txrocket import InvalidArgument, Message, blocking


def bodies(messages):
    return [message.body for message in messages]


def later(**span):
    return datetime.now(timezone.utc) + timedelta(**span)


def leave_open(producer, body):
    with pytest.raises(KeyboardInterrupt), producer.transaction(Message("Orders", body)):
        raise KeyboardInterrupt


def test_only_what_was_held_is_aged(rocketmq, producer):
    producer.send(Message("Orders", "level", delay_level=18))
    producer.send(Message("Orders", "timer", deliver_at=later(hours=3)))
    rocketmq.advance(hours=1.5)
    producer.send(Message("Orders", "younger level", delay_level=18))
    producer.send(Message("Orders", "younger timer", deliver_at=later(hours=2.5)))
    assert (rocketmq.messages("Orders"), len(rocketmq.delayed())) == ([], 4)
    rocketmq.advance(minutes=30)
    assert bodies(rocketmq.messages("Orders")) == [b"level"]
    rocketmq.advance(3600)
    assert bodies(rocketmq.messages("Orders")) == [b"level", b"timer"]
    assert bodies(rocketmq.delayed()) == [b"younger level", b"younger timer"]
    assert all(message.stored_at < later(seconds=1) for message in rocketmq.messages("Orders"))


@pytest.mark.rocketmq(brokers=2)
def test_it_returns_only_when_all_of_a_large_backlog_is_delivered(rocketmq, producer):
    for n in range(600):
        producer.send_oneway(Message("Orders", "x", delay_level=17))
        producer.send_oneway(Message("Orders", "x", deliver_at=later(minutes=30, seconds=-n)))
    rocketmq.wait_for_delayed(1200, timeout=60)
    rocketmq.advance(hours=1)
    assert (len(rocketmq.messages("Orders")), rocketmq.delayed()) == (1200, [])


def test_a_message_that_always_fails_has_16_retries_and_is_dead(rocketmq, running, producer):
    def fail(message):
        retry_counts.append(message.retry_count)
        raise ValueError("out of stock")

    retry_counts = []
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, fail))
    producer.send(Message("Orders", "poison"))
    for _ in range(16):
        assert [message.topic for message in rocketmq.wait_for_delayed()] == ["Orders"]
        rocketmq.advance(hours=2)
    assert bodies(rocketmq.wait_for_dead_letters("billing")) == [b"poison"]
    assert retry_counts == list(range(17))


def test_a_transaction_is_checked_each_minute_until_it_is_decided(rocketmq, running):
    verdicts = [None, None, True]
    producer = running(blocking.Producer(None, check_transaction=lambda _: verdicts.pop(0)))
    leave_open(producer, "slow")
    rocketmq.advance(minutes=2)
    assert (verdicts, rocketmq.messages("Orders")) == ([True], [])
    rocketmq.advance(hours=1)
    assert bodies(rocketmq.messages("Orders")) == [b"slow"]


def test_a_transaction_that_stays_unknown_is_given_up_after_15_checks(rocketmq, running):
    checks = []
    leave_open(running(blocking.Producer(None, check_transaction=checks.append)), "lost")
    rocketmq.advance(hours=1)
    assert len(checks) == 15
    assert bodies(rocketmq.messages("TRANS_CHECK_MAX_TIME_TOPIC")) == [b"lost"]


def test_a_producer_that_does_not_answer_is_not_given_up_on(rocketmq, producer):
    leave_open(producer, "unanswered")
    rocketmq.advance(hours=1)
    assert rocketmq.messages("TRANS_CHECK_MAX_TIME_TOPIC") == []
    assert "Open transactions: 1" in rocketmq.report()


def test_messages_expire_but_a_distant_timer_keeps_its_time(rocketmq, producer):
    producer.send(Message("Orders", "old"))
    producer.send(Message("Orders", "timer", deliver_at=later(days=10)))
    rocketmq.advance(days=2)
    assert bodies(rocketmq.messages("Orders")) == [b"old"]
    rocketmq.advance(days=2)
    assert rocketmq.messages("Orders") == []
    rocketmq.advance(days=5)
    assert rocketmq.messages("Orders") == []
    rocketmq.advance(days=1)
    producer.send(Message("Orders", "new"))
    assert bodies(rocketmq.messages("Orders")) == [b"timer", b"new"]


def test_clients_their_locks_and_the_registration_live_on(rocketmq, running, producer):
    seen = []
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, seen.append, orderly=True))
    rocketmq.advance(days=30)
    assert len(running(blocking.Admin()).members("billing")) == 1
    producer.send(Message("Orders", "still"))
    rocketmq.wait_until_caught_up("billing")
    assert bodies(seen) == [b"still"]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_time_goes_only_forward(rocketmq, seconds):
    with pytest.raises(InvalidArgument, match="only forward"):
        rocketmq.advance(seconds)
