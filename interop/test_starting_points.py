"""Where a new group starts to read."""

import math
import time

import pytest

from interop.harness.clients import Clients, receive, unique_name
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until


@pytest.fixture(scope="module")
def cold_broker(shared_lab, kind):
    """A broker that counts no message as in memory, and so lets each new group choose."""
    namesrv = shared_lab.namesrv(kind)
    broker = shared_lab.broker(kind, namesrv, accessMessageInMemoryMaxRatio=0)
    yield broker
    shared_lab.end(broker, namesrv)


def test_a_new_group_starts_from_first_last_or_a_time(driver, cold_broker):
    topic = unique_name("topic")
    cold_broker.create_topic(topic, queues=1)
    old, recent, new = numbered(topic, 3)
    with Clients(driver, cold_broker.namesrvs[0].address) as java:
        producer = java.producer()
        producer.send(old)
        # Clients give whole seconds, and Apache takes the message nearest to the time.
        between_s = math.ceil(time.time() + 0.7)
        time.sleep(between_s - time.time() + 0.01)
        producer.send(recent)
        wait_until(lambda: cold_broker.max_offset(topic) == 2, "the queue to fill")

        between = time.strftime("%Y%m%d%H%M%S", time.localtime(between_s))
        expected = {"FIRST_OFFSET": [old, recent, new], "TIMESTAMP": [recent, new]}
        expected["LAST_OFFSET"] = [new]
        members = {
            start: java.listener(
                topic, consumeFromWhere=f"CONSUME_FROM_{start}", consumeTimestamp=between
            )
            for start in expected
        }
        wait_until(lambda: all(each.share() for each in members.values()), "all to have started")
        producer.send(new)
        assert {
            start: contents(receive(members[start], len(messages)))
            for start, messages in expected.items()
        } == expected


def test_from_last_replays_a_queue_that_is_still_in_memory(java, topic):
    messages = numbered(topic, 8)
    java.producer().sendAsync(messages)
    member = java.listener(topic, consumeFromWhere="CONSUME_FROM_LAST_OFFSET")
    assert contents(receive(member, 8)) == messages
