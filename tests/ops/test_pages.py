"""The tools get the same from a broker that answers in pages as from one that knows none."""

import re

import pytest

from tests.support.command import value
from tests.support.console import fetch, running_console
from tests.support.live import LiveClient
from txrocket.broker.consuming import group_progress
from txrocket.broker.metrics import summary
from txrocket.console import metrics
from txrocket.runtime.slices import Pacer
from txrocket.wire import requests

GROUPS = [f"group-{number}" for number in range(7)]


@pytest.fixture
def groups(monkeypatch, rocketmq):
    monkeypatch.setattr(group_progress, "PAGE_COST", 1)
    monkeypatch.setattr(summary, "READINGS_A_PAGE", 2)
    with LiveClient(rocketmq.brokers["broker-a"]) as client:
        client.send_numbered(3)
        for group in GROUPS:
            client.commit(1, group=group)


@pytest.mark.usefixtures("groups")
@pytest.mark.parametrize("knows_pages", [True, False])
def test_lag_shows_every_group(monkeypatch, knows_pages):
    if not knows_pages:
        whole = requests.GetAllProgress().command()
        monkeypatch.setattr(requests.GetAllProgress, "command", lambda *_: whole)
    rows = value("lag", "--totals", "--interval", "0.05")
    assert {row["group"]: row["backlog"] for row in rows} == dict.fromkeys(GROUPS, 2)


@pytest.mark.usefixtures("groups")
def test_a_scrape_has_every_group(rocketmq):
    with running_console(rocketmq.namesrv) as console:
        text = fetch(f"{console}/metrics").text
    assert re.findall(r'rocketmq_group_diff{.*group="(.+?)".*} 2.0', text) == GROUPS


def test_a_scrapes_text_is_made_in_slices_and_names_each_gauge_once(monkeypatch, rig):
    async def read():
        async for part in gauges.as_text(Pacer(rig.clock, 3)):
            parts.append(part)

    monkeypatch.setattr(metrics, "SAMPLES_A_TURN", 3)
    gauges, parts = metrics._Gauges(), []
    for group in GROUPS:
        gauges.add("consumer_offset", 1, "cluster", "broker", "Orders", group)
    rig.machine.wait(read())
    assert [part.count(b"Orders") for part in parts] == [3, 3, 1]
    assert b"".join(parts).count(b"# ") == 2
