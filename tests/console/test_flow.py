"""One name means one figure: rates come from how offsets move."""

import pytest

from tests.support.console import scrape
from tests.support.live import wait_until
from txrocket.console.flow import FlowMeter
from txrocket.ops.snapshot import Snapshot
from txrocket.runtime.slices import Pacer
from txrocket.wire import requests
from txrocket.wire.bodies import BrokerSummary, Reading, TopicSummary
from txrocket.wire.names import TOOLS_GROUP


@pytest.fixture
def measure(rig):
    def measure(at_s, end, committed):
        topics = {name: TopicSummary(4, 4, 6, end=end) for name in ("Orders", "%RETRY%billing")}
        readings = [Reading(group, "Orders", 9, 0, committed) for group in ("billing", TOOLS_GROUP)]
        snapshot = Snapshot(at_s, [], {"broker-a": BrokerSummary(topics, readings, {})})
        flow = rig.machine.wait(meter.measure(snapshot, Pacer(rig.clock, 1000)))
        assert flow.out_by_group.get("billing") == flow.out_by_reading.get(("billing", "Orders"))
        return flow.into_broker.get("broker-a"), flow.out_of_broker.get("broker-a")

    meter = measure.meter = FlowMeter()
    return measure


def test_out_is_what_applications_finish_and_not_what_is_fetched(measure):
    assert measure(0, 0, 0) == (None, None)
    assert measure(10, 90, 66) == (9, 6.6)


def test_a_rate_is_of_the_last_minute_at_most(measure):
    for at_s in range(0, 100, 2):
        measure(at_s, min(at_s, 40) * 100, 0)
    assert measure(100, 4000, 0) == (0, 0)


def test_measuring_begins_anew_after_a_gap_a_new_topic_or_a_move(measure):
    measure(0, 0, 0)
    assert measure(3600, 500, 500) == (None, None)
    assert measure(3602, 2, 2) == (None, None)
    measure.meter.forget_groups()
    assert measure(3604, 4, 10**6) == (1, 0)


def test_all_pages_show_the_same_rate(visitor, wire):
    def shown():
        [in_list] = [row.split()[-2] for row in visitor.get("/groups").rows()]
        own = visitor.get("/groups/billing").rows()[0].partition(" growing")[0].split()[-1]
        overview = visitor.get("/").rows()[0].partition(" no slave")[0].split()[-1]
        return {in_list, own, overview}

    wire.commit(0)
    visitor.get("/")
    wire.send_numbered(90)
    wire.read_all()
    wire.commit(66)
    wait_until(lambda: len(rates := shown()) == 1 and rates.isdisjoint({"–", "0"}))


def test_a_look_at_messages_is_no_delivery(visitor, console, wire):
    wire.send_numbered(5)
    assert len(visitor.get("/topics/Orders/tail").rows()) == 5
    assert wire.json(requests.GetBrokerStatus())["table"]["msgGetTotalTodayNow"] == "0"
    assert scrape(console)("rocketmq_broker_qps") == 0
