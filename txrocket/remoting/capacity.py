"""Limits on what all of a server's connections may take together."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.runtime.budget import Budget
from txrocket.runtime.open_files import connections_allowed
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.repeated_warnings import RepeatedWarnings

_log = Logger()

MAX_CONNECTIONS: Final = 20_000
# The stated limit is 512 MiB. The rest is for shared reads, and for copies that last one turn.
BUDGET_BYTES: Final = 416 * 1024 * 1024


class Capacity:
    def __init__(
        self,
        clock: IReactorTime,
        max_connections: int | None = None,
        budget_bytes: int = BUDGET_BYTES,
    ) -> None:
        self._max_connections = max_connections or min(connections_allowed(), MAX_CONNECTIONS)
        self.connections = 0
        self._has_warned = False
        self.memory = Budget(clock, budget_bytes, SYSTEM.return_free_memory)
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
