"""Reading a store or a backup without the right to write to it, as on a read-only mount."""

import os
import weakref
from pathlib import Path
from typing import cast

from txrocket.runtime.disk import IFile, OsDisk


class _ReadOnlyFile:
    """The half of `IFile` that a reader in one thread needs."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def read(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        return self._file.read(size)

    def birth(self) -> str:
        """For a file that is only ever replaced whole. Its inode alone may be used again."""
        status = os.fstat(self._file.fileno())
        return f"{status.st_ino}@{status.st_mtime_ns}"


class ReadOnlyDisk(OsDisk):
    def open(self, path: Path, create: bool = False) -> IFile:
        return cast(IFile, _ReadOnlyFile(path))
