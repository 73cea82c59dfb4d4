"""The step that every write ends in, whether a master's or a slave's."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from twisted.internet.defer import Deferred

from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.histogram import Histogram
from txrocket.runtime.machine import Machine
from txrocket.runtime.waiters import Waiters
from txrocket.store.commit_point import CommitPoint
from txrocket.store.config import StoreConfig
from txrocket.store.derived.checkpoints import Checkpointer
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.log.commit_log import CommitLog
from txrocket.store.log.flush import Flusher
from txrocket.wire.records import Record

# Under SYNC_FLUSH each unsynced message has a request waiting in memory.
MAX_UNSYNCED_BYTES: Final = 32 * 1024 * 1024


class Appender:
    """Writes what is staged in the log, and keeps the queues, the key index, the commit point
    and the checkpoints in step with it. A write that fails leaves no trace in any of them.
    """

    def __init__(
        self,
        machine: Machine,
        config: StoreConfig,
        log: CommitLog,
        contents: Contents,
        checkpointed_end: int,
        commit_point: CommitPoint,
        sync_times: Histogram,
    ) -> None:
        self.log = log
        self.contents = contents
        self.sync_flush = config.sync_flush
        self._commit_point = commit_point
        self._awaiting_room = Waiters()
        self.flusher = Flusher(
            machine, log, config.flush_timeout_ms / 1000, sync_times, self._synced
        )
        self.checkpointer = Checkpointer(
            machine, log, contents, self.flusher, checkpointed_end, self._admit_waiting
        )
        commit_point.begin_at(log.end)

    def check_writable(self) -> None:
        checkpointer = self.checkpointer
        if self.flusher.failure:
            raise StoreUnavailable(self.flusher.failure)
        if checkpointer.failure and checkpointer.is_overdue:
            raise StoreUnavailable(checkpointer.failure)

    def begin_at(self, log_offset: int) -> None:
        """Move a log that has never had a record."""
        self.log.begin_at(log_offset)
        self._commit_point.begin_at(log_offset)

    def discard(self, grown: list[ConsumeQueue]) -> None:
        """Take back what is staged. `grown` has each queue once for each of its new entries."""
        self.log.unstage(self.log.end)
        for queue in grown:
            queue.pop()

    def write(
        self,
        runs: list[Sequence[Record]],
        grown: list[ConsumeQueue],
        when_written: Callable[[], object] | None = None,
    ) -> None:
        """Put what is staged in the log, where it outlives a kill, or raise and discard it."""
        log = self.log
        try:
            log.write()
        except OSError as error:
            self.discard(grown)
            try:
                log.erase_unwritten()
            except OSError as second_error:
                self.flusher.give_up(f"a failed write cannot be undone ({second_error})")
            raise StoreUnavailable(f"writing the commit log failed ({error})") from None
        ends = {queue: queue.end for queue in dict.fromkeys(grown)}
        self.contents.note_grown(ends)
        self._commit_point.note_written(log.end, ends)
        try:
            if when_written:
                when_written()
        finally:  # the records are in the log, whatever becomes of the answer
            for records in runs:
                self.contents.index.add(records)
            if self.sync_flush:
                self.flusher.sync()
            else:
                self._commit_point.note_durable(log.end)
            self.checkpointer.note_records(len(grown))

    def _synced(self) -> None:
        with suppress(OSError):  # it is only a hint
            self.contents.folder.note_synced_end(self.log.synced_end)
        self._commit_point.note_durable(self.log.synced_end)
        self._admit_waiting()

    @property
    def is_congested(self) -> bool:
        """Whether writers should wait for `room`. A failing store refuses them instead."""
        if self.flusher.failure or self.checkpointer.failure:
            return False
        return self.checkpointer.is_overdue or (
            self.sync_flush and self.log.end - self.log.synced_end > MAX_UNSYNCED_BYTES
        )

    def room(self) -> Deferred[None]:
        """Fire when the store is no longer congested."""
        room = self._awaiting_room.wait()
        self._admit_waiting()
        return room

    def _admit_waiting(self) -> None:
        if self._awaiting_room:
            self._awaiting_room.wake_while(lambda: not self.is_congested)


class WriteAccess:
    """The right to add to the log, which a store gives to one holder at a time.

    Once closed it refuses for good, so work that outlives its term can write nothing.
    """

    def __init__(self, appender: Appender) -> None:
        self._appender = appender
        self._closed_because: str | None = None

    @property
    def is_open(self) -> bool:
        return self._closed_because is None

    def close(self, reason: str) -> None:
        self._closed_because = self._closed_because or reason

    def check_open(self) -> None:
        if self._closed_because:
            raise StoreUnavailable(self._closed_because)

    def _check_writable(self) -> None:
        self.check_open()
        self._appender.check_writable()

    @property
    def is_congested(self) -> bool:
        return self._appender.is_congested

    def room(self) -> Deferred[None]:
        """Fire when the store is no longer congested."""
        return self._appender.room()

    def synced(self) -> Deferred[bool]:
        """Fire when all written so far outlives a power cut, or fail with StoreUnavailable.

        This is for files that count records. What an answer waits for is a `Commit`.
        """
        return self._appender.flusher.synced()

    async def drain(self) -> None:
        """Return once all that is written is synced, or never can be."""
        with suppress(StoreUnavailable):
            await self._appender.flusher.synced()
