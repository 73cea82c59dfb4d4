"""Consume queues: for each topic and queue id, where its records lie in the log."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from txrocket.runtime.disk import IDisk, make_folders, zero_from
from txrocket.runtime.many_files import PartToWrite
from txrocket.store.config import QUEUE_ENTRY_BYTES, StoreConfig
from txrocket.store.segments import Reader, Segments
from txrocket.wire.codes import MessageFlag
from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.hashing import tag_hash
from txrocket.wire.names import SCHEDULE_TOPIC, TIMER_TOPIC
from txrocket.wire.properties import TAGS, TIMER_OUT_MS
from txrocket.wire.records import Record

# Stands in a first file for messages that expired before the queue was built.
FILLER_SIZE: Final = 0x7FFFFFFF
_FILLER: Final = QUEUE_ENTRY.pack(0, FILLER_SIZE, 0)

QueueKey = tuple[str, int]


def is_queued(record: Record) -> bool:
    """Both flags, prepared and rolled back, have this bit. Halves are stored without it."""
    return not record.sys_flag & MessageFlag.PREPARED


def points_from(log_offset: int, entry: tuple[int, int, int]) -> bool:
    """Whether the entry is of a record at or beyond `log_offset`."""
    return entry[0] >= log_offset and 0 < entry[1] != FILLER_SIZE


class ConsumeQueue:
    """Entries below `saved_end` are in files, and the rest wait in memory for a checkpoint.

    Readers see `start` to `visible_end`, which follows `end` as the commit point moves.
    """

    __slots__ = (
        "_counted_end",
        "_has_files",
        "added_bytes",
        "end",
        "files",
        "key",
        "saved_end",
        "start",
        "tail",
        "visible_end",
    )

    def __init__(self, key: QueueKey, files: Segments) -> None:
        self.key = key
        self.files = files
        self.begin_at(0)

    def begin_at(self, offset: int) -> None:
        """Be empty, with no files yet."""
        self.start = self.saved_end = self.visible_end = self.end = offset
        self.tail = bytearray()
        self._has_files = False
        self._counted_end, self.added_bytes = offset, 0

    def resume(self, start: int, end: int) -> None:
        """Take up files that hold the entries from `start` to `end`."""
        self.begin_at(end)
        self.start = start
        self._has_files = end > 0

    def append(self, log_offset: int, size: int, code: int) -> None:
        self.tail += QUEUE_ENTRY.pack(log_offset, size, code)
        self.end += 1
        self.added_bytes += size

    def take_added(self) -> tuple[int, int]:
        """How many records, of how many bytes, have been appended since the last call."""
        added = self.end - self._counted_end, self.added_bytes
        self._counted_end, self.added_bytes = self.end, 0
        return added

    def pop(self) -> None:
        self.added_bytes -= QUEUE_ENTRY.unpack(self.tail[-QUEUE_ENTRY_BYTES:])[1]
        del self.tail[-QUEUE_ENTRY_BYTES:]
        self.end -= 1

    def cached_entries(self, reader: Reader, offset: int, limit: int) -> bytes | bytearray:
        """As `entries`, if they lie together in memory or in the page cache, and else none."""
        end = min(offset + limit, self.visible_end)
        size, first_byte = (end - offset) * QUEUE_ENTRY_BYTES, offset * QUEUE_ENTRY_BYTES
        if offset >= self.saved_end:
            first_byte -= self.saved_end * QUEUE_ENTRY_BYTES
            return self.tail[first_byte : first_byte + size]
        if end > self.saved_end:
            return b""
        return b"".join(reader.read_cached(self.files, ((first_byte, size),)))

    async def entries(self, reader: Reader, offset: int, limit: int) -> bytes | bytearray:
        """Up to `limit` packed entries from `offset` on. None come back if their file is gone."""
        end = min(offset + limit, self.visible_end)
        first_byte = (offset - self.saved_end) * QUEUE_ENTRY_BYTES
        tail_end = max(end - self.saved_end, 0) * QUEUE_ENTRY_BYTES
        if first_byte >= 0:
            return self.tail[first_byte:tail_end]
        tail = self.tail[:tail_end]  # now, as a checkpoint may take it while the files are read
        spans = list(self._spans(offset, min(end, self.saved_end)))
        found = bytearray()
        for data, (_, size) in zip(await reader.read(self.files, spans), spans, strict=True):
            if len(data) < size:
                return found
            found += data
        return found + tail

    def _spans(self, offset: int, end: int) -> Iterator[tuple[int, int]]:
        """The (position, size) of these entries in each file that has some."""
        position, end_position = offset * QUEUE_ENTRY_BYTES, end * QUEUE_ENTRY_BYTES
        while position < end_position:
            stop = min(self.files.base_of(position) + self.files.file_bytes, end_position)
            yield position, stop - position
            position = stop

    def first_base(self, start: int, end: int) -> int:
        """The oldest file needed. The last entry's always is: it tells Apache where we end."""
        return self.files.base_of(max(min(start, end - 1), 0) * QUEUE_ENTRY_BYTES)

    @property
    def is_saved(self) -> bool:
        return not self.tail and (self._has_files or self.end == 0)

    def expire_before(self, start: int) -> bool:
        """Returns whether that may leave a file unneeded."""
        former_base = self.first_base(self.start - 1, self.end)
        self.start = start
        return former_base < self.first_base(start, self.end)

    def file_name(self, base: int) -> str:
        """From the folder of all queues."""
        return f"{self.key[0]}/{self.key[1]}/{base:020}"

    def unsaved_parts(self, end: int) -> list[PartToWrite]:
        """What the files lack up to `end`. A thread may ask while the queue grows."""
        position, file_bytes = self.saved_end * QUEUE_ENTRY_BYTES, self.files.file_bytes
        entries = self.tail[: end * QUEUE_ENTRY_BYTES - position]
        if not self._has_files:
            first = self.first_base(self.saved_end, end)
            entries[:0] = _FILLER * ((position - first) // QUEUE_ENTRY_BYTES)
            position = first
        parts: list[PartToWrite] = []
        while entries:
            within = position % file_bytes
            room = file_bytes - within
            parts.append((self.file_name(position - within), within, entries[:room]))
            del entries[:room]
            position += room
        return parts

    def note_saved(self, end: int) -> None:
        self.tail = self.tail[(end - self.saved_end) * QUEUE_ENTRY_BYTES :]
        self.saved_end = end
        self._has_files = True

    # These block, so they are for recovery and for threads.

    def save(self, end: int) -> None:
        """Write and sync the entries up to `end`."""
        files = self.files
        if not self._has_files:
            make_folders(files.disk, files.folder.parent)
            make_folders(files.disk, files.folder)
        for name, within, entries in self.unsaved_parts(end):
            file = files.create(int(name.rpartition("/")[2]))
            file.write(within, entries)
            file.sync()
            if within == 0:
                files.disk.sync_folder(files.folder)

    def cut_files(self, end: int) -> bool:
        """Drop the entries from `end` on, and sync the last file. False if none is left."""
        files, position = self.files, end * QUEUE_ENTRY_BYTES
        files.remove_from(position)
        if not (bases := files.bases()):
            with suppress(FileNotFoundError):  # a kill may have come between removing and syncing
                files.disk.sync_folder(files.folder)
            return False
        last = files.create(bases[-1])
        zero_from(last, position - bases[-1], files.file_bytes)
        last.sync()
        files.disk.sync_folder(files.folder)
        return True

    def entry_now(self, offset: int) -> tuple[int, int, int]:
        if offset < self.saved_end:
            return self.saved_entry(offset)
        return QUEUE_ENTRY.unpack_from(self.tail, (offset - self.saved_end) * QUEUE_ENTRY_BYTES)

    def end_before(self, log_offset: int) -> int:
        """Where it would end without the records from `log_offset` on, which are usually few."""
        step = 1
        while self.end - step >= self.start and self.entry_now(self.end - step)[0] >= log_offset:
            step *= 2
        doubtful = range(max(self.end - step + 1, self.start), self.end - step // 2)
        return doubtful.start + bisect_left(
            doubtful, log_offset, key=lambda n: self.entry_now(n)[0]
        )

    def saved_entry(self, offset: int) -> tuple[int, int, int]:
        """Zeros if the entry is not there."""
        data = self.files.read(offset * QUEUE_ENTRY_BYTES, QUEUE_ENTRY_BYTES)
        return QUEUE_ENTRY.unpack(data.ljust(QUEUE_ENTRY_BYTES, b"\0"))

    def find_saved(self, log_offset: int, start: int, end: int) -> int:
        """The first of these entries that points at or beyond `log_offset`, else `end`."""
        # The answer is usually `start`, so that is tried first.
        middle = start
        while start < end:
            if points_from(log_offset, self.saved_entry(middle)):
                end = middle
            else:
                start = middle + 1
            middle = (start + end) // 2
        return start


class Queues(dict[QueueKey, ConsumeQueue]):
    """Every queue of a store. Indexing creates one, so readers use `get`."""

    timed_topics = frozenset({SCHEDULE_TOPIC, TIMER_TOPIC})

    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        self._disk = disk
        self._config = config
        self._folder = config.queue_folder
        self._by_topic: dict[str, list[ConsumeQueue]] = {}

    def __missing__(self, key: QueueKey) -> ConsumeQueue:
        folder = self._folder.joinpath(key[0], str(key[1]))
        files = Segments(self._disk, folder, self._config.queue_file_bytes)
        queue = self[key] = ConsumeQueue(key, files)
        self._by_topic.setdefault(key[0], []).append(queue)
        return queue

    def of_topic(self, topic: str) -> list[ConsumeQueue]:
        return self._by_topic.get(topic, [])

    def drop_topic(self, topic: str) -> list[ConsumeQueue]:
        dropped = self._by_topic.pop(topic, [])
        for queue in dropped:
            del self[queue.key]
        return dropped

    def has_code(self, record: Record, code: int) -> bool:
        """Due times are let through, as the levels may have changed and Apache knows no timers."""
        return record.topic in self.timed_topics or code == self.entry_code(record)

    def entry_code(self, record: Record) -> int:
        if record.topic not in self.timed_topics:
            return tag_hash(record.properties.get(TAGS, ""))
        if record.topic == SCHEDULE_TOPIC:
            due_ms = record.store_timestamp_ms + self._config.delay_ms(level=record.queue_id + 1)
            return min(due_ms, 2**63 - 1)  # the store time may be damaged
        due = record.properties.get(TIMER_OUT_MS, "")
        return int(due) if due.isdecimal() and len(due) < 19 else 0
