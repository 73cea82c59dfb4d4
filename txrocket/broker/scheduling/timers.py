"""Delivery at any time.

Queue 0 of the timer topic holds the messages, and queue 1 notes that list the offsets of those
delivered, cancelled or moved. What is pending follows from the two; a snapshot in `config/`
only saves reading them from their start.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Final

import msgspec

from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.broker.scheduling.timer_blocks import BLOCK_SIZE, TimerBlocks
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.store import Store
from txrocket.wire import fastjson
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.properties import TIMER_OUT_MS
from txrocket.wire.records import Record

MESSAGES: Final = TIMER_TOPIC, 0
NOTES: Final = TIMER_TOPIC, 1

_ENTRIES_A_STEP: Final = 4096
_BLOCKS_A_STEP: Final = 32
_BATCH_COUNT: Final = 64
_BATCH_BYTES: Final = 1024 * 1024


class _Snapshot(msgspec.Struct, rename="camel"):
    messages_end: int = 0
    notes_end: int = 0
    pending: dict[int, str] = {}  # each block's bits, in hexadecimal


class Timers:
    def __init__(
        self, machine: Machine, config: BrokerConfig, store: Store, parking: Parking
    ) -> None:
        self._clock = machine.clock
        self._aging = machine.aging
        self._store = store
        self._lookup = store.lookup
        self._parking = parking
        path = config.state_folder / "txrocketTimers.json"
        self._file = StateFile(machine, path, lambda: fastjson.encode(self._safe))
        saved = self._file.load(_Snapshot)
        if saved is None or not self._fits_queues(saved):
            saved = _Snapshot()
        self._safe = saved
        self.pending = TimerBlocks({block: int(bits, 16) for block, bits in saved.pending.items()})
        self._messages_read = saved.messages_end
        self._old_notes = range(saved.notes_end, self._lookup.offsets(*NOTES).stop)
        self._pump = Pump(machine.clock, store, self._step)
        store.on_growth(self._queue_grew, TIMER_TOPIC)
        store.retention.guards.append(self._move_out_of_expiring)

    def _fits_queues(self, snapshot: _Snapshot) -> bool:
        return (
            snapshot.messages_end <= self._lookup.offsets(*MESSAGES).stop
            and snapshot.notes_end <= self._lookup.offsets(*NOTES).stop
        )

    def start(self) -> None:
        self._pump.wake()

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        if queue.key == MESSAGES:
            self._pump.wake()

    async def caught_up(self) -> None:
        """Return once `pending` accounts for all timers stored so far."""
        await self._store.synced()
        end = self._lookup.offsets(*MESSAGES).stop
        await self._pump.until(lambda: not self._old_notes and self._messages_read >= end)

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
        queue = self._lookup.queue(*MESSAGES)
        if queue is None:
            self._old_notes = range(0)
            return None
        await self._read_messages(queue)
        if self._old_notes:  # which may be about any message so far, so those come first
            if self._messages_read == queue.visible_end:
                await self._read_old_notes()
            return AT_ONCE
        await self._deliver_some(queue)
        if self._messages_read < queue.visible_end:
            return AT_ONCE
        earliest = self.pending.earliest()
        return earliest[0] if earliest else None

    async def _read_messages(self, queue: ConsumeQueue) -> None:
        first = max(self._messages_read, queue.start)
        entries = await self._lookup.entries(queue, first, _ENTRIES_A_STEP)
        for offset, entry in enumerate(entries, first):
            self.pending.add(offset, self._due_ms(entry))
        self._messages_read = first + len(entries)

    async def _read_old_notes(self) -> None:
        notes, self._old_notes = await self._lookup.take(NOTES, self._old_notes, _BATCH_COUNT)
        for note in notes:
            for offset in note.body.split():
                self.pending.discard(int(offset))

    async def _deliver_some(self, queue: ConsumeQueue) -> None:
        looked_at: set[int] = set()
        try:
            due = await self._take_due(queue, looked_at)
            if timers := await self._read(queue, iter(due)):
                self._finish(timers, [c for _, r in timers if r for c in self._parking.release(r)])
        except BaseException:
            for block in looked_at:
                self.pending.set_earliest(block, 0)
            raise
        for offset in due:  # those that did not fit in this batch
            if offset in self.pending:
                self.pending.add(offset, 0)

    async def _take_due(self, queue: ConsumeQueue, looked_at: set[int]) -> list[int]:
        """The offsets of some timers that are due, earliest first."""
        pending, now = self.pending, now_ms(self._clock)
        taken: dict[int, None] = {}
        for _ in range(_BLOCKS_A_STEP):
            earliest = pending.earliest()
            if earliest is None or earliest[0] > now or len(taken) >= _BATCH_COUNT:
                break
            looked_at.add(block := earliest[1])
            waiting = [timer for timer in await self._dues(queue, block) if timer[1] not in taken]
            pending.set_earliest(block, None)
            # Only up to the earliest of any other block, to keep the order.
            limit = min((now, block), pending.earliest() or (now, block))
            for due_ms, offset in sorted(waiting):
                if (due_ms, block) > limit or len(taken) >= _BATCH_COUNT:
                    pending.set_earliest(block, due_ms)
                    break
                taken[offset] = None
        return list(taken)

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

    def _finish(self, timers: list[tuple[int, Record | None]], copies: list[Record]) -> None:
        listed = b" ".join(b"%d" % offset for offset, _ in timers)
        self._store.append([*copies, self._parking.note(*NOTES, listed)])
        for offset, _ in timers:
            self.pending.discard(offset)

    def cancel(self, offsets: list[int]) -> None:
        self._finish([(offset, None) for offset in offsets], [])

    async def _move_out_of_expiring(self, log_offset: int) -> bool:
        """A timer may be a year off, too long to hold a file for, so it is stored again."""
        await self.caught_up()
        queue = self._lookup.queue(*MESSAGES)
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
            await self._store.synced()
        return True

    async def save(self) -> None:
        notes = self._lookup.queue(*NOTES)
        progress = self._messages_read, notes.end if notes else 0
        if not self._old_notes and progress != (self._safe.messages_end, self._safe.notes_end):
            pending = {block: f"{bits:x}" for block, bits in self.pending.masks.items()}
            await self._store.synced()
            self._safe = _Snapshot(*progress, pending)
            self._file.note_change()
        await self._file.save()

    async def stop(self) -> None:
        await self._pump.stop()
