"""What the two twistd plugins share: their options, and how a server becomes a service."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.python import usage

from txrocket._errors import StartError
from txrocket.hosting.signals import on_first_stop_signal, release_signal
from txrocket.hosting.tuning import tune_server_process
from txrocket.hosting.watchdog import Watchdog
from txrocket.runtime import twisted_internals
from txrocket.settings.schema import Config
from txrocket.settings.sources import Entry, read_assignment, read_conf_file

_C = TypeVar("_C", bound=Config)


class ServerOptions(usage.Options):
    optParameters: ClassVar[list[list[str | None]]] = [
        ["config", "c", None, "A conf file with Apache RocketMQ's keys."],
        ["bind", None, None, "The addresses to listen on, joined by commas. Default: loopback."],
    ]

    def __init__(self) -> None:
        usage.Options.__init__(self)
        self._assignments: list[str] = []

    def opt_set(self, assignment: str) -> None:
        """KEY=VALUE, which wins over the conf file. May be repeated."""
        self._assignments.append(assignment)

    def postOptions(self) -> None:
        # With twistd's default, a name server and a broker could not start in one folder.
        if self.parent is not None and self.parent.get("pidfile") == "twistd.pid":
            self.parent["pidfile"] = f"{self.parent.subCommand}.pid" if self.is_daemon else ""

    @property
    def is_daemon(self) -> bool:
        return self.parent is not None and not self.parent.get("nodaemon")

    @property
    def is_debugged(self) -> bool:
        return self.parent is not None and bool(self.parent.get("debug"))

    def entries(self) -> list[Entry]:
        entries = read_conf_file(self["config"]) if self["config"] else []
        if self["bind"] is not None:
            entries.append(Entry("bindAddress", self["bind"], "--bind"))
        return entries + [read_assignment(assignment) for assignment in self._assignments]

    def configure(self, config: _C) -> _C:
        try:
            config.apply(self.entries())
            config.source_file = Path(self["config"]).absolute() if self["config"] else None
        except StartError as error:
            raise _exit(error) from None
        return config


def _exit(error: StartError) -> SystemExit:
    print(f"txrocket: {error}", file=sys.__stderr__)  # twistd has pointed sys.stderr at its log
    return SystemExit(1)


def _stop_for_signal(reactor: Any, number: int) -> None:
    """As Twisted's own handler would, so that twistd ends by raising that signal again."""

    def stop() -> None:
        reactor.addSystemEventTrigger("after", "shutdown", release_signal, number)
        twisted_internals.stop_as_if_signalled(reactor, number)

    reactor.callFromThread(stop)


class Startable(Protocol):
    def start(self) -> None: ...

    async def stop(self) -> None: ...


@runtime_checkable
class Lingering(Protocol):
    """A server whose stop may wait for its clients."""

    def hurry(self) -> None: ...


class ServerService(Service):
    """Builds its server only when started, by when twistd has forked and shed its privileges."""

    def __init__(self, options: ServerOptions, build: Callable[[object], Startable]) -> None:
        self._options = options
        self._build = build

    def startService(self) -> None:
        from twisted.internet import reactor as global_reactor

        reactor: Any = global_reactor
        if not self._options.is_debugged:  # where SIGINT is for the debugger
            on_first_stop_signal(
                partial(_stop_for_signal, reactor), partial(reactor.callFromThread, self._hurry)
            )
        tune_server_process(reactor)
        try:
            self._server = self._build(reactor)
            self._server.start()
        except StartError as error:
            if self._options.is_daemon:  # twistd hands the text to the waiting parent process
                raise
            if self._options.parent and (pidfile := self._options.parent.get("pidfile")):
                os.unlink(pidfile)
            raise _exit(error) from None
        self._watchdog = Watchdog(reactor)
        self._watchdog.start()
        Service.startService(self)

    def _hurry(self) -> None:
        if isinstance(self._server, Lingering):
            self._server.hurry()

    def stopService(self) -> Deferred[None]:
        Service.stopService(self)
        self._watchdog.stop()
        return Deferred.fromCoroutine(self._server.stop())
