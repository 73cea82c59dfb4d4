"""The SDKs against a cluster that checks signatures and rights."""

import pytest

from interop.sdks import accounts
from interop.sdks.clients import side_by_side
from interop.sdks.cluster import QUICK_CHECKS, start_cluster
from interop.sdks.drivers import SdkError
from interop.sdks.messages import Draft, whole_second_after
from interop.sdks.shop import open_shop

UNAUTHORIZED = 40100


@pytest.fixture(scope="module")
def cluster(sdk_lab, kind):
    guarded = start_cluster(sdk_lab, kind, is_guarded=True, **QUICK_CHECKS)
    guarded.topic(name=accounts.READ_ONLY_TOPIC)
    guarded.group(accounts.DENIED_GROUP)
    return guarded


def test_every_type_and_consumer_works_signed(sdks):
    def scenario(sdk):
        shop = open_shop(sdk)
        later = Draft(shop.topic, b"recalled", deliver_at_ms=whole_second_after(60))
        receipt = shop.producer.send(later)
        assert shop.producer.recall(shop.topic, receipt["recall_handle"]) == receipt["message_id"]
        shop.promised.add(shop.begin(verdict="COMMIT"))  # which only the checker commits
        shop.wait_for_consumers()
        assert set(shop.surplus().values()) == {0}

    side_by_side(scenario, sdks)


@pytest.mark.parametrize(
    "keys",
    [None, ("nobody-at-all", accounts.SHOP[1]), (accounts.SHOP[0], "another-secret")],
    ids=["unsigned", "key", "secret"],
)
def test_a_stranger_is_refused(sdk, cluster, keys):
    topic = cluster.topic()
    sdk.keys = keys
    with sdk.route_refused(UNAUTHORIZED):
        sdk.producer().send(Draft(topic, b"x"))


def test_a_send_without_the_right_is_refused(sdk, cluster):
    producer = sdk.producer(cluster.topic())
    with pytest.raises(SdkError, match=str(UNAUTHORIZED)):
        producer.send(Draft(accounts.READ_ONLY_TOPIC, b"x"))


def test_a_group_without_the_right_is_refused(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic()
        sdk.producer(topic).send(Draft(topic, b"x"))
        # Apache ends the Settings stream, which leaves an SDK no reason to report.
        with pytest.raises(SdkError, match=None if cluster.is_apache else str(UNAUTHORIZED)):
            sdk.simple_consumer(topic, group=accounts.DENIED_GROUP).poll()

    side_by_side(scenario, sdks)
