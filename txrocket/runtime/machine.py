"""Threads for whatever waits on the disk, so that the reactor never does."""

from collections.abc import Callable
from queue import SimpleQueue
from random import Random, SystemRandom
from threading import Thread
from typing import Any, TypeVar

import attrs
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorFromThreads, IReactorTime
from twisted.python.failure import Failure
from zope.interface import Interface, implementer

from txrocket.runtime.aging import Aging
from txrocket.runtime.disk import IDisk, OsDisk
from txrocket.runtime.open_files import READ_FILES_OF_PROCESS, ReadFiles

_T = TypeVar("_T")


class IWorker(Interface):
    def run(job: Callable[[], _T]) -> Deferred[_T]:
        """Run `job` off the reactor, and fire on the reactor with its outcome."""

    def stop() -> None: ...


@implementer(IWorker)
class ThreadWorker:
    """Twisted's pool and the standard one add as much time to a sync as a fast disk takes."""

    def __init__(self, reactor: IReactorFromThreads, name: str, threads: int = 1) -> None:
        self._reactor = reactor
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Deferred[Any]] | None] = SimpleQueue()
        self._unstarted = [
            Thread(target=self._work, name=f"txrocket-{name}", daemon=True) for _ in range(threads)
        ]
        self._threads: list[Thread] = []

    def run(self, job: Callable[[], _T]) -> Deferred[_T]:
        if self._unstarted:
            self._threads.append(self._unstarted.pop())
            self._threads[-1].start()
        done: Deferred[_T] = Deferred()
        self._jobs.put((job, done))
        return done

    def _work(self) -> None:
        while self._do(self._jobs.get()):  # so that no job is held on to while waiting
            pass

    def _do(self, order: tuple[Callable[[], Any], Deferred[Any]] | None) -> bool:
        if order is None:
            return False
        job, done = order
        try:
            result = job()
        except Exception:
            self._reactor.callFromThread(done.errback, Failure())
        else:
            self._reactor.callFromThread(done.callback, result)
        return True

    def stop(self) -> None:
        self._unstarted.clear()
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()


@attrs.frozen
class Machine:
    """The clock, the disk and the threads that reach it. Tests replace any of them."""

    clock: IReactorTime
    disk: IDisk
    # Apart, so that neither a long checkpoint nor a cold backlog delays an acknowledgement.
    syncer: IWorker
    saver: IWorker
    housekeeper: IWorker
    readers: IWorker
    aging: Aging = attrs.Factory(Aging)
    read_files: ReadFiles = attrs.Factory(ReadFiles)
    random: Random = attrs.Factory(SystemRandom)

    @classmethod
    def real(cls, reactor: Any, disk: IDisk | None = None, aging: Aging | None = None) -> "Machine":
        return cls(
            reactor,
            disk or OsDisk(),
            syncer=ThreadWorker(reactor, "sync"),
            saver=ThreadWorker(reactor, "save"),
            housekeeper=ThreadWorker(reactor, "housekeeping"),
            readers=ThreadWorker(reactor, "read", threads=4),
            aging=aging or Aging(),
            read_files=READ_FILES_OF_PROCESS,
        )

    def new_id(self) -> str:
        return f"{self.random.getrandbits(64):016x}"

    def stop(self) -> None:
        for worker in (self.syncer, self.saver, self.housekeeper, self.readers):
            worker.stop()
