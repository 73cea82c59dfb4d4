"""Finding messages by key, unique key, id and time, and finding their traces."""

import time

from interop.harness.clients import receive
from interop.harness.driver import JavaError
from interop.harness.marks import clients, one_client
from interop.harness.messages import Message, contents, numbered
from interop.harness.waiting import now_ms, wait_until

TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC"
FOREVER_MS = 2**62


def find(consumer, key, max_count=32, from_ms=0, until_ms=FOREVER_MS):
    try:
        return consumer.findByKey(key, max_count, from_ms, until_ms)
    except JavaError as error:
        if "no message" not in str(error):
            raise
        return []


def wait_for_index(consumer, key, count=1):
    wait_until(lambda: len(find(consumer, key)) == count, f"{key} to be indexed")


def test_by_each_key_of_a_message_within_its_topic(java, broker, topic):
    messages = numbered(topic, 3)
    broker.create_topic(f"{topic}-other")
    producer = java.producer()
    producer.sendAsync(numbered(f"{topic}-other", 3))
    producer.sendBatch(messages)
    consumer = java.consumer("PullConsumer", topic)
    wait_for_index(consumer, "shop", 3)

    assert contents(find(consumer, "shop")) == messages
    assert contents(find(consumer, "order-1")) == [messages[1]]
    assert contents(find(consumer, "shop", max_count=2)) == messages[1:]
    assert find(consumer, "order-3") == []


def test_by_unique_key_and_by_offset_id(java, admin, topic):
    messages = numbered(topic, 3)
    producer = java.producer()
    results = [producer.send(message) for message in messages]
    wait_for_index(java.consumer("PullConsumer", topic), "shop", 3)

    for message, result in zip(messages, results, strict=True):
        found = admin.queryMessageByUniqKey(topic, result["msgId"], 32, 0, FOREVER_MS)
        assert contents(found["messageList"]) == [message]
        assert admin.viewMessage(result["offsetMsgId"]).message == message


@one_client
def test_by_key_within_a_span_of_time(java, topic):
    earlier, later = numbered(topic, 2)
    producer = java.producer()
    producer.send(earlier)
    between_ms = now_ms() + 50
    time.sleep(1.2)  # The index keeps whole seconds.
    producer.send(later)
    consumer = java.consumer("PullConsumer", topic)
    wait_for_index(consumer, "shop", 2)

    assert contents(find(consumer, "shop", until_ms=between_ms)) == [earlier]
    assert contents(find(consumer, "shop", from_ms=between_ms)) == [later]
    assert find(consumer, "shop", from_ms=now_ms() + 60_000) == []


@one_client
def test_keys_with_equal_hashes(java, kind, topic):
    wanted, colliding = (Message(topic, key.encode(), keys=(key,)) for key in ("Aa", "BB"))
    producer = java.producer()
    producer.send(wanted)
    producer.send(colliding)
    consumer = java.consumer("PullConsumer", topic)
    wait_for_index(consumer, "BB")

    # Apache fills the one place with the newer message, which the client then throws away.
    expected = {"apache": [], "txrocket": [wanted]}[kind.name]
    assert contents(find(consumer, "Aa", max_count=1)) == expected


def trace_steps(java, message_id, names):
    """Wait for the named steps of a message's trace, and return the fields of each."""
    tracer = java.consumer("PullConsumer", TRACE_TOPIC)

    def all_steps():
        text = "".join(record.body.decode() for record in find(tracer, message_id))
        entries = [entry.split("\x01") for entry in text.split("\x02") if message_id in entry]
        steps = {name: set(fields) for name, *fields in entries}
        return [steps[name] for name in names] if set(names) <= set(steps) else None

    return wait_until(all_steps, f"the trace steps {names}")


def test_the_trace_of_a_send_is_found_by_its_id(java, broker, topic):
    sent = java.producer(traced=True).send(Message(topic, b"hello", "paid", ("key",)))
    [published] = trace_steps(java, sent["msgId"], ["Pub"])
    assert {topic, "paid", "key", broker.address, sent["offsetMsgId"]} <= published


# A 5.x consumer traces only messages stored with MSG_REGION, which 4.x brokers do not add.
@clients("4.9.7", "4.7.1")
def test_the_trace_of_a_consumption_is_found_by_its_id(java, topic, group):
    sent = java.producer().send(Message(topic, b"hello", keys=("key",)))
    receive(java.listener(topic, group=group, traced=True), 1)
    before, after = trace_steps(java, sent["msgId"], ["SubBefore", "SubAfter"])
    assert {group, "key"} <= before
    assert {"true", "key"} <= after
