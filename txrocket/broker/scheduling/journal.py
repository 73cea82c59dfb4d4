"""State that follows from notes in the log, and so outlives a crash and a change of master."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Generic, TypeVar

from txrocket.broker.scheduling.pump import AT_ONCE, Pump, Step
from txrocket.broker.scheduling.snapshots import Snapshot
from txrocket.broker.term_log import TermLog
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.batch import RecordBatch
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.writer import Commit
from txrocket.wire.records import Record

_S = TypeVar("_S")


class State(ABC):
    """What a journal keeps."""

    @abstractmethod
    def apply(self, note: Record) -> None:
        """Take in a note that is being read back, or that `Journal.record` has just written."""

    def note_loaded(self) -> None:  # noqa: B027
        """Every old note has been applied."""

    @abstractmethod
    async def let_go(self, log_offset: int) -> bool:
        """Whether the log below there may be deleted. It may first store again what it needs."""


class SavedState(State, Generic[_S]):
    """One that also has a snapshot in a file, which is `_S`."""

    @abstractmethod
    def restore(self, snapshot: _S) -> int:
        """Begin as `snapshot` says, and return the offset of the first note still to apply."""

    @abstractmethod
    def snapshot(self, previous: _S, notes_end: int) -> _S:
        """The state as it is now, in a copy that will not change, or else `previous`."""

    def note_saved(self, snapshot: _S) -> None:
        """The log is synced as far as this snapshot counts it."""


class Journal:
    """Keeps one `State` for one term: loads it, notes its progress and guards its log.

    - Progress is noted in the same write as the copies that it counts, so neither a kill nor a
      promotion repeats or skips any.
    - The state is loaded from the notes since `first_note`. No pump runs before that.
    """

    def __init__(
        self, log: TermLog, notes: QueueKey, state: State, first_note: int, notes_a_step: int = 256
    ) -> None:
        self._log = log
        self._notes = notes
        self._notes_a_step = notes_a_step
        self._state = state
        self._unread = range(first_note, log.lookup.offsets(*notes).stop)
        self._loader = Pump(log.clock, log.writer, self._load_some)
        self._pumps = [self._loader]
        self._subscriptions = ExitStack()

    @property
    def is_loaded(self) -> bool:
        return not self._unread

    async def loaded(self) -> None:
        """Return once every old note has been applied, or raise StoreUnavailable."""
        await self._loader.until(lambda: self.is_loaded)

    async def _load_some(self) -> int | None:
        if self.is_loaded:
            return None
        notes, unread = await self._log.lookup.take(self._notes, self._unread, self._notes_a_step)
        for note in notes:
            self._state.apply(note)
        self._unread = unread
        if not unread:
            self._state.note_loaded()
        return AT_ONCE if unread else None

    def pump(self, step: Step) -> Pump:
        """Background work on the state, which starts and stops with the journal."""
        self._pumps.append(Pump(self._log.clock, self._log.writer, partial(self._if_loaded, step)))
        return self._pumps[-1]

    async def _if_loaded(self, step: Step) -> int | None:
        await self.loaded()
        return await step()

    def watch(self, topic: str, observer: Callable[[ConsumeQueue], None]) -> None:
        """Have `observer` told when a queue of `topic` grows, until the journal stops."""
        self._subscriptions.callback(self._log.commit_point.on_growth_of(topic, observer))

    def start(self) -> None:
        if self.is_loaded:
            self._state.note_loaded()
        for pump in self._pumps:
            pump.wake()

    def record(self, copies: Sequence[Record], body: bytes, **properties: str) -> Commit:
        """Store `copies` and a note with that body, and apply the note; or raise, with neither."""
        note = self._log.note(self._notes, body, **properties)
        batch = RecordBatch([*copies, note])
        return self._log.writer.append(batch, lambda _: self._state.apply(note))

    async def may_delete(self, log_offset: int) -> bool:
        try:
            await self.loaded()
            return await self._state.let_go(log_offset)
        except StoreUnavailable:  # the store has said why, or the term is over
            return False

    async def stop(self) -> None:
        self._subscriptions.close()
        for pump in self._pumps:
            await pump.stop()


class SavedJournal(Journal, Generic[_S]):
    """It begins with a snapshot, and saves one only once the log under it is synced."""

    _state: SavedState[_S]

    def __init__(self, log: TermLog, notes: QueueKey, saved: Snapshot[_S], state: SavedState[_S]):
        super().__init__(log, notes, state, state.restore(saved.value))
        self._saved = saved

    async def save(self) -> None:
        notes, previous = self._log.lookup.queue(*self._notes), self._saved.value
        if self.is_loaded:
            snapshot = self._state.snapshot(previous, notes.end if notes else 0)
            if snapshot != previous:
                await self._log.writer.synced()
                self._saved.replace(snapshot)
                self._state.note_saved(snapshot)
        await self._saved.file.save()
