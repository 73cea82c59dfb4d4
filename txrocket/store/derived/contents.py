"""All that a store derives from its log, and the snapshots of it that checkpoints write."""

from collections.abc import Iterable

import attrs

from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import now_ms
from txrocket.store.config import StoreConfig
from txrocket.store.derived.index import KeyIndex
from txrocket.store.derived.index_file import IndexFile, UnsavedIndex
from txrocket.store.derived.queue_files import QueueFiles
from txrocket.store.derived.queues import ConsumeQueue, Queues
from txrocket.store.folder import Checkpoint, StoreFolder
from txrocket.store.trash import Trash

Ranges = dict[str, dict[int, tuple[int, int]]]  # topic, queue id: start and end


@attrs.define
class Changes:
    """What the next checkpoint has to do, apart from writing the index's new entries."""

    ends: dict[ConsumeQueue, int] = attrs.Factory(dict)  # of the queues that grew
    starts: dict[ConsumeQueue, int] = attrs.Factory(dict)  # of those whose first entries expired
    first_bases: dict[ConsumeQueue, int] = attrs.Factory(dict)  # of those with files to remove
    deleted_topics: list[str] = attrs.Factory(list)
    expired_index: list[IndexFile] = attrs.Factory(list)

    @property
    def has_chores(self) -> bool:
        """Whether a checkpoint is needed even if the log has not grown."""
        return bool(self.starts or self.first_bases or self.deleted_topics or self.expired_index)

    def forget(self, queues: Iterable[ConsumeQueue]) -> None:
        for queue in queues:
            self.ends.pop(queue, None)
            self.starts.pop(queue, None)
            self.first_bases.pop(queue, None)

    def followed_by(self, later: "Changes") -> "Changes":
        both = Changes(
            self.ends | later.ends,
            self.starts | later.starts,
            self.first_bases | later.first_bases,
            self.deleted_topics + later.deleted_topics,
            self.expired_index + later.expired_index,
        )
        if deleted := set(later.deleted_topics):
            earlier = (*self.ends, *self.starts, *self.first_bases)
            both.forget(queue for queue in earlier if queue.key[0] in deleted)
        return both


class Contents:
    """It notes changes as they happen, so that a snapshot need not visit any queue."""

    def __init__(self, machine: Machine, config: StoreConfig, folder: StoreFolder) -> None:
        self.disk = machine.disk
        self._clock = machine.clock
        self.folder = folder
        self.queues = Queues(machine.disk, config)
        self.queue_files = QueueFiles(machine.disk, config)
        self.trash = Trash(machine.disk, config)
        self.index = KeyIndex(machine, config)
        self.deletions = folder.read_deletions()
        self.unsaved_deletions: list[str] = []
        self._changes = Changes()
        self._ranges: Ranges = {}  # as of the last snapshot, whose thread brings them up to date

    @property
    def has_chores(self) -> bool:
        return self._changes.has_chores

    @property
    def grown_queues(self) -> int:
        """How many have grown since the last snapshot."""
        return len(self._changes.ends)

    def take_stock(self) -> None:
        """For recovery, which changes queues without saying so."""
        self._ranges = {}
        for (topic, queue_id), queue in self.queues.items():
            if queue.end:
                self._ranges.setdefault(topic, {})[queue_id] = queue.start, queue.end
        noted = self._changes
        self._changes = attrs.evolve(
            noted,
            ends={queue: queue.end for queue in self.queues.values() if not queue.is_saved},
            starts={queue: queue.start for queue in noted.starts if queue.end},
            first_bases={},
        )
        for queue in noted.first_bases:  # it may have begun again since
            self.expire_files(queue)

    def note_grown(self, ends: dict[ConsumeQueue, int]) -> None:
        self._changes.ends.update(ends)

    def note_expired(self, starts: dict[ConsumeQueue, int], outgrown: list[ConsumeQueue]) -> None:
        """These queues start later now, and the `outgrown` may have files that they do not need."""
        self._changes.starts.update(starts)
        for queue in outgrown:
            self.expire_files(queue)
        # A topic may have been deleted since they were found.
        self._changes.forget(q for q in starts if self.queues.get(q.key) is not q)

    def expire_files(self, queue: ConsumeQueue) -> None:
        """Have the next checkpoint remove those that lie before the queue's start."""
        if first_base := queue.first_base(queue.start, queue.end):
            self._changes.first_bases[queue] = first_base

    def expire_index(self, log_start: int) -> None:
        self._changes.expired_index.extend(self.index.take_expired(log_start))

    def delete_topic(self, topic: str, log_offset: int) -> None:
        self._changes.forget(self.queues.drop_topic(topic))
        self._changes.deleted_topics.append(topic)
        self.deletions[topic] = log_offset
        self.unsaved_deletions.append(topic)

    def note_deletions_saved(self, count: int) -> None:
        del self.unsaved_deletions[:count]

    def forget_deletions_before(self, log_start: int) -> None:
        self.deletions = {t: offset for t, offset in self.deletions.items() if offset >= log_start}

    def snapshot(self, log_start: int, log_end: int, closing: bool = False) -> "Snapshot":
        """One at a time. If it cannot be written, it must be given to `put_back`."""
        changes, self._changes = self._changes, Changes()
        index = self.index.unsaved(closing)
        headers = {part.file.name: part.header for part in index}
        checkpoint = Checkpoint(log_start, log_end, self._ranges, headers)
        return Snapshot(self, checkpoint, now_ms(self._clock), changes, index)

    def put_back(self, snapshot: "Snapshot") -> None:
        self._changes = snapshot.changes.followed_by(self._changes)


@attrs.frozen
class Snapshot:
    """What is unsaved at one moment, so that a thread can write it while the store moves on."""

    contents: Contents
    checkpoint: Checkpoint
    log_ms: int
    changes: Changes
    index: list[UnsavedIndex]

    def write(self) -> None:
        """The log must be synced this far, and the deletions saved.

        Each step leaves a store that recovery can open.
        """
        contents, changes = self.contents, self.changes
        if changes.deleted_topics:
            contents.trash.take(changes.deleted_topics)
        self.write_entries()
        self._update_ranges()
        # Apache drops, after a crash, each index file that is newer than this time.
        sealed = [p.header for p in self.index if p.file.slotted_entries == p.header.next_entry]
        index_ms = max((header.last_timestamp_ms for header in sealed), default=0)
        contents.folder.write_checkpoint(self.checkpoint, self.log_ms, index_ms)
        self.write_slots()
        for queue, first_base in changes.first_bases.items():
            queue.files.remove_before(first_base)
        for file in changes.expired_index:
            contents.disk.remove(file.path)

    def _update_ranges(self) -> None:
        ranges, changes = self.checkpoint.queues, self.changes
        for topic in changes.deleted_topics:
            ranges.pop(topic, None)
        for queue, end in changes.ends.items():
            topic, queue_id = queue.key
            of_topic = ranges.setdefault(topic, {})
            # Retention may be moving the start, though not that of a queue with nothing saved.
            known = of_topic.get(queue_id)
            of_topic[queue_id] = known[0] if known else queue.start, end
        for queue, start in changes.starts.items():
            topic, queue_id = queue.key
            ranges[topic][queue_id] = start, ranges[topic][queue_id][1]

    def write_entries(self) -> None:
        self.contents.queue_files.save(self.changes.ends)
        for part in self.index:
            part.write_entries()

    def write_slots(self) -> None:
        for part in self.index:
            part.write_slots()

    def note_saved(self) -> None:
        """All at once, which is for recovery."""
        for queue, end in self.changes.ends.items():
            queue.note_saved(end)
        self.contents.index.note_saved(self.index)
