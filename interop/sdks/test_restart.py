"""Running producers and consumers, while their broker is restarted."""

import pytest

from interop.harness.kinds import Apache
from interop.harness.waiting import wait_until
from interop.sdks.clients import TIMEOUT_S, side_by_side
from interop.sdks.cluster import QUICK_CHECKS, start_cluster
from interop.sdks.drivers import SdkError
from interop.sdks.messages import whole_second_after
from interop.sdks.shop import let_acks_be_noted, open_shop


@pytest.mark.parametrize(
    ("ending", "is_guarded"), [("stop", False), ("kill", True)], ids=["stop", "kill-signed"]
)
def test_clients_carry_on_and_nothing_is_lost(lab, kind, sdks_of, ending, is_guarded):
    checks = {} if isinstance(kind, Apache) else QUICK_CHECKS
    cluster = start_cluster(lab, kind, is_guarded=is_guarded, **checks)
    [broker] = cluster.brokers
    shops = side_by_side(open_shop, sdks_of(cluster))
    if ending == "kill":
        let_acks_be_noted()
    open_transactions = {shop: shop.begin() for shop in shops}
    for shop in shops:
        shop.send(b"due later", deliver_at_ms=whole_second_after(2))
        assert shop.try_to_add_to_backlog()

    getattr(broker, ending)()
    broker.start()
    cluster.wait_until_listening()

    def carry_on(shop):
        wait_until(shop.try_to_add_to_backlog, f"a send by {shop.sdk.language}", TIMEOUT_S)
        if cluster.is_apache:  # Its proxy knows open transactions only in memory.
            with pytest.raises(SdkError, match="cannot found transaction data"):
                shop.commit(open_transactions[shop])
        else:
            shop.commit(open_transactions[shop])
            if shop.sdk.language != "python":  # It is minutes late to take checks again.
                shop.promised.add(shop.begin(verdict="COMMIT"))
        shop.send_each_type()
        if cluster.is_apache and shop.sdk.language == "python":
            # This SDK is minutes late to repeat its Settings, and Apache needs them for a receive.
            with pytest.raises(SdkError, match="50001"):
                shop.wait_for_simple_consumer()
        else:
            shop.wait_for_consumers_to_recover()

    side_by_side(carry_on, shops)
