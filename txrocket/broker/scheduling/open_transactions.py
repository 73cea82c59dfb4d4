"""Which half messages await a decision.

As on Apache, that is each half at or after a stored offset that no decision record names. A half
is never stored twice here, so every decision about a transaction names the same one. The snapshot
saves reading both queues from that offset, and keeps the counts of checks.
"""

import re
from typing import Final

from msgspec.structs import replace

from txrocket.broker.scheduling.journal import SavedJournal, SavedState
from txrocket.broker.scheduling.pump import AT_ONCE
from txrocket.broker.scheduling.snapshots import (
    DECISIONS,
    HALVES,
    TRANSACTIONS_GROUP,
    OpenTransaction,
    Snapshot,
    TransactionsSnapshot,
)
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.term_log import TermLog
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.writer import Commit
from txrocket.wire import properties as p
from txrocket.wire.names import HALF_TOPIC
from txrocket.wire.outcomes import Outcome
from txrocket.wire.records import Record, decode_record

_HALVES_A_STEP: Final = 256
# Most transactions are decided by then, and so never have to be read back.
_READ_AFTER_S: Final = 1


class OpenTransactions(SavedState[TransactionsSnapshot]):
    """Halves below `_halves_read` are open if they are in `open`, the rest unless `_decided`."""

    def __init__(self, log: TermLog, saved: Snapshot[TransactionsSnapshot], offsets: Offsets):
        self._lookup = log.lookup
        self._offsets = offsets
        self._old_halves_end = log.lookup.offsets(*HALVES).stop
        self._decided_before: set[int] = set()  # by the notes that were read back
        self.journal = SavedJournal(log, DECISIONS, saved, self)
        self._reader = self.journal.pump(self._read_some)
        self.journal.watch(HALF_TOPIC, lambda _: self._reader.wake(_READ_AFTER_S))

    def restore(self, snapshot: TransactionsSnapshot) -> int:
        halves_from, self._decisions_from = map(self._stored_offset, (HALVES, DECISIONS))
        self.open = {offset: t for offset, t in snapshot.open.items() if offset >= halves_from}
        self._halves_read = max(snapshot.halves_end, halves_from)
        self._decided = {offset for offset in snapshot.decided if offset >= self._halves_read}
        return snapshot.decisions_end if snapshot.halves_end else self._decisions_from

    def _stored_offset(self, key: QueueKey) -> int:
        stored = self._offsets.of(TRANSACTIONS_GROUP, key[0]).get(key[1], 0)
        return min(stored, self._lookup.offsets(*key).stop)

    def apply(self, note: Record) -> None:
        if note.body.isdigit():
            self.open.pop(offset := int(note.body), None)
            if offset >= self._halves_read:
                self._decided.add(offset)
            if not self.journal.is_loaded:
                self._decided_before.add(offset)

    def snapshot(self, previous: TransactionsSnapshot, notes_end: int) -> TransactionsSnapshot:
        if self._halves_read < max(self._old_halves_end, 1):  # `_decided_before` is still needed
            return previous
        oldest = next(iter(self.open), None)
        self._offsets_to_store = (
            (self._halves_read, self._decisions_from)
            if oldest is None
            else (oldest, self.open[oldest].decisions_from)
        )
        return TransactionsSnapshot(
            self._halves_read, notes_end, sorted(self._decided), dict(self.open)
        )

    def note_saved(self, snapshot: TransactionsSnapshot) -> None:
        """Move the offsets from which Apache, or a slave that is promoted, would read."""
        for key, offset in zip((HALVES, DECISIONS), self._offsets_to_store, strict=True):
            self._offsets.commit(TRANSACTIONS_GROUP, key, offset)

    async def let_go(self, log_offset: int) -> bool:
        await self.caught_up()
        oldest = next(iter(self.open.values()), None)
        return oldest is None or oldest.log_offset >= log_offset

    async def loaded(self) -> None:
        """Return once `is_open` can be trusted."""
        await self._read_up_to(self._old_halves_end)

    async def caught_up(self) -> None:
        """Return once `open` has every open transaction stored so far."""
        await self._read_up_to(self._lookup.offsets(*HALVES).stop)

    async def _read_up_to(self, end: int) -> None:
        await self._reader.until(lambda: self.journal.is_loaded and self._halves_read >= end)

    def is_open(self, offset: int) -> bool:
        return offset in self.open or (offset >= self._halves_read and offset not in self._decided)

    def close(self, offset: int, copies: list[Record], outcome: Outcome) -> Commit:
        """Store what a decision brings about, and the decision with it."""
        # Apache reads only the body and the tag. The key is what `outcome_of` finds it by.
        body = b"%d" % offset
        return self.journal.record(copies, body, TAGS="d", KEYS=str(offset), OUTCOME=outcome.value)

    async def outcome_of(self, offset: int) -> Outcome | None:
        """None unless a committed note says, which those of Apache and of older versions do not."""
        notes = await self._lookup.by_key(DECISIONS[0], str(offset), range(2**63), 1, 0)
        return Outcome.named(decode_record(notes[0]).properties.get("OUTCOME")) if notes else None

    def count_check(self, offset: int) -> int:
        """Note that its producer is being asked, and return how often it then has been."""
        self.open[offset] = replace(self.open[offset], checks=self.open[offset].checks + 1)
        return self.open[offset].checks

    async def _read_some(self) -> int | None:
        halves = self._lookup.queue(*HALVES)
        if halves:
            await self._read_halves(halves)
        if self._halves_read >= self._old_halves_end:
            self._decided_before.clear()
        return AT_ONCE if halves and self._halves_read < halves.visible_end else None

    async def _read_halves(self, halves: ConsumeQueue) -> None:
        decisions = self._lookup.queue(*DECISIONS)
        decisions_end, halves_end = decisions.end if decisions else 0, halves.end
        first = max(self._halves_read, halves.start)
        end = min(halves.visible_end, first + _HALVES_A_STEP)
        for offset in range(first, end):
            half = None if offset in self._decided else await self._lookup.record(halves, offset)
            # Apache stores a half again while it is immune, and decides it by its first offset.
            if half and not (
                offset in self._decided
                or _number(half, p.TRAN_PREPARED_QUEUE_OFFSET) in self._decided_before
            ):
                self.open[offset] = OpenTransaction(
                    half.log_offset,
                    half.store_timestamp_ms,
                    _number(half, p.CHECK_IMMUNITY),
                    _number(half, p.CHECK_TIMES) or 0,
                    self._decisions_from,
                )
            self._decided.discard(offset)
            self._halves_read = offset + 1
        self._halves_read = max(self._halves_read, end)
        if self._halves_read >= halves_end:
            self._decisions_from = decisions_end


def _number(half: Record, name: str) -> int | None:
    text = half.properties.get(name, "").strip()
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) else None
