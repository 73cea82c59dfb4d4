"""Message types and FIFO groups, beside servers that came before them and after."""

import subprocess
from pathlib import Path

import pytest

from interop.harness import own_network, probe, release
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


def test_the_scenarios_of_the_tools_pass_against_apache_5(kind, tmp_path):
    if kind != Apache():
        pytest.skip("`make interop-apache` tries the scenarios on Apache")
    if hindrance := own_network.hindrance():
        pytest.skip(f"Apache 5 needs a network namespace: {hindrance}")
    options = "--servers=apache-5", f"--basetemp={tmp_path / 'run'}", "-p", "no:cacheprovider"
    command = own_network.python_command("-m", "pytest", "interop/tools_5", *options)
    root = Path(__file__).parents[1]
    ran = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "passed" in ran.stdout.splitlines()[-1]
