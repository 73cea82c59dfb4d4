"""From queue entries to checked records, and from those to values."""

from collections.abc import Container, Sequence

from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.frames import MAX_FRAME_BYTES
from txrocket.wire.property_tests import INT32_DIGITS, PropertyTest, Requirement
from txrocket.wire.records import Record, decode_record, is_intact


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


def sift_records(
    data: bytes, test: PropertyTest, max_count: int, max_bytes: int
) -> tuple[bytes, int, int | None]:
    """Those that pass `test`, and their count.

    If a limit has left one out, its queue offset comes third.
    """
    passed: list[bytes] = []
    end, left_out = 0, None
    while (start := end) < len(data):
        end += int.from_bytes(data[start : start + 4], "big")
        record = decode_record(data[start:end])
        if passes(test, record.properties):
            max_bytes -= end - start
            if passed and (max_bytes < 0 or len(passed) == max_count):
                left_out = record.queue_offset
                break
            passed.append(data[start:end])
    return b"".join(passed), len(passed), left_out


def passes(test: PropertyTest, properties: dict[str, str]) -> bool:
    for requirement in test.requirements:
        if not _meets(properties, requirement):
            return False
    return test.passes({name: text for name, text in properties.items() if name in test.names})


def _meets(properties: dict[str, str], requirement: Requirement) -> bool:
    name, allowed = requirement
    if (text := properties.get(name)) is None or not isinstance(allowed, range):
        return text is not None and text in allowed
    is_plain = len(text) < INT32_DIGITS and text.isascii() and text.isdecimal()
    return not is_plain or int(text) in allowed
