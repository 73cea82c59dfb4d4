"""Reads the ledgers back from their notes, and fits them to the tables as they are now."""

import msgspec
from twisted.logger import Logger

from txrocket.broker.popping import notes
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.notes import FIRST_NEEDED, NOTES, Dropped, Mode, Progress
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.offsets import Offsets
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire.records import Record

_log = Logger()


class Loading:
    """A ledger with a note missing would count messages in flight as finished. So if any is, all
    ledgers are given up, and the groups go on from their stored offsets, which skips nothing.
    """

    def __init__(self, lookup: Lookup, groups: Groups, offsets: Offsets) -> None:
        self._lookup = lookup
        self._groups = groups
        self._offsets = offsets
        self._ledgers: dict[tuple[str, QueueKey], tuple[Ledger, int]] = {}  # with a log offset
        self._modes: dict[tuple[str, str], tuple[int, int]] = {}  # likewise
        self._end = lookup.offsets(*NOTES).stop
        self.first_note = self._next_note = self._first_needed()
        self.cost = 0

    def _first_needed(self) -> int:
        for last in self._lookup.records_now(NOTES, max(self._end - 1, 0)):
            if (first := last.properties.get(FIRST_NEEDED, "")).isdecimal():
                return min(int(first), self._end)
        return 0 if self._lookup.offsets(*NOTES) else self._end

    @property
    def is_whole(self) -> bool:
        return self._next_note == self._end

    def apply(self, note: Record) -> None:
        if note.queue_offset != self._next_note:
            return
        try:
            items = notes.decode(note.body)
        except msgspec.DecodeError:
            return
        self._next_note += 1
        for item in items:
            self.cost += notes.cost_of(item)
            if isinstance(item, Dropped):
                self._ledgers.pop((item.group, (item.topic, item.queue_id)), None)
            elif isinstance(item, Progress):
                self._apply_progress(item, note.log_offset)
            else:
                self._apply_mode(item, note.log_offset)

    def _apply_progress(self, item: Progress, log_offset: int) -> None:
        place = item.group, (item.topic, item.queue_id)
        if place not in self._ledgers:
            self._ledgers[place] = Ledger(*place, item.cursor), log_offset
        ledger = self._ledgers[place][0]
        ledger.cursor, ledger.max_retries = item.cursor, item.max_retries
        for first, count, due_ms, stamp, returns in item.hidden:
            ledger.hidden.add(range(first, first + count), due_ms, stamp, returns)
        for first, count in item.finished:
            for offset in range(first, first + count):
                ledger.hidden.remove(offset)

    def _apply_mode(self, item: Mode, log_offset: int) -> None:
        if item.sharing is None:
            self._modes.pop((item.group, item.topic), None)
        else:
            self._modes[item.group, item.topic] = item.sharing, log_offset

    def hand_over(self, ledgers: Ledgers) -> None:
        """What does not fit is left for the next note to drop."""
        overruled = ledgers.take_overruled()
        if not self.is_whole:
            _log.warn(
                "Notes of what was in flight are damaged or gone. Groups that pop go on from "
                "their oldest unfinished messages; run setConsumeMode for them again"
            )
            return
        for place, (ledger, log_offset) in self._ledgers.items():
            if place in overruled or not self._fit(ledger, log_offset):
                ledgers.dropped.add(place)
            else:
                ledgers.adopt(ledger)
                ledgers.readership(ledger.group, ledger.key[0]).unsaved_starts = 0
        for (group, topic), (sharing, log_offset) in self._modes.items():
            if self._has_outlived(group, topic, log_offset):
                ledgers.changed_modes.add((group, topic))
            else:
                ledgers.readership(group, topic).sharing = sharing

    def _has_outlived(self, group: str, topic: str, log_offset: int) -> bool:
        is_gone = group not in self._groups.by_name
        return is_gone or self._lookup.was_deleted_after(topic, log_offset)

    def _fit(self, ledger: Ledger, log_offset: int) -> bool:
        topic, queue_id = ledger.key
        stored = self._offsets.of(ledger.group, topic).get(queue_id)
        if stored is None or self._has_outlived(ledger.group, topic, log_offset):
            return False
        if not stored <= ledger.cursor <= self._lookup.written_end_of(topic, queue_id):
            return False
        while ledger.hidden.first < stored:  # the offsets were saved later than the last note
            ledger.hidden.remove(ledger.hidden.first)
        ledger.noted_cursor = ledger.cursor
        return True
