"""When checkpoints are taken. They bound both memory and the time that recovery takes."""

from collections.abc import Callable
from typing import Final

from twisted.internet.defer import Deferred, fail
from twisted.logger import Logger

from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.slices import in_slices
from txrocket.store.derived.contents import Contents, Snapshot
from txrocket.store.derived.deletions import DeletionSaver
from txrocket.store.log.commit_log import CommitLog
from txrocket.store.log.flush import Flusher

_log = Logger()

CHECKPOINT_INTERVAL_S: Final = 5
# A checkpoint begins early once any of these has gathered.
DUE_RECORDS: Final = 32_768
DUE_KEYS: Final = 131_072
DUE_BYTES: Final = 64 * 1024 * 1024
# At this many times as much, senders wait for it.
OVERDUE_FACTOR: Final = 4
# A checkpoint writes a file for each queue that grew, so with many of them more may gather.
_QUEUES_AN_ALLOWANCE: Final = 1500
_MOST_ALLOWANCE: Final = 6
# Whatever the allowance, as this is what recovery may have to replay.
_MOST_BACKLOG: Final = 12
_QUEUES_A_TURN: Final = 4096


class Checkpointer:
    def __init__(
        self,
        machine: Machine,
        log: CommitLog,
        contents: Contents,
        flusher: Flusher,
        checkpointed_end: int,
        on_done: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._log = log
        self._contents = contents
        self._flusher = flusher
        self._on_done = on_done
        self._deletions = DeletionSaver(machine.saver, contents, flusher)
        self._runs = Coalesced(lambda: Deferred.fromCoroutine(self._take()))
        self._unsaved_records = 0
        self._allowance = 1.0
        self._is_closing = False
        self.checkpointed_end = checkpointed_end
        self.failure: str | None = None

    def _backlog(self) -> float:
        """How much is unsaved, where 1 makes a checkpoint of a few queues due."""
        return max(
            self._unsaved_records / DUE_RECORDS,
            self._contents.index.unsaved_entries / DUE_KEYS,
            (self._log.end - self.checkpointed_end) / DUE_BYTES,
        )

    @property
    def is_overdue(self) -> bool:
        if not (self._runs.is_running or self.failure):
            return False
        return self._backlog() >= min(OVERDUE_FACTOR * self._allowance, _MOST_BACKLOG)

    def note_records(self, count: int) -> None:
        self._unsaved_records += count
        if not (self._runs.is_running or self.failure) and self._backlog() >= self._allowance:
            self.take_if_needed()

    def take_if_needed(self) -> None:
        has_chores = self._contents.has_chores
        if not self._runs.is_running and (has_chores or self._log.end > self.checkpointed_end):
            self.take().addErrback(lambda failure: failure.trap(StoreUnavailable))

    def take(self) -> Deferred[None]:
        """Fire when all written so far is in a checkpoint, or fail with StoreUnavailable."""
        if self._is_closing:
            return fail(StoreUnavailable("the store is being closed"))
        return self._runs.run().addBoth(self._done)

    def take_last(self) -> Deferred[None]:
        """One that leaves every file complete. None is taken after it."""
        self._is_closing = True
        return self._runs.run().addBoth(self._done)

    async def save_deletions(self) -> None:
        """Return when no crash undoes them, without waiting for the checkpoint that follows."""
        await self._deletions.save()
        self.take_if_needed()

    def _done(self, outcome: None) -> None:
        self.note_records(0)
        self._on_done()
        return outcome

    async def _take(self) -> None:
        contents, records = self._contents, self._unsaved_records
        self._allowance = min(max(contents.grown_queues / _QUEUES_AN_ALLOWANCE, 1), _MOST_ALLOWANCE)
        snapshot = contents.snapshot(self._log.start, self._log.end, self._is_closing)
        try:
            await self._write(snapshot)
        except Exception:
            contents.put_back(snapshot)
            raise
        ends = snapshot.changes.ends.items()
        async for some in in_slices(self._machine.clock, ends, _QUEUES_A_TURN):
            for queue, end in some:
                queue.note_saved(end)
        contents.index.note_saved(snapshot.index)
        contents.forget_deletions_before(snapshot.checkpoint.log_start)
        self._unsaved_records -= records
        self.checkpointed_end = snapshot.checkpoint.log_end
        self.failure = None

    async def _write(self, snapshot: Snapshot) -> None:
        try:
            await self._flusher.synced()
            await self._deletions.save()
            await self._machine.housekeeper.run(snapshot.write)
        except StoreUnavailable as error:
            self.failure = error.remark
            raise
        except OSError as error:
            # Unlike the log's, this sync may be tried again: its bytes are all written anew.
            if not self.failure:
                _log.error("Cannot save the queues and index, and will retry: {e}", e=error)
            self.failure = f"the queues and index cannot be saved ({error})"
            raise StoreUnavailable(self.failure) from None
