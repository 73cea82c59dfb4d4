"""Delay levels. Each has a queue in which all wait equally long, so only its head is watched."""

from collections.abc import Callable
from functools import partial
from typing import Final

from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.remoting.dispatch import Handlers
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.store import Store
from txrocket.wire import fastjson
from txrocket.wire.bodies import DelayOffsets
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import response
from txrocket.wire.names import PROGRESS_TOPIC, SCHEDULE_TOPIC
from txrocket.wire.records import Record
from txrocket.wire.requests import GetDelayOffsets

BATCH_COUNT: Final = 256
BATCH_BYTES: Final = 1024 * 1024


class Delays:
    """Progress is written to the log with the copies that it counts, so that a kill repeats
    none. `delayOffset.json` follows it, for Apache and for when that part of the log has expired.
    """

    def __init__(
        self, machine: Machine, config: BrokerConfig, store: Store, parking: Parking
    ) -> None:
        self._machine = machine
        self._config = config
        self._store = store
        self._parking = parking
        path = config.state_folder / "delayOffset.json"
        self.file = StateFile(machine, path, lambda: fastjson.encode_bare(self._safe))
        self._safe = self.file.load(DelayOffsets) or DelayOffsets({})
        self._next: dict[int, int] = {}  # for each level, the queue offset to deliver next
        self._ends_at_start = {
            queue.key[1] + 1: queue.end
            for queue in store.lookup.queues()
            if queue.key[0] == SCHEDULE_TOPIC
        }
        self._levels: dict[int, _Level] = {}
        self._loader = Pump(machine.clock, store, self._load)
        self._is_loaded = self._is_stopped = False
        store.on_growth(self._queue_grew, SCHEDULE_TOPIC)
        store.retention.guards.append(self._may_expire)

    def start(self) -> None:
        self._loader.wake()

    async def _load(self) -> None:
        lookup = self._store.lookup
        logged = DelayOffsets({})
        if notes := lookup.queue(PROGRESS_TOPIC, 0):
            note = await lookup.record(notes, notes.visible_end - 1)
            logged = _read_note(note) or logged
        for level, end in self._ends_at_start.items():
            known = [progress.offset_table.get(level, 0) for progress in (self._safe, logged)]
            self._next[level] = min(max(known), end)
        self._is_loaded = True
        for queue in list(lookup.queues()):
            self._queue_grew(queue)

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        topic, queue_id = queue.key
        if topic != SCHEDULE_TOPIC or self._is_stopped or not self._is_loaded:
            return
        level = queue_id + 1
        if level not in self._levels:
            self._levels[level] = _Level(
                self._machine,
                self._store,
                queue,
                self._config.delay_ms(level),
                self._next.get(level, 0),
                partial(self._deliver, level),
            )
        self._levels[level].queue_grew()

    def _deliver(self, level: int, due: list[Record], next_offset: int) -> None:
        progress = self._next | {level: next_offset}
        note = self._parking.note(PROGRESS_TOPIC, 0, fastjson.encode(DelayOffsets(progress)))
        self._store.append([*(copy for r in due for copy in self._parking.release(r)), note])
        self._next = progress

    async def deliver_due(self) -> None:
        await self._loader.until(lambda: self._is_loaded)
        for level in list(self._levels.values()):
            await level.pump.run_dry()

    def waiting(self) -> dict[QueueKey, range]:
        """The offsets that are still to be delivered."""
        return {
            key: range(self._next.get(level, 0), self._store.lookup.offsets(*key).stop)
            for level in self._levels
            for key in [(SCHEDULE_TOPIC, level - 1)]
        }

    async def _may_expire(self, log_offset: int) -> bool:
        if not self._is_loaded:
            return False
        for level in list(self._levels.values()):
            if await level.waits_below(log_offset):
                return False
        await self.save()  # the last note of progress may be about to go
        return True

    def serve(self, handlers: Handlers) -> None:
        handlers.add(GetDelayOffsets, lambda *_: response(self._encode()))

    def _encode(self) -> bytes:
        return fastjson.encode_bare(DelayOffsets(self._next) if self._is_loaded else self._safe)

    def adopt(self, masters: DelayOffsets) -> None:
        if masters != self._safe:
            self._safe = masters
            self.file.note_change()

    async def save(self) -> None:
        if self._is_loaded and (progress := self._next) != self._safe.offset_table:
            await self._store.synced()
            self._safe = DelayOffsets(progress)
            self.file.note_change()
        await self.file.save()

    async def stop(self) -> None:
        await self._loader.stop()
        self._is_stopped = True
        for level in list(self._levels.values()):
            await level.pump.stop()


def _read_note(note: Record | None) -> DelayOffsets | None:
    try:
        return fastjson.decode(note.body, DelayOffsets) if note else None
    except Malformed:
        return None


class _Level:
    def __init__(
        self,
        machine: Machine,
        store: Store,
        queue: ConsumeQueue,
        delay_ms: int,
        next_offset: int,
        deliver: Callable[[list[Record], int], None],
    ) -> None:
        self._clock = machine.clock
        self._aging = machine.aging
        self._lookup = store.lookup
        self._queue = queue
        self._delay_ms = delay_ms
        self._next = next_offset
        self._deliver = deliver
        self._is_idle = True
        self._capped_end = self._cap_ms = 0
        self.pump = Pump(machine.clock, store, self._step)

    def queue_grew(self) -> None:
        if self._is_idle:
            self._is_idle = False
            self.pump.wake()

    async def waits_below(self, log_offset: int) -> bool:
        head = await self._lookup.entries(self._queue, max(self._next, self._queue.start), 1)
        return bool(head) and head[0][0] < log_offset

    async def _step(self) -> int | None:
        queue = self._queue
        first = max(self._next, queue.start)
        if first >= queue.visible_end:
            self._is_idle = True
            return None
        entries = await self._lookup.entries(queue, first, BATCH_COUNT)
        now = now_ms(self._clock)
        dues_ms = [
            self._due_ms(at, code - self._aging.extra_ms(log_offset), now)
            for at, (log_offset, _, code) in enumerate(entries, first)
        ]
        count = next((count for count, due_ms in enumerate(dues_ms) if due_ms > now), len(dues_ms))
        if count == 0:
            return dues_ms[0]
        found = await self._lookup.read(queue, first, count, BATCH_BYTES)
        self._deliver(found.records(), found.next_offset)
        self._next = found.next_offset
        return AT_ONCE

    def _due_ms(self, offset: int, stored_due_ms: int, now: int) -> int:
        """If the clock was set back or the level shortened, wait the level's time from now.

        Apache delivers these at once, which is early; waiting for the stored time could block
        the level for years.
        """
        if offset >= self._capped_end and stored_due_ms > now + self._delay_ms:
            self._capped_end, self._cap_ms = self._queue.end, now + self._delay_ms
        return min(stored_due_ms, self._cap_ms) if offset < self._capped_end else stored_due_ms
