"""data/frames.jsonl is traffic between Apache's Java client, mqadmin and 4.9.7 servers, recorded
by a relay, with the values that Java decodes from each frame.
"""

import hashlib
import json
import random
import zlib
from pathlib import Path

import cramjam
import pytest

from txrocket.loops import loops
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire import bodies, fastjson, requests
from txrocket.wire.addresses import offset_message_id, unpack_host
from txrocket.wire.frames import encode_frame
from txrocket.wire.hashing import masked_crc
from txrocket.wire.records import decode_batch, encode_record, is_intact
from txrocket.wire.registration import decode_registration
from txrocket.wire.signing import signature

LINES = (Path(__file__).parent / "data" / "frames.jsonl").read_text("utf-8").splitlines()
FRAMES = {frame["name"]: frame for frame in map(json.loads, LINES)}


def having(key):
    return [name for name, frame in FRAMES.items() if key in frame["decoded"]]


def command_of(name):
    (command,) = FrameDecoder().feed(bytes.fromhex(FRAMES[name]["hex"]))
    return command


def plain_body(body, sys_flag):
    if not sys_flag & 1:
        return body
    codecs = {0x100: cramjam.lz4.decompress, 0x200: cramjam.zstd.decompress}
    return bytes(codecs.get(sys_flag & 0x700, zlib.decompress)(body))


def assert_body(body, stated):
    if "bodySha256" in stated:
        assert hashlib.sha256(body).hexdigest() == stated["bodySha256"]
    else:
        assert body.decode() == stated["bodyText"]


@pytest.mark.parametrize("name", FRAMES)
def test_header_has_its_stated_values(name):
    command, stated = command_of(name), FRAMES[name]["decoded"]
    assert command.binary == (stated["serializeType"] == "ROCKETMQ")
    for key in ("code", "language", "version", "opaque", "flag", "remark"):
        assert getattr(command, key) == stated[key]
    assert command.fields == (stated["extFields"] or {})
    assert len(command.body) == stated["bodyLength"]
    if "bodyText" in stated:
        assert command.body.decode() == stated["bodyText"]
    assert FrameDecoder().feed(encode_frame(command)) == [command]


@pytest.mark.parametrize("largest_piece", [1, 3, 9, 100, 5000, 10**6])
def test_frames_decode_alike_however_the_stream_is_split(largest_piece):
    stream = b"".join(bytes.fromhex(frame["hex"]) for frame in FRAMES.values())
    sizes, decoder, commands, at = random.Random(largest_piece), FrameDecoder(), [], 0
    while at < len(stream):
        size = sizes.randint(1, largest_piece)
        commands += decoder.feed(stream[at : at + size])
        at += size
    assert commands == [command_of(name) for name in FRAMES]
    assert not decoder.partial


@pytest.mark.parametrize("name", having("messages"))
def test_records_have_their_stated_values(name):
    records = loops.decode_records(command_of(name).body)
    for record, stated in zip(records, FRAMES[name]["decoded"]["messages"], strict=True):
        ours = {
            "topic": record.topic,
            "queueId": record.queue_id,
            "queueOffset": record.queue_offset,
            "commitLogOffset": record.log_offset,
            "flag": record.flag,
            "sysFlag": record.sys_flag,
            "bornTimestamp": record.born_timestamp_ms,
            "storeTimestamp": record.store_timestamp_ms,
            "bornHost": "{}:{}".format(*unpack_host(record.born_host)),
            "storeHost": "{}:{}".format(*unpack_host(record.store_host)),
            "reconsumeTimes": record.reconsume_times,
            "preparedTransactionOffset": record.prepared_log_offset,
            "properties": record.properties,
            "bodyCRC": masked_crc(record.body),
            "offsetMsgId": offset_message_id(record.store_host, record.log_offset),
        }
        assert ours == {key: stated[key] for key in ours}
        assert_body(plain_body(record.body, record.sys_flag), stated)
        assert is_intact(encode_record(record), record.log_offset, record.queue_offset)


def test_a_record_is_written_byte_for_byte_as_apache_stored_it():
    stored = command_of("view_by_offset.response").body
    (record,) = loops.decode_records(stored)
    assert encode_record(record) == stored


@pytest.mark.parametrize("name", having("batch"))
def test_batches_have_their_stated_values(name):
    entries = decode_batch(command_of(name).body)
    for entry, stated in zip(entries, FRAMES[name]["decoded"]["batch"], strict=True):
        assert (entry.flag, entry.properties) == (stated["flag"], stated["properties"])
        assert_body(entry.body, stated)


def test_a_compressed_registration_has_its_stated_values():
    name = "register_broker_compressed.request"
    command, as_json = command_of(name), FRAMES[name]["decoded"]["inflatedAsJson"]
    as_json = as_json if isinstance(as_json, str) else json.dumps(as_json)
    assert masked_crc(command.body) == int(command.fields["bodyCrc32"])
    assert decode_registration(command.body, True) == decode_registration(as_json.encode(), False)


@pytest.mark.parametrize(
    ("name", "shape", "encode"),
    [
        ("route.response", bodies.Route, fastjson.encode),
        ("route_bare_integer_keys.response", bodies.Route, fastjson.encode_bare),
        ("cluster_info.response", bodies.ClusterInfo, fastjson.encode_bare),
        ("all_offsets.response", bodies.ConsumerOffsets, fastjson.encode_bare),
        ("consumer_list.response", bodies.MemberList, fastjson.encode),
    ],
)
def test_bodies_are_written_in_the_dialect_they_were_read_in(name, shape, encode):
    body = command_of(name).body
    written = encode(fastjson.decode(body, shape))
    assert sorted(written) == sorted(body)
    assert fastjson.decode(written, dict) == fastjson.decode(body, dict)


def test_queues_as_keys_are_read_and_written():
    body = command_of("reset_offset_to_client.request").body
    table = fastjson.decode(body, dict)["offsetTable"]
    offsets = {fastjson.decode(key.encode(), bodies.MessageQueue): at for key, at in table.items()}
    assert offsets == {bodies.MessageQueue("broker-a", number, "Orders"): 0 for number in (0, 1)}
    assert fastjson.encode_bare(bodies.QueueTable(offsets)) == body


@pytest.mark.parametrize("name", ["send.request", "binary_send.request"])
def test_a_send_reads_as_a_typed_request(name):
    send = requests.read_request(command_of(name), requests.SendV2)
    assert (send.producer_group, send.queue_id, send.batch) == ("shop", 0, False)
    assert "city\x01Zürich 東京 😀" in send.properties


@pytest.mark.parametrize("name", ["acl_send.request", "acl_heartbeat.request"])
def test_our_signature_is_javas(name):
    command = command_of(name)
    assert signature(command, "example-secret") == command.fields["Signature"]
