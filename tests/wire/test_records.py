import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from txrocket.loops import loops
from txrocket.wire.addresses import offset_message_id, pack_host, split_address, unpack_host
from txrocket.wire.errors import IllegalMessage, Malformed
from txrocket.wire.hashing import java_hash
from txrocket.wire.properties import parse_properties
from txrocket.wire.records import (
    MAX_BATCH_ENTRIES,
    BatchEntry,
    Record,
    decode_batch,
    encode_batch,
    encode_record,
    is_intact,
)

INT32 = st.integers(-(2**31), 2**31 - 1)
INT64 = st.integers(-(2**63), 2**63 - 1)
WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\x01\x02"), min_size=1, max_size=9)
PROPERTIES = st.dictionaries(WORDS, WORDS, max_size=4)
HOSTS = st.builds(pack_host, st.ip_addresses().map(str), st.integers(0, 65535))
RECORDS = st.builds(
    Record,
    *(st.text("abc%|_", min_size=1, max_size=127), INT32, st.binary(max_size=99), PROPERTIES),
    *(INT32, st.sampled_from([0, 1, 8, 769]), INT64, HOSTS, HOSTS, INT32, *[INT64] * 4),
)
HOST = pack_host("127.0.0.1", 10911)
RECORD = Record("Orders", 1, b"body", {"TAGS": "a"}, 0, 0, 1, HOST, HOST, 0, 0, 7, 300, 2)


@given(st.lists(RECORDS, max_size=3))
def test_records_round_trip_with_the_ipv6_bits_set_from_their_hosts(records):
    def with_bits(record):
        bits = 0x10 * (len(record.born_host) == 20) + 0x20 * (len(record.store_host) == 20)
        return replace(record, sys_flag=record.sys_flag | bits)

    assert all(is_intact(encode_record(r), r.log_offset, r.queue_offset) for r in records)
    decoded = loops.decode_records(b"".join(map(encode_record, records)))
    assert list(decoded) == list(map(with_bits, records))


def test_a_false_ipv6_bit_from_a_client_is_cleared():
    assert encode_record(replace(RECORD, sys_flag=0x30)) == encode_record(RECORD)


@pytest.mark.parametrize("at", [*range(12), *range(20, 36), *range(84, 93), 99, 100])
def test_damage_to_a_size_magic_offset_or_body_is_seen(at):
    data = bytearray(encode_record(RECORD))
    data[at] ^= 0x40
    assert not is_intact(bytes(data), 300, 7)


def test_a_record_cut_short_is_refused():
    data = encode_record(RECORD)
    for size in range(1, len(data)):
        assert not is_intact(data[:size], 300)
        with pytest.raises(Malformed):
            loops.decode_records(data[:size])


def test_properties_never_look_like_a_lost_disk_sector():
    data = encode_record(replace(RECORD, properties={"a": "b\0"}))
    assert data[-1] != 0
    assert loops.decode_records(data)[0].properties == {"a": "b\0"}
    with pytest.raises(IllegalMessage, match="NUL"):
        encode_record(replace(RECORD, properties={"a": "\0" * 512}))


@given(st.lists(st.builds(BatchEntry, INT32, st.binary(max_size=50), PROPERTIES), max_size=4))
def test_batches_round_trip(entries):
    assert decode_batch(encode_batch(entries)) == entries


def test_a_batch_cut_short_or_too_long_is_refused():
    data = encode_batch([BatchEntry(0, b"body", {"a": "b"})])
    for size in range(1, len(data)):
        with pytest.raises(IllegalMessage):
            decode_batch(data[:size])
    with pytest.raises(IllegalMessage, match="at most"):
        decode_batch(data * (MAX_BATCH_ENTRIES + 1))


def test_properties_are_read_as_java_reads_them():
    text = "a\x011\x02empty\x01\x02\x01nameless\x02bare\x02b\x01x\x01y\x02a\x012\x02"
    assert parse_properties(text) == {"a": "2", "b": "x\x01y"}


@pytest.mark.parametrize(
    ("text", "hashed"),
    [("", 0), ("TagA", 2598919), ("much-later", -1022220084), ("订单", 1129459), ("😀", 1772899)],
)
def test_java_hash_of_known_strings(text, hashed):
    assert java_hash(text) == hashed


@given(st.text(st.characters(max_codepoint=127)), st.sampled_from([1, 40]))
def test_the_quick_java_hash_equals_the_definition(text, repeats):
    expected = 0
    for character in text * repeats:
        expected = (expected * 31 + ord(character)) % 2**32
    assert java_hash(text * repeats) == expected - 2**32 * (expected >= 2**31)


def test_message_ids_hold_the_store_host_and_log_offset():
    assert offset_message_id(HOST, 240) == "7F00000100002A9F00000000000000F0"
    assert len(offset_message_id(pack_host("::1", 1), 0)) == 56
    assert unpack_host(pack_host("::1", 10911)) == ("::1", 10911)


def test_addresses_are_read_with_or_without_brackets():
    assert split_address(" mq.example:9876 ") == ("mq.example", 9876)
    assert split_address("[::1]:9876") == split_address("::1:9876") == ("::1", 9876)


@pytest.mark.parametrize("text", ["", "host", ":1", "host:", "host:65536", "a:1,b:2", "host:１"])
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(Malformed, match="HOST:PORT"):
        split_address(text)
