"""The runtime table, the statistics, and the other requests that only tools make."""

import pytest

from tests.support.broker import Rig, log_offset, send_request
from txrocket.wire import requests as r
from txrocket.wire.codes import ResponseCode


def table(client):
    return client.json(r.GetBrokerStatus())["table"]


def statistic(client, name, key):
    return client.json(r.GetStatistic(name, key))


def test_rates_and_totals_count_what_happened(rig, client):
    client.send_numbered(30)
    size = len(client.pull().body)
    client.pull(offset=30)
    client.call(send_request("not a name"), b"x")
    rig.advance(10)
    figures = table(client)
    assert (figures["putTps"], figures["getFoundTps"]) == ("3.0 3.0 3.0", "0.1 0.1 0.1")
    assert (figures["getTotalTps"], figures["putMessageFailedTimes"]) == ("0.2 0.2 0.2", "1")
    assert figures["putMessageSizeTotal"] == str(size)
    assert figures["commitLogMaxOffset"] == str(rig.core.store.lookup.committed_end)
    assert figures["putMessageDistributeTime"].startswith("[<=0ms]:30 [0~10ms]:0 ")
    rig.advance(90)
    assert table(client)["getTransferedTps"] == "0.0 0.0 0.3"
    assert statistic(client, "GROUP_GET_NUMS", "Orders@billing") == {
        "statsMinute": {"sum": 0, "tps": 0, "avgpt": 0},
        "statsHour": {"sum": 30, "tps": 0.3, "avgpt": 30},
        "statsDay": {"sum": 30, "tps": 0.3, "avgpt": 30},
    }
    for name, key in [("TOPIC_PUT_SIZE", "Orders"), ("BROKER_GET_SIZE", "DefaultCluster")]:
        assert statistic(client, name, key)["statsHour"]["sum"] == size


def test_what_was_never_counted_is_an_error_and_a_restart_counts_anew(rig, client):
    client.ok(r.SendBack(log_offset(client.send()), "billing"))
    rig.advance(10)
    assert statistic(client, "SNDBCK_PUT_NUMS", "Orders@billing")["statsMinute"]["sum"] == 1
    assert client.call(r.GetStatistic("TOPIC_PUT_NUMS", "Other")).code == ResponseCode.SYSTEM_ERROR
    assert client.call(r.GetStatistic("NO_SUCH_THING", "Orders")).code == ResponseCode.SYSTEM_ERROR
    rig.advance(1)  # for the retry to be delivered
    restarted = rig.killed().client
    restarted.send()
    assert table(restarted)["msgPutTotalTodayNow"] == "1"


def test_totals_are_noted_each_midnight(rig, client):
    for count in (2, 3):
        client.send_numbered(count)
        rig.clock.advance(86_400)
    figures = table(client)
    assert (figures["msgPutTotalYesterdayMorning"], figures["msgPutTotalTodayMorning"]) == (
        "2",
        "5",
    )


def test_a_slow_disk_shows_in_the_latencies(rig, client):
    client.send_numbered(98)
    rig.machine.syncer.is_held = True
    for _ in range(2):
        client.begin(send_request(), b"slow")
    rig.advance(0.25)
    assert table(client)["remainHowManyDataToFlush"] != "0 B"
    rig.machine.syncer.is_held = False
    rig.settle()
    figures = table(client)
    assert "[200~500ms]:2 " in figures["putMessageDistributeTime"]
    assert (figures["putLatency99"], figures["putMessageEntireTimeMax"]) == ("250.00", "250")


def test_corrections_leave_the_filtered_groups_their_offsets(client):
    client.send_numbered(9)
    for group, offset in [("slowest", 1), ("slow", 4), ("quick", 8)]:
        client.commit(offset, group=group)
    assert client.json(r.GetCorrections("Orders", "quick", "slowest")) == {
        "correctionOffsets": {"0": 4}
    }
    assert client.json(r.GetCorrections("Orders", "slowest", "slowest"))["correctionOffsets"] == {
        "0": 2**63 - 1
    }
    assert client.committed(group="slowest") == 1


def test_cloned_offsets_outlive_a_kill(rig, client):
    client.send_numbered(3)
    client.commit(2)
    client.ok(r.CloneOffsets("billing", "heir"))
    assert rig.killed().client.committed(group="heir") == 2


def test_expired_files_go_when_asked_whatever_the_hour():
    rig = Rig(fileReservedTime=0, deleteWhen="")
    rig.client.send_numbered(3, size=40_000)
    rig.advance(20)
    assert rig.log_start == 0
    rig.client.ok(r.DeleteExpiredLog())
    assert rig.log_start == 2 * 65536


@pytest.mark.parametrize(
    "request_",
    [
        r.GetProducers("nobody"),
        r.GetQueueEntries("Orders", 0, 5),
        r.GetMemberOffsets("Orders", "nobody"),
    ],
)
def test_asking_about_what_is_not_there_is_an_error(client, request_):
    assert client.call(request_).code == ResponseCode.SYSTEM_ERROR
