"""Reads a commit log from end to end, telling records from damage and from a torn tail."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from twisted.logger import Logger

from txrocket.loops import loops
from txrocket.store.log.commit_log import END_MAGIC, END_MARK
from txrocket.store.segments import Segments
from txrocket.wire.frames import MAX_FRAME_BYTES
from txrocket.wire.names import is_topic_name
from txrocket.wire.records import (
    MAGIC,
    MIN_RECORD_BYTES,
    SECTOR_BYTES,
    Record,
    has_hole,
    log_offset_of,
)

_log = Logger()

MAX_RECORD_BYTES: Final = MAX_FRAME_BYTES
_WINDOW_BYTES: Final = 1024 * 1024
_MAGICS: Final = (MAGIC.to_bytes(4, "big"), END_MAGIC.to_bytes(4, "big"))


class Found(NamedTuple):
    record: Record
    size: int


class Damage(NamedTuple):
    """A stretch of one file that holds no good record."""

    start: int
    end: int


class LogScan:
    """Iterating yields what lies from `start` on, and leaves `position` at the log's end.

    Nothing below `synced_end` can be a torn tail. Above it, a power cut may have lost any
    sectors, which then read as zeros, and the log ends at the first such hole. With
    `holes_end_log` off, because nobody knows how far the log was synced, they count as damage.
    """

    def __init__(self, files: Segments, start: int, synced_end: int, holes_end_log: bool) -> None:
        self._files = files
        self._synced_end = synced_end
        self._holes_end_log = holes_end_log
        self._last_base = max(files.bases(), default=0)
        self._window_start, self._window = 0, b""
        self.position = start

    def __iter__(self) -> Iterator[Found | Damage]:
        while True:
            start = self.position
            found = self.record_at(start)
            if found and not self._is_torn_inside(found):
                self.position += found.size
                yield found
            elif self._is_end_mark(start):
                self.position = self._file_end(start)
            elif found and self._holes_end_log:
                return
            elif end := self._end_of_damage(start):
                self.position = end
                yield Damage(start, end)
            else:
                return

    def _file_end(self, position: int) -> int:
        return self._files.base_of(position) + self._files.file_bytes

    def _read(self, position: int, size: int) -> memoryview:
        first = position - self._window_start
        if first < 0 or first + size > len(self._window):
            first, self._window_start = 0, position
            self._window = self._files.read(position, max(size, _WINDOW_BYTES))
        return memoryview(self._window)[first : first + size]

    def record_at(self, position: int) -> Found | None:
        size = int.from_bytes(self._read(position, 4), "big")
        if not MIN_RECORD_BYTES < size <= MAX_RECORD_BYTES:
            return None
        data = self._read(position, size)
        if not loops.is_intact(data, position):
            return None
        record = loops.decode_record(data)
        is_sane = is_topic_name(record.topic) and min(record.queue_id, record.queue_offset) >= 0
        return Found(record, size) if is_sane else None

    def _is_end_mark(self, position: int) -> bool:
        mark = END_MARK.pack(self._file_end(position) - position, END_MAGIC)
        return self._read(position, END_MARK.size) == mark

    def _may_be_torn(self, position: int) -> bool:
        return self._holes_end_log and position >= self._synced_end

    def _is_torn_inside(self, found: Found) -> bool:
        """The CRC covers only the body, so a hole in the properties has to be looked for."""
        record = found.record
        if record.log_offset < self._synced_end:
            return False
        hosts_bytes = len(record.born_host) + len(record.store_host) - 16
        properties_at = MIN_RECORD_BYTES + hosts_bytes + len(record.body) + len(record.topic)
        properties = bytes(self._read(record.log_offset, found.size)[properties_at:])
        if not has_hole(properties):
            return False
        if self._holes_end_log or bytes(SECTOR_BYTES) in properties:
            return True
        # Apache stores properties that end in NULs, but a hole runs on to the end of its sector.
        end = record.log_offset + found.size
        rest_of_sector = (self._files.base_of(end) - end) % SECTOR_BYTES
        return not any(self._read(end - 1, 1 + rest_of_sector))

    def _end_of_damage(self, start: int) -> int | None:
        """Where good bytes begin again, or None if the log ends at `start`."""
        may_be_torn = self._may_be_torn(start)
        if may_be_torn and not any(self._read(start, SECTOR_BYTES)):
            return None
        file_end = self._file_end(start)
        has_later_files = self._files.base_of(start) < self._last_base
        limit = file_end if has_later_files else max(self._synced_end, start + 2 * MAX_RECORD_BYTES)
        end = self._next_good(start + 1, min(limit, file_end))
        if end is None and (self._synced_end >= file_end or self._has_record_after(file_end)):
            end = file_end
        if start < self._synced_end:
            return end or self._synced_end
        return None if end is None or (may_be_torn and self._has_hole(start, end)) else end

    def _has_hole(self, start: int, end: int) -> bool:
        """A sector that was not written, or not to its end, ends with a zero."""
        base = self._files.base_of(start)
        sector_ends = range(start - (start - base) % SECTOR_BYTES + SECTOR_BYTES, end, SECTOR_BYTES)
        return any(not any(self._read(sector_end - 1, 1)) for sector_end in (*sector_ends, end))

    def _has_record_after(self, position: int) -> bool:
        bases = range(position, self._last_base + 1, self._files.file_bytes)
        return any(self._next_good(base, base + 2 * MAX_RECORD_BYTES) is not None for base in bases)

    def _next_good(self, start: int, limit: int) -> int | None:
        limit = min(limit, self._file_end(start))
        for window_start in range(start, limit, _WINDOW_BYTES):
            window = self._files.read(window_start, _WINDOW_BYTES + END_MARK.size)
            for at in sorted(at for magic in _MAGICS for at in _occurrences(window, magic)):
                position = window_start + at - 4
                if self._is_end_mark(position):
                    return position
                own_offset = log_offset_of(self._read(position, MIN_RECORD_BYTES))
                if own_offset == position and self.record_at(position):
                    return position
        return None


def last_record(files: Segments, start: int, end: int) -> int | None:
    """The log offset of the last good record between the two, searched for from the end."""
    scan = LogScan(files, start, end, holes_end_log=False)
    while end > start:
        first = max(end - _WINDOW_BYTES, files.base_of(end - 1))
        window = files.read(first, end - first + END_MARK.size)
        for at in reversed(list(_occurrences(window, _MAGICS[0]))):
            if first + at - 4 < end and scan.record_at(first + at - 4):
                return first + at - 4
        end = first
    return None


def _occurrences(data: bytes, magic: bytes) -> Iterator[int]:
    at = data.find(magic, 4)
    while at >= 0:
        yield at
        at = data.find(magic, at + 1)


def report_damage(files: Segments, log_offset: int, size: int) -> None:
    base = files.base_of(log_offset)
    _log.error(
        "Stepping over {size} damaged bytes in {path} at byte {position} (log offset {offset})",
        size=size,
        path=files.path(base),
        position=log_offset - base,
        offset=log_offset,
    )
