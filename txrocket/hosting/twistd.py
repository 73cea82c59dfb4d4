"""What the two twistd plugins share: their options, and how a server becomes a service."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.logger import ILogObserver, Logger
from twisted.python import usage
from twisted.python.failure import Failure

from txrocket._errors import StartError
from txrocket.hosting.signals import on_first_stop_signal
from txrocket.hosting.tuning import tune_server_process
from txrocket.hosting.twistd_log import observer_for
from txrocket.hosting.watchdog import Watchdog
from txrocket.settings.environment import read_environment
from txrocket.settings.server import ServerConfig
from txrocket.settings.sources import Entry, read_assignment, read_conf_file

_log = Logger()

_C = TypeVar("_C", bound=ServerConfig)


class ServerOptions(usage.Options):
    optParameters: ClassVar[list[list[str | None]]] = [
        ["config", "c", None, "A conf file with Apache RocketMQ's keys."],
        ["bind", None, None, "The addresses to listen on, joined by commas. Default: loopback."],
    ]

    def __init__(self) -> None:
        usage.Options.__init__(self)
        self._assignments: list[str] = []

    def opt_set(self, assignment: str) -> None:
        """KEY=VALUE, which wins over the conf file and the environment. May be repeated."""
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

    def entries(self, keys: Iterable[str]) -> list[Entry]:
        entries = read_conf_file(self["config"]) if self["config"] else []
        entries += read_environment(os.environ, keys)
        if self["bind"] is not None:
            entries.append(Entry("bindAddress", self["bind"], "--bind"))
        return entries + [read_assignment(assignment) for assignment in self._assignments]

    def configure(self, config: _C) -> _C:
        try:
            config.apply(self.entries(config.known_keys()))
            config.source_file = Path(self["config"]).absolute() if self["config"] else None
        except StartError as error:
            raise _exit(error) from None
        return config


def _exit(error: StartError) -> SystemExit:
    print(f"txrocket: {error}", file=sys.__stderr__)  # twistd has pointed sys.stderr at its log
    return SystemExit(1)


def _stop_for_signal(reactor: Any, number: int) -> None:
    """After Twisted's own handler twistd would end by that signal, which reads as a failure."""

    def stop() -> None:
        _log.info("Received {name}, shutting down.", name=signal.Signals(number).name)
        reactor.stop()

    reactor.callFromThread(stop)


def _note_failed_stop(failure: Failure) -> None:
    _log.failure("The stop failed", failure)
    atexit.register(os._exit, 1)  # twistd takes no exit status from a service


class Startable(Protocol):
    def start(self) -> None: ...

    async def stop(self) -> None: ...


@runtime_checkable
class Lingering(Protocol):
    """A server whose stop may wait for its clients."""

    def hurry(self) -> None: ...


class ServerService(Service):
    """Builds its server only when started, by when twistd has forked and shed its privileges."""

    def __init__(
        self, options: ServerOptions, config: ServerConfig, build: Callable[[object], Startable]
    ) -> None:
        self._options = options
        self._config = config
        self._build = build

    def setServiceParent(self, parent: Any) -> None:
        """twistd logs to its application's observer, unless `--logger` names another."""
        Service.setServiceParent(self, parent)
        twistd_options = self._options.parent
        if twistd_options is not None and not twistd_options.get("logger"):
            try:
                parent.setComponent(ILogObserver, observer_for(twistd_options, self._config))
            except StartError as error:
                raise _exit(error) from None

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
        return Deferred.fromCoroutine(self._server.stop()).addErrback(_note_failed_stop)
