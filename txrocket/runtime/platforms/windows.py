"""Windows. pywin32 is imported where it is used, so that a client needs none of it."""

import mmap
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future, wait
from contextlib import suppress
from io import TextIOWrapper
from queue import SimpleQueue
from typing import Any, Final, TypeVar

from txrocket.runtime.platforms.port_probe import refuse_if_served
from txrocket.runtime.platforms.system import System

assert sys.platform == "win32"  # for mypy

_T = TypeVar("_T")

_MOST_SOCKETS: Final = 512  # that Python's select takes
_LOOK_S: Final = 0.1
_PAUSES_S: Final = (0.001, 0.005, 0.02, 0.05, 0.1, 0.3, 0.5)
# Nothing can send SIGTERM here, so Ctrl-Break stands for it.
_SIGNAL_OF_EVENT: Final[dict[int, int]] = {
    signal.CTRL_C_EVENT: signal.SIGINT,
    signal.CTRL_BREAK_EVENT: signal.SIGTERM,
}


class Windows(System):
    def __init__(self) -> None:
        self._held: set[int] = set()
        self._pending: SimpleQueue[int] = SimpleQueue()

    def open_file_limit(self) -> int:
        return _MOST_SOCKETS

    def raise_open_file_limit(self, wanted: int | None = None) -> None:
        """It is fixed when Python is built."""

    def memory_bytes(self) -> int:
        import win32api

        return int(win32api.GlobalMemoryStatusEx()["TotalPhys"])

    def peak_size(self) -> int:
        import win32process

        counters = win32process.GetProcessMemoryInfo(win32process.GetCurrentProcess())
        return int(counters["PeakWorkingSetSize"])

    def zeroed_memory(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def patiently(self, action: Callable[[], _T]) -> _T:
        """A virus scanner or another member that has the file open makes Windows refuse."""
        for pause_s in _PAUSES_S:
            with suppress(PermissionError):
                return action()
            time.sleep(pause_s)
        return action()

    def bind(self, listener: socket.socket, ip: str, port: int) -> None:
        """Without SO_REUSEADDR, which here lets two servers share a port."""
        refuse_if_served(listener.family, ip, port)
        listener.bind((ip, port))

    def new_reactor(self) -> Any:
        from txrocket.runtime.platforms.windows_reactor import WindowsReactor

        return WindowsReactor()

    def spawn(self, reactor: Any, protocol: Any, command: Sequence[str]) -> None:
        reactor.spawnProcess(protocol, command[0], command, os.environ)

    def print_any_text(self) -> None:
        """A pipe or a file would get the local code page, which lacks most characters."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)

    def result_of(self, future: Future[_T]) -> _T:
        while not future.done():  # Ctrl-C is noticed only between waits
            wait([future], _LOOK_S)
        return future.result()

    def hold_signals(self, numbers: Set[int]) -> None:
        import win32api

        if not self._held:  # the newest handler is asked first, and so ahead of Python's
            win32api.SetConsoleCtrlHandler(self._on_console_event, True)
        self._held.update(numbers)

    def _on_console_event(self, event: int) -> bool:
        number = _SIGNAL_OF_EVENT.get(event)
        if number is None or number not in self._held:
            return False
        self._pending.put(number)
        return True

    def take_signal(self, numbers: Set[int]) -> int:
        while (number := self._pending.get()) not in numbers:
            pass
        return number

    def release_signal(self, number: int) -> None:
        self._held.discard(number)

    def ask_self_to_stop(self) -> None:
        self._pending.put(signal.SIGTERM)
