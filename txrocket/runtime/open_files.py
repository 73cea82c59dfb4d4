"""How the process's limit on open files is shared between connections and stores."""

from typing import Final

from txrocket.runtime.platforms import SYSTEM

MAX_READ_FILES: Final = 256
# For listening sockets, the logs that are being written, and what threads open for a moment.
_MAX_SPARE_FILES: Final = 128


def _read_files(limit: int) -> int:
    return min(limit // 4, MAX_READ_FILES)


def connections_allowed() -> int:
    """So few that no number of peers leaves a store unable to open a file."""
    limit = SYSTEM.open_file_limit()
    return limit - _read_files(limit) - min(limit // 4, _MAX_SPARE_FILES)


class ReadFiles:
    """The files that stores may have open for reading, of which each gets an equal share.

    A store waits only for its own share, so stores on different reactors never wake each other.
    """

    def __init__(self, total: int | None = None) -> None:
        """Without a `total`, it follows the process's limit."""
        self._total = total
        self._stores: set[int] = set()

    def join(self, store: object) -> None:
        self._stores.add(id(store))

    def leave(self, store: object) -> None:
        self._stores.discard(id(store))

    @property
    def share(self) -> int:
        """At least one to read with and one to keep."""
        total = self._total or _read_files(SYSTEM.open_file_limit())
        return max(total // max(len(self._stores), 1), 2)


READ_FILES_OF_PROCESS: Final = ReadFiles()
