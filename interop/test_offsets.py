"""Offsets of queues and of groups, and finding a message again by its offset id."""

import time

from interop.harness import probe
from interop.harness.clients import Clients, receive
from interop.harness.messages import Message, contents, numbered
from interop.harness.waiting import wait_until


def test_min_and_max_offsets(java, broker, topic, queue):
    producer = java.producer()
    offsets = [producer.send(message, queue)["queueOffset"] for message in numbered(topic, 3)]
    consumer = java.consumer("PullConsumer", topic)
    receive(consumer, 3)

    assert offsets == [0, 1, 2]
    assert (consumer.minOffset(queue), consumer.maxOffset(queue)) == (0, 3)
    unwritten = broker.queue(topic, 1)
    assert (consumer.minOffset(unwritten), consumer.maxOffset(unwritten)) == (0, 0)


def test_offsets_by_time(java, kind, topic, queue):
    producer = java.producer()
    for message in numbered(topic, 3):
        producer.send(message, queue)
        time.sleep(0.05)  # Sets the store times apart.
    consumer = java.consumer("PullConsumer", topic)
    times_ms = [record.store_timestamp_ms for record in receive(consumer, 3)]

    assert consumer.earliestStoreTimeMs(queue) == times_ms[0]
    assert consumer.offsetAt(queue, times_ms[0] - 60_000) == 0
    assert [consumer.offsetAt(queue, time_ms) for time_ms in times_ms] == [0, 1, 2]
    assert [consumer.offsetAt(queue, time_ms - 1) for time_ms in times_ms] == [0, 1, 2]
    # Apache gives the nearest message even if it is earlier; txrocket never does.
    just_after = {"apache": [0, 1, 2], "txrocket": [1, 2, 3]}[kind.name]
    assert [consumer.offsetAt(queue, time_ms + 1) for time_ms in times_ms] == just_after


def test_view_by_offset_id(java, topic):
    messages = [*numbered(topic, 2), Message(topic, b"compressible " * 1000, "标签")]
    producer = java.producer()
    ids = [producer.send(message)["offsetMsgId"] for message in messages]
    ids += producer.sendBatch(messages)["offsetMsgId"].split(",")
    consumer = java.consumer("PullConsumer", topic)
    assert [consumer.view(offset_id).message for offset_id in ids] == messages * 2


def test_a_committed_offset_belongs_to_one_group_and_queue(java, broker, topic, queue, group):
    producer = java.producer()
    for message in numbered(topic, 5):
        producer.send(message, queue)
    writer = java.consumer("PullConsumer", topic, group=group)
    reader = java.consumer("PullConsumer", topic, group=group)

    writer.commit(queue, 4)
    assert reader.committed(queue) == 4
    assert reader.committed(broker.queue(topic, 1)) == 0
    assert java.consumer("PullConsumer", topic).committed(queue) == 0
    writer.commit(queue, 2)
    assert reader.committed(queue) == 2


def test_a_group_resumes_where_its_last_member_stopped(driver, namesrv, broker, topic, group):
    def backlog():
        return sum(
            broker.max_offset(topic, queue_id)
            - probe.committed_offset(broker.address, group, topic, queue_id)
            for queue_id in range(4)
        )

    for start in (0, 8):
        messages = numbered(topic, 8, start)
        with Clients(driver, namesrv.address) as java:
            java.producer().sendAsync(messages)
            member = java.consumer(
                "PushConsumer", topic, group=group, awaitTerminationMillisWhenShutdown=5000
            )
            assert contents(receive(member, 8)) == messages
        wait_until(lambda: backlog() == 0, "the commits that the member made as it stopped")
