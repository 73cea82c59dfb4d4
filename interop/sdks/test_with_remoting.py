"""The SDKs and the remoting clients, Java's 4.9.7 and ours, read each other's messages."""

from dataclasses import replace

import pytest

from interop.harness import messages as java_messages
from interop.harness.clients import Clients, receive, unique_name
from interop.harness.waiting import wait_until
from interop.sdks.drivers import SdkError
from interop.sdks.messages import full
from txrocket import Message, blocking

# The remoting clients compress a body of over 4 KiB.
BODIES = {"plain": b"\x00\xff order", "compressed": b"order " * 2000}


@pytest.fixture
def java(tools, cluster):
    with Clients(tools, cluster.namesrv) as clients:
        yield clients


@pytest.mark.parametrize("name", BODIES)
def test_an_sdk_reads_the_remoting_clients(sdk, cluster, java, name):
    draft = full(cluster.topic("NORMAL", queues=1), BODIES[name])
    topic, body, keys = draft.topic, draft.body, tuple(draft.keys)
    by_java = java_messages.Message(topic, body, draft.tag, keys, draft.properties)
    ids = [java.producer().send(by_java)["msgId"]]
    with blocking.Producer(cluster.namesrv) as producer:
        by_ours = Message(topic, body, tag=draft.tag, keys=keys, properties=draft.properties)
        ids.append(producer.send(by_ours).message_id)
    records = receive(java.consumer("PullConsumer", topic), 2)
    assert [record.store_size < len(body) for record in records] == [name == "compressed"] * 2

    consumer = sdk.simple_consumer(topic)
    if cluster.is_apache and sdk.language == "node" and name == "compressed":
        # Apache labels zlib as gzip, and only this SDK takes it at its word.
        with pytest.raises(SdkError, match="incorrect header check"):
            consumer.receive(2)
        return
    views = consumer.receive(2)
    assert [view.as_sent() for view in views] == [draft, draft]
    assert [view.message_id for view in views] == ids
    assert [view.born_ms for view in views] == [record.born_timestamp_ms for record in records]
    assert not any(view.is_corrupt for view in views)


def test_the_remoting_clients_read_an_sdk(sdk, cluster, java):
    plain = full(cluster.topic(queues=1))
    drafts = [plain, replace(plain, body=BODIES["compressed"], message_group="order-1")]
    topic, producer = plain.topic, sdk.producer(plain.topic)
    ids = [producer.send(draft)["message_id"] for draft in drafts]

    records = receive(java.consumer("PullConsumer", topic), 2)
    assert [record.properties.get("__SHARDINGKEY") for record in records] == [None, "order-1"]
    ours = []
    wanted = cluster.namesrv, unique_name("group"), {topic: "paid"}
    with blocking.PullConsumer(*wanted, start_from="first") as consumer:
        wait_until(lambda: ours.extend(consumer.poll(1)) or len(ours) >= 2, "two messages")

    for read in (records, ours):
        assert [each.message_id for each in read] == ids
    for read in ([record.message for record in records], ours):
        for draft, each in zip(drafts, read, strict=True):
            assert (each.body, each.tag, set(each.keys)) == (draft.body, draft.tag, draft.keys)
            assert each.properties.items() >= draft.properties.items()
