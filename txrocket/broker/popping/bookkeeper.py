"""Keeps the log told of the ledgers, so that they outlive a crash and a change of master."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Final

from txrocket.broker.popping import notes
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.loading import Loading
from txrocket.broker.popping.notes import FIRST_NEEDED, NOTES, Dropped, Item, Mode, Wording
from txrocket.broker.scheduling.journal import Journal, State
from txrocket.broker.scheduling.pump import AT_ONCE
from txrocket.broker.term_log import TermLog
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire.records import Record

GATHER_S: Final = 0.25
# Acknowledgements wait while an earlier change has been unsafe for this long.
MOST_UNSAFE_S: Final = 0.75
LEAST_RESTATING_COST: Final = 5000
ENTRIES_A_STEP: Final = 8000
_NOTES_A_STEP: Final = 8
_MOST_NOTE_BYTES: Final = 64 * 1024


class Bookkeeper(State):
    """Changes are gathered into a note four times a second.

    There is no snapshot file. Once the notes cost three times as much to read as the ledgers would,
    or their log file is to go, all is stated afresh in the log, a step at a time. Replicas
    therefore have what a new master needs.
    """

    def __init__(self, log: TermLog, ledgers: Ledgers, loading: Loading, file_bytes: int) -> None:
        self._log = log
        self._ledgers = ledgers
        self._loading: Loading | None = loading
        self._wording = Wording(min(file_bytes // 4, _MOST_NOTE_BYTES))
        self._first_needed = loading.first_note
        self._cost = self._restated_cost = 0  # of the notes since then, and of those that restated
        self._restating: tuple[int, Iterator[list[Item]]] | None = None
        self._unnoted_since_s: float | None = None
        self._uncommitted: deque[tuple[int, float]] = deque()  # log ends, and since when
        self.journal = Journal(log, NOTES, self, loading.first_note, _NOTES_A_STEP)
        self._gatherer = self.journal.pump(self._gather)
        self._restater = self.journal.pump(self._restate_some)
        ledgers.on_change(self._note_soon)

    def apply(self, note: Record) -> None:
        if self._loading:
            self._loading.apply(note)

    def note_loaded(self) -> None:
        if loading := self._loading:
            self._loading, self._cost = None, loading.cost
            loading.hand_over(self._ledgers)
            if not loading.is_whole:
                self._first_needed = self._notes_end
                self._begin_restating()

    @property
    def _notes_end(self) -> int:
        return self._log.lookup.written_end_of(*NOTES)

    def _note_soon(self) -> None:
        if self._unnoted_since_s is None:
            self._unnoted_since_s = self._log.clock.seconds()
            self._gatherer.wake(GATHER_S)

    async def _gather(self) -> None:
        self.write_changes()

    def write_changes(self) -> None:
        """Raises StoreUnavailable, with nothing forgotten."""
        ledgers, since_s = self._ledgers, self._unnoted_since_s
        if not ledgers.is_loaded:
            return
        items: list[Item] = [Dropped(group, *key) for group, key in sorted(ledgers.dropped)]
        for group, topic in sorted(ledgers.changed_modes):
            readership = ledgers.find(group, topic)
            items.append(Mode(group, topic, readership.sharing if readership else None))
        for ledger in ledgers.changed:
            items += self._wording.changes(ledger)
        if items:
            commit = self._write(items)
            if since_s is not None:
                self._forget_committed()
                self._uncommitted.append((commit.log_end, since_s))
        ledgers.mark_noted()
        self._unnoted_since_s = None
        if self._cost > max(LEAST_RESTATING_COST, 3 * self._restated_cost):
            self._begin_restating()

    def write_finished(self, ledger: Ledger, offsets: list[int], copies: Sequence[Record]) -> None:
        """In one write with the `copies` that finish them. The ledger is left to the caller."""
        self.write_changes()
        self._write(list(self._wording.finished(ledger, offsets)), copies)

    def _write(
        self, items: list[Item], copies: Sequence[Record] = (), first_needed: int = 0
    ) -> Commit:
        needed = {FIRST_NEEDED: str(max(first_needed, self._first_needed))}
        written = [self._log.note(NOTES, body, **needed) for body in self._wording.bodies(items)]
        commit = self._log.writer.append(RecordBatch([*copies, *written]))
        self._cost += sum(map(notes.cost_of, items))
        return commit

    def _forget_committed(self) -> None:
        while self._uncommitted and self._uncommitted[0][0] <= self._log.lookup.committed_end:
            self._uncommitted.popleft()

    @property
    def is_behind(self) -> bool:
        self._forget_committed()
        since_s = self._uncommitted[0][1] if self._uncommitted else self._unnoted_since_s
        return since_s is not None and self._log.clock.seconds() - since_s > MOST_UNSAFE_S

    def commit_changes(self) -> Commit:
        self.write_changes()
        return self._log.writer.latest_commit()

    def _begin_restating(self) -> None:
        if self._restating is None:
            self._restating = self._notes_end, _in_steps(self._statements())
            self._cost = self._restated_cost = 0
        self._restater.wake()

    def _statements(self) -> Iterator[tuple[Iterable[Item], int]]:
        """Each with its count of entries. The ledgers may change between two."""
        for readership in self._ledgers.readerships():
            if readership.sharing is not None:
                yield [Mode(readership.group, readership.topic, readership.sharing)], 1
        for ledger in self._ledgers:
            yield [notes.bare(ledger)], 10
            first, stop = 0, ledger.noted_cursor
            while ledger.is_open and first < stop:
                entries = list(islice(ledger.all_as_noted(first), ENTRIES_A_STEP))
                first = entries[-1][0] + 1 if entries else stop
                yield self._wording.hidden(ledger, entries), len(entries)

    async def _restate_some(self) -> int | None:
        if self._restating is None:
            return None
        first_note, steps = self._restating
        try:
            self.write_changes()
            if (items := next(steps, None)) is not None:
                self._write(items)
                self._restated_cost += sum(map(notes.cost_of, items))
                return AT_ONCE
            self._write([], first_needed=first_note)
        except Exception:  # the step that failed has been taken from `steps`
            self._restating = self._notes_end, _in_steps(self._statements())
            raise
        self._first_needed, self._restating = first_note, None
        return None

    async def let_go(self, log_offset: int) -> bool:
        lookup = self._log.lookup
        if (queue := lookup.queue(*NOTES)) is None or self._first_needed >= queue.end:
            return True
        needed = await lookup.offset_for_log_offset(queue, log_offset)
        if self._first_needed < needed:
            self._begin_restating()
            await self._restater.until(lambda: self._restating is None)
        return self._first_needed >= needed


def _in_steps(statements: Iterator[tuple[Iterable[Item], int]]) -> Iterator[list[Item]]:
    step: list[Item] = []
    entry_count = 0
    for items, count in statements:
        step += items
        if (entry_count := entry_count + count) >= ENTRIES_A_STEP:
            yield step
            step, entry_count = [], 0
    if step:
        yield step
