"""Delay levels. Each has a queue in which all wait equally long, so only its head is watched."""

from functools import partial
from typing import Final

from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.journal import SavedJournal, SavedState
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.broker.scheduling.snapshots import DELAY_NOTES, Snapshot
from txrocket.broker.term_log import TermLog
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire import fastjson
from txrocket.wire.bodies import DelayOffsets
from txrocket.wire.errors import Malformed
from txrocket.wire.names import SCHEDULE_TOPIC
from txrocket.wire.records import Record

BATCH_COUNT: Final = 256
BATCH_BYTES: Final = 1024 * 1024


class _Level:
    def __init__(self, queue: ConsumeQueue, delay_ms: int, pump: Pump) -> None:
        self.queue = queue
        self.pump = pump
        self._delay_ms = delay_ms
        self._is_idle = True
        self._capped_end = self._cap_ms = 0

    def wake_if_idle(self) -> None:
        """A level that waits for its head's time has no use for news of its tail."""
        if self._is_idle:
            self._is_idle = False
            self.pump.wake()

    def note_idle(self) -> None:
        self._is_idle = True

    def due_ms(self, offset: int, stored_due_ms: int, now: int) -> int:
        """If the clock was set back or the level shortened, wait the level's time from now.

        Apache delivers these at once, which is early; waiting for the stored time could block
        the level for years.
        """
        if offset >= self._capped_end and stored_due_ms > now + self._delay_ms:
            self._capped_end, self._cap_ms = self.queue.end, now + self._delay_ms
        return min(stored_due_ms, self._cap_ms) if offset < self._capped_end else stored_due_ms


class Delays(SavedState[DelayOffsets]):
    """Its state is the next offset of each level. Every note has them all, as does the snapshot,
    which is Apache's `delayOffset.json`.
    """

    def __init__(
        self, config: BrokerConfig, log: TermLog, saved: Snapshot[DelayOffsets], parking: Parking
    ) -> None:
        self._config = config
        self._log = log
        self._lookup = log.lookup
        self._parking = parking
        self._next: dict[int, int] = {}  # by level
        self._levels: dict[int, _Level] = {}
        self.journal = SavedJournal(log, DELAY_NOTES, saved, self)
        self.journal.watch(SCHEDULE_TOPIC, self._queue_grew)
        for queue in log.lookup.queues():
            if queue.key[0] == SCHEDULE_TOPIC:
                self._queue_grew(queue)

    def restore(self, snapshot: DelayOffsets) -> int:
        self._move_on_to(snapshot)
        return max(self._lookup.offsets(*DELAY_NOTES).stop - 1, 0)

    def apply(self, note: Record) -> None:
        try:
            self._move_on_to(fastjson.decode(note.body, DelayOffsets))
        except Malformed:
            return

    def _move_on_to(self, progress: DelayOffsets) -> None:
        for level, offset in progress.offset_table.items():
            if end := self._lookup.offsets(SCHEDULE_TOPIC, level - 1).stop:
                self._next[level] = max(min(offset, end), self._next.get(level, 0))

    def snapshot(self, previous: DelayOffsets, notes_end: int) -> DelayOffsets:
        return self.progress()

    async def let_go(self, log_offset: int) -> bool:
        for number, level in list(self._levels.items()):
            head = await self._lookup.entries(level.queue, self._first(number), 1)
            if head and head[0][0] < log_offset:
                return False
        return True

    def progress(self) -> DelayOffsets:
        return DelayOffsets(dict(self._next))

    def waiting(self) -> dict[QueueKey, range]:
        """The offsets that are still to be delivered."""
        return {
            level.queue.key: range(self._next.get(number, 0), level.queue.visible_end)
            for number, level in self._levels.items()
        }

    async def deliver_due(self) -> None:
        for level in list(self._levels.values()):
            await level.pump.run_dry()

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        number = queue.key[1] + 1
        if number not in self._levels:
            pump = self.journal.pump(partial(self._deliver_some, number))
            self._levels[number] = _Level(queue, self._config.delay_ms(number), pump)
        self._levels[number].wake_if_idle()

    def _first(self, number: int) -> int:
        return max(self._next.get(number, 0), self._levels[number].queue.start)

    async def _deliver_some(self, number: int) -> int | None:
        level, first = self._levels[number], self._first(number)
        if first >= level.queue.visible_end:
            level.note_idle()
            return None
        entries = await self._lookup.entries(level.queue, first, BATCH_COUNT)
        now = now_ms(self._log.clock)
        dues_ms = [
            level.due_ms(at, code - self._log.aging.extra_ms(log_offset), now)
            for at, (log_offset, _, code) in enumerate(entries, first)
        ]
        count = next((count for count, due_ms in enumerate(dues_ms) if due_ms > now), len(dues_ms))
        if count == 0:
            return dues_ms[0]
        found = await self._lookup.read(level.queue, first, count, BATCH_BYTES)
        copies = [copy for record in found.records() for copy in self._parking.release(record)]
        progress = DelayOffsets(self._next | {number: found.next_offset})
        self.journal.record(copies, fastjson.encode(progress))
        return AT_ONCE
