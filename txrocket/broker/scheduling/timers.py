"""Delivery at any time.

Queue 0 of the timer topic holds the messages, and queue 1 notes that list the offsets of those
delivered, cancelled or moved. What is pending follows from the two; the snapshot
only saves reading them from their start.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from txrocket.broker.scheduling.journal import SavedJournal, SavedState
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE
from txrocket.broker.scheduling.snapshots import (
    TIMER_MESSAGES,
    TIMER_NOTES,
    Snapshot,
    TimersSnapshot,
)
from txrocket.broker.scheduling.timer_blocks import BLOCK_SIZE, TimerBlocks
from txrocket.broker.term_log import TermLog
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.writer import Commit
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.properties import TIMER_OUT_MS
from txrocket.wire.records import Record

_ENTRIES_A_STEP: Final = 4096
_BLOCKS_A_STEP: Final = 32
_BATCH_COUNT: Final = 64
_BATCH_BYTES: Final = 1024 * 1024


class Timers(SavedState[TimersSnapshot]):
    def __init__(self, log: TermLog, saved: Snapshot[TimersSnapshot], parking: Parking) -> None:
        self._clock = log.clock
        self._aging = log.aging
        self._writer = log.writer
        self._lookup = log.lookup
        self._parking = parking
        self._due: dict[int, None] = {}  # offsets taken from their blocks, earliest first
        self.journal = SavedJournal(log, TIMER_NOTES, saved, self)
        self._pump = self.journal.pump(self._step)
        self.journal.watch(TIMER_TOPIC, self._queue_grew)

    def restore(self, snapshot: TimersSnapshot) -> int:
        stored = self._lookup.offsets(*TIMER_MESSAGES)
        masks = {block: int(bits, 16) for block, bits in snapshot.pending.items()}
        self.pending = TimerBlocks(
            masks, range(max(snapshot.messages_end, stored.start), stored.stop)
        )
        self._messages_read = stored.stop
        return snapshot.notes_end

    def apply(self, note: Record) -> None:
        for offset in note.body.split():
            self.pending.discard(int(offset))

    def snapshot(self, previous: TimersSnapshot, notes_end: int) -> TimersSnapshot:
        if (self._messages_read, notes_end) == (previous.messages_end, previous.notes_end):
            return previous
        pending = {block: f"{bits:x}" for block, bits in self.pending.masks.items()}
        return TimersSnapshot(self._messages_read, notes_end, pending)

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        if queue.key == TIMER_MESSAGES:
            self._pump.wake()

    async def caught_up(self) -> None:
        """Return once `pending` accounts for all timers stored so far."""
        await self._writer.synced()
        end = self._lookup.offsets(*TIMER_MESSAGES).stop
        await self._pump.until(lambda: self.journal.is_loaded and self._messages_read >= end)

    async def deliver_due(self) -> None:
        """For when timers have been made older."""
        await self.caught_up()
        await self._pump.run_dry()
        for block in list(self.pending.masks):
            self.pending.set_earliest(block, 0)
        await self._pump.run_dry()

    def _due_ms(self, entry: tuple[int, int, int]) -> int:
        log_offset, _, due_ms = entry
        return due_ms - self._aging.extra_ms(log_offset)

    async def _step(self) -> int | None:
        queue = self._lookup.queue(*TIMER_MESSAGES)
        if queue is None:
            return None
        await self._read_messages(queue)
        await self._deliver_some(queue)
        if self._due or self._messages_read < queue.visible_end:
            return AT_ONCE
        earliest = self.pending.earliest()
        return earliest[0] if earliest else None

    async def _read_messages(self, queue: ConsumeQueue) -> None:
        first = max(self._messages_read, queue.start)
        entries = await self._lookup.entries(queue, first, _ENTRIES_A_STEP)
        for offset, entry in enumerate(entries, first):
            self.pending.add(offset, self._due_ms(entry))
        self._messages_read = first + len(entries)

    async def _deliver_some(self, queue: ConsumeQueue) -> None:
        await self._take_due(queue)
        if timers := await self._read(queue, iter(self._due)):
            self._finish(timers, [c for _, r in timers if r for c in self._parking.release(r)])
        # Those that did not fit in this batch lead the next.
        self._due = {offset: None for offset in self._due if offset in self.pending}

    async def _take_due(self, queue: ConsumeQueue) -> None:
        pending, due, now = self.pending, self._due, now_ms(self._clock)
        looks = 0
        while len(due) < _BATCH_COUNT and looks < _BLOCKS_A_STEP:
            earliest = pending.earliest()
            if earliest is None or earliest[0] > now:
                break
            if (offset := pending.take_next(block := earliest[1])) is not None:
                due[offset] = None
            else:
                looks += 1
                timers = await self._dues(queue, block)
                pending.line_up(block, [timer for timer in timers if timer[1] not in due], now)

    async def _dues(self, queue: ConsumeQueue, block: int) -> list[tuple[int, int]]:
        """The due time and offset of each pending timer of a block."""
        start, end = block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE
        first = min(max(start, queue.start), end)
        for offset in range(start, first):  # expired while Apache had the store
            self.pending.discard(offset)
        entries = await self._lookup.entries(queue, first, end - first)
        bits = self.pending.masks.get(block, 0) >> first - start
        return [
            (self._due_ms(entry), first + n) for n, entry in enumerate(entries) if bits >> n & 1
        ]

    async def soonest(self, start: tuple[int, int], count: int) -> list[tuple[int, int]]:
        """The due time, as it is stored, and the offset of the first timers from `start` on."""
        queue, found = self._lookup.queue(*TIMER_MESSAGES), list[tuple[int, int]]()
        pacer = Pacer(self._clock, _BLOCKS_A_STEP)
        for earliest_ms, block in self.pending.blocks_by_time():
            if queue is None or (len(found) == count and earliest_ms > found[-1][0]):
                break
            first = max(block * BLOCK_SIZE, queue.start)
            wanted = max((block + 1) * BLOCK_SIZE - first, 0)
            entries = enumerate(await self._lookup.entries(queue, first, wanted), first)
            timers = ((due_ms, offset) for offset, (_, _, due_ms) in entries)
            found += [timer for timer in timers if timer >= start and timer[1] in self.pending]
            found = sorted(found)[:count]
            await pacer.spend()
        return found

    async def _read(
        self, queue: ConsumeQueue, offsets: Iterator[int]
    ) -> list[tuple[int, Record | None]]:
        """A batch of these timers that are still pending. A damaged one has no record."""
        timers, size = [], 0
        for offset in islice(offsets, _BATCH_COUNT):
            timers.append((offset, record := await self._lookup.record(queue, offset)))
            if (size := size + (len(record.body) if record else 0)) > _BATCH_BYTES:
                break
        return [(offset, record) for offset, record in timers if offset in self.pending]

    def _finish(self, timers: list[tuple[int, Record | None]], copies: list[Record]) -> Commit:
        return self.journal.record(copies, b" ".join(b"%d" % offset for offset, _ in timers))

    def cancel(self, offsets: list[int]) -> Commit:
        return self._finish([(offset, None) for offset in offsets], [])

    async def let_go(self, log_offset: int) -> bool:
        """A timer may be a year off, too long to hold a file for, so it is stored again."""
        await self.caught_up()
        queue = self._lookup.queue(*TIMER_MESSAGES)
        if queue is None:
            return True
        end = await self._lookup.offset_for_log_offset(queue, log_offset)
        while (first := next(self.pending.offsets(), end)) < end:
            offsets = (offset for offset in self.pending.offsets(first) if offset < end)
            if timers := await self._read(queue, offsets):
                alive = [r for _, r in timers if r and not self._parking.is_orphan(r)]
                for record in alive:
                    if extra_ms := self._aging.extra_ms(record.log_offset):
                        due_ms = int(record.properties[TIMER_OUT_MS]) - extra_ms
                        record.properties[TIMER_OUT_MS] = str(max(due_ms, 0))
                self._finish(timers, alive)
            await self._writer.synced()
        return True
