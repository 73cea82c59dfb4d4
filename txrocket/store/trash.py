"""Where a deleted topic's queue files wait, as removing thousands of them takes many seconds."""

import errno
from collections.abc import Iterable
from itertools import count
from typing import Final

from txrocket.runtime.disk import IDisk
from txrocket.store.config import StoreConfig

QUEUES_A_SWEEP: Final = 32
# The disk is full, or the queues have one of their own.
_CANNOT_MOVE: Final = (errno.ENOSPC, errno.EDQUOT, errno.EXDEV)


class Trash:
    """Its calls block, and must come from one thread at a time."""

    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        self._disk = disk
        self._queue_folder = config.queue_folder
        self._folder = config.root / "txrocketTrash"

    def take(self, topics: Iterable[str]) -> None:
        """When this returns, no power cut brings their folders back."""
        disk, taken = self._disk, set(self._disk.names(self._folder))
        free_names = (name for name in map(str, count()) if name not in taken)
        for topic in sorted(set(topics).intersection(disk.names(self._queue_folder))):
            try:
                disk.make_folder(self._folder)
                disk.rename(self._queue_folder / topic, self._folder / next(free_names))
            except OSError as error:
                if error.errno not in _CANNOT_MOVE:
                    raise
                disk.remove(self._queue_folder / topic)
        disk.sync_folder(self._queue_folder)

    def sweep(self) -> bool:
        """Remove a little, and say whether there was anything."""
        disk, allowance = self._disk, QUEUES_A_SWEEP
        if not (topics := disk.names(self._folder)):
            return False
        disk.sync_folder(self._queue_folder)  # in case `take` failed before it could
        for topic in topics:
            queues = disk.names(self._folder / topic)
            if len(queues) > allowance:
                for queue in queues[:allowance]:
                    disk.remove(self._folder / topic / queue)
                return True
            disk.remove(self._folder / topic)
            allowance -= len(queues)
        disk.remove(self._folder)
        return True
