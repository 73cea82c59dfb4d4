"""Group commit: one sync at a time, off the reactor, shared by all that was written before it."""

from collections import deque
from collections.abc import Callable
from functools import partial

from twisted.internet.defer import Deferred, fail, succeed
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.histogram import Histogram
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Alarm
from txrocket.store.log.commit_log import CommitLog

_log = Logger()


class Flusher:
    """`on_synced` is called after each sync, ahead of those who waited for it."""

    def __init__(
        self,
        machine: Machine,
        log: CommitLog,
        timeout_s: float,
        sync_times: Histogram,
        on_synced: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._log = log
        self._timeout_s = timeout_s
        self._sync_times = sync_times
        self._on_synced = on_synced
        self._wanted_end = 0
        self._is_syncing = False
        self._patient: deque[tuple[int, Deferred[bool]]] = deque()
        self._impatient: deque[tuple[int, Deferred[bool], float]] = deque()
        self._deadline_alarm = Alarm(machine.clock, self._give_up_on_late)
        self.failure: str | None = None

    def sync(self) -> None:
        """See that all written so far gets synced."""
        self._wanted_end = self._log.end
        self._continue()

    def synced(self, patient: bool = True) -> Deferred[bool]:
        """Fire True when all written so far is synced, or fail with StoreUnavailable.

        Unless `patient`, fire False instead if that takes longer than the flush time-out.
        """
        end = self._log.end
        if self._log.synced_end >= end:
            return succeed(True)
        if self.failure:
            return fail(StoreUnavailable(self.failure))
        done: Deferred[bool] = Deferred()
        if patient:
            self._patient.append((end, done))
        else:
            self._impatient.append((end, done, self._machine.clock.seconds() + self._timeout_s))
            self._deadline_alarm.set_by(self._timeout_s)
        self.sync()
        return done

    def _continue(self) -> None:
        if self._is_syncing or self.failure or self._wanted_end <= self._log.synced_end:
            return
        self._is_syncing, self._began_s = True, self._machine.clock.seconds()
        finish = partial(self._finish, self._log.end)
        self._machine.syncer.run(self._log.prepare_sync()).addCallbacks(finish, self._sync_failed)

    def _finish(self, end: int, _: None) -> None:
        self._sync_times.observe(self._machine.clock.seconds() - self._began_s)
        self._log.note_synced(end)
        self._on_synced()
        self._is_syncing = False
        self._continue()
        for waiting in (self._impatient, self._patient):
            while waiting and waiting[0][0] <= end:
                waiting.popleft()[1].callback(True)

    def _sync_failed(self, failure: Failure) -> None:
        # The kernel may have dropped the pages it could not write, and would call a second
        # sync a success.
        self.give_up(f"syncing the commit log failed ({failure.value})")

    def give_up(self, cause: str) -> None:
        """Fail all who wait and never sync again."""
        self.failure = f"{cause}; nothing more is stored until the broker is restarted"
        _log.critical("{folder}: {failure}", folder=self._log.files.folder, failure=self.failure)
        for waiting in (self._impatient, self._patient):
            while waiting:
                waiting.popleft()[1].errback(StoreUnavailable(self.failure))

    def _give_up_on_late(self) -> None:
        now_s = self._machine.clock.seconds()
        while self._impatient and self._impatient[0][2] <= now_s:
            self._impatient.popleft()[1].callback(False)
        if self._impatient:
            self._deadline_alarm.set(self._impatient[0][2] - now_s)

    def stop(self) -> None:
        self._deadline_alarm.clear()
