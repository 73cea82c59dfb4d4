"""Deletes old log files, with their queue and index entries, and watches the disk's fill."""

import time
from collections.abc import Callable
from functools import partial

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.disk import DiskUsage
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.slices import in_slices
from txrocket.runtime.timing import now_ms
from txrocket.store.appender import Appender
from txrocket.store.config import StoreConfig
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.log.scan import Found, LogScan
from txrocket.store.segments import Reader
from txrocket.wire.names import INTERNAL_TOPICS

_log = Logger()

_HOUR_MS = 3_600_000
_MIB = 1024 * 1024
# So few that neither a checkpoint nor the reactor waits long behind them.
_QUEUES_A_SEARCH = 1024


class Keeper:
    """Has the last word on old log files. This one keeps them all."""

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        """Whether the file with these log offsets may go, for its age or else for want of room.

        The keeper may first store again what it needs of it.
        """
        return False

    def end_deleting(self) -> None:
        """The file that was last asked about is gone now, or stays after all."""

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        """How many of these messages a consumer had yet to get."""
        return 0


class Retention:
    def __init__(
        self,
        machine: Machine,
        config: StoreConfig,
        appender: Appender,
        reader: Reader,
        keeper: Callable[[], Keeper],
    ) -> None:
        self._machine = machine
        self._config = config
        self._log = appender.log
        self._contents = appender.contents
        self._checkpointer = appender.checkpointer
        self._flusher = appender.flusher
        self._reader = reader
        self._keeper = keeper
        self._runs = Coalesced(lambda: Deferred.fromCoroutine(self._run()).addErrback(_report))
        self._is_stopped = False
        self._asked_runs = 0
        self.refusal: str | None = None
        self._judge(self._usage())

    def run(self) -> Deferred[None]:
        return self._runs.run()

    async def run_at_any_hour(self) -> None:
        self._asked_runs += 1
        try:
            await self._runs.run()
        finally:
            self._asked_runs -= 1

    def stop(self) -> Deferred[None]:
        self._is_stopped = True
        return self._runs.idle()

    def _usage(self) -> DiskUsage:
        """Of the fuller disk, if the log has one of its own."""
        usages = map(self._machine.disk.usage, {self._config.root, self._config.log_folder})
        if self._config.min_free_bytes:
            return min(usages, key=lambda usage: usage.free_bytes)
        return max(usages, key=lambda usage: usage.percent)

    def _judge(self, usage: DiskUsage) -> None:
        config, was_refusing = self._config, self.refusal
        self.refusal = None
        if usage.free_bytes < config.min_free_bytes:
            self.refusal = (
                f"the broker's disk has {usage.free_bytes // _MIB} MiB free, below the limit of "
                f"{config.min_free_bytes // _MIB} MiB (diskMinFreeBytes in broker.conf)"
            )
        elif not config.min_free_bytes and usage.percent > config.refuse_percent:
            self.refusal = (
                f"the broker's disk is {usage.percent} % full, above the limit of "
                f"{config.refuse_percent} % (diskSpaceWarningLevelRatio in broker.conf)"
            )
        if self.refusal and not was_refusing:
            _log.error("Refusing sends: {refusal}", refusal=self.refusal)
        elif was_refusing and not self.refusal:
            _log.info("The disk has room again; taking sends")

    async def _run(self) -> None:
        await self._clean()
        # Between sweeps, as emptying the trash may take minutes in which the disk fills.
        sweep = self._contents.trash.sweep
        while not self._is_stopped and await self._machine.housekeeper.run(sweep):
            await self._clean()

    async def _clean(self) -> None:
        """One file at a time, so that no more goes than the disk's state calls for."""
        # The keeper may store things again, and what it stores has to wait for a later run.
        limit = self._checkpointer.checkpointed_end
        while not self._is_stopped:
            usage = await self._machine.housekeeper.run(self._usage)
            self._judge(usage)
            new_start = self._log.start + self._config.log_file_bytes
            if new_start > limit:
                return
            expired = self._is_time_to_expire(usage) and await self._has_expired(new_start)
            keeper, stretch = self._keeper(), range(self._log.start, new_start)
            try:
                expired = expired and await keeper.may_delete(stretch, is_expired=True)
                if not expired and not (
                    self._must_force(usage) and await keeper.may_delete(stretch, is_expired=False)
                ):
                    return
                await self._flusher.synced()  # what it stored must be safe before its source goes
                gone = await self._delete_before(new_start)
            finally:
                keeper.end_deleting()
            if not expired:
                _log.warn(
                    "The disk is {percent} % full (diskSpaceCleanForciblyRatio is {limit}), so "
                    "{count} messages were deleted before their time; {unread} were unread",
                    percent=usage.percent,
                    limit=self._config.force_percent,
                    count=sum(map(len, gone.values())),
                    unread=keeper.count_unread(gone),
                )

    def _is_time_to_expire(self, usage: DiskUsage) -> bool:
        config = self._config
        hour = time.localtime(self._machine.clock.seconds()).tm_hour
        if self._asked_runs or hour in config.delete_hours:
            return True
        if config.min_free_bytes:
            return usage.free_bytes < 4 * config.min_free_bytes
        return usage.percent > config.expire_percent

    def _must_force(self, usage: DiskUsage) -> bool:
        config = self._config
        is_allowed = config.clean_forcibly and not config.min_free_bytes
        return is_allowed and usage.percent > config.force_percent

    async def _has_expired(self, file_end: int) -> bool:
        """A file is as old as the record that closed it. Unlike mtime, that survives a copy."""
        scan = LogScan(self._log.files, file_end, self._log.synced_end, holes_end_log=True)
        found = (item for item in scan if isinstance(item, Found))
        closer = await self._machine.housekeeper.run(partial(next, found, None))
        oldest_kept_ms = now_ms(self._machine.clock) - self._config.retention_hours * _HOUR_MS
        oldest_kept_ms += self._machine.aging.extra_ms(file_end)
        return closer is not None and closer.record.store_timestamp_ms <= oldest_kept_ms

    async def _delete_before(self, new_start: int) -> dict[QueueKey, range]:
        contents, run = self._contents, self._machine.housekeeper.run
        starts, gone = await self._find_expired(new_start)
        outgrown = []
        async for some in in_slices(self._machine.clock, starts.items(), _QUEUES_A_SEARCH):
            outgrown += [queue for queue, start in some if queue.expire_before(start)]
        # In one turn, so that no checkpoint has these starts without the log's.
        contents.note_expired(starts, outgrown)
        self._log.note_expired(new_start)
        contents.expire_index(new_start)
        # The log goes first, as on a full disk no checkpoint can be written until it has.
        await run(partial(self._log.files.remove_before, new_start))
        await self._reader.close_files()
        return gone

    async def _find_expired(
        self, log_start: int
    ) -> tuple[dict[ConsumeQueue, int], dict[QueueKey, range]]:
        """The new start of each queue that loses entries, and the messages that users lose."""
        starts, gone = {}, {}
        queues = list(self._contents.queues.values())
        for first in range(0, len(queues), _QUEUES_A_SEARCH):
            saved = [(q, q.start, q.saved_end) for q in queues[first : first + _QUEUES_A_SEARCH]]
            find = partial(self._contents.queue_files.find, log_start, saved)
            for queue, start in (await self._machine.housekeeper.run(find)).items():
                if start > queue.start and self._contents.queues.get(queue.key) is queue:
                    starts[queue] = start
                    if queue.key[0] not in INTERNAL_TOPICS:
                        gone[queue.key] = range(queue.start, start)
        return starts, gone


def _report(failure: Failure) -> None:
    if failure.check(OSError, StoreUnavailable):
        _log.error("Cannot delete old files: {error}", error=failure.value)
    else:
        _log.failure("Deleting old files failed", failure)
