"""Single pulls: their statuses and next offsets, and pulls that the broker holds."""

import statistics

import pytest

from interop.harness.codes import Code, refused_with
from interop.harness.messages import Message, numbered
from interop.harness.waiting import wait_until


@pytest.fixture
def fill(java, broker, topic, queue):
    """Puts messages in the empty first queue, and waits until they can be pulled."""

    def fill(messages):
        producer = java.producer()
        for message in messages:
            producer.send(message, queue)
        wait_until(lambda: broker.max_offset(topic) == len(messages), "the queue to fill")

    return fill


def outcome(result):
    offsets = [record.queue_offset for record in result.get("msgFoundList", [])]
    return result["pullStatus"], offsets, result["nextBeginOffset"]


def test_pulls_from_a_queue_that_was_never_written(java, topic, queue):
    consumer = java.consumer("PullConsumer", topic)
    assert outcome(consumer.pull(queue, 0, 32)) == ("NO_NEW_MSG", [], 0)
    assert outcome(consumer.pull(queue, 3, 32)) == ("OFFSET_ILLEGAL", [], 0)


def test_pulls_within_at_and_past_the_end(java, topic, queue, fill):
    fill(numbered(topic, 5))
    consumer = java.consumer("PullConsumer", topic)
    results = [consumer.pull(queue, offset, 3) for offset in (0, 3, 5, 6)]
    assert [outcome(result) for result in results] == [
        ("FOUND", [0, 1, 2], 3),
        ("FOUND", [3, 4], 5),
        ("NO_NEW_MSG", [], 5),
        ("OFFSET_ILLEGAL", [], 5),
    ]
    assert {(result["minOffset"], result["maxOffset"]) for result in results} == {(0, 5)}


def test_one_pull_returns_at_most_32_messages(java, topic, queue, fill):
    fill(numbered(topic, 40))
    result = java.consumer("PullConsumer", topic).pull(queue, 0, 100)
    assert outcome(result) == ("FOUND", list(range(32)), 32)


def test_a_filtered_pull_moves_past_what_it_scanned(java, topic, queue, fill):
    fill([Message(topic, b"body", tag) for tag in ("new", "paid", "new", "new")])
    consumer = java.consumer("PullConsumer", topic, "paid")
    assert outcome(consumer.pull(queue, 0, 32)) == ("FOUND", [1], 4)
    assert outcome(consumer.pull(queue, 2, 32)) == ("NO_MATCHED_MSG", [], 4)


def test_a_pull_from_a_queue_beyond_the_topic_is_refused(java, broker, topic):
    with refused_with(Code.SYSTEM_ERROR):
        java.consumer("PullConsumer", topic).pull(broker.queue(topic, 4), 0, 32)


def test_a_held_pull_returns_within_50_ms_of_a_send(java, topic, queue):
    producer = java.producer()
    consumer = java.consumer("PullConsumer", topic)
    delays_ms = []
    for offset, message in enumerate(numbered(topic, 7)):
        consumer.startHeldPull(queue, offset)
        assert consumer.awaitHeldPull(100) is None
        producer.send(message, queue)
        answer = consumer.awaitHeldPull(10_000)
        [record] = answer["result"]["msgFoundList"]
        assert record.message == message
        delays_ms.append(answer["returnedAtMs"] - record.born_timestamp_ms)
    assert statistics.median(delays_ms) < 50


def test_only_a_matching_message_wakes_a_held_pull(java, broker, topic, queue):
    producer = java.producer()
    consumer = java.consumer("PullConsumer", topic, "paid")
    consumer.pull(queue, 0, 32)  # Connects, so that the next pull reaches the broker at once.
    consumer.startHeldPull(queue, 0)
    assert consumer.awaitHeldPull(200) is None

    producer.send(Message(topic, b"other queue", "paid"), broker.queue(topic, 1))
    assert consumer.awaitHeldPull(100) is None
    producer.send(Message(topic, b"other tag", "new"), queue)
    producer.send(Message(topic, b"wanted", "paid"), queue)
    assert outcome(consumer.awaitHeldPull(10_000)["result"]) == ("FOUND", [1], 2)


def test_a_held_pull_ends_when_its_time_is_up(java, topic, queue):
    consumer = java.consumer("PullConsumer", topic, brokerSuspendMaxTimeMillis=500)
    consumer.startHeldPull(queue, 0)
    assert consumer.awaitHeldPull(200) is None
    assert outcome(consumer.awaitHeldPull(10_000)["result"]) == ("NO_NEW_MSG", [], 0)
