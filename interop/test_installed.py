"""txrocket as a user gets it: installed by pip in a clean environment outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from interop.harness.clients import Clients, receive
from interop.harness.kinds import Txrocket
from interop.harness.messages import contents, numbered
from interop.harness.process import clean_environment
from tests.support.console import fetch

CHECKOUT = Path(__file__).resolve().parents[1]
LEFTOVERS = shutil.ignore_patterns(
    ".*",
    "__pycache__",
    "*.egg-info",
    "build",
    "dist",
    "dropin.cache",
    "target",
    "txrocket-data",
    "*.so",
)


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, env=clean_environment(), capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(kind, tmp_path_factory):
    if not isinstance(kind, Txrocket):
        pytest.skip("only txrocket is installed with pip")
    folder = tmp_path_factory.mktemp("installed")
    # pip builds in the source tree, so it gets a copy, which is gone before anything runs.
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=LEFTOVERS)
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    scripts = folder / "venv" / "bin"
    run(scripts / "python", "-m", "pip", "install", "--quiet", source, cwd=folder)
    shutil.rmtree(source)
    return Txrocket(scripts)


def test_twistd_lists_both_plugins(installed, tmp_path):
    listing = run(installed.scripts / "twistd", "--help", cwd=tmp_path)
    assert "rocket-namesrv" in listing
    assert "rocket-broker" in listing


def test_it_has_its_extension_and_the_consoles_files(installed, lab):
    up = lab.standalone(installed)
    log = "\n".join(up.log_lines())
    assert "compiled inner loops" in log
    assert "--accent" in fetch(f"{up.console_url}/static/console.css").text


def test_up_serves_the_java_producer(installed, lab, driver):
    messages = numbered("Orders", 8)
    with Clients(driver, lab.standalone(installed).namesrv_address) as java:
        producer = java.producer()
        assert {producer.send(message)["sendStatus"] for message in messages} == {"SEND_OK"}
        assert contents(receive(java.consumer("PushConsumer", "Orders"), 8)) == messages


def test_under_up_a_consumer_may_start_before_its_topic_exists(installed, lab, driver):
    messages = numbered("Orders", 8)
    with Clients(driver, lab.standalone(installed).namesrv_address) as java:
        assert java.consumer("PullConsumer", "Refunds").readableQueues()
        # It never asks for the route again, so its first look-up must have found the topic.
        consumer = java.consumer("PushConsumer", "Orders", pollNameServerInterval=600_000)
        java.producer().sendAsync(messages)
        assert contents(receive(consumer, 8)) == messages
