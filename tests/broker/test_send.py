import errno
import random

import pytest

from tests.support.broker import ROOT, STORE_HOST, Rig, send_request
from txrocket.loops import loops
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.store import appender
from txrocket.wire import requests
from txrocket.wire.addresses import offset_message_id, unpack_host
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import ONEWAY, encode_frame
from txrocket.wire.records import BatchEntry, encode_batch


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", [requests.Send, requests.SendV2, requests.SendBatch])
def test_a_message_is_stored_as_it_was_sent(rig, client, kind, binary):
    client.send(b"first", queue=1)
    properties = {"TAGS": "订单", "WAIT": "true", "city": "Zürich 😀"}
    request = send_request(
        "Orders", 1, properties, kind, flag=-5, sys_flag=769, born_timestamp=77, reconsume_times=2
    )
    receipt = client.ok(request, b"\xff\xd8\x00 not really zlib", binary=binary)
    record = client.read_all(queue=1)[1]
    assert receipt.binary == binary
    assert receipt.fields == {
        "msgId": offset_message_id(STORE_HOST, record.log_offset),
        "queueId": "1",
        "queueOffset": "1",
        "MSG_REGION": "DefaultRegion",
        "TRACE_ON": "true",
    }
    assert record.body == b"\xff\xd8\x00 not really zlib"
    assert record.properties == {"TAGS": "订单", "city": "Zürich 😀", "CLUSTER": "DefaultCluster"}
    assert (record.flag, record.sys_flag, record.reconsume_times) == (-5, 769, 2)
    assert (record.born_timestamp_ms, record.store_timestamp_ms) == (77, rig.now_ms)


def test_an_ipv6_producer_is_recorded_as_one(rig):
    rig.connect("::1").send()
    rig.connect("::ffff:127.0.0.9").send()
    records = rig.client.read_all()
    assert [(unpack_host(r.born_host)[0], r.sys_flag) for r in records] == [
        ("::1", 0x10),
        ("127.0.0.9", 0),
    ]


def test_an_empty_body_is_delivered_and_so_is_the_message_after_it(client):
    client.send(b"")
    client.send(b"second")
    assert client.bodies() == [b"", b"second"]


def test_a_one_way_send_is_stored_and_not_answered(client):
    assert client.reply(client.begin(send_request(), b"quiet", flag=ONEWAY)) is None
    assert client.bodies() == [b"quiet"]


def test_a_batch_becomes_records_that_keep_their_own_properties(client):
    entries = [BatchEntry(n, b"%d" % n, {"UNIQ_KEY": f"own{n}", "WAIT": "true"}) for n in range(3)]
    shared = {"UNIQ_KEY": "shared", "trace": "t"}
    receipt = client.ok(send_request(properties=shared, batch=True), encode_batch(entries))
    records = client.read_all()
    assert [(r.flag, r.body, r.queue_offset) for r in records] == [
        (n, b"%d" % n, n) for n in range(3)
    ]
    assert records[2].properties == {"UNIQ_KEY": "own2", "trace": "t", "CLUSTER": "DefaultCluster"}
    ids = [offset_message_id(STORE_HOST, record.log_offset) for record in records]
    assert (receipt.fields["msgId"], receipt.fields["queueOffset"]) == (",".join(ids), "0")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        encode_batch([BatchEntry(0, b"good", {})]) + b"rubbish",
        encode_batch([BatchEntry(0, b"good", {}), BatchEntry(0, b"", {"a": "b" * 32760})]),
        encode_batch([BatchEntry(0, b"good", {}), BatchEntry(0, bytes(70_000), {})]),
    ],
    ids=["empty", "cut", "large properties", "larger than a log file"],
)
def test_a_batch_with_any_fault_stores_nothing(rig, client, body):
    assert client.call(send_request(batch=True), body).code == ResponseCode.MESSAGE_ILLEGAL
    assert rig.core.store.lookup.written_end == 0
    client.send(b"next")
    assert client.bodies() == [b"next"]


@pytest.mark.parametrize(
    ("request_", "size", "code", "cause"),
    [
        (send_request(), 1001, 13, "maxMessageSize"),
        (send_request(properties={"a": "é" * 16384}), 1, 13, "32767"),
        (send_request(queue=4), 1, 1, "no queue 4"),
        (send_request("a/../b"), 1, 1, "not a topic name"),
        (send_request("line\n"), 1, 1, r"'line\n'"),
        (send_request(""), 1, 1, "not a topic name"),
        (send_request("x" * 128), 1, 1, "1 to 127"),
        (send_request("SCHEDULE_TOPIC_XXXX"), 1, 16, "only the broker"),
        (send_request("RMQ_SYS_TRANS_HALF_TOPIC"), 1, 16, "only the broker"),
        (send_request("New", default_topic="Orders"), 1, 17, "no topic 'New'"),
        (send_request(sys_flag=12), 1, 13, "transaction"),
    ],
)
def test_a_refused_send_names_the_cause_and_spares_its_neighbours(request_, size, code, cause):
    client = Rig(maxMessageSize=1000).client
    sends = [(send_request(), bytes(1000)), (request_, bytes(size)), (send_request(), b"after")]
    opaques, frames = zip(*(client.frame(*send) for send in sends), strict=True)
    client.connection.dataReceived(b"".join(frames))
    replies = [client.reply(opaque) for opaque in opaques]
    assert [reply.code for reply in replies] == [ResponseCode.SUCCESS, code, ResponseCode.SUCCESS]
    assert cause in replies[1].remark
    assert client.bodies() == [bytes(1000), b"after"]


def test_a_broker_name_that_is_no_topic_name_never_becomes_a_folder():
    assert Rig(brokerName="..").client.call(send_request("..")).code == ResponseCode.SYSTEM_ERROR


def test_a_negative_queue_id_picks_a_write_queue(client):
    client.create_topic(reads=4, writes=2)
    assert {client.send(queue=-1).fields["queueId"] for _ in range(60)} == {"0", "1"}
    assert client.send(queue=3).fields["queueId"] == "3"


def test_a_read_only_broker_refuses_ordered_topics_alone():
    client = Rig(brokerPermission=4).client
    client.create_topic("Ordered", order=True)
    assert client.call(send_request("Ordered")).code == ResponseCode.NO_PERMISSION
    client.send()


def test_the_sends_of_one_read_cost_one_write_and_one_sync(rig, client):
    client.send()
    operations = []
    rig.disk.before = lambda operation, path: operations.append((operation, path.parent.name))
    opaques, frames = zip(*(client.frame(send_request(), b"x") for _ in range(10)), strict=True)
    client.connection.dataReceived(b"".join(frames))
    assert [client.reply(opaque).code for opaque in opaques] == [ResponseCode.SUCCESS] * 10
    note_of_synced_end = "write", "store"
    assert operations == [("write", "commitlog"), ("sync", "commitlog"), note_of_synced_end]


def test_sends_that_arrive_during_a_sync_share_the_next(rig, client):
    client.send()
    syncs = []
    rig.disk.before = lambda operation, path: operation == "sync" and syncs.append(path)
    waiting = [(peer := rig.connect(), peer.begin(send_request())) for _ in range(9)]
    assert [peer.reply(opaque).code for peer, opaque in waiting] == [ResponseCode.SUCCESS] * 9
    assert len(syncs) == 2


@pytest.mark.parametrize("properties", [{}, {"WAIT": "false"}])
def test_under_sync_flush_nobody_hears_of_a_message_before_it_is_synced(rig, client, properties):
    client.send(b"old")
    rig.machine.syncer.is_held = True
    opaque = client.begin(send_request(properties=properties), b"new")
    assert client.reply(opaque) is None
    assert (client.bodies(), client.offsets()) == ([b"old"], (0, 1))
    assert [client.pull(offset=offset).code for offset in (1, 2, 3)] == [
        ResponseCode.PULL_NOT_FOUND,
        ResponseCode.PULL_NOT_FOUND,
        ResponseCode.PULL_OFFSET_MOVED,
    ]
    end = rig.core.store.lookup.committed_end
    assert client.call(requests.ViewMessage(end)).code == ResponseCode.SYSTEM_ERROR
    rig.machine.syncer.is_held = False
    assert client.reply(opaque).code == ResponseCode.SUCCESS
    assert loops.decode_records(client.ok(requests.ViewMessage(end)).body)[0].body == b"new"


def test_under_async_flush_the_reply_does_not_wait_and_a_sync_follows():
    rig = Rig(flushDiskType="ASYNC_FLUSH")
    rig.client.create_topic()
    assert rig.client.peek(rig.client.begin(send_request(), b"quick")).code == ResponseCode.SUCCESS
    assert rig.killed().client.bodies() == [b"quick"]
    rig.advance(0.5)
    for seed in range(5):
        assert rig.after_power_cut(random.Random(seed)).client.bodies() == [b"quick"]


def test_a_slow_sync_gets_code_10_with_the_usual_fields(rig, client):
    rig.machine.syncer.is_held = True
    first = client.begin(send_request(), b"slow")
    rig.advance(4)
    second = client.begin(send_request(), b"slower")
    assert client.reply(first) is None
    rig.advance(1)
    reply = client.reply(first)
    assert (reply.code, reply.fields["queueOffset"], client.reply(second)) == (
        ResponseCode.FLUSH_DISK_TIMEOUT,
        "0",
        None,
    )
    rig.machine.syncer.is_held = False
    assert client.reply(second).code == ResponseCode.SUCCESS
    assert client.bodies() == [b"slow", b"slower"]


def test_a_failed_sync_fails_the_send_and_is_never_retried_into_a_success(rig, client, log):
    client.send(b"safe")
    rig.disk.fail("sync", "commitlog")
    assert client.call(send_request(), b"lost").code == ResponseCode.SERVICE_NOT_AVAILABLE
    rig.disk.mend()
    rig.advance(60)
    refusal = client.call(send_request(), b"later")
    assert (refusal.code, "Input/output error" in refusal.remark) == (
        ResponseCode.SERVICE_NOT_AVAILABLE,
        True,
    )
    assert client.bodies() == [b"safe"]
    assert len(log.lines("critical")) == 1


def test_a_failed_write_refuses_its_sends_and_leaves_no_trace(rig, client):
    client.send(b"before")
    rig.disk.fail("write", "commitlog", errno.ENOSPC)
    batch = encode_batch([BatchEntry(0, b"refused", {})] * 9)
    refusal = client.call(send_request(batch=True), batch)
    assert (refusal.code, "No space left" in refusal.remark) == (
        ResponseCode.SERVICE_NOT_AVAILABLE,
        True,
    )
    rig.disk.mend()
    assert client.send(b"refused").fields["queueOffset"] == "1"  # as long as each that failed
    assert rig.killed().client.bodies() == [b"before", b"refused"]


def test_a_disk_that_falls_behind_slows_producers_and_not_consumers(rig, client, monkeypatch):
    monkeypatch.setattr(appender, "MAX_UNSYNCED_BYTES", 1000)
    client.send(b"old")
    rig.machine.syncer.is_held = True
    producer = rig.connect()
    opaques = [producer.begin(send_request(), bytes(600)) for _ in range(3)]
    assert producer.transport.producerState == "paused"
    assert client.bodies() == [b"old"]
    rig.machine.syncer.is_held = False
    assert [producer.reply(opaque).code for opaque in opaques] == [ResponseCode.SUCCESS] * 3


def test_sends_that_go_together_are_stored_and_answered_as_they_would_be_one_by_one(monkeypatch):
    def outcome():
        rig = Rig(maxMessageSize=20_000)
        rig.client.connection.peer_host = bytes(8)
        rig.client.create_topic("Tagged", topic_filter_type="MULTI_TAG")
        commands = [request.command(body) for request, body in sends]
        for opaque, command in enumerate(commands):
            command.opaque = opaque
        rig.client.connection.dataReceived(b"".join(map(encode_frame, commands)))
        rig.settle()
        replies = FrameDecoder().feed(rig.client.transport.value())
        folder = ROOT / "commitlog"
        log = [rig.disk.read_all(folder / name) for name in rig.disk.names(folder)]
        return {reply.opaque: (reply.code, reply.fields) for reply in replies}, log

    chance = random.Random(0)
    labels = [{"KEYS": "a b", "WAIT": "true"}] * 9 + [{"DELAY": "2"}, {"a": "x" * 40_000}]
    topics = ["Orders"] * 9 + ["Tagged", "%RETRY%billing", "not a name"]
    sends = [
        (
            send_request(*map(chance.choice, (topics, [0] * 9 + [1, 99], labels))),
            bytes(chance.choice([5] * 9 + [9000, 20_001])),
        )
        for _ in range(200)
    ]
    sends[::20] = [(requests.GetMaxOffset("Orders", 9), b"")] * 10  # each ends a run
    together = outcome()
    monkeypatch.setattr(loops, "is_send", lambda *_: False)
    assert together == outcome()
    assert {code for code, _ in together[0].values()} == {
        ResponseCode.SUCCESS,
        ResponseCode.SYSTEM_ERROR,
        ResponseCode.MESSAGE_ILLEGAL,
    }
