"""What a producer checks and prepares before it touches the network."""

import random
from datetime import datetime, timezone

import pytest

from txrocket import InvalidArgument, Message, UndecodableBody
from txrocket.client.producing.outgoing import Encoder, MessageIds
from txrocket.wire.compression import compress, decompress

NOW_S = 1_800_000_000
CODECS = ["zlib", "lz4", "zstd"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"body": b""}, "body is empty"),
        ({"body": random.Random(0).randbytes(10_001)}, "10001 bytes; the limit is 10000"),
        ({"topic": "SCHEDULE_TOPIC_XXXX"}, "only a broker writes"),
        ({"tag": "a||b"}, "no subscription could select"),
        ({"tag": ""}, "cannot be empty"),
        ({"keys": ["a b"]}, "hold a space"),
        ({"properties": {"DELAY": "1"}}, "DELAY is RocketMQ's own"),
        ({"properties": {"a": "b\x02TAGS\x01c"}}, "cannot hold"),
        ({"properties": {"a": "\ud800"}}, "valid text"),
        ({"properties": {"a": "b" * 32_000}}, "the properties take"),
        ({"delay_level": -1}, "above 0"),
        ({"delay_level": 1, "deliver_at": datetime.fromtimestamp(NOW_S, timezone.utc)}, "either"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InvalidArgument, match=cause):
        Encoder("zlib", 10_000).single(Message(**{"topic": "T", "body": b"x"} | fields), NOW_S)


def test_a_batch_has_one_topic_and_no_delay():
    encoder = Encoder(None, 10_000)
    with pytest.raises(InvalidArgument, match="one topic"):
        encoder.batches([Message("A", "x"), Message("B", "x")], NOW_S)
    with pytest.raises(InvalidArgument, match="delayed"):
        encoder.batches([Message("A", "x", delay_level=1)], NOW_S)


def test_a_batch_is_split_under_the_limit():
    messages = [Message("T", bytes([n]) * 1000) for n in range(30)]
    parts = Encoder(None, 10_000).batches(messages, NOW_S)
    assert [message for part in parts for message in part.messages] == messages
    assert 5000 < max(len(part.body) for part in parts) <= 10_000


@pytest.mark.parametrize(("size", "sys_flag"), [(4095, 0), (4096, 0x301)])
def test_compression_begins_at_4_kib(size, sys_flag):
    assert Encoder("zlib", 10_000).single(Message("T", b"x" * size), NOW_S).sys_flag == sys_flag


@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_body_is_an_error(codec):
    body = b"compressible " * 20_000
    packed, sys_flag = compress(body, codec)
    assert decompress(packed, sys_flag) == body
    for damaged in (packed[: len(packed) // 2], b"rubbish" + packed):
        with pytest.raises(UndecodableBody, match=codec):
            decompress(damaged, sys_flag)


def test_ids_differ_even_within_a_millisecond():
    ids = MessageIds()
    made = {ids.next(NOW_S) for _ in range(70_000)}
    assert (len(made), set(map(len, made))) == (70_000, {32})
