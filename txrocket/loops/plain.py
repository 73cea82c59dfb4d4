"""What each loop does. `compiled.pyx` must give the same results and the same errors.

Records that come back as a `Sequence` are not to be changed: the twin keeps them encoded.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Final

import msgspec

from txrocket.wire.entries import INDEX_ENTRY, QUEUE_ENTRY
from txrocket.wire.frames import (
    MAX_FRAME_BYTES,
    MAX_HEADER_BYTES,
    ONEWAY,
    PREFIX,
    Command,
    bad_prefix,
    frame_json,
    read_binary_header,
    read_json_header,
    read_loose_json_header,
)
from txrocket.wire.hashing import java_hash, tag_hash
from txrocket.wire.properties import CLUSTER, TAGS, WAIT, lookup_keys, parse_properties
from txrocket.wire.records import Record, decode_batch, encode_record
from txrocket.wire.records import decode_record as decode_record
from txrocket.wire.records import is_intact as is_intact
from txrocket.wire.requests import Send

NAME: Final = "Python"
_INT32_MAX: Final = 0x7FFFFFFF


def cut_frames(data: bytes, commands: list[Command]) -> int:
    """Add the whole frames that `data` begins with, and return their length."""
    start, available = 0, len(data)
    while available - start >= 8:
        length, mark = PREFIX.unpack_from(data, start)
        encoding, header_length = mark >> 24, mark & 0xFFFFFF
        is_sound = header_length <= MAX_HEADER_BYTES and encoding <= 1
        if not (is_sound and header_length + 4 <= length <= MAX_FRAME_BYTES - 4):
            raise bad_prefix(length, mark)
        if (end := start + 4 + length) > available:
            break
        body_start = start + 8 + header_length
        header = data[start + 8 : body_start]
        if encoding:
            command = read_binary_header(header)
        else:
            try:
                command = read_json_header(header)
            except (msgspec.MsgspecError, ValueError, RecursionError):
                command = read_loose_json_header(header)
            command.binary = False
        command.body = data[body_start:end]
        commands.append(command)
        start = end
    return start


# Sends


def make_records(
    commands: list[Command],
    sends: list[Send],
    start: int,
    queue_counts: Mapping[str, int],
    max_body_bytes: int,
    unusual_flags: int,
    unusual_properties: frozenset[str],
    cluster: str,
    born_host: bytes,
    store_host: bytes,
) -> Sequence[Record]:
    """A record for each send from `start` on, until one that needs more than being stored.

    Which do is for the caller to say, in the arguments from `queue_counts` to `cluster`.
    """
    records = []
    for at in range(start, len(commands)):
        command, send = commands[at], sends[at]
        if (
            command.code != send.code
            or command.binary
            or send.batch
            or send.sys_flag & unusual_flags
            or len(command.body) > max_body_bytes
            or not 0 <= send.queue_id < queue_counts[send.topic]
        ):
            break
        properties = parse_properties(send.properties)
        if not unusual_properties.isdisjoint(properties):
            break
        properties.pop(WAIT, None)
        properties[CLUSTER] = cluster
        records.append(
            Record(
                send.topic,
                send.queue_id,
                command.body,
                properties,
                send.flag,
                send.sys_flag,
                send.born_timestamp,
                born_host,
                store_host,
                send.reconsume_times,
            )
        )
    return records


def unpack_batch(
    batch: Record, unusual_properties: frozenset[str]
) -> tuple[Sequence[Record], bool]:
    """Its messages, and whether any has one of those properties.

    A message's own properties win, as 5.x clients put one UNIQ_KEY on the whole batch.
    """
    records, is_usual = [], True
    for entry in decode_batch(batch.body):
        properties = batch.properties | entry.properties
        is_usual = is_usual and unusual_properties.isdisjoint(properties)
        properties.pop(WAIT, None)
        properties[CLUSTER] = batch.properties[CLUSTER]
        records.append(
            Record(
                batch.topic,
                batch.queue_id,
                entry.body,
                properties,
                entry.flag,
                batch.sys_flag,
                batch.born_timestamp_ms,
                batch.born_host,
                batch.store_host,
                batch.reconsume_times,
            )
        )
    return records, not is_usual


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


def fill_receipts(
    pieces: tuple[bytes, ...], commands: list[Command], records: Sequence[Record]
) -> bytes:
    """Frames with the log offset, queue, queue offset and request number between five `pieces`."""
    a, b, c, d, e = pieces
    form = b"%b%016X%b%d%b%d%b%d%b"
    return b"".join(
        [
            frame_json(
                form % (a, r.log_offset, b, r.queue_id, c, r.queue_offset, d, sent.opaque, e)
            )
            for sent, r in zip(commands, records, strict=True)
            if not sent.flag & ONEWAY
        ]
    )


def join_ids(host: str, records: Sequence[Record]) -> str:
    """The offset ids of records whose store host is `host` in hexadecimal."""
    return ",".join([f"{host}{record.log_offset:016X}" for record in records])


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


# Pulls


def pick_entries(
    entries: bytes | bytearray,
    offset: int,
    codes: Container[int] | None,
    max_count: int,
    max_bytes: int,
    log_end: int,
    damaged: list[tuple[int, int]],
) -> tuple[bytes, int]:
    """Those wanted of the queue entries from `offset` on, and the offset after the last seen.

    They come back as places: entries with their queue offset instead of their code.
    """
    places: list[bytes] = []
    for log_offset, size, code in QUEUE_ENTRY.iter_unpack(entries):
        if not (0 < size <= MAX_FRAME_BYTES and 0 <= log_offset < log_end):
            damaged.append((log_offset, size))
        elif codes is None or code in codes:
            max_bytes -= size
            if places and (max_bytes < 0 or len(places) == max_count):
                break
            places.append(QUEUE_ENTRY.pack(log_offset, size, offset))
        offset += 1
    return b"".join(places), offset


def join_places(places: bytes, file_bytes: int, max_gap: int) -> list[tuple[int, int]]:
    """The start and size of the stretches to read, in which neighbours of one file are joined."""
    spans = []
    start = end = file_end = -1
    for log_offset, size, _ in QUEUE_ENTRY.iter_unpack(places):
        if not (0 <= log_offset - end <= max_gap and log_offset < file_end):
            if start >= 0:
                spans.append((start, end - start))
            start, file_end = log_offset, log_offset - log_offset % file_bytes + file_bytes
        end = log_offset + size
    if start >= 0:
        spans.append((start, end - start))
    return spans


def gather_records(
    places: bytes,
    spans: list[tuple[int, int]],
    read: Sequence[bytes | bytearray],
    damaged: list[tuple[int, int]],
) -> tuple[bytes, int]:
    """The intact records out of what was read for the `spans` of these places, and their count."""
    records, stretches = [], zip(spans, [memoryview(data) for data in read], strict=True)
    start = length = 0
    for log_offset, size, queue_offset in QUEUE_ENTRY.iter_unpack(places):
        while not start <= log_offset <= start + length - size:
            (start, length), data = next(stretches)
        record = data[log_offset - start : log_offset - start + size]
        if is_intact(record, log_offset, queue_offset):
            records.append(record)
        else:
            damaged.append((log_offset, size))
    return b"".join(records), len(records)


def decode_records(data: bytes) -> list[Record]:
    """The records in the body of a pull or a query, which follow one another with no count."""
    records, start = [], 0
    while start < len(data):
        end = start + int.from_bytes(data[start : start + 4], "big")
        records.append(decode_record(data[start:end]))
        start = end
    return records
