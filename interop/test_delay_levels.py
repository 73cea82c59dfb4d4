"""Messages sent with a delay level."""

import statistics
import time

from interop.harness.clients import receive
from interop.harness.marks import one_client
from interop.harness.messages import Message
from interop.harness.shared_conf import DELAY_LEVELS_S, delay_ms


def delayed(topic, level):
    return Message(topic, b"level %d" % level, "paid", ("key",), {"DELAY": str(level)})


def test_each_level_waits_its_time_and_reaches_the_queue_it_was_sent_to(java, broker, topic):
    producer = java.producer()
    member = java.listener(topic, "paid")
    ids = [producer.send(delayed(topic, n), broker.queue(topic, 3))["msgId"] for n in (2, 1, 0)]

    records = sorted(receive(member, 3), key=lambda record: record.queue_offset)
    assert [record.message_id for record in records] == ids[::-1]
    assert [record.body for record in records] == [b"level 0", b"level 1", b"level 2"]
    assert {(each.topic, each.queue_id, each.message.keys) for each in records} == {
        (topic, 3, ("key",))
    }
    for level in (1, 2):
        waited_ms = records[level].store_timestamp_ms - records[level].born_timestamp_ms
        assert waited_ms >= delay_ms(level)


@one_client
def test_delivery_is_punctual_and_a_level_beyond_the_last_counts_as_the_last(
    java, kind, topic, queue
):
    producer = java.producer()
    viewer = java.consumer("PullConsumer", topic)
    last = len(DELAY_LEVELS_S)
    due_ms = {}
    for level in [last + 10, *[1, 2] * 10]:
        result = producer.send(delayed(topic, level), queue)
        waiting = viewer.view(result["offsetMsgId"])
        due_ms[result["msgId"]] = waiting.store_timestamp_ms + delay_ms(min(level, last))
        time.sleep(0.03)  # Spreads the due times over any tick that the broker might have.

    records = receive(viewer, len(due_ms))
    lateness_ms = [record.store_timestamp_ms - due_ms.pop(record.message_id) for record in records]
    assert min(lateness_ms) >= 0
    # Apache looks for due messages every 100 ms.
    assert statistics.median(lateness_ms) < {"apache": 500, "txrocket": 50}[kind.name]
