"""A group's progress as the admin tools show it, and moving it."""

import time

import pytest

from interop.harness import probe
from interop.harness.clients import Clients, receive, unique_name
from interop.harness.codes import Code, refused_with
from interop.harness.marks import one_client
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until

pytestmark = one_client

THE_END = -1
AN_HOUR_MS = 3_600_000


@pytest.fixture
def topic(broker):
    name = unique_name("topic")
    broker.create_topic(name, queues=1)
    return name


@pytest.fixture
def records(java, topic):
    """Five stored messages, no two with the same store time."""
    producer = java.producer()
    for message in numbered(topic, 5):
        producer.send(message)
        time.sleep(0.02)
    return receive(java.consumer("PullConsumer", topic), 5)


@pytest.fixture
def committed(broker, topic, group):
    return lambda: probe.committed_offset(broker.address, group, topic, 0)


def test_progress_shows_the_end_of_a_queue_and_the_place_of_the_group(
    java, admin, broker, topic, queue, group, records
):
    java.consumer("PullConsumer", topic, group=group).commit(queue, 3)
    broker.create_topic(f"%RETRY%{group}", queues=1)  # The tools find the brokers by its route.
    [progress] = admin.examineConsumeStats(group, topic)["offsetTable"].values()
    assert progress == {
        "brokerOffset": 5,
        "consumerOffset": 3,
        "lastTimestamp": records[2].store_timestamp_ms,
    }


def test_resetting_a_group_that_is_offline(
    driver, admin, kind, namesrv, topic, group, records, committed
):
    with Clients(driver, namesrv.address) as java:
        receive(java.listener(topic, group=group), 5)
        wait_until(lambda: committed() == 5, "the group to commit")
    third_ms = records[2].store_timestamp_ms
    with refused_with(Code.CONSUMER_NOT_ONLINE):
        admin.resetOffsetByTimestamp(topic, group, third_ms, True)

    def offset_after_reset_to(time_ms):
        admin.resetOffsetNew(group, topic, time_ms)
        return committed()

    assert offset_after_reset_to(0) == 0
    assert offset_after_reset_to(THE_END) == 5
    # Apache leaves the last message to be consumed again.
    assert offset_after_reset_to(third_ms + AN_HOUR_MS) == {"apache": 4, "txrocket": 5}[kind.name]
    assert offset_after_reset_to(third_ms) == 2
    with Clients(driver, namesrv.address) as java:
        assert contents(receive(java.listener(topic, group=group), 3)) == contents(records[2:])


def test_resetting_a_group_that_never_consumed(admin, topic, group, records, committed):
    admin.resetOffsetByTimestampOld(group, topic, records[3].store_timestamp_ms, True)
    assert committed() == 3


def test_resetting_a_group_that_is_online(java, admin, topic, group, records, committed):
    member = java.listener(topic, group=group)
    receive(member, 5)
    wait_until(lambda: committed() == 5, "the group to commit")

    offsets = admin.resetOffsetByTimestamp(topic, group, records[2].store_timestamp_ms, True)
    assert list(offsets.values()) == [2]
    # The client rests for 10 s before it goes back.
    assert contents(receive(member, 3)) == contents(records[2:])
