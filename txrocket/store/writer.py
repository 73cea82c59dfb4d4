"""The store as a master writes to it."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime

from txrocket._values import SendStatus
from txrocket.loops import loops
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import now_ms
from txrocket.store.appender import Appender, WriteAccess
from txrocket.store.batch import RecordBatch
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.retention import Retention
from txrocket.wire.errors import IllegalMessage
from txrocket.wire.records import Record, encode_record

_T = TypeVar("_T")

# Fires with the status of a write that ends at a log offset, once a slave has it or is too late.
AwaitSlave = Callable[[int], Deferred[SendStatus]]


class Commit:
    """A write's way to being acknowledged. One that nobody waits for costs nothing more."""

    __slots__ = ("_appender", "_await_slave", "log_end")

    def __init__(self, appender: Appender, await_slave: AwaitSlave | None, log_end: int) -> None:
        self._appender = appender
        self._await_slave = await_slave
        self.log_end = log_end

    @property
    def _is_durable(self) -> bool:
        appender = self._appender
        return not appender.sync_flush or appender.log.synced_end >= self.log_end

    @property
    def is_done(self) -> bool:
        """Whether `wait` would give OK at once."""
        return self._await_slave is None and self._is_durable

    def wait(self, for_sync: bool = False) -> Deferred[SendStatus]:
        """Fire with OK once it is as safe as the broker promises, or with what took too long.

        `for_sync` waits for the disk even under ASYNC_FLUSH. Fails with StoreUnavailable if the
        log cannot be synced.
        """
        if for_sync or not self._is_durable:
            return self._appender.flusher.synced(patient=False).addCallback(self._status)
        return self._await_slave(self.log_end) if self._await_slave else succeed(SendStatus.OK)

    def _status(self, is_synced: bool) -> SendStatus | Deferred[SendStatus]:
        if not is_synced:
            return SendStatus.FLUSH_DISK_TIMEOUT
        return self._await_slave(self.log_end) if self._await_slave else SendStatus.OK

    def __await__(self) -> Generator[Any, Any, SendStatus]:
        return self.wait().__await__()


class Writer(WriteAccess):
    """The one way in which a broker adds records of its own making to the log."""

    def __init__(
        self,
        clock: IReactorTime,
        appender: Appender,
        retention: Retention,
        await_slave: AwaitSlave | None,
    ) -> None:
        super().__init__(appender)
        self._clock = clock
        self._retention = retention
        self._await_slave = await_slave

    def append(
        self, batch: RecordBatch, when_written: Callable[[Commit], object] | None = None
    ) -> Commit:
        """Store all of `batch`, so that it outlives a kill, or none of it and raise: IllegalMessage
        for a record that the format cannot hold, and else StoreUnavailable.

        `when_written` gets the Commit before keys are indexed and readers are woken, so that an
        answer that need not wait can go first. It must not write.
        """
        self._check_writable()
        if batch.is_new and self._retention.refusal:
            raise StoreUnavailable(self._retention.refusal)
        appender, stored_ms = self._appender, now_ms(self._clock)
        grown: list[ConsumeQueue] = []
        try:
            if batch.begins_file:
                appender.log.stage_end_of_file()
            for records in batch.runs:
                self._lay_out(records, grown, stored_ms)
        except BaseException:
            appender.discard(grown)
            raise
        commit = self._commit_of(appender.log.staged_end)
        if grown:
            appender.write(batch.runs, grown, when_written and partial(when_written, commit))
        return commit

    def latest_commit(self) -> Commit:
        """Of all that has been appended, for an answer that rests on someone else's write."""
        return self._commit_of(self._appender.log.end)

    def _commit_of(self, log_end: int) -> Commit:
        return Commit(self._appender, self._await_slave, log_end)

    def in_time(self, change: Deferred[_T]) -> Deferred[_T]:
        """The outcome of a change that waits for `synced`, or else what its client is told if that
        has to wait too long for others. The change itself goes on.
        """
        return change

    def _lay_out(self, records: Sequence[Record], grown: list[ConsumeQueue], at_ms: int) -> None:
        log, queues = self._appender.log, self._appender.contents.queues
        before, done = len(grown), 0
        while True:
            if data := loops.lay_out(records, done, queues, grown, log.staged_end, log.room, at_ms):
                log.stage(data)
            if (done := len(grown) - before) == len(records):
                return
            if log.staged_end % log.files.file_bytes == 0:
                raise IllegalMessage(
                    f"a record of {len(encode_record(records[done]))} bytes does not fit in a log "
                    f"file (mappedFileSizeCommitLog={log.files.file_bytes})"
                )
            log.stage_end_of_file()
