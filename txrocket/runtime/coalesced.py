"""One run of a slow job shared among many who want it done."""

from collections.abc import Callable
from typing import Generic, TypeVar

from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure

_T = TypeVar("_T")


class Coalesced(Generic[_T]):
    """Runs `job` one at a time. All who ask during a run share the next one."""

    def __init__(self, job: Callable[[], Deferred[_T]]) -> None:
        self._job = job
        self._current: list[Deferred[_T]] = []
        self._next: list[Deferred[_T]] = []

    @property
    def is_running(self) -> bool:
        return bool(self._current)

    def run(self) -> Deferred[_T]:
        """Fire with the outcome of a run that begins now or later."""
        done: Deferred[_T] = Deferred()
        self._next.append(done)
        if not self._current:
            self._begin()
        return done

    def idle(self) -> Deferred[None]:
        """Fire when the runs asked for so far are over, however they end."""
        if not self._current:
            return succeed(None)
        done: Deferred[_T] = Deferred()
        (self._next or self._current).append(done)
        return done.addBoth(lambda _: None)

    def _begin(self) -> None:
        self._current, self._next = self._next, []
        self._job().addBoth(self._end)

    def _end(self, outcome: _T | Failure) -> None:
        finished, self._current = self._current, []
        if self._next:
            self._begin()
        for done in finished:
            if done.called:  # cancelled by whoever asked
                continue
            if isinstance(outcome, Failure):
                done.errback(outcome)
            else:
                done.callback(outcome)
