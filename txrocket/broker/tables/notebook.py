"""A master's notes of what it has changed in its tables without an operator."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final, TypeVar

from twisted.internet.defer import Deferred

from txrocket.broker.tables.changes import NOTES, Change, TableChanges
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.lock_table import LockChange
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term_log import TermLog
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import next_turn
from txrocket.runtime.timing import Repeater
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire.bodies import MessageQueue

_T = TypeVar("_T")

GATHER_INTERVAL_S: Final = 0.5
ENTRIES_A_TURN: Final = 2000
_MOST_NOTE_BYTES: Final = 64 * 1024


class Notebook:
    """While replicas read it, it notes locks at once, and gathers offsets and the topics and groups
    that were created on first use. A replica that comes later begins with a snapshot.

    `in_turn` runs a step between two of an operator's changes. Those are made only after their
    note, so one that is under way could otherwise undo here what a replica would keep.
    """

    def __init__(
        self,
        log: TermLog,
        topics: Topics,
        groups: Groups,
        offsets: Offsets,
        changes: TableChanges,
        in_turn: Callable[[Callable[[], bool]], Deferred[bool]],
        log_file_bytes: int,
    ) -> None:
        self._log = log
        self._topics = topics
        self._groups = groups
        self._offsets = offsets
        self._changes = changes
        self._in_turn = in_turn
        self._note_bytes = min(log_file_bytes // 4, _MOST_NOTE_BYTES)
        self._gatherings = Coalesced(lambda: Deferred.fromCoroutine(self._gather()))
        self._gatherer = Repeater(log.clock, GATHER_INTERVAL_S, self._gather_unless_busy)
        self.is_open = False

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._offsets.track_commits(True)
            self._gatherer.start()

    def close(self) -> None:
        self.is_open = False
        self._offsets.track_commits(False)
        self._gatherer.stop()

    def write(self, changes: Iterable[Change]) -> Commit:
        """For changes that the tables have already, or are given before anything else happens."""
        notes = [self._log.note(NOTES, change.encode()) for change in changes]
        return self._log.writer.append(RecordBatch(notes), lambda _: self._changes.count(notes))

    def note_locks(self, group: str, owner: str | None, queues: list[MessageQueue]) -> Commit:
        def size(queue: MessageQueue) -> int:
            return len(queue.topic) + len(queue.broker_name) + 64

        parts = self._in_notes(queues, size)
        return self.write(Change(locks=LockChange(group, owner, part)) for part in parts)

    def gather(self) -> Deferred[None]:
        """Fire when all so far has been noted, or cannot be."""
        return self._gatherings.run()

    def _gather_unless_busy(self) -> None:
        if not self._gatherings.is_running:
            self.gather()

    async def _gather(self) -> None:
        with suppress(StoreUnavailable):  # the store has said why, and nothing is forgotten
            rounds = self._offsets.count_unnoted() // ENTRIES_A_TURN
            while await self._in_turn(self._note_some) and rounds + len(self._groups.unrecorded):
                rounds = max(rounds - 1, 0)
                await next_turn(self._log.clock)

    def _note_some(self) -> bool:
        """Topics go first, as creating one forgets its offsets."""
        if not self.is_open:
            return False
        topics, groups = self._topics.unrecorded(), self._groups.some_unrecorded(ENTRIES_A_TURN)
        offsets = self._offsets.some_unnoted(ENTRIES_A_TURN)
        changes = [Change(first_used_topic=topic) for topic in topics]
        changes += [Change(first_used_group=group) for group in groups]
        for part in self._in_notes(offsets, lambda entry: len(entry[0]) + len(entry[1]) + 48):
            changes.append(Change(offsets=part))
        if changes:
            self.write(changes)
            self._topics.mark_recorded(topics)
            self._groups.mark_recorded(groups)
            self._offsets.mark_noted(offsets)
        return bool(changes)

    def _in_notes(self, entries: list[_T], size: Callable[[_T], int]) -> Iterator[list[_T]]:
        start = taken = 0
        for at, entry in enumerate(entries):
            if (taken := taken + size(entry)) > self._note_bytes and at > start:
                yield entries[start:at]
                start, taken = at, size(entry)
        if entries:
            yield entries[start:]
