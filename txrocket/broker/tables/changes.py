"""Changes of topics, groups, offsets and locks, each of which is one note in the log."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

import msgspec
from twisted.internet.defer import Deferred

from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.lock_table import LockChange, LockTable
from txrocket.broker.tables.offsets import Offsets, Position
from txrocket.broker.tables.topics import Topics
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.store.recovery.unsaved_topics import NOTES_COUNT_FILE, NotesCount
from txrocket.store.store import Store
from txrocket.wire import fastjson
from txrocket.wire.bodies import GroupConfig, TopicConfig
from txrocket.wire.errors import BadRequest, Malformed
from txrocket.wire.names import TABLE_NOTES_TOPIC, is_topic_name
from txrocket.wire.records import Record

NOTES: Final = TABLE_NOTES_TOPIC, 0


class Change(msgspec.Struct, rename="camel", omit_defaults=True):
    """One of these. A deleted topic is noted as its bare name, which format 1 slaves act on."""

    topic: TopicConfig | None = None
    deleted_topic: str | None = None
    group: GroupConfig | None = None
    deleted_group: str | None = None
    with_offsets: bool = False
    # Created on first use. It never replaces a topic, as an operator's note may lie just before it.
    first_used_topic: TopicConfig | None = None
    first_used_group: GroupConfig | None = None
    offsets: list[Position] = []
    locks: LockChange | None = None
    epoch: int = 0  # that begins with this note, which changes no table

    def encode(self) -> bytes:
        return self.deleted_topic.encode() if self.deleted_topic else fastjson.encode(self)

    @classmethod
    def decode(cls, body: bytes) -> "Change":
        if is_topic_name(name := body.decode(errors="replace")):
            return cls(deleted_topic=name)
        try:
            return fastjson.decode(body, cls)
        except Malformed:
            return cls()


class TableChanges:
    """Applies notes to the tables, on a master and its slaves alike.

    The note is the change: once it is in the log the change is made whole, and without it none of
    it is. The files follow, and `txrocketTables.json` says how many notes they all reflect, so
    that a start can apply the rest. A deleted topic's name is not given out again before then.
    """

    def __init__(
        self,
        machine: Machine,
        config: BrokerConfig,
        store: Store,
        topics: Topics,
        groups: Groups,
        offsets: Offsets,
        locks: LockTable,
    ) -> None:
        self._store = store
        self._topics = topics
        self._groups = groups
        self._offsets = offsets
        self._locks = locks
        path = config.state_folder / NOTES_COUNT_FILE
        self.file = StateFile(machine, path, lambda: fastjson.encode(NotesCount(self._saved_end)))
        saved = self.file.load(NotesCount)
        if saved is None:  # whoever had the store before has finished with its notes
            saved = NotesCount(store.lookup.written_end_of(*NOTES))
            self.file.note_change()
        self.applied_end = self._saved_end = saved.notes_end
        self._last_deletions: dict[str, int] = {}  # of topics whose names are held back
        self._counted_end = 0  # of a master's notes beyond an operator's that is not yet applied
        self._deletion_observers: list[tuple[Callable[[str], None], Callable[[str], None]]] = []
        self._saves = Coalesced(lambda: Deferred.fromCoroutine(self._save()))

    def on_deletion(
        self, of_topic: Callable[[str], None], of_group: Callable[[str], None]
    ) -> Callable[[], None]:
        """Have these told the name, until the result is called. They must not write."""
        self._deletion_observers.append(observers := (of_topic, of_group))
        return lambda: self._deletion_observers.remove(observers)

    def replay(self) -> None:
        """Apply the notes that the tables may lack. This blocks, but after a start they are few."""
        lookup, self._counted_end = self._store.lookup, 0
        for note in lookup.records_now(NOTES, self.applied_end):
            name = Change.decode(note.body).deleted_topic
            # A broker that knows nothing of our count may have made the topic again since.
            if name and lookup.has_records_now(name, beyond=note.log_offset):
                self.applied_end = note.queue_offset + 1
            else:
                self.apply(note)

    def fit_to_log(self) -> None:
        self.go_back_to(self._store.lookup.written_end_of(*NOTES))

    def go_back_to(self, notes_end: int) -> None:
        """Count no more notes than these as applied."""
        self._counted_end = 0
        self.applied_end = min(self.applied_end, notes_end)
        if self._saved_end > notes_end:
            self._saved_end = notes_end
            self.file.note_change()

    def apply(self, note: Record) -> Change:
        change = Change.decode(note.body)
        if change.topic and is_topic_name(change.topic.topic_name):
            self._topics.put(change.topic)
        elif (new := change.first_used_topic) and is_topic_name(new.topic_name):
            if new.topic_name not in self._topics.by_name:
                self._topics.put(new)
        elif change.group:
            self._groups.put(change.group)
        elif (group := change.first_used_group) and group.group_name not in self._groups.by_name:
            self._groups.put(group)
        elif change.offsets:
            for reader, topic, queue_id, offset in change.offsets:
                with suppress(BadRequest):  # a full table
                    self._offsets.commit(reader, (topic, queue_id), offset)
        elif change.locks:
            self._locks.apply(change.locks)
        elif name := change.deleted_topic:
            self._topics.delete(name)
            self._store.delete_topic(name)
            self._offsets.forget_topic(name)
            self._last_deletions[name] = note.queue_offset
            for of_topic, _ in self._deletion_observers:
                of_topic(name)
        elif name := change.deleted_group:
            self._groups.delete(name)
            if change.with_offsets:
                self._offsets.forget_group(name)
            for _, of_group in self._deletion_observers:
                of_group(name)
        self.applied_end = max(note.queue_offset + 1, self._counted_end)
        return change

    def count(self, notes: list[Record]) -> None:
        """For a master's notes of changes that it makes without `apply`."""
        if notes[0].queue_offset == self.applied_end:
            self.applied_end += len(notes)
        else:
            self._counted_end = notes[-1].queue_offset + 1

    async def may_delete(self, log_offset: int) -> bool:
        """Whether the files reflect every note below there, once they have been saved."""
        if not await self._has_saved(log_offset):
            await self.save_quietly()
        return await self._has_saved(log_offset)

    async def _has_saved(self, log_offset: int) -> bool:
        lookup = self._store.lookup
        if (notes := lookup.queue(*NOTES)) is None or self._saved_end >= notes.end:
            return True
        first_unsaved = await lookup.entries(notes, max(self._saved_end, notes.start), 1)
        return (first_unsaved[0][0] if first_unsaved else lookup.committed_end) >= log_offset

    def save(self) -> Deferred[None]:
        """Fire when the files reflect every note applied so far, or fail with StoreUnavailable."""
        return self._saves.run()

    def save_quietly(self) -> Deferred[None]:
        """A failure has been logged, and the next save tries again."""
        return self.save().addErrback(lambda failure: failure.trap(StoreUnavailable) and None)

    async def save_tables(self) -> None:
        for table in (self._topics, self._groups, self._offsets, self._locks):
            await table.file.save()

    async def _save(self) -> None:
        if (end := self.applied_end) != self._saved_end:
            await self.save_tables()
            await self._store.save_deletions()
            self._saved_end = min(end, self.applied_end)
            self.file.note_change()
        await self.file.save()
        for name in [name for name, at in self._last_deletions.items() if at < end]:
            del self._last_deletions[name]
            self._topics.free_name(name)
