"""Runs servers on the global reactor, until a signal stops them."""

from collections.abc import Callable
from typing import Any, Protocol

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket.cli.logs import log_to_stderr
from txrocket.hosting.signals import on_first_stop_signal
from txrocket.hosting.tuning import tune_server_process
from txrocket.hosting.watchdog import Watchdog
from txrocket.settings.server import ServerConfig


class Startable(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None: ...


def run_until_stopped(
    reactor: Any, servers: Startable, ready: Callable[[], None], logs: ServerConfig | None = None
) -> None:
    """Raises what the start or the stop raised. A start that is under way is finished first."""
    failures: list[Failure] = []
    signalled: Deferred[int] = Deferred()

    async def serve() -> None:
        await servers.start()
        watchdog = Watchdog(reactor)
        try:
            watchdog.start()
            ready()
            await signalled
        finally:
            watchdog.stop()
            await servers.stop()

    def begin() -> None:
        serving = Deferred.fromCoroutine(serve()).addErrback(failures.append)
        serving.addCallback(lambda _: reactor.stop())

    on_first_stop_signal(lambda number: reactor.callFromThread(signalled.callback, number))
    log_to_stderr(config=logs)
    tune_server_process(reactor)
    reactor.callWhenRunning(begin)
    reactor.run()
    for failure in failures:
        failure.raiseException()
