"""Each verdict of `txrocket explain`, caused."""

import pytest

from tests.support.command import complaint, run, value, values
from txrocket import GiveUp, Message, Retry, Sql, blocking

ORDER = Message("Orders", "x", tag="paid", keys="order-7", properties={"amount": "3"})


def fates():
    return {
        f["group"]: (f["verdict"], f["retries"], f["detail"])
        for f in value("explain order-7")["groups"]
    }


def test_waiting_consumed_filtered_out_and_unknown(rocketmq, running, producer):
    def consumer(group, expression, **options):
        return running(blocking.PushConsumer(None, group, {"Orders": expression}, id, **options))

    consumer("asleep", "*").stop()
    producer.send(Message("Orders", "before"), order_key="")
    producer.send(ORDER, order_key="")
    consumer("quick", "paid", start_from="first")
    consumer("by-tag", "new || refunded")
    consumer("by-sql", Sql("amount > 5"))
    consumer("everyone", "*", broadcast=True)
    rocketmq.wait_until_caught_up("quick")
    found = fates()
    assert found["asleep"] == (
        "waiting",
        0,
        "1 come before it in its queue, and no member is reading",
    )
    assert found["by-tag"] == ("filtered out", 0, "by new || refunded")
    assert found["by-sql"] == ("filtered out", 0, "by amount > 5")
    assert (found["quick"][0], found["everyone"][0]) == ("consumed", "unknown")
    printed = run("explain order-7").out
    assert "Not known: the filter of group asleep" in printed
    assert "Not known: whether a handler saw it" in printed


@pytest.mark.parametrize(("failures", "verdict"), [(2, "consumed"), (3, "dead")])
def test_retries(rocketmq, running, producer, failures, verdict):
    def handle(message):
        if message.retry_count < failures:
            raise ValueError("not yet")

    def consumer():
        return running(
            blocking.PushConsumer(None, "billing", {"Orders": "*"}, handle, max_retries=2)
        )

    first = consumer()
    producer.send(ORDER)
    rocketmq.wait_for_delayed()
    assert fates()["billing"] == ("retrying", 1, "its next try is not due yet")
    first.stop()
    rocketmq.advance(hours=1)
    assert fates()["billing"] == ("retrying", 1, "its next try is in the retry queue")
    consumer()
    rocketmq.wait_for_delayed()
    rocketmq.advance(hours=1)
    rocketmq.wait_until_caught_up("billing")
    assert fates()["billing"][:2] == (verdict, 2)


def test_messages_that_have_not_reached_their_topic(rocketmq, running):
    def states():
        return [(life["state"], life["topic"]) for life in values("explain order-7")]

    producer = running(blocking.Producer(None, check_transaction=lambda _: None))
    with pytest.raises(KeyboardInterrupt), producer.transaction(ORDER):
        raise KeyboardInterrupt
    value("send Orders x --key order-7 --delay-level 18")
    value("send Orders x --key order-7 --delay 5h")
    assert states() == [
        ("in a transaction", "Orders"),
        ("delayed", "Orders"),
        ("delayed", "Orders"),
    ]
    rocketmq.advance(hours=3)
    assert [state for state, _ in states()] == ["given up", "in its topic", "delayed"]


@pytest.mark.rocketmq(settings={"mappedFileSizeCommitLog": 4096})
def test_a_dead_letter_whose_original_has_expired(rocketmq, running, producer):
    producer.send(ORDER)
    for _ in range(3):
        producer.send(Message("Filler", bytes(3000)))
    rocketmq.advance(days=2)
    options = {"max_retries": 0, "start_from": "first"}
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, lambda _: 1 / 0, **options))
    rocketmq.wait_for_dead_letters("billing")
    rocketmq.advance(days=2)
    life = value("explain order-7")
    assert (life["state"], life["topic"], life["groups"][0]["verdict"]) == (
        "expired",
        "Orders",
        "dead",
    )


def test_an_unknown_id_is_a_failure(rocketmq):
    assert "never stored, has expired" in complaint("explain " + "7F" * 16)


def test_a_retry_at_a_time_and_the_reason_for_a_dead_letter(rocketmq, running, producer):
    def handle(message):
        raise GiveUp("the card has expired") if message.retry_count else Retry(after=100)

    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, handle))
    producer.send(ORDER)
    rocketmq.wait_for_delayed()
    assert fates()["billing"] == ("retrying", 1, "its next try is not due yet")
    assert "failed in group billing; retry 1 waits until 20" in run("explain order-7").out
    rocketmq.advance(100)
    rocketmq.wait_for_dead_letters("billing")
    assert "dead letter of group billing: the card has expired" in run("explain order-7").out
    assert "\n  failed: the card has expired" in run("dlq list billing").out
    assert [each["failure"] for each in values("dlq list billing")] == ["the card has expired"]
    run("dlq resend --yes billing")
    assert rocketmq.messages("%RETRY%billing")[-1].failure is None
