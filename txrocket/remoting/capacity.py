"""Limits on what all of a server's connections may take together."""

import resource
from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.runtime.allocator import return_free_memory
from txrocket.runtime.budget import Budget
from txrocket.runtime.repeated_warnings import RepeatedWarnings

_log = Logger()

MAX_CONNECTIONS: Final = 20_000
# The stated limit is 512 MiB. The rest is for shared reads, and for copies that last one turn.
BUDGET_BYTES: Final = 416 * 1024 * 1024
# Kept from peers, so that no number of them leaves the store unable to open a file.
RESERVED_FILES: Final = 384


def _connections_allowed() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(max(files - RESERVED_FILES, files // 4), MAX_CONNECTIONS)


class Capacity:
    def __init__(
        self,
        clock: IReactorTime,
        max_connections: int | None = None,
        budget_bytes: int = BUDGET_BYTES,
    ) -> None:
        self._max_connections = max_connections or _connections_allowed()
        self.connections = 0
        self._has_warned = False
        self.memory = Budget(clock, budget_bytes, return_free_memory)
        self.warnings = RepeatedWarnings(clock, _log)  # about any of the connections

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
