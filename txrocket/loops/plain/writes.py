"""From records to the bytes of the log, and to the entries of its queues and key index."""

from collections.abc import Sequence
from typing import Any, Final

from txrocket.wire.entries import INDEX_ENTRY, QUEUE_ENTRY
from txrocket.wire.hashing import java_hash, tag_hash
from txrocket.wire.properties import TAGS, lookup_keys
from txrocket.wire.records import Record, decode_record, encode_record, is_intact

_INT32_MAX: Final = 0x7FFFFFFF


def lay_out(
    records: Sequence[Record],
    start: int,
    queues: Any,
    grown: list[Any],
    position: int,
    room: int,
    now_ms: int,
) -> bytes | bytearray:
    """The records from `start` on that fit in `room`, as they will lie from `position` in the log.

    Each gets its offsets and an entry in its queue, which is added to `grown`.
    """
    parts, timed_topics = [], queues.timed_topics
    for record in records[start:]:
        queue = queues[record.topic, record.queue_id]
        record.queue_offset, record.log_offset = queue.end, position
        record.store_timestamp_ms = now_ms
        data = encode_record(record)
        size = len(data)
        if (room := room - size) < 0:
            break
        if record.topic in timed_topics:
            code = queues.entry_code(record)
        else:
            code = tag_hash(record.properties.get(TAGS, ""))
        queue.tail += QUEUE_ENTRY.pack(position, size, code)
        queue.end += 1
        queue.added_bytes += size
        grown.append(queue)
        parts.append(data)
        position += size
    return b"".join(parts)


def index_keys(
    records: Sequence[Record], skipped: int, file: Any, capacity: int
) -> tuple[int, Record | None]:
    """Chain the records' keys, but for the first `skipped`, into an index file.

    Returns how many were added and, if the file got full, the record whose key comes next.
    """
    header, slots, tail, pack = file.header, file.slots, file.tail, INDEX_ENTRY.pack
    first = number = header.next_entry
    slot_count, timed_ms = len(slots), None
    for record in records:
        prefix = record.topic + "#"
        log_offset, stored_ms = record.log_offset, record.store_timestamp_ms
        for key in lookup_keys(record.properties):
            if skipped:
                skipped -= 1
                continue
            if number >= capacity:
                return number - first, record
            if stored_ms != timed_ms:
                header.last_timestamp_ms = timed_ms = stored_ms
                seconds = min(max(stored_ms - header.first_timestamp_ms, 0) // 1000, _INT32_MAX)
            hashed = abs(java_hash(prefix + key)) & _INT32_MAX
            slot = hashed % slot_count
            if not (previous := slots[slot]):
                header.slots_used += 1
            slots[slot] = number
            tail += pack(hashed, log_offset, seconds, previous)
            header.next_entry = number = number + 1
            header.last_log_offset = log_offset
    return number - first, None


def cut_records(
    data: bytearray, log_offset: int, room: int, copies: list[tuple[Record, bytes]]
) -> int:
    """Add the intact records that begin a piece of a log, within `room`. Return their length."""
    start, end = 0, min(len(data), room)
    while 0 < (size := int.from_bytes(data[start : start + 4], "big")) <= end - start:
        stored = bytes(data[start : start + size])
        if not is_intact(stored, log_offset + start):
            break
        copies.append((decode_record(stored), stored))
        start += size
    return start
