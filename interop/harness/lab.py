"""Starts processes, each in a folder of its own, and sees that none is left behind."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from interop.harness import jvm
from interop.harness.driver import Driver
from interop.harness.go import GoClient
from interop.harness.kinds import Kind, Txrocket
from interop.harness.process import Process
from interop.harness.servers import Broker, NameServer
from interop.harness.standalone import Standalone

P = TypeVar("P", bound=Process)

_FAULT = re.compile("Traceback|Unhandled")


class Lab(ExitStack):
    """A context manager. Leaving it fails if a txrocket process died or logged a fault."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.processes: list[Process] = []
        self._folder = folder
        self.callback(self.check_logs)

    def namesrv(self, kind: Kind, *, start: bool = True, **conf: object) -> NameServer:
        return self._adopt(NameServer(kind, self._new_folder(f"{kind.name}-namesrv"), conf), start)

    def broker(
        self, kind: Kind, *namesrvs: NameServer, start: bool = True, **conf: object
    ) -> Broker:
        folder = self._new_folder(f"{kind.name}-broker")
        return self._adopt(Broker(kind, folder, namesrvs, conf), start)

    def standalone(self, kind: Txrocket) -> Standalone:
        return self._adopt(Standalone(kind, self._new_folder("txrocket-up")), start=True)

    def driver(
        self, version: str, jvm_options: Sequence[str] = jvm.LIGHT, call_timeout_s: float = 60
    ) -> Driver:
        folder = self._new_folder(f"java-{version}")
        return self._adopt(Driver(version, folder, jvm_options, call_timeout_s), start=True)

    def go_client(self, namesrv: NameServer) -> GoClient:
        return self._adopt(GoClient(namesrv.address, self._new_folder("go")), start=True)

    def start(self, name: str, make: Callable[[Path], P]) -> P:
        """Any other process, which `make` is given a new folder for."""
        return self._adopt(make(self._new_folder(name)), start=True)

    def end(self, *processes: Process) -> None:
        """End these now, rather than when the lab is left."""
        for process in processes:
            _end(process)

    def check_logs(self) -> None:
        """Fail if txrocket has logged a fault since the last check."""
        logs = {each.name: each.unread_log() for each in self.processes if _is_txrocket(each)}
        faults = [f"{name} logged:\n{log}" for name, log in logs.items() if _FAULT.search(log)]
        if faults:
            raise AssertionError("\n".join(faults))

    def _new_folder(self, name: str) -> Path:
        folder = self._folder / f"{name}-{len(self.processes)}"
        folder.mkdir()
        return folder

    def _adopt(self, process: P, start: bool) -> P:
        self.processes.append(process)
        self.callback(_end, process)
        if start:
            process.start()
        return process


def _is_txrocket(process: Process) -> bool:
    return isinstance(getattr(process, "kind", None), Txrocket)


def _end(process: Process) -> None:
    # Only txrocket's clean stop is under test, and a JVM's takes seconds.
    if process.started and _is_txrocket(process):
        process.stop()
    else:
        process.kill()
