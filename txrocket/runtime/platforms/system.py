"""What a process asks of its operating system, with the answers that suit most."""

import mmap
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Final, TypeVar

from txrocket.wire.addresses import LOOPBACK

_T = TypeVar("_T")

UNLIMITED_FILES: Final = 2**20


class System(ABC):
    # Limits and memory

    @abstractmethod
    def open_file_limit(self) -> int:
        """How many files and sockets the process can use at once."""

    @abstractmethod
    def raise_open_file_limit(self, wanted: int | None = None) -> None:
        """To `wanted`, or as far as is allowed. It is never lowered."""

    @abstractmethod
    def memory_bytes(self) -> int:
        """Of the whole computer."""

    @abstractmethod
    def peak_size(self) -> int:
        """The most memory that the process has had, in the system's own unit."""

    @abstractmethod
    def zeroed_memory(self, size: int) -> mmap.mmap:
        """It takes up room only for the pages that get written."""

    def return_free_memory(self) -> None:  # noqa: B027 (most C libraries have no such call)
        """Hand the C library's freed blocks back to the system."""

    # Files

    def sync(self, descriptor: int) -> None:
        """Make a file's content outlive a power cut."""
        os.fsync(descriptor)

    def try_lock(self, descriptor: int) -> bool:
        """Lock a file until it is closed. False if someone has it, in this process or another."""
        import portalocker  # late, as it is slow to import and clients lock nothing

        try:
            portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            return False
        except portalocker.LockException as error:
            raise OSError(f"its file system refuses locks: {error}") from None
        return True

    def patiently(self, action: Callable[[], _T]) -> _T:
        """Open, rename or delete a file that another process may be using for a moment."""
        return action()

    # The network

    @abstractmethod
    def bind(self, listener: socket.socket, ip: str, port: int) -> None:
        """OSError if another server has the port, but not for the connections of one that ended."""

    def local_ip(self) -> str:
        """An address at which other computers may reach this one. This blocks."""
        with suppress(OSError, UnicodeError):
            return socket.gethostbyname(socket.gethostname())
        return LOOPBACK

    @abstractmethod
    def new_reactor(self) -> Any:
        """One that is not installed, for a thread of its own."""

    def global_reactor(self) -> Any:
        """For the entry points that own their process."""
        from twisted.internet import reactor

        return reactor

    # Processes and signals

    @abstractmethod
    def spawn(self, reactor: Any, protocol: Any, command: Sequence[str]) -> None:
        """The child's standard error is either ours, or comes to `protocol.errReceived`."""

    def print_any_text(self) -> None:  # noqa: B027 (most locales can)
        """Let standard output and error carry every character."""

    def result_of(self, future: Future[_T]) -> _T:
        """Wait for it in a way that Ctrl-C ends."""
        return future.result()

    @abstractmethod
    def hold_signals(self, numbers: Set[int]) -> None:
        """Keep them for `take_signal` from now on. Call it before any thread is started."""

    @abstractmethod
    def take_signal(self, numbers: Set[int]) -> int:
        """Wait for one that is held."""

    @abstractmethod
    def release_signal(self, number: int) -> None:
        """Let it reach the calling thread again."""

    @abstractmethod
    def ask_self_to_stop(self) -> None:
        """Have `take_signal` return SIGTERM."""
