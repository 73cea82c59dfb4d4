"""Runs servers on the global reactor, until a signal stops them."""

from collections.abc import Callable
from typing import Any, Protocol

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket.cli.logs import log_to_stderr
from txrocket.hosting.tuning import tune_process


class Startable(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None: ...


def run_until_stopped(reactor: Any, servers: Startable, ready: Callable[[], None]) -> None:
    """Raises what the start raised."""
    failures: list[Failure] = []

    def failed(failure: Failure) -> None:
        failures.append(failure)
        reactor.callWhenRunning(reactor.stop)

    def stop() -> Deferred[None]:
        return starting.addCallback(
            lambda _: None if failures else Deferred.fromCoroutine(servers.stop())
        )

    log_to_stderr()
    tune_process()
    starting: Deferred[None] = Deferred()
    starting.addCallback(lambda _: Deferred.fromCoroutine(servers.start()))
    starting.addCallbacks(lambda _: ready(), failed)
    reactor.callWhenRunning(starting.callback, None)
    reactor.addSystemEventTrigger("before", "shutdown", stop)
    reactor.run()
    for failure in failures:
        failure.raiseException()
