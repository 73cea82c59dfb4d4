"""Files on Windows, made to behave as the store expects them to.

Windows will not rename or delete an open file, nor a folder that holds one. So the disk closes
this process's files there first, and they open again under their new names.
"""

import msvcrt
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Final

import pywintypes
import win32file
import winioctlcon

from txrocket.runtime.many_files import PartToRead
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.platforms.plain_disk import PlainDisk
from txrocket.runtime.platforms.windows_names import as_given, on_disk

assert sys.platform == "win32"  # for mypy

# Held while a file is opened, moved or deleted, and taken before any file's own lock.
_naming: Final = threading.RLock()
_open_files: "weakref.WeakSet[WindowsFile]" = weakref.WeakSet()


class WindowsFile:
    """Once deleted it reads as empty, and what is written to it is dropped."""

    def __init__(self, path: Path, create: bool) -> None:
        self._in_use = threading.RLock()  # as a read or a write is a seek and then another call
        self._syncing = threading.Lock()  # apart, so that a sync holds up no write
        self._is_locked = False
        self._file: FileIO | None = None
        with _naming:
            self._open(_full(path), create)
            _open_files.add(self)

    def _open(self, path: Path, create: bool = False) -> None:
        flags = os.O_RDWR | os.O_BINARY | (os.O_CREAT if create else 0)
        self._path, self._file = path, FileIO(os.open(path, flags, 0o666), "r+")
        self._close = weakref.finalize(self, self._file.close)
        if self._is_locked and not self.lock():
            raise PermissionError(f"another process locked {path} while it was being moved")

    def read(self, position: int, size: int) -> bytes:
        with self._in_use:
            if self._file is None:
                return b""
            self._file.seek(position)
            return self._file.read(size)

    def read_cached(self, position: int, size: int) -> bytes | bytearray | None:
        """Nothing tells what is cached. Sending every read to a thread would cost more."""
        data = self.read(position, size)
        return data if len(data) == size else None

    def write(self, position: int, data: bytes | bytearray) -> None:
        with self._in_use:
            if self._file:
                self._file.seek(position)
                written = self._file.write(data)
                while written < len(data):
                    written += self._file.write(memoryview(data)[written:])

    def resize(self, size: int) -> None:
        with self._in_use:
            if self._file is None:
                return
            if size <= self._file.seek(0, os.SEEK_END):
                self._file.truncate(size)
                return
            # `truncate` would write every zero, a gigabyte for each file of the log.
            with suppress(pywintypes.error):  # FAT has no sparse files
                handle = msvcrt.get_osfhandle(self._file.fileno())
                win32file.DeviceIoControl(handle, winioctlcon.FSCTL_SET_SPARSE, None, None)
            self.write(size - 1, b"\0")

    def sync(self) -> None:
        with self._syncing:
            if self._file:
                SYSTEM.sync(self._file.fileno())

    def birth(self) -> str:
        with self._in_use:
            return str(os.fstat(self._file.fileno()).st_ino) if self._file else ""

    def lock(self) -> bool:
        with self._in_use:
            self._is_locked = self._file is not None and SYSTEM.try_lock(self._file.fileno())
            return self._is_locked


def _full(path: Path) -> Path:
    return Path(os.path.abspath(on_disk(path)))


def _with_files_closed(change: Callable[[], None], fates: dict[Path, Path | None]) -> None:
    """`fates` has where `change` moves each path, or None for one that it does away with."""
    with _naming, ExitStack() as paused:
        closed: list[tuple[WindowsFile, Path | None]] = []
        for file in list(_open_files):
            for place, fate in fates.items():
                if file._file and file._path.is_relative_to(place):
                    paused.enter_context(file._syncing)
                    paused.enter_context(file._in_use)
                    file._close()
                    file._file = None
                    closed.append((file, fate and fate / file._path.relative_to(place)))
        try:
            SYSTEM.patiently(change)
        except OSError:
            closed = [(file, file._path) for file, _ in closed if file._path.exists()]
            raise
        finally:
            for file, path in closed:
                if path:
                    file._open(path)


class WindowsDisk(PlainDisk):
    def _synced_tree(self, folder: Path) -> None:
        return None

    def _volatile_tree(self, folder: Path) -> None:
        return None

    def read_parts(self, folder: Path, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
        return [self._read_part(folder / name, position, size) for name, position, size in parts]

    def _read_part(self, path: Path, position: int, size: int) -> tuple[int, bytes]:
        if (file_bytes := self.size(path)) is None:
            return 0, b""
        return file_bytes, WindowsFile(path, create=False).read(position, size)

    def size(self, path: Path) -> int | None:
        return super().size(on_disk(path))

    def names(self, folder: Path) -> list[str]:
        return sorted(map(as_given, super().names(on_disk(folder))))

    def make_folder(self, path: Path) -> None:
        super().make_folder(on_disk(path))

    def sync_folder(self, path: Path) -> None:
        """Python cannot open a folder here, so names are left to NTFS's own journal."""

    def rename(self, source: Path, target: Path) -> None:
        old, new, rename = _full(source), _full(target), super().rename
        _with_files_closed(lambda: rename(old, new), {old: new, new: None})

    def remove(self, path: Path) -> None:
        doomed, remove = _full(path), super().remove
        _with_files_closed(lambda: remove(doomed), {doomed: None})
