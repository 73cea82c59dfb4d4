"""Owns one client on the private reactor, for callers in other threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from twisted.internet.defer import Deferred, succeed

from txrocket._errors import NotRunning
from txrocket._faces.loop import Loop
from txrocket.client._lifecycle import Client

_C = TypeVar("_C", bound=Client)
_T = TypeVar("_T")

_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


class Face(Generic[_C]):
    # A child's own producer is what a forking server wants. A consumer would be a surprise.
    _restarts_after_fork = True

    def __init__(self, make_client: Callable[[Loop], _C]) -> None:
        self._make_client = make_client
        self._loop: Loop | None = None

    @property
    def client_id(self) -> str:
        return self._running()[1].client_id

    def _begin(self) -> Future[None]:
        with _lock:
            if self._loop and not self._loop.is_inherited:
                raise NotRunning(f"this {type(self).__name__} is running already")
            loop = Loop.acquire()
            try:
                self._client = self._make_client(loop)
            except BaseException:
                loop.release()
                raise
            self._loop = loop
            self._starting = loop.submit(self._client.start)
            return self._starting

    def _running(self) -> tuple[Loop, _C]:
        with _lock:
            if self._loop and self._loop.is_inherited and self._restarts_after_fork:
                self._begin()
            if self._loop is None or self._loop.is_inherited:
                raise NotRunning(
                    f"this {type(self).__name__} is not running in this process; "
                    "use it in a `with` block, or call start()"
                )
            return self._loop, self._client

    def _submit(self, action: Callable[[_C], Deferred[_T]]) -> Future[_T]:
        with _lock:  # so that nothing is handed to a reactor that is about to stop
            loop, client = self._running()
            if self._starting.done():
                return loop.submit(lambda: action(client))
            started = self._starting
            return loop.submit(
                lambda: loop.deferred_of(started).addCallback(lambda _: action(client))
            )

    def _tell(self, action: Callable[[_C], None]) -> None:
        """Have it done on the reactor, ahead of any later call, without waiting."""
        self._submit(lambda client: succeed(client).addCallback(action))

    def _end(self, is_clean: bool = True) -> Future[threading.Thread | None]:
        """Gives the reactor's thread if that is ending too."""
        ended: Future[threading.Thread | None] = Future()
        ended.set_running_or_notify_cancel()  # a stop goes on even if its caller is interrupted
        with _lock:
            loop, self._loop = self._loop, None
        if loop is None or loop.is_inherited:
            ended.set_result(None)
            return ended

        def finish(stopping: Future[Any]) -> None:
            thread = loop.release()
            if error := stopping.exception():
                ended.set_exception(error)
            else:
                ended.set_result(thread)

        client = self._client
        loop.submit(lambda: client._exit(is_clean)).add_done_callback(finish)
        return ended
