"""The newest topics, which after a kill may have notes in the log but no place in topics.json."""

from collections.abc import Iterator
from typing import Final

import msgspec

from txrocket.runtime.disk import IDisk
from txrocket.runtime.state_file import load_state
from txrocket.store.config import StoreConfig
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.log.scan import LogScan
from txrocket.store.segments import Segments
from txrocket.wire import fastjson
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.errors import Malformed
from txrocket.wire.names import TABLE_NOTES_TOPIC
from txrocket.wire.records import Record

NOTES_COUNT_FILE: Final = "txrocketTables.json"


class NotesCount(msgspec.Struct, rename="camel"):
    """How many notes of changes the tables' files reflect."""

    notes_end: int


class _TopicNote(msgspec.Struct, rename="camel"):
    topic: TopicConfig | None = None
    first_used_topic: TopicConfig | None = None


class UnsavedTopics:
    """Older notes do not count, as Apache may have deleted their topics without a note."""

    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        count = load_state(disk, config.state_folder / NOTES_COUNT_FILE, NotesCount)
        self._first_note = count.notes_end if count else 2**63

    def named_by(self, record: Record) -> list[str]:
        if record.topic != TABLE_NOTES_TOPIC or record.queue_offset < self._first_note:
            return []
        try:
            note = fastjson.decode(record.body, _TopicNote)
        except Malformed:  # the bare name of a deleted topic
            return []
        return [topic.topic_name for topic in (note.topic, note.first_used_topic) if topic]

    def named_in(self, notes: ConsumeQueue, log: Segments) -> Iterator[str]:
        scan = LogScan(log, 0, 0, holes_end_log=False)
        for offset in range(max(self._first_note, notes.start), notes.end):
            if found := scan.record_at(notes.entry_now(offset)[0]):
                yield from self.named_by(found.record)
