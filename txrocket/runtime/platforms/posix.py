"""What Linux, macOS and the BSDs share."""

import mmap
import os
import resource
import signal
import socket
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

from txrocket.runtime.platforms.system import UNLIMITED_FILES, System


class Posix(System):
    def open_file_limit(self) -> int:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return UNLIMITED_FILES if limit == resource.RLIM_INFINITY else limit

    def raise_open_file_limit(self, wanted: int | None = None) -> None:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        most = UNLIMITED_FILES if hard == resource.RLIM_INFINITY else hard
        if (limit := min(wanted or most, most)) > self.open_file_limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peak_size(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def zeroed_memory(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def bind(self, listener: socket.socket, ip: str, port: int) -> None:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((ip, port))

    def new_reactor(self) -> Any:
        # Not epoll, whose set a forked child would share; nor select, which ends at 1024 files.
        from twisted.internet.pollreactor import PollReactor

        return PollReactor()

    def spawn(self, reactor: Any, protocol: Any, command: Sequence[str]) -> None:
        pipes = {0: "w", 1: "r", 2: 2}
        reactor.spawnProcess(protocol, command[0], command, os.environ, childFDs=pipes)

    def hold_signals(self, numbers: Set[int]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def take_signal(self, numbers: Set[int]) -> int:
        return signal.sigwait(numbers)

    def release_signal(self, number: int) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def ask_self_to_stop(self) -> None:
        os.kill(os.getpid(), signal.SIGTERM)
