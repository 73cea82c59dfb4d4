import random

import pytest

from tests.support.broker import ROOT, Rig, send_request
from txrocket.broker.scheduling.timer_blocks import BLOCK_SIZE, LINE_LENGTH, TimerBlocks
from txrocket.loops import loops
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

DAY_S = 86400


def send_in(client, seconds, body=b"hello", **more):
    return client.send(body, TIMER_DELAY_MS=str(int(seconds * 1000)), **more)


def pending(client, **fields):
    listed, offset = [], 0
    while offset is not None:
        reply = client.ok(requests.ListTimers(offset=int(offset), **fields))
        listed += [record.body for record in loops.decode_records(reply.body)]
        offset = reply.fields.get("nextOffset")
    return listed


@pytest.mark.parametrize(
    ("properties", "wait_ms"),
    [
        (lambda now: {"TIMER_DELAY_SEC": 7}, 7000),
        (lambda now: {"TIMER_DELAY_MS": 1234}, 1234),
        (lambda now: {"TIMER_DELIVER_MS": now + 2345}, 2345),
        (lambda now: {"__STARTDELIVERTIME": now + 3456}, 3456),
        (
            lambda now: {"TIMER_DELAY_MS": 1, "TIMER_DELAY_SEC": 2, "TIMER_DELIVER_MS": now + 3},
            2000,
        ),
        (lambda now: {"TIMER_DELAY_SEC": 9, "DELAY": 1}, 1000),
        (lambda now: {"TIMER_DELIVER_MS": now - 1}, 0),
        (lambda now: {"TIMER_DELAY_SEC": 9, "TIMER_OUT_MS": now - 5}, 0),
    ],
)
def test_each_property_sets_the_time_to_the_millisecond(rig, client, properties, wait_ms):
    sent_ms = rig.now_ms
    client.send(queue=1, TAGS="paid", **{k: str(v) for k, v in properties(sent_ms).items()})
    rig.advance(20)
    (record,) = client.read_all(queue=1, tags="paid")
    assert record.store_timestamp_ms - sent_ms == wait_ms


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"TIMER_DELAY_SEC": "soon"}, "not a whole number"),
        ({"TIMER_DELIVER_MS": "9" * 30}, "not a whole number"),
        ({"TIMER_DELAY_SEC": str(367 * DAY_S)}, "more than 366 days"),
        ({"TIMER_DEL_UNIQKEY": "x"}, "recallMessage"),
    ],
)
def test_an_impossible_time_is_refused(client, properties, cause):
    reply = client.call(send_request(properties=properties))
    assert (reply.code, cause in reply.remark) == (ResponseCode.MESSAGE_ILLEGAL, True)


def test_the_heartbeat_response_says_that_there_are_timers(client):
    assert client.join_producers().fields.items() >= {
        ("timers", "true"),
        ("transactionTimers", "true"),
    }


def test_a_timer_a_year_off_outlives_restarts(rig, client):
    send_in(client, 365 * DAY_S)
    rig = rig.restarted(later_s=200 * DAY_S).killed(later_s=165 * DAY_S - 1)
    assert rig.client.bodies() == []
    rig.advance(1.01)
    assert rig.client.bodies() == [b"hello"]


@pytest.mark.parametrize("end", ["none", "stop", "kill", "downtime", "snapshot lost", "rebuild"])
def test_many_timers_fire_once_each_in_the_order_of_their_times(end):
    rig, chance = Rig(mappedFileSizeCommitLog=2**20), random.Random(1)
    waits_ms = [chance.randint(1, 40_000) for _ in range(700)]
    for number, wait_ms in enumerate(waits_ms):
        rig.client.send(b"%d" % number, TIMER_DELAY_MS=str(wait_ms))
    start_ms = rig.now_ms
    rig.advance(15)
    if end in ("snapshot lost", "rebuild"):
        rig.stop()
        for name in ("config/txrocketTimers.json", "config/txrocketTimers.json.bak"):
            rig.disk.remove(ROOT / (name if end == "snapshot lost" else "consumequeue"))
        rig = rig.reopened()
    elif end != "none":
        rig = rig.killed() if end == "kill" else rig.restarted(60 if end == "downtime" else 0)
    rig.advance(30)
    records = rig.client.read_all()
    assert [int(record.body) for record in records] == sorted(range(700), key=waits_ms.__getitem__)
    lateness_ms = {r.store_timestamp_ms - start_ms - waits_ms[int(r.body)] for r in records}
    assert min(lateness_ms) == 0
    assert end == "downtime" or max(lateness_ms) == 0


def test_large_messages_due_together_all_arrive():
    rig = Rig(mappedFileSizeCommitLog=2**23)
    for number in range(5):
        send_in(rig.client, 1, bytes([number]) * 600_000)
    rig.advance(2)
    assert [body[0] for body in rig.client.bodies()] == [0, 1, 2, 3, 4]


def test_pending_timers_are_listed_in_pages_and_by_topic(rig, client):
    for number in range(7):
        send_in(client, 1 + number, b"%d" % number, topic="Other" if number == 5 else "Orders")
    rig.advance(2.5)
    assert pending(client, max_num=2) == [b"2", b"3", b"4", b"5", b"6"]
    assert pending(client, topic="Other") == [b"5"]
    assert client.ok(requests.ListTimers()).fields == {"pendingCount": "5"}


@pytest.mark.parametrize("by", ["unique key", "offset id", "recall handle"])
@pytest.mark.parametrize("moved", [False, True])
def test_a_cancelled_timer_never_fires(rig, client, by, moved):
    receipt = send_in(client, 100, b"cancelled", UNIQ_KEY="ID1")
    send_in(client, 100, b"kept", KEYS="ID1")
    if moved and by != "offset id":
        rig.expire_old_files()
    cancel = {
        "unique key": requests.CancelTimer("Orders", "ID1"),
        "offset id": requests.CancelTimer("Orders", receipt.fields["msgId"]),
        "recall handle": requests.RecallMessage("Orders", receipt.fields["recallHandle"]),
    }[by]
    client.ok(cancel)
    assert client.call(cancel).code == ResponseCode.QUERY_NOT_FOUND
    rig = rig.after_power_cut(random.Random(0))
    assert pending(rig.client) == [b"kept"]
    rig.advance(101)
    assert rig.client.bodies() == [b"kept"]


def test_only_a_waiting_message_of_that_topic_can_be_cancelled(rig, client):
    plain = client.send()
    send_in(client, 1, UNIQ_KEY="ID1")
    assert client.call(requests.CancelTimer("Other", "ID1")).code == ResponseCode.QUERY_NOT_FOUND
    assert (
        client.call(requests.CancelTimer("Orders", plain.fields["msgId"])).code
        == ResponseCode.QUERY_NOT_FOUND
    )
    assert (
        client.call(requests.RecallMessage("Orders", "rubbish")).code == ResponseCode.SYSTEM_ERROR
    )
    rig.advance(2)
    assert client.call(requests.CancelTimer("Orders", "ID1")).code == ResponseCode.QUERY_NOT_FOUND


def test_timers_move_out_of_files_that_expire(rig, client):
    for number in range(100):
        send_in(client, 200 + number, b"%d" % number)
    for _ in range(2):
        start = rig.log_start
        rig.expire_old_files()
        assert rig.log_start > start
    rig = rig.killed()
    rig.advance(300)
    assert rig.client.bodies() == [b"%d" % number for number in range(100)]


def test_the_timers_of_a_deleted_topic_go_with_it(rig, client):
    send_in(client, 100)
    client.ok(requests.DeleteTopic("Orders"))
    assert pending(client) == []
    rig.expire_old_files()
    rig.advance(100)
    assert client.pull().code == ResponseCode.TOPIC_NOT_EXIST


def test_blocks_keep_a_bounded_heap_however_often_their_times_change():
    blocks = TimerBlocks({})
    for offset in range(2560):
        blocks.add(offset, 10**6 - offset)
    assert (len(blocks), blocks.earliest()) == (2560, (10**6 - 2559, 9))
    assert len(blocks._heap) < 300


@pytest.mark.parametrize("batch_bytes", [2**20, 10])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_entries_read_do_not_depend_on_the_order_of_times(monkeypatch, is_shuffled, batch_bytes):
    monkeypatch.setattr("txrocket.broker.scheduling.timers._BATCH_BYTES", batch_bytes)
    rig = Rig(mappedFileSizeCommitLog=2**20, mappedFileSizeConsumeQueue=60_000)
    waits_ms = [1000 + number // 2 for number in range(4 * BLOCK_SIZE)]
    if is_shuffled:
        random.Random(1).shuffle(waits_ms)
    for number, wait_ms in enumerate(waits_ms):
        rig.client.send(b"%d" % number, TIMER_DELAY_MS=str(wait_ms))
    lookup, counts = rig.core.store.lookup, []
    entries = lookup.entries
    monkeypatch.setattr(lookup, "entries", lambda *a: counts.append(a[-1]) or entries(*a))
    rig.clock.rightNow += 2
    rig.settle()
    looks = sum(count == BLOCK_SIZE for count in counts)
    assert looks == len(waits_ms) // LINE_LENGTH
    in_order = sorted(range(len(waits_ms)), key=waits_ms.__getitem__)
    assert list(map(int, rig.client.bodies())) == in_order


def test_only_a_block_that_is_due_keeps_a_line_and_that_is_short():
    blocks = TimerBlocks({}, range(BLOCK_SIZE))
    timers = [(100 + offset, offset) for offset in range(BLOCK_SIZE)]
    blocks.line_up(0, timers, now_ms=99)
    assert (blocks.earliest(), blocks.take_next(0)) == ((100, 0), None)
    blocks.line_up(0, timers, now_ms=100)
    assert list(iter(lambda: blocks.take_next(0), None)) == list(range(LINE_LENGTH))
    assert blocks.earliest() == (100 + LINE_LENGTH, 0)
