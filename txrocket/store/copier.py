"""The store as a slave writes to it: the master's records, byte for byte, at their own offsets."""

from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Final

from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.appender import Appender, WriteAccess
from txrocket.store.derived.queues import ConsumeQueue, is_queued
from txrocket.store.log.assembler import Copy, damage_at
from txrocket.wire.names import TABLE_NOTES_TOPIC, is_topic_name
from txrocket.wire.records import Record

# Offsets that a repair of the master left without records.
_MAX_GAP: Final = 1_000_000


class Copier(WriteAccess):
    """The one way in which another broker's records get into the log."""

    def __init__(
        self,
        appender: Appender,
        apply_note: Callable[[Record], Awaitable[None]],
        delete_topic: Callable[[str], None],
    ) -> None:
        super().__init__(appender)
        self._queues = appender.contents.queues
        self._apply_note = apply_note
        self._delete_topic = delete_topic

    @property
    def end(self) -> int:
        return self._appender.log.end

    def begin_at(self, log_offset: int) -> None:
        """Move an empty log to where the master's first file begins."""
        self._check_writable()
        try:
            self._appender.begin_at(log_offset)
        except OSError as error:
            raise StoreUnavailable(f"cannot begin the commit log ({error})") from None

    async def resume_queues(self, ends: dict[str, dict[int, int]]) -> None:
        """Have queues that were never copied end where the master's do, or as master this broker
        would give their offsets out again.
        """
        self._check_writable()
        resumed: dict[ConsumeQueue, int] = {}
        for topic in filter(is_topic_name, ends):
            for queue_id, end in ends[topic].items():
                if min(queue_id, end) >= 0 and not (queue := self._queues[topic, queue_id]).end:
                    queue.begin_at(end)
                    resumed[queue] = end
        if resumed:
            self._appender.contents.note_grown(resumed)
            await self._appender.checkpointer.take()

    async def copy(self, copies: list[Copy]) -> None:
        """They must follow on from `end`. Raises StoreUnavailable or Malformed."""
        done = 0
        while done < len(copies):
            if self._starts_over(first := copies[done][0]):
                self._check_writable()
                self._delete_topic(first.topic)
                await self._appender.checkpointer.take()
            done = self._write_from(done, copies)
            if (last := copies[done - 1][0]).topic == TABLE_NOTES_TOPIC:
                await self._apply_note(last)

    def _starts_over(self, record: Record) -> bool:
        """Apache notes no deletion, but a topic that was deleted and made again begins at 0."""
        queue = self._queues.get((record.topic, record.queue_id))
        return record.queue_offset == 0 and is_queued(record) and bool(queue and queue.end)

    def _write_from(self, start: int, copies: list[Copy]) -> int:
        """Write as many as need no wait between them, and return the number of the next."""
        self._check_writable()
        queues, log, at = self._queues, self._appender.log, start
        records: list[Record] = []
        grown: list[ConsumeQueue] = []
        try:
            for record, data in islice(copies, start, None):
                queue = queues.get((record.topic, record.queue_id)) or self._new_queue(record)
                if record.queue_offset < 0:
                    raise damage_at(record.log_offset)
                if is_queued(record):
                    code = queues.entry_code(record)
                    if record.queue_offset != queue.end:
                        if self._starts_over(record):
                            break
                        grown += _skip_to(record, len(data), code, queue)
                    queue.append(record.log_offset, len(data), code)
                    grown.append(queue)
                    records.append(record)
                log.stage_copy(record.log_offset, data)
                at += 1
                if record.topic == TABLE_NOTES_TOPIC:
                    break
        finally:  # the good records before a damaged one are kept
            if at > start:
                self._appender.write([records], grown)
        return at

    def _new_queue(self, record: Record) -> ConsumeQueue:
        if not is_topic_name(record.topic) or record.queue_id < 0:
            raise damage_at(record.log_offset)
        return self._queues[record.topic, record.queue_id]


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
