"""A broker's store, from opening it to closing it."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import InvalidArgument, StartError
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.histogram import Histogram
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Repeater
from txrocket.store.agreed_writer import AgreedWriter
from txrocket.store.appender import Appender, WriteAccess
from txrocket.store.commit_point import NO_LIMIT, CommitPoint
from txrocket.store.config import StoreConfig
from txrocket.store.copier import Copier
from txrocket.store.cut_files import keep_cut
from txrocket.store.derived.checkpoints import CHECKPOINT_INTERVAL_S
from txrocket.store.derived.contents import Contents
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.folder import StoreFolder
from txrocket.store.log.commit_log import CommitLog
from txrocket.store.lookup import Lookup
from txrocket.store.recovery.recover import Recovered, recover
from txrocket.store.recovery.truncation import begin_emptying, begin_truncation
from txrocket.store.retention import Keeper, Retention
from txrocket.store.segments import Reader
from txrocket.store.writer import AwaitSlave, Writer
from txrocket.wire.names import TABLE_NOTES_TOPIC
from txrocket.wire.records import Record

_log = Logger()


class Store:
    """The commit log, the queues and key index that derive from it, and their upkeep.

    Anyone may read through `lookup`, which stops at `commit_point`. Writing takes a `Writer` or a
    `Copier`, of which at most one is open. Creating a store locks and recovers it, which blocks
    and may raise StartError. `keeper` gives whoever now decides which old files may go.
    """

    def __init__(
        self, machine: Machine, config: StoreConfig, keeper: Callable[[], Keeper] = Keeper
    ) -> None:
        self._machine = machine
        self._config = config
        self._keeper = keeper
        self._folder = StoreFolder(machine.disk, config)
        self._reader = Reader(machine.readers, machine.read_files)
        self._access: WriteAccess | None = None
        self._outage: str | None = None  # from the start of a truncation until it has succeeded
        self.commit_point = CommitPoint()
        self.sync_times = Histogram()
        try:
            self._folder.lock()
            recovered = recover(machine, config, self._folder)
            self.ignores_case = self._folder.ignores_case
            self._attach(recovered)
        except BaseException as error:
            self._folder.unlock()
            if isinstance(error, OSError):
                raise StartError(f"cannot open the store {config.root}: {error}") from None
            raise
        machine.read_files.join(self)
        self.was_clean, self.was_adopted = recovered.was_clean, recovered.was_adopted
        self.lookup = Lookup(
            self._appender.log, recovered.contents, self._reader, self.commit_point
        )

    def _attach(self, recovered: Recovered) -> None:
        machine, config, contents = self._machine, self._config, recovered.contents
        log = CommitLog(recovered.files, self._reader, recovered.log_start, recovered.log_end)
        self._appender = appender = Appender(
            machine,
            config,
            log,
            contents,
            recovered.checkpointed_end,
            self.commit_point,
            self.sync_times,
        )
        self.retention = Retention(machine, config, appender, self._reader, self._keeper)
        self._repeaters = [
            Repeater(machine.clock, config.flush_interval_ms / 1000, appender.flusher.sync),
            Repeater(machine.clock, CHECKPOINT_INTERVAL_S, appender.checkpointer.take_if_needed),
            Repeater(machine.clock, config.clean_interval_ms / 1000, self.retention.run),
        ]

    def start(self) -> None:
        for repeater in self._repeaters:
            repeater.start()

    async def close(self) -> None:
        if self._access:
            self._access.close("the broker is stopping")
        try:
            if self._outage:
                raise StoreUnavailable(self._outage)
            await self._detach()
            await self._machine.housekeeper.run(self._folder.mark_stopped)
        except (StoreUnavailable, OSError) as error:
            _log.error("The next start will have to recover the store: {error}", error=error)
        await self._reader.close_files()
        self.abandon()

    async def _detach(self) -> None:
        """End all upkeep, and leave the files complete."""
        for repeater in self._repeaters:
            repeater.stop()
        await self.retention.stop()
        try:
            await self._appender.checkpointer.take_last()
        finally:
            self._appender.flusher.stop()
            self._appender.log.close()

    def abandon(self) -> None:
        """Let go of a store that was opened but will not be started."""
        self._machine.read_files.leave(self)
        self._folder.unlock()

    @property
    def trouble(self) -> str | None:
        """What is wrong with the disk, if anything."""
        failure = self._appender.flusher.failure or self._appender.checkpointer.failure
        return self._outage or failure or self.retention.refusal

    def open_writer(self, await_slave: AwaitSlave | None = None) -> Writer:
        self._check_unclaimed()
        self._access = Writer(self._machine.clock, self._appender, self.retention, await_slave)
        return self._access

    def open_agreed_writer(self, timeout_s: Callable[[], float]) -> Writer:
        self._check_unclaimed()
        self._access = AgreedWriter(
            self._machine.clock, self._appender, self.retention, self.commit_point, timeout_s
        )
        return self._access

    def hold_back(self, committed_end: int) -> None:
        """Show nothing beyond there until it is agreed. This blocks, so it is for the start."""
        ends = _visible_ends(self._appender.contents, self._appender.log.end, committed_end)
        self.commit_point.hold_back(committed_end, ends)

    async def keep_tail(self, log_offset: int, epoch: int) -> Path:
        """Copy to a file what a cut there would take. The log must be synced."""
        log = self._appender.log
        try:
            keep = partial(keep_cut, self._config, log.files, range(log_offset, log.end), epoch)
            return await self._machine.housekeeper.run(keep)
        except OSError as error:
            raise StoreUnavailable(f"cannot keep what is to be cut off the log ({error})") from None

    def open_copier(self, apply_note: Callable[[Record], Awaitable[None]]) -> Copier:
        """`apply_note` is given each note of a change of topic or group, once it is written."""
        self._check_unclaimed()
        self._access = Copier(self._appender, apply_note, self.delete_topic)
        return self._access

    def _check_unclaimed(self) -> None:
        if self._outage:
            raise StoreUnavailable(self._outage)
        if self._access and self._access.is_open:
            raise RuntimeError("the store's writer or copier is still open")

    def checkpoint(self) -> Deferred[None]:
        return self._appender.checkpointer.take()

    async def clean_now(self) -> None:
        """Return once all that has expired is gone, whatever the hour."""
        await self.checkpoint()
        await self.retention.run_at_any_hour()

    def delete_topic(self, topic: str) -> None:
        """Drop a topic's messages. It must get no new ones until `save_deletions` returns."""
        self._appender.contents.delete_topic(topic, self._appender.log.end)

    async def save_deletions(self) -> None:
        if self.lookup.unsaved_deletions():
            if self._outage:
                raise StoreUnavailable(self._outage)
            await self._appender.checkpointer.save_deletions()
            await self._reader.close_files()

    async def truncate(self, log_offset: int) -> None:
        """Cut the log back to where a record begins or ends, with all that derives from it.
        A cut at 0 empties the store, wherever its log begins.

        Nothing can be read meanwhile, and no writer or copier may be open. After a crash the store
        is either uncut or, as the next start finishes the work, wholly cut. A fault of the disk
        raises StoreUnavailable, and the store then serves nothing until that start.
        """
        self._check_unclaimed()
        if log_offset and not await self.lookup.is_record_boundary(log_offset):
            raise InvalidArgument(f"no record of the commit log begins or ends at {log_offset}")
        self._check_unclaimed()
        if log_offset == self._appender.log.end:
            return
        self._outage = "the commit log is being cut back"
        await self._reader.suspend(self._outage)
        try:
            await self._detach()
            recovered = await self._machine.housekeeper.run(partial(self._cut_files, log_offset))
            contents, committed_end = recovered.contents, self.commit_point.committed_end
            ends = await self._machine.housekeeper.run(
                partial(_visible_ends, contents, log_offset, committed_end)
            )
            self._attach(recovered)
            if self.commit_point.agreed_end < NO_LIMIT:
                self.commit_point.hold_back(committed_end, ends)
        except (StoreUnavailable, StartError, OSError) as error:
            self._outage = f"cutting the commit log back failed ({error}); restart the broker"
            _log.critical("{root}: {outage}", root=self._config.root, outage=self._outage)
            await self._reader.suspend(self._outage)
            raise StoreUnavailable(self._outage) from None
        self.lookup.reopen(self._appender.log, recovered.contents)
        self._reader.resume()
        self._outage = None
        self.start()

    def _cut_files(self, log_offset: int) -> Recovered:
        notes = self.lookup.records_now((TABLE_NOTES_TOPIC, 0))
        if log_offset < self._appender.log.start:
            begin_emptying(self._appender.contents)
        else:
            begin_truncation(self._appender.contents, self._appender.log.files, log_offset, notes)
        return recover(self._machine, self._config, self._folder)


def _visible_ends(contents: Contents, log_end: int, committed_end: int) -> dict[ConsumeQueue, int]:
    """Of the queues that have records beyond `committed_end`."""
    queues = contents.queues.values() if committed_end < log_end else ()
    return {q: end for q in queues if (end := q.end_before(committed_end)) < q.end}
