"""Limits on what all of a server's connections may take together."""

import resource
from typing import TYPE_CHECKING, Final

from twisted.logger import Logger

if TYPE_CHECKING:
    from txrocket.remoting.connection import Connection

_log = Logger()

MAX_CONNECTIONS: Final = 20_000
MAX_BUFFERED_BYTES: Final = 512 * 1024 * 1024
# Kept from peers, so that no number of them leaves the store unable to open a file.
RESERVED_FILES: Final = 384


def _connections_allowed() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(max(files - RESERVED_FILES, files // 4), MAX_CONNECTIONS)


class Capacity:
    def __init__(
        self, max_connections: int | None = None, max_buffered_bytes: int = MAX_BUFFERED_BYTES
    ) -> None:
        self._max_connections = max_connections or _connections_allowed()
        self._max_buffered_bytes = max_buffered_bytes
        self.connections = 0
        self._has_warned = False
        self._buffered: dict[Connection, int] = {}  # whoever has been stuck longest comes first
        self.buffered_bytes = 0

    def admit(self) -> bool:
        if self.connections < self._max_connections:
            self.connections += 1
            return True
        if not self._has_warned:
            _log.warn(
                "Refusing connections beyond {limit}; the most is {most}, if `ulimit -n` allows",
                limit=self._max_connections,
                most=MAX_CONNECTIONS,
            )
        self._has_warned = True
        return False

    def release(self) -> None:
        self.connections -= 1
        if self.connections < self._max_connections // 2:
            self._has_warned = False

    def note_buffered(self, connection: "Connection", size: int, is_moving: bool) -> None:
        """Say how much is in memory for a connection now, and whether it has got anywhere."""
        buffered = self._buffered
        self.buffered_bytes += size - buffered.get(connection, 0)
        if is_moving or not size:
            buffered.pop(connection, None)
        if size:
            buffered[connection] = size
        while self.buffered_bytes > self._max_buffered_bytes:
            self._evict()

    def _evict(self) -> None:
        """Of those that hold more than their share, close the one that has been stuck longest."""
        share = self.buffered_bytes // len(self._buffered)
        connection = next(each for each, size in self._buffered.items() if size >= share)
        size = self._buffered.pop(connection)
        self.buffered_bytes -= size
        _log.warn(
            "Closing the connection with {peer}, which is stuck with {size} bytes in memory, "
            "as all connections together hold more than {limit}",
            peer=connection.peer,
            size=size,
            limit=self._max_buffered_bytes,
        )
        connection.abort()
