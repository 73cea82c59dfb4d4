"""All that a store derives from its log, and the snapshots of it that checkpoints write."""

import attrs

from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import now_ms
from txrocket.store.config import StoreConfig
from txrocket.store.derived.index import KeyIndex
from txrocket.store.derived.index_file import IndexFile, UnsavedIndex
from txrocket.store.derived.queues import ConsumeQueue, Queues, UnsavedEntries
from txrocket.store.folder import Checkpoint, StoreFolder


class Contents:
    def __init__(self, machine: Machine, config: StoreConfig, folder: StoreFolder) -> None:
        self.disk = machine.disk
        self._clock = machine.clock
        self.folder = folder
        self.queues = Queues(machine.disk, config)
        self.index = KeyIndex(machine, config)
        self.deletions = folder.read_deletions()
        # What the next checkpoint has to do, beyond writing new entries.
        self.deleted_topics: list[str] = []
        self.expired_queues: list[ConsumeQueue] = []
        self.expired_index: list[IndexFile] = []

    def delete_topic(self, topic: str, log_offset: int) -> None:
        self.queues.drop_topic(topic)
        self.deletions[topic] = log_offset
        self.deleted_topics.append(topic)

    def snapshot(self, log_start: int, log_end: int, closing: bool = False) -> "Snapshot":
        ranges: dict[str, dict[int, tuple[int, int]]] = {}
        for (topic, queue_id), queue in self.queues.items():
            if queue.end:
                ranges.setdefault(topic, {})[queue_id] = queue.start, queue.end
        index = self.index.unsaved(closing)
        headers = {part.file.name: part.header for part in index}
        self.deletions = {t: offset for t, offset in self.deletions.items() if offset >= log_start}
        return Snapshot(
            contents=self,
            checkpoint=Checkpoint(log_start, log_end, ranges, headers),
            log_ms=now_ms(self._clock),
            entries=[queue.unsaved() for queue in self.queues.values() if not queue.is_saved],
            index=index,
            deletions=dict(self.deletions),
            deleted_topics=self.deleted_topics[:],
            expired_queues=[(q, q.first_base(q.start, q.end)) for q in self.expired_queues],
            expired_index=self.expired_index[:],
        )


@attrs.frozen(kw_only=True)
class Snapshot:
    """A copy of what is unsaved, so that a thread can write it while the store moves on."""

    contents: Contents
    checkpoint: Checkpoint
    log_ms: int
    entries: list[UnsavedEntries]
    index: list[UnsavedIndex]
    deletions: dict[str, int]
    deleted_topics: list[str]
    expired_queues: list[tuple[ConsumeQueue, int]]
    expired_index: list[IndexFile]

    def write(self) -> None:
        """The log must be synced this far. Each step leaves a store that recovery can open."""
        folder = self.contents.folder
        if self.deleted_topics:
            folder.write_deletions(self.deletions)
        for topic in self.deleted_topics:
            folder.remove_topic_files(topic)
        self.write_entries()
        # Apache drops, after a crash, each index file that is newer than this time.
        sealed = [p.header for p in self.index if p.file.slotted_entries == p.header.next_entry]
        index_ms = max((header.last_timestamp_ms for header in sealed), default=0)
        folder.write_checkpoint(self.checkpoint, self.log_ms, index_ms)
        self.write_slots()
        for queue, base_kept in self.expired_queues:
            if queue.key[0] not in self.deleted_topics:
                queue.files.remove_before(base_kept)
        for file in self.expired_index:
            self.contents.disk.remove(file.path)

    def write_entries(self) -> None:
        for unsaved in self.entries:
            unsaved.write()
        for part in self.index:
            part.write_entries()

    def write_slots(self) -> None:
        for part in self.index:
            part.write_slots()

    def note_entries_saved(self) -> None:
        for unsaved in self.entries:
            unsaved.note_saved()
        self.contents.index.note_saved(self.index)

    def note_saved(self) -> None:
        self.note_entries_saved()
        contents = self.contents
        del contents.deleted_topics[: len(self.deleted_topics)]
        del contents.expired_queues[: len(self.expired_queues)]
        del contents.expired_index[: len(self.expired_index)]
