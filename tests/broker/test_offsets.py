import random

import pytest

from tests.support.broker import ROOT, Rig, log_offset, send_request
from txrocket.loops import loops
from txrocket.wire import requests
from txrocket.wire.addresses import pack_host
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import Record, encode_record


def test_offsets_outlive_a_stop_and_within_five_seconds_a_kill(rig, client):
    client.send_numbered(10)
    client.commit(7)
    rig.advance(5)
    assert rig.killed().client.committed() == 7
    client.commit(3)
    assert rig.restarted().client.committed() == 3
    saved = rig.disk.read_all(ROOT / "config/consumerOffset.json")
    assert saved == b'{"offsetTable":{"Orders@billing":{0:3}}}'


def test_a_new_group_starts_a_young_queue_from_0_and_an_old_one_where_it_likes():
    for percent, code in ((40, ResponseCode.SUCCESS), (0, ResponseCode.QUERY_NOT_FOUND)):
        client = Rig(accessMessageInMemoryMaxRatio=percent).client
        client.send_numbered(10)
        assert client.call(requests.QueryOffset("Orders", 0, "new")).code == code
        assert client.committed(queue=1) == client.committed("Unknown") == 0


@pytest.mark.parametrize(
    "bad",
    [
        requests.CommitOffset("Orders", 0, "billing", -1),
        requests.CommitOffset("Orders", -1, "billing", 1),
        requests.CommitOffset("a@b", 0, "billing", 1),
        requests.CommitOffset("Orders", 0, "a@b", 1),
    ],
)
def test_a_senseless_commit_is_refused(client, bad):
    assert client.call(bad).code == ResponseCode.SYSTEM_ERROR
    assert client.json(requests.GetAllOffsets()) == {"offsetTable": {}}


def test_an_offset_beyond_what_a_power_cut_left_skips_no_new_message(log):
    rig = Rig(flushDiskType="ASYNC_FLUSH")
    rig.client.create_topic()
    rig.machine.syncer.is_held = True
    rig.client.send_numbered(5)
    rig.client.commit(5)
    rig.advance(5)
    rig = rig.after_power_cut(random.Random(1))
    kept = len(rig.client.bodies())
    assert kept < 5
    sent = rig.client.send_numbered(5, start=5)
    client = rig.killed().client
    assert client.bodies(offset=client.committed()) == sent
    assert any("had read to 5" in line for line in log.lines("warn"))


@pytest.mark.parametrize(("remove", "offset"), [(True, 0), (False, 10)])
def test_deleting_a_group_removes_its_offsets_only_if_asked(rig, client, remove, offset):
    client.send_numbered(10)
    client.commit(10)
    rig.advance(5)
    client.ok(requests.DeleteGroup("billing", remove))
    assert rig.killed().client.committed() == offset


def test_the_offset_for_a_time_is_the_first_message_at_or_after_it(rig, client):
    def search(timestamp_ms, queue=0):
        return int(client.ok(requests.SearchOffset("Orders", queue, timestamp_ms)).fields["offset"])

    start_ms = rig.now_ms
    for _ in range(15):
        client.send_numbered(2)
        rig.advance(1)
    times = [0, start_ms, start_ms + 1, start_ms + 1000, start_ms + 14_000, start_ms + 3_600_000]
    assert [search(time) for time in times] == [0, 0, 2, 2, 28, 30]
    assert search(start_ms, queue=1) == 0
    earliest = [client.ok(requests.GetEarliestTime("Orders", q)).fields for q in (0, 1)]
    assert earliest == [{"timestamp": str(start_ms)}, {"timestamp": "-1"}]


def test_a_message_is_viewed_by_its_id_and_nothing_else_is(client):
    host = pack_host("127.0.0.1", 1)
    forged = encode_record(Record("Orders", 0, b"forged", {}, 0, 0, 0, host, host, log_offset=88))
    client.ok(send_request(), forged)
    receipt = client.send(b"real")
    (record,) = loops.decode_records(client.ok(requests.ViewMessage(log_offset(receipt))).body)
    assert record.body == b"real"
    for offset in (-1, 1, 88, 10**6, 2**62):
        assert client.call(requests.ViewMessage(offset)).code == ResponseCode.SYSTEM_ERROR
