"""Starting, stopping and calling a Twisted client from other threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from twisted.internet.defer import Deferred, succeed

from txrocket._errors import NotRunning
from txrocket._middleware import Middleware
from txrocket.client._chain import Chain
from txrocket.client._lifecycle import Client
from txrocket.client.threaded.options import Options
from txrocket.client.threaded.reactor_thread import ReactorThread

_C = TypeVar("_C", bound=Client)
_T = TypeVar("_T")

_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


class ThreadedClient(Generic[_C]):
    """Owns one Twisted client on the shared `ReactorThread`, for callers in any other thread.

    Each start makes a new client, and holds the thread until the matching stop. Whatever changes
    the client is handed to the reactor, in the order of the calls, and gives a `Future` that
    subclasses wait for in their own way. A forked child never uses its parent's client.
    """

    # A child's own producer is what a forking server wants. A consumer would be a surprise.
    _restarts_after_fork = True

    def __init__(self, make_client: Callable[[ReactorThread], _C]) -> None:
        self._make_client = make_client
        self._reactor_thread: ReactorThread | None = None

    @property
    def client_id(self) -> str:
        return self._running()[1].client_id

    def _chain_of(self, middleware: Iterable[Middleware], group: str, options: Options) -> Chain:
        return Chain(middleware, group, options.get("namespace"), self._latest_id)

    def _latest_id(self) -> str:
        """A handler may still be called while the client stops."""
        return (self._client if hasattr(self, "_client") else self._running()[1]).client_id

    def _off_reactor(
        self, reactor_thread: ReactorThread, callback: Callable[[Any], Any], most_calls: int
    ) -> Callable[[Any], Deferred[Any]]:
        """Wraps a program's callback so that the reactor can call it, and it runs elsewhere.

        It is called once for each start, in the starting thread. Up to `most_calls` calls of the
        callback must be able to run at once.
        """
        raise NotImplementedError

    def _begin(self) -> Future[None]:
        with _lock:
            if self._reactor_thread and not self._reactor_thread.is_inherited:
                raise NotRunning(f"this {type(self).__name__} is running already")
            reactor_thread = ReactorThread.acquire()
            try:
                self._client = self._make_client(reactor_thread)
            except BaseException:
                reactor_thread.release()
                raise
            self._reactor_thread = reactor_thread
            self._starting = reactor_thread.submit(self._client.start)
            return self._starting

    def _running(self) -> tuple[ReactorThread, _C]:
        with _lock:
            if (
                self._reactor_thread
                and self._reactor_thread.is_inherited
                and self._restarts_after_fork
            ):
                self._begin()
            if self._reactor_thread is None or self._reactor_thread.is_inherited:
                raise NotRunning(
                    f"this {type(self).__name__} is not running in this process; "
                    "use it in a `with` block, or call start()"
                )
            return self._reactor_thread, self._client

    def _submit(self, action: Callable[[_C], Deferred[_T]]) -> Future[_T]:
        with _lock:  # so that nothing is handed to a reactor that is about to stop
            reactor_thread, client = self._running()
            if self._starting.done():
                return reactor_thread.submit(lambda: action(client))
            started = self._starting
            return reactor_thread.submit(
                lambda: reactor_thread.deferred_of(started).addCallback(lambda _: action(client))
            )

    def _tell(self, action: Callable[[_C], None]) -> None:
        """Have it done on the reactor, ahead of any later call, without waiting."""
        self._submit(lambda client: succeed(client).addCallback(action))

    def _end(self, is_clean: bool = True) -> Future[threading.Thread | None]:
        """Gives the reactor's thread if that is ending too."""
        ended: Future[threading.Thread | None] = Future()
        ended.set_running_or_notify_cancel()  # a stop goes on even if its caller is interrupted
        with _lock:
            reactor_thread, self._reactor_thread = self._reactor_thread, None
        if reactor_thread is None or reactor_thread.is_inherited:
            ended.set_result(None)
            return ended

        def finish(stopping: Future[Any]) -> None:
            thread = reactor_thread.release()
            if error := stopping.exception():
                ended.set_exception(error)
            else:
                ended.set_result(thread)

        client = self._client
        reactor_thread.submit(lambda: client._exit(is_clean)).add_done_callback(finish)
        return ended
