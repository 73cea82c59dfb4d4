"""The store as a slave writes to it: the master's records, byte for byte, at their own offsets."""

from collections.abc import Awaitable, Callable
from typing import Final

from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.derived.queues import ConsumeQueue, Queues, is_queued
from txrocket.store.log.assembler import Copy, damage_at
from txrocket.store.log.commit_log import CommitLog
from txrocket.wire.names import DELETIONS_TOPIC, is_topic_name
from txrocket.wire.records import Record

# Offsets that a repair of the master left without records.
_MAX_GAP: Final = 1_000_000


class Copier:
    """`write` stores what is staged in the log, with these records and these new entries."""

    def __init__(
        self,
        log: CommitLog,
        queues: Queues,
        write: Callable[[list[Record], list[ConsumeQueue]], None],
        delete_topic: Callable[[str], Awaitable[None]],
    ) -> None:
        self._log = log
        self._queues = queues
        self._write = write
        self._delete_topic = delete_topic

    @property
    def end(self) -> int:
        return self._log.end

    def begin_at(self, log_offset: int) -> None:
        """Move an empty log to where the master's first file begins."""
        try:
            self._log.begin_at(log_offset)
        except OSError as error:
            raise StoreUnavailable(f"cannot begin the commit log ({error})") from None

    async def copy(self, copies: list[Copy]) -> None:
        """They must follow on from `end`. Raises StoreUnavailable or Malformed."""
        records: list[Record] = []
        entries: list[ConsumeQueue] = []
        queues = self._queues
        try:
            for record, data in copies:
                queue = queues.get((record.topic, record.queue_id)) or self._new_queue(record)
                if record.queue_offset < queue.end or record.topic == DELETIONS_TOPIC:
                    if record.queue_offset < 0:
                        raise damage_at(record.log_offset)
                    written, records, entries = (records, entries), [], []
                    self._write(*written)
                    await self._delete_what_ends_with(record)
                    queue = queues[queue.key]
                if is_queued(record):
                    code = queues.entry_code(record)
                    if record.queue_offset != queue.end:
                        entries += _skip_to(record, len(data), code, queue)
                    queue.append(record.log_offset, len(data), code)
                    entries.append(queue)
                    records.append(record)
                self._log.stage_copy(record.log_offset, data)
        finally:
            self._write(records, entries)

    def _new_queue(self, record: Record) -> ConsumeQueue:
        if not is_topic_name(record.topic) or record.queue_id < 0:
            raise damage_at(record.log_offset)
        return self._queues[record.topic, record.queue_id]

    async def _delete_what_ends_with(self, record: Record) -> None:
        if record.topic == DELETIONS_TOPIC:
            if is_topic_name(topic := record.body.decode(errors="replace")):
                await self._delete_topic(topic)
        # Apache leaves no note, but a topic that was deleted and made again starts over.
        elif record.queue_offset == 0 and is_queued(record):
            await self._delete_topic(record.topic)


def _skip_to(record: Record, size: int, code: int, queue: ConsumeQueue) -> list[ConsumeQueue]:
    """Make the record's offset the queue's next, and return the queue once for each entry added."""
    if queue.end == 0:
        queue.begin_at(record.queue_offset)
    count = record.queue_offset - queue.end
    if not 0 <= count < _MAX_GAP:
        raise damage_at(record.log_offset)
    for _ in range(count):  # as after a rebuild, a lost record's entry points at a neighbour
        queue.append(record.log_offset, size, code)
    return [queue] * count
