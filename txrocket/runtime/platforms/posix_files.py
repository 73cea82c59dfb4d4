"""Files on macOS and the BSDs, and what Linux shares with them."""

import importlib
import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from txrocket.runtime import many_files
from txrocket.runtime.many_files import PartToRead, PartToWrite
from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.platforms.plain_disk import PlainDisk

if not (TYPE_CHECKING or os.environ.get("TXROCKET_PURE_PYTHON")):
    with suppress(ImportError):
        many_files = importlib.import_module("txrocket.runtime.many_files_compiled")


class PosixFile:
    def __init__(self, path: Path, create: bool) -> None:
        self._descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, position: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, position)

    def read_cached(self, position: int, size: int) -> bytes | bytearray | None:
        """Nothing tells what is cached. Sending every read to a thread would cost more."""
        data = self.read(position, size)
        return data if len(data) == size else None

    def write(self, position: int, data: bytes | bytearray) -> None:
        written = os.pwrite(self._descriptor, data, position)
        while written < len(data):
            written += os.pwrite(self._descriptor, memoryview(data)[written:], position + written)

    def resize(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def sync(self) -> None:
        SYSTEM.sync(self._descriptor)

    def birth(self) -> str:
        return str(os.fstat(self._descriptor).st_ino)

    def lock(self) -> bool:
        return SYSTEM.try_lock(self._descriptor)


class OpenFolder:
    """Many files are named from it, so that their paths are not walked each time."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
        return many_files.read_parts(self._descriptor, parts)

    def write(self, parts: Sequence[PartToWrite], file_bytes: int) -> bool:
        return many_files.write_parts(self._descriptor, parts, file_bytes)


class VolatileTree(OpenFolder):
    def sync(self) -> None:
        pass


class PosixDisk(PlainDisk):
    def _synced_tree(self, folder: Path) -> Any:
        return None

    def _volatile_tree(self, folder: Path) -> Any:
        return VolatileTree(folder)

    def read_parts(self, folder: Path, parts: Sequence[PartToRead]) -> list[tuple[int, bytes]]:
        try:
            opened = OpenFolder(folder)
        except FileNotFoundError:
            return [(0, b"")] * len(parts)
        return opened.read(parts)

    def sync_folder(self, path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            SYSTEM.sync(descriptor)
        finally:
            os.close(descriptor)
