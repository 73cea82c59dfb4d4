"""The files as Apache lays them out.

data/ holds a store that Apache's 4.9.7 broker wrote, and what that broker returned from it.
"""

import hashlib
import json
import struct
import zlib
from functools import partial

import pytest

from tests.support.archives import DATA, disk_of, files_of
from tests.support.broker import ROOT, Rig, log_offset
from txrocket._errors import StartError
from txrocket.wire import requests
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.bodies import GroupTable, TopicTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import decode_record

EXPECTED = json.loads((DATA / "apache-4.9.7.expected.json").read_text())
CONF = EXPECTED["conf"]
WRITTEN_S = EXPECTED["messages"][0]["storeTimestamp"] / 1000 + 60
FIRST = "0" * 20


apache_files = partial(files_of, "apache-4.9.7")
apache_disk = partial(disk_of, "apache-4.9.7")


def assert_serves_what_apache_did(rig):
    client, lookup = rig.client, rig.core.store.lookup
    assert lookup.committed_end == EXPECTED["commitLog"]["maxOffset"]
    for queue in EXPECTED["queues"] + EXPECTED["internalQueues"]:
        offsets = client.offsets(queue["topic"], queue["queueId"])
        assert offsets == (queue["minOffset"], queue["maxOffset"])
    served = {
        offset_message_id(record.store_host, record.log_offset): (
            hashlib.sha256(
                zlib.decompress(record.body) if record.sys_flag & 1 else record.body
            ).hexdigest(),
            record.queue_offset,
            record.properties,
        )
        for queue in EXPECTED["queues"]
        for record in client.read_all(queue["topic"], queue["queueId"])
    }
    assert served == {
        stated["offsetMsgId"]: (stated["bodySha256"], stated["queueOffset"], stated["properties"])
        for stated in EXPECTED["messages"]
    }
    for query in EXPECTED["keyQueries"]:
        found = rig.machine.wait(
            lookup.by_key(query["topic"], query["key"], range(2**62), 64, 2**24)
        )
        ids = [offset_message_id(r.store_host, r.log_offset) for r in map(decode_record, found)]
        assert ids == query["offsetMsgIds"]
    for stated in EXPECTED["consumerOffsets"]:
        if stated["group"] != "CID_RMQ_SYS_TRANS":
            assert (
                client.committed(stated["topic"], stated["queueId"], stated["group"])
                == stated["offset"]
            )
    topics = client.json(requests.GetAllTopics(), TopicTable).topics
    for name, stated in EXPECTED["topics"].items():
        assert (topics[name].read_queue_nums, topics[name].perm) == (
            stated["readQueueNums"],
            stated["perm"],
        )
    assert client.json(requests.GetAllGroups(), GroupTable).groups["reporting"].retry_max_times == 5


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    "without",
    [
        [],
        ["consumequeue/orders/1"],
        [f"consumequeue/audit_log/0/{FIRST}"],
        [f"consumequeue/audit_log/0/{400:020}"],
        ["index"],
        ["consumequeue", "index", "checkpoint"],
    ],
    ids=str,
)
def test_apaches_store_opens_whole(without, killed):
    disk = apache_disk(without)
    if killed:
        disk.open(ROOT / "abort", create=True)
    rig = Rig(disk, WRITTEN_S, **CONF)
    assert_serves_what_apache_did(rig)
    assert_serves_what_apache_did(rig.killed())


def test_queues_and_index_rebuilt_from_apaches_log_are_byte_for_byte_apaches():
    rig = Rig(apache_disk(without=["consumequeue", "index"]), WRITTEN_S, **CONF)
    rig.stop()
    theirs = apache_files()
    for path, content in theirs.items():
        if path.is_relative_to(ROOT / "consumequeue") or path.is_relative_to(ROOT / "commitlog"):
            assert rig.disk.read_all(path) == content, path
    ours = [rig.disk.read_all(ROOT / "index" / name) for name in rig.disk.names(ROOT / "index")]
    assert ours == [theirs[path] for path in sorted(theirs) if path.parent.name == "index"]


def test_a_whole_store_of_apaches_opens_without_reading_its_log():
    disk, opened = apache_disk(), []
    open_file = disk.open

    def spying_open(path, create=False):
        file = open_file(path, create)
        read = file.read
        file.read = lambda *place: opened.append((path, place[1])) or read(*place)
        return file

    disk.open = spying_open
    Rig(disk, WRITTEN_S, **CONF)
    earlier_files = [ROOT / "commitlog" / f"{base:020}" for base in (0, 65536, 131072)]
    assert sum(size for path, size in opened if path in earlier_files) < 20_000


def test_a_topic_that_apache_deleted_stays_deleted():
    disk = apache_disk(without=["consumequeue/audit_log"])
    table = json.loads(disk.read_all(ROOT / "config/topics.json"))
    del table["topicConfigTable"]["audit_log"]
    disk.remove(ROOT / "config/topics.json")
    disk.open(ROOT / "config/topics.json", create=True).write(0, json.dumps(table).encode())
    rig = Rig(disk, WRITTEN_S, **CONF)
    assert rig.client.pull("audit_log").code == ResponseCode.TOPIC_NOT_EXIST
    assert rig.client.send(topic="audit_log").fields["queueOffset"] == "0"


@pytest.mark.parametrize("by_apache", [True, False])
@pytest.mark.parametrize(
    ("key", "value"),
    [("mappedFileSizeCommitLog", 65536), ("mappedFileSizeConsumeQueue", 400), ("maxIndexNum", 256)],
)
def test_other_file_sizes_stop_the_start_with_the_key_to_set(key, value, by_apache):
    if by_apache:
        disk = apache_disk()
    else:
        (rig := Rig()).stop()
        disk = rig.disk
    complaint = key if by_apache and key == "maxIndexNum" else f"set {key}={value} "
    with pytest.raises(StartError, match=complaint):
        Rig(disk, **CONF | {key: value * 2})
    Rig(disk, **CONF)


def test_a_store_from_a_later_release_is_refused(rig):
    rig.stop()
    rig.disk.overwrite(ROOT / "config/txrocket.json", 0, b'{"version":2')
    with pytest.raises(StartError, match="upgrade txrocket"):
        rig.reopened()


def test_a_log_file_ends_with_its_mark_and_the_next_record_begins_the_next_file(rig, client):
    first, second = (log_offset(client.send(bytes(40_000))) for _ in range(2))
    assert second == 65536
    content = rig.disk.read_all(ROOT / "commitlog" / FIRST)
    end = first + int.from_bytes(content[first : first + 4], "big")
    assert len(content) == 65536
    assert content[end : end + 8] == struct.pack(">iI", 65536 - end, 0xCBD43194)


def test_abort_is_there_while_running_and_a_stop_leaves_no_stray_files(rig, client):
    client.send(KEYS="k")
    assert rig.disk.size(ROOT / "abort") == 0
    rig.stop()
    names = ["checkpoint", "commitlog", "config", "consumequeue", "index", "lock"]
    assert rig.disk.names(ROOT) == names
    assert (
        rig.disk.names(ROOT / "commitlog")
        == rig.disk.names(ROOT / "consumequeue/Orders/0")
        == [FIRST]
    )
    assert (rig.disk.size(ROOT / "checkpoint"), rig.disk.read_all(ROOT / "lock")) == (4096, b"lock")


def test_apaches_pending_delay_and_open_transaction_are_taken_over():
    rig = Rig(apache_disk(), WRITTEN_S, **CONF | {"transactionCheckInterval": 1000})
    rig.client.join_producers("tx_orders")
    rig.advance(1.5)
    (check,) = rig.client.requests(39)
    (still_open,) = [t["half"] for t in EXPECTED["transactions"] if t["state"] == "open"]
    assert check.fields["offsetMsgId"] == still_open["offsetMsgId"]

    (delayed,) = EXPECTED["pendingDelayed"]
    rig = rig.restarted(later_s=delayed["deliverAt"] / 1000 - rig.clock.seconds() - 1)
    assert rig.client.by_key("delayed-pending", "orders") == []
    rig.advance(1.01)
    (arrived,) = rig.client.by_key("delayed-pending", "orders")
    assert arrived.store_timestamp_ms == delayed["deliverAt"]
