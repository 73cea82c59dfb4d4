"""Message types and FIFO groups, beside servers that came before them and after."""

import pytest

from interop.harness import probe, release
from interop.harness.kinds import Apache, Txrocket
from interop.harness.release import Released
from txrocket import RocketError, blocking


@pytest.mark.txrocket_only("it chooses its servers itself")
@pytest.mark.parametrize("older", [Apache(), Released()], ids=["apache", "released"])
def test_an_older_broker_opens_a_store_that_has_them(lab, tmp_path, older):
    if isinstance(older, Released):
        if reason := release.why_unavailable():
            pytest.skip(reason)
        release.unpack()
    namesrv, conf = lab.namesrv(Txrocket()), {"storePathRootDir": tmp_path}
    ours = lab.broker(Txrocket(), namesrv, **conf)
    with blocking.Admin(namesrv.address) as admin:
        admin.create_topic("Orders", 3, message_type="FIFO")
        admin.create_group("billing", max_retries=5, fifo=True)
    ours.stop()
    theirs = lab.broker(older, namesrv, **conf)
    theirs.wait_for_route("Orders")
    with blocking.Admin(namesrv.address) as admin:
        assert len(admin.queues("Orders")) == 3
        with pytest.raises(RocketError, match="has no message types"):
            admin.create_topic("Refunds", message_type="FIFO")
        with pytest.raises(RocketError, match="has no FIFO groups"):
            admin.create_group("billing", fifo=True)
    assert "Refunds" not in probe.topics(theirs.address)
    assert probe.groups(theirs.address)["billing"]["retryMaxTimes"] == 5
