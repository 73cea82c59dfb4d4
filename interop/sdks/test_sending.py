"""Each type of message, with every field, and the sends that are refused."""

import random
from dataclasses import replace

import pytest

from interop.harness.clients import unique_name
from interop.harness.waiting import now_ms, wait_until
from interop.sdks.clients import Sightings, side_by_side
from interop.sdks.drivers import SdkError
from interop.sdks.messages import Draft, bodies, full, whole_second_after

MOST_BODY_BYTES = 4 * 2**20
# Apache shows these as if the sender had set them. txrocket shows the last to a checker.
BROKERS_OWN = ("__SHARDINGKEY", "__transactionId__", "TRANSACTION_CHECK_TIMES")


def as_sent(sdk, view):
    assert not view.is_corrupt
    return view.as_sent(*BROKERS_OWN if sdk.cluster.is_apache else ())


def test_a_normal_message_keeps_every_field(sdk, cluster):
    draft = full(cluster.topic("NORMAL"))
    began_ms = now_ms()
    receipt = sdk.producer(draft.topic).send(draft)
    [view] = sdk.simple_consumer(draft.topic).receive(1)
    assert as_sent(sdk, view) == draft
    assert (view.message_id, view.attempt) == (receipt["message_id"], 1)
    assert began_ms // 1000 * 1000 <= view.born_ms <= view.seen_ms  # Python sends whole seconds.
    assert view.born_host
    assert receipt["recall_handle"] == ""


def test_a_bare_message_gains_no_field(sdk, cluster):
    draft = Draft(cluster.topic("NORMAL"), b"x")
    sdk.producer().send(draft)
    [view] = sdk.simple_consumer(draft.topic).receive(1)
    assert as_sent(sdk, view) == draft


def test_fifo_messages_keep_every_field_and_the_order_of_their_group(sdk, cluster):
    topic = cluster.topic("FIFO")
    drafts = [full(topic, b"%d" % n, message_group=f"order-{n % 3}") for n in range(12)]
    producer = sdk.producer(topic)
    for draft in drafts:
        producer.send(draft)
    consumer = sdk.simple_consumer(topic, group=cluster.group(fifo=True))
    arrived = []
    while len(arrived) < len(drafts):
        for view in consumer.receive(1):
            consumer.ack(view)
            arrived.append(as_sent(sdk, view))

    def by_group(messages):
        return sorted(messages, key=lambda message: message.message_group)

    assert by_group(arrived) == by_group(drafts)


def test_a_delayed_message_comes_at_its_time_unless_it_is_recalled(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("DELAY")
        producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic)
        recalled = full(topic, b"recalled", deliver_at_ms=whole_second_after(3))
        kept = replace(recalled, body=b"kept", deliver_at_ms=recalled.deliver_at_ms + 1000)
        receipt = producer.send(recalled)
        assert producer.recall(topic, receipt["recall_handle"]) == receipt["message_id"]
        kept_id = producer.send(kept)["message_id"]
        [view] = consumer.receive(1)
        assert (as_sent(sdk, view), view.message_id) == (kept, kept_id)
        # Apache's timer wheel may fire a slot of one second early.
        assert view.seen_ms >= kept.deliver_at_ms - 1000 * cluster.is_apache

    side_by_side(scenario, sdks)


def test_a_transaction_shows_only_once_it_is_committed(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("TRANSACTION")
        producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic)
        undone_id = producer.begin(full(topic, b"undone"))
        done_id = producer.begin(done := full(topic, b"done"))
        producer.rollback(undone_id)
        assert consumer.poll() == []
        producer.commit(done_id)
        [view] = consumer.receive(1)
        assert (as_sent(sdk, view), view.message_id) == (done, done_id)
        assert consumer.poll() == []

    side_by_side(scenario, sdks)


def test_the_checker_settles_an_orphaned_transaction(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("TRANSACTION")
        producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic)
        drafts = [
            full(topic, b"unknown"),
            full(topic, b"undone", properties={"verdict": "ROLLBACK"}),
            full(topic, b"done", properties={"verdict": "COMMIT"}),
        ]
        sent = {producer.begin(draft): draft for draft in drafts}
        assert [as_sent(sdk, view) for view in consumer.receive(1)] == drafts[-1:]

        checks = Sightings(producer)
        wait_until(lambda: bodies(checks.so_far()).count(b"unknown") > 1, "a second check", 90)
        assert {view.message_id: view.as_sent(*BROKERS_OWN) for view in checks.so_far()} == sent
        assert consumer.poll() == []

    side_by_side(scenario, sdks)


def test_a_body_of_4_mib_arrives(sdk, cluster):
    size = MOST_BODY_BYTES
    if sdk.language == "node":
        size -= 1024  # Its gRPC library receives 4 MiB at most, with the other fields counted.
    draft = Draft(cluster.topic("NORMAL"), random.randbytes(size))
    producer = sdk.producer(draft.topic)
    producer.send(draft)
    # Python's SDK formats the whole reply for its log, which can outlast a short poll's deadline.
    [view] = sdk.simple_consumer(draft.topic, poll_s=20).receive(1)
    is_intact = as_sent(sdk, view) == draft  # pytest would take minutes over a difference
    assert is_intact
    with pytest.raises(SdkError, match="exceeds the threshold"):
        producer.send(Draft(draft.topic, bytes(MOST_BODY_BYTES + 1)))


def test_a_typed_topic_refuses_another_type(sdk, cluster):
    normal, fifo = cluster.topic("NORMAL"), cluster.topic("FIFO")
    producer = sdk.producer(normal)
    for send, draft in (
        (producer.send, Draft(fifo, b"normal")),
        (producer.send, Draft(normal, b"fifo", message_group="order-1")),
        (producer.send, Draft(normal, b"delay", deliver_at_ms=whole_second_after(1))),
        (producer.begin, Draft(normal, b"transaction")),
    ):
        with pytest.raises(SdkError, match="message type not match"):
            send(draft)


def test_a_producer_starts_with_several_topics(sdk, cluster):
    if cluster.is_apache and sdk.language == "node":
        pytest.skip("it misses Apache's one Settings reply while it fetches routes, and hangs")
    topics = [cluster.topic("NORMAL") for _ in range(3)]
    producer = sdk.producer(*topics)
    ids = [producer.send(Draft(topic, b"x"))["message_id"] for topic in topics]
    assert [view.message_id for view in sdk.simple_consumer(topics[-1]).receive(1)] == ids[-1:]


def test_an_unknown_topic_is_refused(sdk):
    with sdk.route_refused(40402):
        sdk.producer().send(Draft(unique_name("missing"), b"x"))
