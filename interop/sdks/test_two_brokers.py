"""A cluster of two brokers, of which the clients are given one address."""

import pytest

from interop.harness.waiting import wait_until
from interop.sdks.clients import TIMEOUT_S, side_by_side
from interop.sdks.cluster import start_cluster
from interop.sdks.messages import Draft, bodies, whole_second_after
from interop.sdks.shop import open_shop


@pytest.fixture(scope="module")
def cluster(sdk_lab, kind):
    return start_cluster(sdk_lab, kind, size=2)


def stored_on_each(cluster, topic, queues):
    return [sum(each.max_offset(topic, n) for n in range(queues)) for each in cluster.brokers]


def test_every_type_and_consumer_works_on_both(sdks, cluster):
    def scenario(sdk):
        shop = open_shop(sdk)
        before = stored_on_each(cluster, shop.topic, 4)
        for _ in range(8):  # as many as there are queues
            shop.commit(shop.begin())
        shop.wait_for_consumers()
        after = stored_on_each(cluster, shop.topic, 4)
        assert [now > then for now, then in zip(after, before, strict=True)] == [True, True]
        assert set(shop.surplus().values()) == {0}

    side_by_side(scenario, sdks)


def test_a_recall_reaches_the_broker_that_has_the_message(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("DELAY", queues=1)
        producer, due_ms = sdk.producer(topic), whole_second_after(3)
        # Two sends in a row go to the two brokers, and every recall goes to the access point.
        receipts = [producer.send(Draft(topic, b"recalled", deliver_at_ms=due_ms)) for _ in "ab"]
        for receipt in receipts:
            assert producer.recall(topic, receipt["recall_handle"]) == receipt["message_id"]
        for _ in "ab":
            producer.send(Draft(topic, b"kept", deliver_at_ms=due_ms + 1000))
        assert bodies(sdk.push_consumer(topic).wait_for(2)) == [b"kept", b"kept"]
        wait_until(lambda: stored_on_each(cluster, topic, 1) == [1, 1], "one on each", TIMEOUT_S)

    side_by_side(scenario, sdks)
