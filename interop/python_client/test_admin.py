"""The admin client."""

from datetime import datetime, timedelta, timezone

import pytest

from interop.harness.clients import unique_name
from interop.harness.waiting import wait_until
from interop.python_client.inbox import bodies_of, numbered
from txrocket import Message, TopicNotFound


def test_brokers_topics_and_groups(manager, broker, group):
    assert [(b.name, b.addresses) for b in manager.brokers()] == [("broker-a", {0: broker.address})]
    manager.create_topic(topic := unique_name("made"), 3)
    broker.wait_for_route(topic)
    assert topic in manager.topics()
    assert [queue.id for queue in manager.queues(topic)] == [0, 1, 2]
    manager.delete_topic(topic)
    with pytest.raises(TopicNotFound):
        manager.queues(topic)

    manager.create_group(group)
    assert group in manager.groups()
    manager.delete_group(group)
    assert group not in manager.groups()


def test_offsets_lag_members_and_resets(manager, producer, listen, topic, group):
    inbox = listen()
    queue = producer.send_batch(numbered(topic, 5))[0].queue
    assert manager.offsets(topic)[queue] == range(5)
    assert [member.client_id for member in manager.members(group)] == [inbox.consumer.client_id]
    wait_until(lambda: manager.lag(group).get(queue) == (5, 5), "no lag")

    manager.reset_offsets(group, topic, "first")
    assert inbox.bodies(10) == sorted(bodies_of(numbered(topic, 5)) * 2)
    inbox.consumer.stop()
    wait_until(lambda: not manager.members(group), "the member to leave")
    manager.reset_offsets(group, topic, "first")
    assert manager.lag(group)[queue].unread == 5


def test_messages_by_id_key_and_time(manager, producer, topic):
    before = datetime.now(timezone.utc) - timedelta(seconds=1)
    sent = producer.send(Message(topic, "wanted", keys="Aa"))
    producer.send(Message(topic, "same hash", keys="BB"))
    wait_until(lambda: manager.messages_by_key(topic, "BB"), "the index")
    assert bodies_of(manager.messages_by_key(topic, "Aa")) == [b"wanted"]
    assert manager.message(topic, sent.message_id).body == b"wanted"
    assert manager.message(topic, sent.offset_message_id).body == b"wanted"
    assert manager.message(topic, "nothing") is None
    assert set(bodies_of(manager.messages_by_time(topic, before))) == {b"wanted", b"same hash"}
