"""The store as an elected master writes to it: nothing is safe until its replica set agrees."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from txrocket._values import SendStatus
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm
from txrocket.store.appender import Appender
from txrocket.store.commit_point import CommitPoint
from txrocket.store.retention import Retention
from txrocket.store.writer import Commit, Writer

_T = TypeVar("_T")

_LATE = "the replicas in sync have not confirmed that in time; it may yet take effect"


class _AgreedCommit(Commit):
    __slots__ = ("_writer",)

    def __init__(self, writer: "AgreedWriter", log_end: int) -> None:
        self._writer = writer
        self.log_end = log_end

    @property
    def is_done(self) -> bool:
        return self._writer.has_committed(self.log_end)

    def wait(self, for_sync: bool = False) -> Deferred[SendStatus]:
        """Fire with OK, or fail with StoreUnavailable. The copies stand in for `for_sync`."""
        return self._writer.committed_in_time(self.log_end)


class AgreedWriter(Writer):
    """Its waits end at the commit point, and fail when it is closed: the next master decides what
    becomes of the writes beyond.
    """

    def __init__(
        self,
        clock: IReactorTime,
        appender: Appender,
        retention: Retention,
        commit_point: CommitPoint,
        timeout_s: Callable[[], float],
    ) -> None:
        super().__init__(clock, appender, retention, None)
        self._commit_point = commit_point
        self._timeout_s = timeout_s
        self._patient: deque[tuple[int, Deferred[bool]]] = deque()
        self._impatient: deque[tuple[int, Deferred[SendStatus], float]] = deque()
        self._deadline_alarm = Alarm(clock, self._give_up_on_late)
        self._unsubscribe = commit_point.on_advance(self._release)

    def _commit_of(self, log_end: int) -> Commit:
        return _AgreedCommit(self, log_end)

    def has_committed(self, log_end: int) -> bool:
        # Once closed, the log may have been cut and those offsets used again.
        return log_end <= self._commit_point.committed_end and self._closed_because is None

    def committed_in_time(self, log_end: int) -> Deferred[SendStatus]:
        if self.has_committed(log_end):
            return succeed(SendStatus.OK)
        if self._closed_because:
            return fail(StoreUnavailable(self._closed_because))
        done: Deferred[SendStatus] = Deferred()
        timeout_s = self._timeout_s()
        self._impatient.append((log_end, done, self._clock.seconds() + timeout_s))
        if len(self._impatient) == 1:
            self._deadline_alarm.set_by(timeout_s)
        return done

    def synced(self) -> Deferred[bool]:
        """As `Writer.synced`, and committed too."""
        log_end = self._appender.log.end
        return self._appender.flusher.synced().addCallback(lambda _: self._committed(log_end))

    def _committed(self, log_end: int) -> Deferred[bool]:
        if log_end <= self._commit_point.committed_end:
            return succeed(True)
        self.check_open()
        self._patient.append((log_end, done := Deferred[bool]()))
        return done

    def in_time(self, change: Deferred[_T]) -> Deferred[_T]:
        told: Deferred[_T] = Deferred()

        def tell(outcome: _T | Failure) -> None:
            if not told.called:
                told.errback(outcome) if isinstance(outcome, Failure) else told.callback(outcome)

        change.addBoth(tell)
        late = Failure(StoreUnavailable(_LATE))
        return told.addTimeout(self._timeout_s(), self._clock, lambda *_: late)

    def _release(self) -> None:
        point, impatient, patient = self._commit_point, self._impatient, self._patient
        while impatient and impatient[0][0] <= point.committed_end:
            impatient.popleft()[1].callback(SendStatus.OK)
        while patient and patient[0][0] <= point.committed_end:
            patient.popleft()[1].callback(True)

    def _give_up_on_late(self) -> None:
        now_s = self._clock.seconds()
        while self._impatient and self._impatient[0][2] <= now_s:
            self._impatient.popleft()[1].errback(StoreUnavailable(_LATE))
        if self._impatient:
            self._deadline_alarm.set(self._impatient[0][2] - now_s)

    def close(self, reason: str) -> None:
        if not self.is_open:
            return
        super().close(reason)
        self._unsubscribe()
        self._deadline_alarm.clear()
        for waiting in (self._impatient, self._patient):
            while waiting:
                waiting.popleft()[1].errback(StoreUnavailable(reason))
