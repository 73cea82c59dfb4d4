"""The messages in a file of cut records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.runtime.disk import IDisk
from txrocket.store.cut_files import sized_records_in
from txrocket.wire import names
from txrocket.wire import properties as p

State = Literal["", "delayed", "in a transaction"]


class CutMessage(NamedTuple):
    message: ReceivedMessage  # in the topic that it was bound for
    state: State


class CutFile:
    """The counts are whole once `messages` has been read to its end."""

    def __init__(self, disk: IDisk, path: Path) -> None:
        self._disk = disk
        self.path = path
        self.epoch, self.log_offset = map(int, path.name.split("-"))
        self.note_count = 0  # the broker's own records
        self.unread_bytes = disk.size(path) or 0  # above 0 at the end, it is damaged

    def messages(self) -> Iterator[CutMessage]:
        for record, size in sized_records_in(self._disk, self.path):
            self.unread_bytes -= size
            topic, queue_id, properties = record.topic, record.queue_id, record.properties
            state: State = ""
            if topic in names.INTERNAL_TOPICS:
                if p.REAL_TOPIC not in properties:
                    self.note_count += 1
                    continue
                is_delayed = topic in (names.SCHEDULE_TOPIC, names.TIMER_TOPIC)
                state = "delayed" if is_delayed else "in a transaction"
                topic, queue_id = properties[p.REAL_TOPIC], int(properties[p.REAL_QID])
            yield CutMessage(ReceivedMessage(record, topic, Queue(topic, "", queue_id)), state)
