"""The store as a broker reads it. No message is shown before it is committed."""

from collections.abc import Callable, Container, Iterator
from functools import lru_cache, partial
from typing import Final, NamedTuple

import msgspec
from twisted.logger import Logger

from txrocket.loops import loops
from txrocket.runtime.errors import QueueFileMissing, StoreUnavailable
from txrocket.store.commit_point import CommitPoint
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.log.commit_log import END_MAGIC, END_MARK, CommitLog
from txrocket.store.log.scan import MAX_RECORD_BYTES, LogScan, last_record, report_damage
from txrocket.store.segments import Reader
from txrocket.wire.addresses import log_offset_of_id, offset_message_id
from txrocket.wire.entries import QUEUE_ENTRY
from txrocket.wire.properties import lookup_keys
from txrocket.wire.property_tests import PropertyTest
from txrocket.wire.records import Record

_log = Logger()

MAX_SCANNED_ENTRIES: Final = 800
# What one read may load in order to test it, so that other clients get their turn.
MAX_TESTED_BYTES: Final = 1024 * 1024
# Reading across a gap this small is cheaper than another system call.
_MAX_GAP_BYTES: Final = 8 * 1024
_MAX_REMEMBERED_TIMES: Final = 32_768


class Selection(NamedTuple):
    """Which records a reader wants: by the code in their queue entry, or by their properties."""

    codes: Container[int] | None = None
    test: PropertyTest | None = None
    max_scanned: int = MAX_SCANNED_ENTRIES


EVERYTHING: Final = Selection()


class Slice(msgspec.Struct, gc=False):
    data: bytes  # records as they lie in the log, one after another
    count: int
    next_offset: int  # past the last entry that was looked at

    def records(self) -> list[Record]:
        return loops.decode_records(self.data)


class ReadPlan(msgspec.Struct, gc=False):
    log: CommitLog
    places: bytes  # which records; two plans of one log with the same places read the same bytes
    spans: list[tuple[int, int]]
    size: int  # of all that will be in memory
    next_offset: int
    test: PropertyTest | None
    max_count: int
    max_bytes: int


class Lookup:
    """Every way to read a store: by queue offset, log offset, time or key.

    It shows only messages that are committed and intact. Its coroutines finish without waiting
    when the page cache has the bytes, and raise StoreUnavailable when the disk cannot give them.
    """

    def __init__(
        self, log: CommitLog, contents: Contents, reader: Reader, commit_point: CommitPoint
    ) -> None:
        self._reader = reader
        self._commit_point = commit_point
        self.reopen(log, contents)

    def reopen(self, log: CommitLog, contents: Contents) -> None:
        self._log = log
        self._queues = contents.queues
        self._contents = contents
        self._index = contents.index
        self._times_ms: dict[tuple[ConsumeQueue, int], int] = {}
        # Every group that passes a damaged record would otherwise report it again.
        self._report_damage = lru_cache(maxsize=1024)(partial(report_damage, log.files))
        self._report_missing = lru_cache(maxsize=1024)(_report_missing)

    @property
    def log_start(self) -> int:
        return self._log.start

    @property
    def committed_end(self) -> int:
        return self._commit_point.committed_end

    @property
    def written_end(self) -> int:
        """Beyond `committed_end` while a sync, or a replica set's agreement, is awaited."""
        return self._log.end

    @property
    def unsynced_bytes(self) -> int:
        return self._log.end - self._log.synced_end

    def queue(self, topic: str, queue_id: int) -> ConsumeQueue | None:
        return self._queues.get((topic, queue_id))

    def queues(self) -> Iterator[ConsumeQueue]:
        return (queue for queue in self._queues.values() if queue.end)

    def offsets(self, topic: str, queue_id: int) -> range:
        """The queue offsets that can be read."""
        queue = self.queue(topic, queue_id)
        return range(queue.start, queue.visible_end) if queue else range(0)

    def written_end_of(self, topic: str, queue_id: int) -> int:
        queue = self.queue(topic, queue_id)
        return queue.end if queue else 0

    def unsaved_deletions(self) -> list[str]:
        """The topics whose old messages a crash would still bring back."""
        return self._contents.unsaved_deletions

    def was_deleted_after(self, topic: str, log_offset: int) -> bool:
        return log_offset < self._contents.deletions.get(topic, 0)

    async def entries(
        self, queue: ConsumeQueue, offset: int, limit: int
    ) -> list[tuple[int, int, int]]:
        """The log offset, size and code of up to `limit` records."""
        return list(QUEUE_ENTRY.iter_unpack(await self._packed_entries(queue, offset, limit)))

    async def _packed_entries(
        self, queue: ConsumeQueue, offset: int, limit: int
    ) -> bytes | bytearray:
        is_due = limit > 0 and offset < queue.visible_end
        packed = await queue.entries(self._reader, offset, limit)
        if is_due and not packed and offset >= queue.start:
            if self._queues.get(queue.key) is queue:
                self._report_missing(queue)
            raise QueueFileMissing(f"a file of queue {queue.key[1]} of {queue.key[0]} is missing")
        return packed

    async def read(
        self,
        queue: ConsumeQueue,
        offset: int,
        max_count: int,
        max_bytes: int = MAX_RECORD_BYTES,
        selection: Selection = EVERYTHING,
    ) -> Slice:
        """Selected records from `offset` on: within both limits, yet never none for their sake."""
        return await self.load(await self.plan(queue, offset, max_count, max_bytes, selection))

    def read_cached(
        self,
        queue: ConsumeQueue,
        offset: int,
        max_count: int,
        max_bytes: int,
        selection: Selection,
        may_take: Callable[[int], bool],
    ) -> Slice | None:
        """`read` in one step, for an offset that can be read, if `may_take` allows it the memory.

        None if it would have to wait, to test properties or to report damage.
        """
        codes, test, max_scanned = selection
        scan_count = max_count if selection is EVERYTHING else max_scanned
        if test or not (entries := queue.cached_entries(self._reader, offset, scan_count)):
            return None
        log, size = self._log, 0
        damaged: list[tuple[int, int]] = []
        places, next_offset = loops.pick_entries(
            entries, offset, codes, max_count, max_bytes, log.end, damaged
        )
        for span in (spans := loops.join_places(places, log.files.file_bytes, _MAX_GAP_BYTES)):
            size += span[1]
        if not may_take(size):
            return None
        if len(read := self._reader.read_cached(log.files, spans)) < len(spans):
            return None
        data, count = loops.gather_records(places, spans, read, damaged)
        return None if damaged else Slice(data, count, next_offset)

    async def plan(
        self, queue: ConsumeQueue, offset: int, max_count: int, max_bytes: int, selection: Selection
    ) -> ReadPlan:
        """The first half of `read`, for a caller who has to know its size in advance."""
        codes, test, max_scanned = selection
        scan_count = max_count if selection is EVERYTHING else max_scanned
        load_count, load_bytes = (scan_count, MAX_TESTED_BYTES) if test else (max_count, max_bytes)
        log = self._log
        damaged: list[tuple[int, int]] = []
        entries = await self._packed_entries(queue, offset, scan_count)
        places, next_offset = loops.pick_entries(
            entries, offset, codes, load_count, load_bytes, log.end, damaged
        )
        for log_offset, size in damaged:
            self._report_damage(log_offset, size)
        spans = loops.join_places(places, log.files.file_bytes, _MAX_GAP_BYTES)
        size = spans[0][1] if len(spans) == 1 else sum([size for _, size in spans])
        return ReadPlan(log, places, spans, size, next_offset, test, max_count, max_bytes)

    async def load(self, plan: ReadPlan) -> Slice:
        log, spans = plan.log, plan.spans
        if log is not self._log:
            raise StoreUnavailable("the commit log was cut back during this read")
        damaged: list[tuple[int, int]] = []
        read = await self._reader.read(log.files, spans)
        found = Slice(*loops.gather_records(plan.places, spans, read, damaged), plan.next_offset)
        for log_offset, size in damaged:
            if log_offset >= log.start:  # else it expired meanwhile
                self._report_damage(log_offset, size)
        if plan.test is None:
            return found
        data, count, left_out = loops.sift_records(
            found.data, plan.test, plan.max_count, plan.max_bytes
        )
        return Slice(data, count, plan.next_offset if left_out is None else left_out)

    async def record(self, queue: ConsumeQueue, offset: int) -> Record | None:
        """None if it is damaged, expired or not there yet."""
        if not queue.start <= offset < queue.visible_end:
            return None
        found = await self.read(queue, offset, max_count=1)
        return loops.decode_record(found.data) if found.count else None

    async def take(self, key: QueueKey, offsets: range, limit: int) -> tuple[list[Record], range]:
        """The first records that remain of `offsets`, and the offsets after them."""
        queue = self._queues.get(key)
        first = max(offsets.start, queue.start) if queue else offsets.stop
        if queue is None or first >= offsets.stop:
            return [], range(0)
        found = await self.read(queue, first, min(limit, offsets.stop - first))
        return found.records(), range(found.next_offset, offsets.stop)

    def records_now(self, key: QueueKey, first: int = 0) -> Iterator[Record]:
        """A queue's records from `first` on, committed or not. This blocks."""
        if queue := self._queues.get(key):
            scan = LogScan(self._log.files, 0, 0, holes_end_log=False)
            for offset in range(max(first, queue.start), queue.end):
                found = scan.record_at(queue.entry_now(offset)[0])
                if found and found.record.queue_offset == offset:
                    yield found.record

    def has_records_now(self, topic: str, beyond: int) -> bool:
        """Whether a topic has any beyond that log offset. This blocks too."""
        queues = (queue for queue in self._queues.of_topic(topic) if queue.end)
        return any(queue.entry_now(queue.end - 1)[0] > beyond for queue in queues)

    async def log_bytes(self, log_offset: int, limit: int) -> memoryview:
        """Unchecked, committed or not, and from one file only. None if that has expired."""
        files = self._log.files
        end = min(log_offset + limit, files.base_of(log_offset) + files.file_bytes, self._log.end)
        data = await self._log.read(log_offset, end - log_offset)
        return data if log_offset >= self._log.start else data[:0]

    async def last_log_offset(self, before: int) -> int | None:
        """Where the last record below there begins, if there is one."""
        return await self._reader.run(
            partial(last_record, self._log.files, self._log.start, before)
        )

    async def size_at(self, log_offset: int) -> int:
        """The most memory that reading the record there takes, and 0 if none can be there."""
        if not self._log.start <= log_offset < self._log.end:
            return 0
        size = int.from_bytes(await self._log.read(log_offset, 4), "big")
        return size if size <= min(MAX_RECORD_BYTES, self._log.end - log_offset) else 0

    async def stored_at(self, log_offset: int) -> memoryview | None:
        """The bytes there if they are a good record, whether or not it is queued or committed."""
        if not (size := await self.size_at(log_offset)):
            return None
        data = await self._log.read(log_offset, size)
        return data if loops.is_intact(data, log_offset) else None

    async def is_record_boundary(self, log_offset: int) -> bool:
        """Whether a good record begins or ends there, so that the log could be cut there."""
        log = self._log
        if log_offset in (log.start, log.end) or await self.stored_at(log_offset):
            return True
        rest_of_file = log.files.base_of(log_offset) + log.files.file_bytes - log_offset
        mark = END_MARK.pack(rest_of_file, END_MAGIC)
        return log.start < log_offset < log.end and await log.read(log_offset, len(mark)) == mark

    async def at_log_offset(self, log_offset: int) -> memoryview | None:
        """The message that begins there, if one does."""
        if (data := await self.stored_at(log_offset)) is None:
            return None
        # Its queue must agree: the bytes may be of a deleted topic, or part of someone's body.
        record = loops.decode_record(data)
        if record.queue_offset not in self.offsets(record.topic, record.queue_id):
            return None
        queue = self._queues[record.topic, record.queue_id]
        entries = await self.entries(queue, record.queue_offset, 1)
        return data if entries and entries[0][0] == log_offset else None

    async def message_at(self, log_offset: int) -> Record | None:
        data = await self.at_log_offset(log_offset)
        return loops.decode_record(data) if data else None

    async def message_with_id(self, offset_id: str) -> Record | None:
        """The host in the id counts too, as another broker may have reused the offset."""
        log_offset = log_offset_of_id(offset_id)
        record = None if log_offset is None else await self.message_at(log_offset)
        is_it = (
            record and offset_message_id(record.store_host, record.log_offset) == offset_id.upper()
        )
        return record if is_it else None

    async def store_time_ms(self, queue: ConsumeQueue | None, offset: int) -> int | None:
        """Remembered, as monitors ask about the same messages of every queue again and again."""
        if queue is None or not queue.start <= offset < queue.visible_end:
            return None
        if (queue, offset) not in self._times_ms:
            if (record := await self.record(queue, offset)) is None:
                return None
            if len(self._times_ms) >= _MAX_REMEMBERED_TIMES:
                self._times_ms.clear()
            self._times_ms[queue, offset] = record.store_timestamp_ms
        return self._times_ms[queue, offset]

    async def offset_for_time(self, topic: str, queue_id: int, timestamp_ms: int) -> int:
        """The first message stored at or after that time, else the queue's end."""
        queue, offsets = self.queue(topic, queue_id), self.offsets(topic, queue_id)
        low, high = offsets.start, offsets.stop
        while low < high:
            middle = (low + high) // 2
            stored_ms = await self.store_time_ms(queue, middle)
            # Where a record is damaged, err towards reading too much.
            if stored_ms is None or stored_ms >= timestamp_ms:
                high = middle
            else:
                low = middle + 1
        return low

    async def offset_for_log_offset(self, queue: ConsumeQueue, log_offset: int) -> int:
        """The first message that lies at or beyond `log_offset`, else the queue's end."""
        low, high = queue.start, queue.visible_end
        while low < high:
            middle = (low + high) // 2
            entries = await self.entries(queue, middle, 1)
            if entries and entries[0][0] >= log_offset:
                high = middle
            else:
                low = middle + 1
        return low

    async def by_key(
        self,
        topic: str,
        key: str,
        times_ms: range,
        max_count: int,
        max_bytes: int,
        before: int | None = None,
    ) -> list[memoryview]:
        """The newest records that have exactly this key and were stored in `times_ms`.

        With `before`, only those below that log offset.
        """
        found: dict[int, memoryview] = {}
        async for log_offset in self._index.candidates(topic, key, times_ms.start, times_ms.stop):
            if log_offset in found or (before is not None and log_offset >= before):
                continue
            if (data := await self.at_log_offset(log_offset)) is None:
                continue
            record = loops.decode_record(data)
            is_match = record.topic == topic and key in lookup_keys(record.properties)
            if is_match and record.store_timestamp_ms in times_ms:
                max_bytes -= len(data)
                if found and (max_bytes < 0 or len(found) == max_count):
                    break
                found[log_offset] = data
        return [found[log_offset] for log_offset in sorted(found)]

    @property
    def last_indexed(self) -> tuple[int, int]:
        """The store time and log offset of the newest record in the key index."""
        if not self._index.files:
            return 0, 0
        header = self._index.files[-1].header
        return header.last_timestamp_ms, header.last_log_offset


def _report_missing(queue: ConsumeQueue) -> None:
    _log.error("A file is gone from {folder}; a restart rebuilds it", folder=queue.files.folder)
