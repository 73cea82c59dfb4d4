"""What one group has done with one queue."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from txrocket.broker.popping.entries import NEVER, Entries, Entry
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import QueueKey


class Ledger:
    """A message is unread from `cursor` on. One below is in flight, or else finished.

    One in flight is in exactly one table: `hidden` while a consumer has it, `returned` while it
    waits for the next pop, or `spent` on its way to the dead letters.

    The log has the ledger as far as `noted_cursor`, except for the offsets in `changed`. So a
    message that is popped and acknowledged between two notes is never written about.
    """

    __slots__ = (
        *("alarm", "alarm_ms", "attempt_id", "changed", "cursor", "group", "hidden", "is_open"),
        *("key", "max_retries", "noted_cursor", "returned", "spent", "unsynced_from"),
    )

    def __init__(self, group: str, key: QueueKey, cursor: int) -> None:
        self.group = group
        self.key = key
        self.cursor = self.noted_cursor = cursor
        self.hidden, self.returned, self.spent = Entries(), Entries(), Entries()
        self.changed: set[int] = set()
        self.max_retries: int | None = None  # the latest pop's, if not the group's
        self.attempt_id: str | None = None  # of the orderly pop that has the hidden ones
        self.unsynced_from = NEVER  # the lowest whose dead letter a power cut could still lose
        self.alarm: Alarm | None = None
        self.alarm_ms = NEVER
        self.is_open = True

    @property
    def in_flight(self) -> int:
        return self.hidden.count + self.returned.count + self.spent.count

    @property
    def finished_count(self) -> int:
        return self.cursor - self.in_flight

    @property
    def floor(self) -> int:
        """All below it is finished for good. It is the group's stored offset."""
        tables = self.hidden.first, self.returned.first, self.spent.first
        return min(self.cursor, self.unsynced_from, *tables)

    def hand_out(self, offsets: Sequence[int], cursor: int, due_ms: int, stamp: int) -> None:
        """Those between the old cursor and the new that are not named were filtered out."""
        if offsets:
            self.hidden.add(offsets, due_ms, stamp, 0)
        self.cursor = cursor

    def hide(self, offset: int, due_ms: int, stamp: int, returns: int) -> None:
        self.returned.remove(offset)
        self.hidden.add((offset,), due_ms, stamp, returns)
        self._note_change(offset)

    def take_back(self, entry: Entry, max_retries: int) -> None:
        """Count a hidden message's attempt as failed. Its time says so, which spares a note."""
        offset, _, stamp, returns = entry
        self.hidden.remove(offset)
        table = self.spent if returns >= max_retries else self.returned
        table.add((offset,), 0, stamp, min(returns + 1, 2**31 - 1))

    def move(self, offset: int, source: Entries, target: Entries) -> None:
        if entry := source.get(offset):
            source.remove(offset)
            target.add((offset,), *entry[1:])

    def finish(self, offset: int) -> bool:
        """Whether it was in flight."""
        if self.hidden.remove(offset) or self.returned.remove(offset) or self.spent.remove(offset):
            self._note_change(offset)
            return True
        return False

    def acknowledge(self, offsets: list[int], stamp: int, now_ms: int) -> list[int]:
        """Finish those, in rising order, that are hidden under that stamp. Returns the others."""
        refused = self.hidden.remove_stamped(offsets, stamp, now_ms)
        if offsets and offsets[0] < self.noted_cursor:
            self.changed |= set(offsets[: bisect_left(offsets, self.noted_cursor)]) - set(refused)
        return refused

    def _note_change(self, offset: int) -> None:
        if offset < self.noted_cursor:
            self.changed.add(offset)

    def as_noted(self, offset: int) -> Entry | None:
        if entry := self.hidden.get(offset):
            return entry
        entry = self.returned.get(offset) or self.spent.get(offset)
        return entry and _as_overdue(entry)

    def all_as_noted(self, first: int) -> Iterator[Entry]:
        hidden = self.hidden.beginning_at(first)
        if self.in_flight == self.hidden.count:
            return hidden
        others = (map(_as_overdue, t.beginning_at(first)) for t in (self.returned, self.spent))
        return heapq.merge(hidden, *others)

    def close(self) -> None:
        self.is_open = False
        self.hidden, self.returned, self.spent = Entries(), Entries(), Entries()
        if self.alarm:
            self.alarm.clear()


def _as_overdue(entry: Entry) -> Entry:
    """Notes know hidden messages only. One that is overdue is taken back once it is loaded."""
    offset, _, stamp, returns = entry
    return offset, 0, stamp, returns - 1
