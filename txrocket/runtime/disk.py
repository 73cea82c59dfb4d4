"""The one way to the disk, kept small so that tests can put a faulty one behind it."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from zope.interface import Interface, implementer

from txrocket.runtime.many_files import PartToRead, PartToWrite
from txrocket.runtime.platforms import SYSTEM, files


class DiskUsage(NamedTuple):
    used_bytes: int
    free_bytes: int

    @property
    def percent(self) -> int:
        """Rounded up, as `df` and Apache do."""
        return -(-100 * self.used_bytes // max(self.used_bytes + self.free_bytes, 1))


class IFile(Interface):
    """An open file. It closes with its last reference, so no thread can find it closed."""

    def read(position: int, size: int) -> bytes:
        """Fewer bytes than asked mean that the file ends there."""

    def read_cached(position: int, size: int) -> bytes | bytearray | None:
        """All `size` bytes, or None if they cannot be had without waiting for the disk."""

    def write(position: int, data: bytes | bytearray) -> None:
        """All of `data`, or OSError after any part of it."""

    def resize(size: int) -> None:
        """Cut the file, or extend it with zeros."""

    def sync() -> None:
        """Make the content and size outlive a power cut. Its name takes `sync_folder`."""

    def lock() -> bool:
        """Take the lock that Apache takes, until the file closes. False if someone has it."""

    def birth() -> str:
        """The same for as long as this file lasts, and another for any copy of it."""


class ITree(Interface):
    """A folder below which any number of files can be written, and then synced with one call."""

    def write(parts: Sequence[PartToWrite], file_bytes: int) -> bool:
        """Files of that size, and their folders, are made as needed.

        False if one of them lies where `sync` does not reach.
        """

    def sync() -> None:
        """Make all that was written, names included, outlive a power cut.

        After OSError any of it may be lost, and has to be written again.
        """


class IDisk(Interface):
    def open(path: Path, create: bool = False) -> IFile: ...

    def open_tree(folder: Path) -> ITree | None:
        """None where files can only be synced one by one."""

    def read_parts(folder: Path, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
        """The size of each file and the bytes there. A missing file counts as empty."""

    def size(path: Path) -> int | None:
        """None if there is no such file."""

    def names(folder: Path) -> list[str]:
        """Sorted, and empty if there is no such folder."""

    def make_folder(path: Path) -> None:
        """Create one level, unless it is there."""

    def sync_folder(path: Path) -> None: ...

    def rename(source: Path, target: Path) -> None: ...

    def remove(path: Path) -> None:
        """Delete a file or a whole folder, if it is there."""

    def usage(path: Path) -> DiskUsage: ...


def make_folders(disk: IDisk, path: Path) -> None:
    """Create `path` and whatever is missing above it, so that they outlive a power cut."""
    try:
        disk.make_folder(path)
    except FileNotFoundError:
        make_folders(disk, path.parent)
        disk.make_folder(path)
    # Even if it was there: whoever made it may have been killed before syncing.
    disk.sync_folder(path.parent)


def zero_from(file: IFile, position: int, file_bytes: int) -> None:
    """Zero the rest of a file in a way that takes neither time nor free space."""
    file.resize(position)
    file.resize(file_bytes)


@implementer(IFile)
class OsFile(files.File):
    pass


@implementer(IDisk)
class OsDisk(files.Disk):
    _file_kind = OsFile

    def open(self, path: Path, create: bool = False) -> IFile:
        return self._file_kind(path, create)

    def open_tree(self, folder: Path) -> ITree | None:
        make_folders(self, folder)
        return cast("ITree | None", self._synced_tree(folder))

    def usage(self, path: Path) -> DiskUsage:
        _, used, free = shutil.disk_usage(path)
        return DiskUsage(used, free)


class _VolatileFile(OsFile):
    def sync(self) -> None:
        pass


class VolatileDisk(OsDisk):
    """Never waits for the drive, for a store that is thrown away with its process."""

    _file_kind = _VolatileFile

    def open_tree(self, folder: Path) -> ITree | None:
        make_folders(self, folder)
        return cast("ITree | None", self._volatile_tree(folder))

    def sync_folder(self, path: Path) -> None:
        pass


def rewrite_users_file(path: Path, change: Callable[[bytes], bytes]) -> None:
    """Whole or not at all. It stays as readable as it was, and a link stays a link."""
    path = path.resolve()
    data = change(path.read_bytes() if path.exists() else b"")
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                os.chmod(draft, stat.S_IMODE(path.stat().st_mode))
            file.write(data)
            file.flush()
            SYSTEM.sync(descriptor)
        OsDisk().rename(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)
    OsDisk().sync_folder(path.parent)
