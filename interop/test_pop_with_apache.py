"""Pop against Apache's own servers."""

import subprocess
from pathlib import Path

import pytest

from interop.harness import own_network
from interop.harness.kinds import Apache
from txrocket import NotSupported, blocking


def test_every_scenario_passes_against_apache_5(kind, tmp_path):
    if kind != Apache():
        pytest.skip("`make interop-apache` tries the scenarios on Apache")
    if hindrance := own_network.hindrance():
        pytest.skip(f"Apache 5 needs a network namespace: {hindrance}")
    options = "--servers=apache-5", f"--basetemp={tmp_path / 'run'}", "-p", "no:cacheprovider"
    command = own_network.python_command("-m", "pytest", "interop/pop", *options)
    root = Path(__file__).parents[1]
    ran = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skipped" not in ran.stdout.splitlines()[-1]


@pytest.mark.txrocket_only("it chooses its servers itself")
def test_apache_4_is_said_to_have_none(lab):
    namesrv = lab.namesrv(Apache())
    lab.broker(Apache(), namesrv).create_topic("Orders")
    wanted = namesrv.address, "workers", {"Orders": "*"}
    for consumer in (
        blocking.SimpleConsumer(*wanted),
        blocking.PushConsumer(*wanted, id, pop=True),
    ):
        with pytest.raises(NotSupported, match="txrocket or Apache RocketMQ 5"):
            consumer.start()
