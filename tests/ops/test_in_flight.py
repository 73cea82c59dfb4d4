"""What the commands, the console and the test kit make of a group that pops."""

import pytest

from tests.support.command import run, value
from tests.support.console import fetch, running_console, scrape
from txrocket import HandleExpired, Message, Refusal, blocking


@pytest.fixture
def consumer(running):
    running(blocking.Admin()).create_topic("Orders", 1)
    return running(blocking.SimpleConsumer(None, "workers", {"Orders": "*"}, 3600, max_retries=1))


@pytest.fixture
def held(consumer, producer):
    """Of ten messages two are in flight, the five after them are finished, and three are unread."""
    producer.send_batch(Message("Orders", "x", keys=f"order-{n}") for n in range(10))
    messages = consumer.receive(7)
    for message in messages[2:]:
        consumer.ack(message)
    return messages[:2]


def fate(key):
    (only,) = value(f"explain {key}")["groups"]
    return only["verdict"], only["retries"]


def test_lag_counts_finished_messages_as_finished(rocketmq, running, held):
    (lag,) = running(blocking.Admin()).lag("workers", "Orders").values()
    assert (tuple(lag), lag.unread, lag.in_flight) == ((5, 10), 5, 2)
    assert rocketmq.lag("workers") == 5
    total = next(row for row in value("lag workers") if row["topic"] == "Orders")
    assert (total["backlog"], total["in_flight"]) == (5, 2)
    assert "in flight" in run("lag workers").out.lower()


def test_explain(consumer, held):
    consumer.retry(held[1])
    assert [fate(f"order-{n}") for n in (0, 1, 2, 8)] == [
        ("in flight", 0),
        ("retrying", 1),
        ("consumed", 0),
        ("waiting", 0),
    ]


def test_a_reset_says_that_it_takes_them_back_and_does(consumer, held):
    printed = run("group reset workers --topic Orders --to first --yes").out
    assert "replays 5 messages and skips 0, and takes back the 2 in flight" in printed
    with pytest.raises(HandleExpired):
        consumer.ack(held[0])
    assert len(consumer.receive()) == 10


def test_a_reset_counts_them_for_programs_too(held):
    moved = value("group reset workers --topic Orders --to first --yes")
    assert moved == {"replayed": 5, "skipped": 0, "in_flight": 2}


def test_the_console_and_its_metrics(rocketmq, held):
    with running_console(rocketmq.namesrv) as console:
        figure = scrape(console)
        assert "In flight" in fetch(f"{console}/groups/workers").text
    assert figure("rocketmq_consumer_inflight_messages", group="workers", topic="Orders") == 2
    assert figure("rocketmq_group_diff", group="workers", topic="Orders") == 5


def test_an_ack_that_fails_can_be_made_again(rocketmq, consumer, held):
    rocketmq.faults.fail(1, kind="ack")
    with pytest.raises(Refusal):
        consumer.ack(held[0])
    consumer.ack(held[0])
    assert rocketmq.lag("workers") == 4


def test_advance_brings_hidden_messages_back_and_at_last_makes_dead_letters(
    rocketmq, consumer, producer
):
    producer.send(Message("Orders", "poison"))
    consumer.receive()
    rocketmq.advance(minutes=59)
    assert consumer.receive(timeout=0) == []
    rocketmq.advance(minutes=1)
    assert [message.retry_count for message in consumer.receive(timeout=0)] == [1]
    rocketmq.advance(hours=1)
    assert [message.body for message in rocketmq.dead_letters("workers")] == [b"poison"]
    assert fate(rocketmq.messages("Orders")[0].message_id) == ("dead", 1)
