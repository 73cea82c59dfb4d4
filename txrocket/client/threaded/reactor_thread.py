"""A reactor of our own in a thread, which runs while any client needs it.

It is never installed, so the program stays free to use the global one, or asyncio, or neither.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred, maybeDeferred
from twisted.python.failure import Failure

from txrocket.runtime import twisted_internals
from txrocket.runtime.platforms import SYSTEM

_T = TypeVar("_T")


class ReactorThread:
    """A running reactor, which other threads reach only through `submit` and `deferred_of`.

    Clients share one through `acquire` and `release`, and the last release ends it. One that is
    constructed directly has a single user, who ends it with `close`. It cannot be restarted, and
    in a forked child the shared one `is_inherited`: it has no thread there and must not be used.
    """

    _lock = threading.Lock()
    _current: "ReactorThread | None" = None
    # Kept, lest their finalizers act for the parent.
    _inherited: "list[ReactorThread]" = []  # noqa: RUF012

    def __init__(self) -> None:
        self.reactor: Any = SYSTEM.new_reactor()
        twisted_internals.leave_io_thread_unclaimed(self.reactor)
        self._users = 0
        self.is_inherited = False
        self._thread = threading.Thread(target=self._run, name="txrocket", daemon=True)
        self._thread.start()

    @classmethod
    def acquire(cls) -> "ReactorThread":
        with cls._lock:
            reactor_thread = cls._current = cls._current or cls()
            reactor_thread._users += 1
            return reactor_thread

    def release(self) -> threading.Thread | None:
        """Returns the thread if this ends it."""
        with ReactorThread._lock:
            self._users -= 1
            if self._users:
                return None
            ReactorThread._current = None
        self.reactor.callFromThread(self.reactor.stop)
        return self._thread

    def close(self) -> None:
        """End one that was made for a single user, rather than acquired."""
        self.reactor.callFromThread(self.reactor.stop)
        self._thread.join()

    def _run(self) -> None:
        self.reactor.run(installSignalHandlers=False)
        twisted_internals.close_waker(self.reactor)

    def submit(self, function: Callable[[], Deferred[_T]]) -> Future[_T]:
        """Call it on the reactor. Cancelling the future cancels its Deferred."""
        future: Future[_T] = Future()

        def start() -> None:
            running: Deferred[Any] = maybeDeferred(function)
            running.addBoth(_settle, future)
            future.add_done_callback(
                lambda _: future.cancelled() and self.reactor.callFromThread(running.cancel)
            )

        self.reactor.callFromThread(start)
        return future

    def deferred_of(self, future: Future[_T]) -> Deferred[_T]:
        """The other way round, for a program's callbacks."""

        def cancel(_: object) -> None:
            future.cancel()

        done: Deferred[_T] = Deferred(cancel)

        def finish() -> None:
            if done.called:
                return
            if error := (CancelledError() if future.cancelled() else future.exception()):
                done.errback(error)
            else:
                done.callback(future.result())

        # One that was cancelled may end after the reactor has.
        future.add_done_callback(lambda _: done.called or self.reactor.callFromThread(finish))
        return done

    @classmethod
    def _after_fork(cls) -> None:
        """The thread is not in the child. Left open, its sockets would outlive a dead parent."""
        cls._lock = threading.Lock()
        reactor_thread, cls._current = cls._current, None
        if reactor_thread:
            reactor_thread.is_inherited = True
            cls._inherited.append(reactor_thread)
            twisted_internals.close_inherited_sockets(reactor_thread.reactor)


def _settle(outcome: Any, future: Future[Any]) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile
        if isinstance(outcome, Failure):
            future.set_exception(outcome.value)
        else:
            future.set_result(outcome)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ReactorThread._after_fork)
