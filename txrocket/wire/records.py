"""Message records, which are the same bytes in the commit log and in a pull, and batches."""

import struct
from functools import lru_cache
from typing import Final
from zlib import crc32

import msgspec

from txrocket.wire.addresses import offset_message_id
from txrocket.wire.codes import MessageFlag
from txrocket.wire.errors import IllegalMessage, Malformed
from txrocket.wire.properties import (
    ORIGIN_MESSAGE_ID,
    UNIQ_KEY,
    format_properties,
    parse_properties,
)

MAGIC: Final = 0xDAA320A7
MIN_RECORD_BYTES: Final = 91
MAX_PROPERTIES_BYTES: Final = 32767
MAX_BATCH_ENTRIES: Final = 65536
SECTOR_BYTES: Final = 512

# All that precedes the body, for each setting of the two IPv6 bits.
_HEADS: Final = {
    born_bit | store_bit: struct.Struct(f">iIiiiqqiq{born_size}sq{store_size}siqi")
    for born_bit, born_size in ((0, 8), (MessageFlag.BORN_HOST_V6, 20))
    for store_bit, store_size in ((0, 8), (MessageFlag.STORE_HOST_V6, 20))
}
_BITS_BY_HOST_SIZES: Final = {8: {8: 0x00, 20: 0x20}, 20: {8: 0x10, 20: 0x30}}
_SYS_FLAG_LOW_BYTE: Final = 39
_HOST_BITS: Final = MessageFlag.HOSTS_V6
# Size, magic, body CRC, the two offsets and body length: all that the format lets us check.
_CHECKED: Final = {
    bits: struct.Struct(f">iIi8xqq{head.size - 40}xi") for bits, head in _HEADS.items()
}
_BATCH_HEAD = struct.Struct(">i8xii")
MIN_BATCH_ENTRY_BYTES: Final = _BATCH_HEAD.size + 2


class Record(msgspec.Struct, gc=False):
    """A stored message. The store fills in the last three fields."""

    topic: str
    queue_id: int
    body: bytes
    properties: dict[str, str]
    flag: int
    sys_flag: int
    born_timestamp_ms: int
    born_host: bytes
    store_host: bytes
    reconsume_times: int = 0
    prepared_log_offset: int = 0
    queue_offset: int = 0
    log_offset: int = 0
    store_timestamp_ms: int = 0


def goes_by(record: Record, message_id: str) -> bool:
    """Whether a client that names this id can mean this record, by either of its ids."""
    own_ids = record.properties.get(UNIQ_KEY), record.properties.get(ORIGIN_MESSAGE_ID)
    offset_id = offset_message_id(record.store_host, record.log_offset)
    return message_id in own_ids or message_id.upper() == offset_id


def encode_record(record: Record) -> bytes:
    body, born_host, store_host = record.body, record.born_host, record.store_host
    topic = _encode_topic(record.topic)
    properties = encode_properties(record.properties)
    body_length, properties_length = len(body), len(properties)
    host_bits = _BITS_BY_HOST_SIZES[len(born_host)][len(store_host)]
    head = _HEADS[host_bits]
    packed = head.pack(
        head.size + body_length + len(topic) + properties_length + 2,
        MAGIC,
        crc32(body) & 0x7FFFFFFF,
        record.queue_id,
        record.flag,
        record.queue_offset,
        record.log_offset,
        record.sys_flag & ~_HOST_BITS | host_bits,
        record.born_timestamp_ms,
        born_host,
        record.store_timestamp_ms,
        store_host,
        record.reconsume_times,
        record.prepared_log_offset,
        body_length,
    )
    return b"".join((packed, body, topic, properties_length.to_bytes(2, "big"), properties))


@lru_cache(maxsize=1024)
def _encode_topic(topic: str) -> bytes:
    data = topic.encode()
    return bytes((len(data),)) + data


def encode_properties(properties: dict[str, str]) -> bytes:
    data = format_properties(properties).encode()
    if 0 in data:
        if bytes(SECTOR_BYTES) in data:
            raise IllegalMessage(
                f"the properties may not hold {SECTOR_BYTES} NUL characters in a row"
            )
        data += b"\x02"  # marks the zeros as meant, as no other properties of ours end so
    if len(data) > MAX_PROPERTIES_BYTES:
        raise IllegalMessage(
            f"the properties take {len(data)} bytes; the limit is {MAX_PROPERTIES_BYTES}"
        )
    return data


def has_hole(properties: bytes) -> bool:
    """No checksum covers properties, so a lost disk sector has to be known by its zeros."""
    return 0 in properties and (properties[-1] != 2 or bytes(SECTOR_BYTES) in properties)


def is_intact(data: bytes | memoryview, log_offset: int, queue_offset: int | None = None) -> bool:
    """Whether `data` is exactly the record written at `log_offset`, as far as can be told."""
    try:
        checked = _CHECKED[data[_SYS_FLAG_LOW_BYTE] & _HOST_BITS]
        size, magic, body_crc, own_queue_offset, own_offset, body_length = checked.unpack_from(data)
        body_end = checked.size + body_length
        topic_end = body_end + 1 + data[body_end]
        properties_length = data[topic_end] << 8 | data[topic_end + 1]
    except (IndexError, struct.error):
        return False
    return bool(
        size == len(data) == topic_end + 2 + properties_length
        and magic == MAGIC
        and own_offset == log_offset
        and (own_queue_offset == queue_offset or queue_offset is None)
        and body_length >= 0
        and body_crc == crc32(data[checked.size : body_end]) & 0x7FFFFFFF
    )


def log_offset_of(data: bytes | memoryview) -> int:
    return int.from_bytes(data[28:36], "big")


def split_records(data: bytes) -> dict[int, bytes]:
    """Intact records of one queue, by their offsets in it."""
    records, start = {}, 0
    while start < len(data):
        end = start + int.from_bytes(data[start : start + 4], "big")
        records[int.from_bytes(data[start + 20 : start + 28], "big")] = data[start:end]
        start = end
    return records


def with_more_reconsumes(data: bytes, more: int) -> bytes:
    """The same record but for that count, which no checksum covers."""
    at = _HEADS[data[_SYS_FLAG_LOW_BYTE] & _HOST_BITS].size - 16
    count = min(int.from_bytes(data[at : at + 4], "big", signed=True) + more, 2**31 - 1)
    return b"".join((data[:at], count.to_bytes(4, "big", signed=True), memoryview(data)[at + 4 :]))


def without_property(data: bytes, name: str) -> bytes:
    """Records, one after another."""
    if name.encode() + b"\x01" not in data:
        return data
    records, start = [], 0
    while start < len(data):
        end = start + int.from_bytes(data[start : start + 4], "big")
        record = decode_record(data[start:end])
        records.append(encode_record(record) if record.properties.pop(name, 0) else data[start:end])
        start = end
    return b"".join(records)


def bad_record() -> Malformed:
    return Malformed("a record ends too soon, or its magic number or one of its sizes is wrong")


def decode_record(data: bytes | memoryview) -> Record:
    """Read the record that `data` holds, whole and alone. Its CRC is left to `is_intact`."""
    try:
        head = _HEADS[data[_SYS_FLAG_LOW_BYTE] & _HOST_BITS]
        (
            size, magic, _, queue_id, flag, queue_offset, log_offset, sys_flag, born_ms, born_host,
            store_ms, store_host, reconsume_times, prepared_log_offset, body_length,
        ) = head.unpack_from(data)  # fmt: skip
        body_end = head.size + body_length
        topic_end = body_end + 1 + data[body_end]
        properties_length = data[topic_end] << 8 | data[topic_end + 1]
    except (IndexError, struct.error):
        raise bad_record() from None
    sizes_agree = body_length >= 0 and size == len(data) == topic_end + 2 + properties_length
    if magic != MAGIC or not sizes_agree:
        raise bad_record()
    return Record(
        str(data[body_end + 1 : topic_end], "utf-8", "replace"),
        queue_id,
        bytes(data[head.size : body_end]),
        parse_properties(str(data[topic_end + 2 :], "utf-8", "replace")),
        flag,
        sys_flag,
        born_ms,
        born_host,
        store_host,
        reconsume_times,
        prepared_log_offset,
        queue_offset,
        log_offset,
        store_ms,
    )


class BatchEntry(msgspec.Struct, gc=False):
    """One message in the body of a batch send."""

    flag: int
    body: bytes
    properties: dict[str, str]


def encode_batch(entries: list[BatchEntry]) -> bytes:
    return pack_batch([(e.flag, e.body, format_properties(e.properties)) for e in entries])


def pack_batch(entries: list[tuple[int, bytes, str]]) -> bytes:
    """From each message's flag, body and formatted properties."""
    parts: list[bytes] = []
    for flag, body, text in entries:
        properties = text.encode()
        size = _BATCH_HEAD.size + len(body) + 2 + len(properties)
        head = _BATCH_HEAD.pack(size, flag, len(body))
        parts += (head, body, len(properties).to_bytes(2, "big"), properties)
    return b"".join(parts)


def count_batch_entries(body: bytes) -> int:
    """By their sizes alone, so it says nothing of whether the batch is well formed."""
    count = start = 0
    while start < len(body) and count < MAX_BATCH_ENTRIES:
        start += max(int.from_bytes(body[start : start + 4], "big"), MIN_BATCH_ENTRY_BYTES)
        count += 1
    return count


def decode_batch(data: bytes) -> list[BatchEntry]:
    entries: list[BatchEntry] = []
    start = 0
    while start < len(data):
        if len(entries) == MAX_BATCH_ENTRIES:
            raise IllegalMessage(f"a batch may hold at most {MAX_BATCH_ENTRIES} messages")
        body_start = start + _BATCH_HEAD.size
        if body_start > len(data):
            raise IllegalMessage(f"the batch ends inside its message {len(entries) + 1}")
        size, flag, body_length = _BATCH_HEAD.unpack_from(data, start)
        body_end = body_start + body_length
        end = body_end + 2 + int.from_bytes(data[body_end : body_end + 2], "big")
        if body_length < 0 or end > len(data) or end != start + size:
            raise IllegalMessage(f"the sizes in the batch's message {len(entries) + 1} disagree")
        properties = parse_properties(data[body_end + 2 : end].decode("utf-8", "replace"))
        entries.append(BatchEntry(flag, data[body_start:body_end], properties))
        start = end
    return entries
