"""Files on Linux, which can tell what is cached and sync many files at once."""

import errno
import fcntl
import os
import struct
from pathlib import Path

from txrocket.runtime.platforms import syncfs
from txrocket.runtime.platforms.birth import birth_of
from txrocket.runtime.platforms.posix_files import OpenFolder, PosixDisk, PosixFile


class LinuxFile(PosixFile):
    def __init__(self, path: Path, create: bool) -> None:
        super().__init__(path, create)
        self._can_probe_cache = hasattr(os, "RWF_NOWAIT")

    def read_cached(self, position: int, size: int) -> bytes | bytearray | None:
        if self._can_probe_cache:
            data = bytearray(size)
            try:
                count = os.preadv(self._descriptor, (data,), position, os.RWF_NOWAIT)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.ENOSYS):
                    return None
                self._can_probe_cache = False
            else:
                return data if count == size else None
        return super().read_cached(position, size)  # as tmpfs cannot tell

    def sync(self) -> None:
        os.fdatasync(self._descriptor)

    def birth(self) -> str:
        return birth_of(self._descriptor)

    def lock(self) -> bool:
        """It conflicts with Java's lock, unlike flock, and within this process, unlike lockf."""
        first_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
        try:
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, first_byte)
        except (BlockingIOError, PermissionError):
            return False
        return True


class SyncedTree(OpenFolder):
    """It is opened before the writes, as a sync reports only the failures since then."""

    @property
    def can_sync(self) -> bool:
        return syncfs.is_trusted(self._descriptor)

    def sync(self) -> None:
        syncfs.sync_file_system(self._descriptor)


class LinuxDisk(PosixDisk):
    def _synced_tree(self, folder: Path) -> SyncedTree | None:
        tree = SyncedTree(folder)
        return tree if tree.can_sync else None
