"""The one way to the disk, kept small so that tests can put a faulty one behind it."""

import errno
import fcntl
import importlib
import os
import shutil
import stat
import struct
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from zope.interface import Interface, implementer

from txrocket.runtime import many_files, syncfs
from txrocket.runtime.birth import birth_of
from txrocket.runtime.many_files import PartToRead, PartToWrite

if not (TYPE_CHECKING or os.environ.get("TXROCKET_PURE_PYTHON")):
    with suppress(ImportError):
        many_files = importlib.import_module("txrocket.runtime.many_files_compiled")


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
class OsFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._can_probe_cache = hasattr(os, "RWF_NOWAIT")
        weakref.finalize(self, os.close, descriptor)

    def read(self, position: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, position)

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
        # tmpfs and macOS cannot tell. Sending every read to a thread would cost more.
        plain = self.read(position, size)
        return plain if len(plain) == size else None

    def write(self, position: int, data: bytes | bytearray) -> None:
        written = os.pwrite(self._descriptor, data, position)
        while written < len(data):
            written += os.pwrite(self._descriptor, memoryview(data)[written:], position + written)

    def resize(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def sync(self) -> None:
        if sys.platform == "darwin":  # its fsync stops at the drive's cache
            fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(self._descriptor)

    def birth(self) -> str:
        return birth_of(self._descriptor)

    def lock(self) -> bool:
        try:
            if sys.platform == "linux":
                # Conflicts with Java's lock and, unlike lockf, with another in this process.
                first_byte = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, first_byte)
            else:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except (BlockingIOError, PermissionError):
            return False
        return True


@implementer(ITree)
class OsTree:
    """It is opened before the writes, as a sync reports only the failures since then."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def can_sync(self) -> bool:
        return syncfs.is_trusted(self._descriptor)

    def write(self, parts: Sequence[PartToWrite], file_bytes: int) -> bool:
        return many_files.write_parts(self._descriptor, parts, file_bytes)

    def sync(self) -> None:
        syncfs.sync_file_system(self._descriptor)


@implementer(IDisk)
class OsDisk:
    _file_kind = OsFile
    _tree_kind = OsTree

    def open(self, path: Path, create: bool = False) -> IFile:
        return self._file_kind(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666))

    def open_tree(self, folder: Path) -> ITree | None:
        make_folders(self, folder)
        tree = self._tree_kind(folder)
        return tree if tree.can_sync else None

    def read_parts(self, folder: Path, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            return [(0, b"")] * len(parts)
        try:
            return many_files.read_parts(descriptor, parts)
        finally:
            os.close(descriptor)

    def size(self, path: Path) -> int | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def names(self, folder: Path) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def make_folder(self, path: Path) -> None:
        path.mkdir(exist_ok=True)

    def sync_folder(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def rename(self, source: Path, target: Path) -> None:
        os.replace(source, target)

    def remove(self, path: Path) -> None:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def usage(self, path: Path) -> DiskUsage:
        _, used, free = shutil.disk_usage(path)
        return DiskUsage(used, free)


class _VolatileFile(OsFile):
    def sync(self) -> None:
        pass


class _VolatileTree(OsTree):
    can_sync = True

    def sync(self) -> None:
        pass


class VolatileDisk(OsDisk):
    """Never waits for the drive, for a store that is thrown away with its process."""

    _file_kind = _VolatileFile
    _tree_kind = _VolatileTree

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
                os.fchmod(descriptor, stat.S_IMODE(path.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    OsDisk().sync_folder(path.parent)
