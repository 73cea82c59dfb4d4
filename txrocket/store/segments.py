"""A long run of bytes kept as equal files, each named for the position of its first byte."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Final, TypeVar

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket.runtime.disk import IDisk, IFile
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import IWorker
from txrocket.runtime.open_files import ReadFiles
from txrocket.runtime.waiters import Waiters

_log = Logger()
_T = TypeVar("_T")

# One in so many of a store's open files is for a read in a thread, and the rest are kept open.
_FILES_A_COLD_READ: Final = 8


class Segments:
    """The commit log is one such run, and each consume queue another. Its calls block."""

    __slots__ = ("disk", "file_bytes", "folder")

    def __init__(self, disk: IDisk, folder: Path, file_bytes: int) -> None:
        self.disk = disk
        self.folder = folder
        self.file_bytes = file_bytes

    def base_of(self, position: int) -> int:
        return position - position % self.file_bytes

    def path(self, base: int) -> Path:
        return self.folder / f"{base:020}"

    def bases(self) -> list[int]:
        names = self.disk.names(self.folder)
        return [int(name) for name in names if len(name) == 20 and name.isdecimal()]

    def open(self, base: int) -> IFile | None:
        try:
            return self.disk.open(self.path(base))
        except FileNotFoundError:
            return None

    def create(self, base: int) -> IFile:
        file = self.disk.open(self.path(base), create=True)
        file.resize(self.file_bytes)
        return file

    def read(self, position: int, size: int) -> bytes:
        """Up to `size` bytes of one file; none if that file is missing."""
        base = self.base_of(position)
        file = self.open(base)
        return file.read(position - base, size) if file else b""

    def remove_from(self, first_base: int) -> None:
        self._remove([base for base in reversed(self.bases()) if base >= first_base])

    def remove_before(self, base_kept: int) -> None:
        self._remove([base for base in self.bases() if base < base_kept])

    def _remove(self, bases: list[int]) -> None:
        for base in bases:
            self.disk.remove(self.path(base))
            self.disk.sync_folder(self.folder)  # each time, so that a power cut leaves no hole


class Reader:
    """Reads on the reactor what the page cache holds, and in a thread what it does not.

    It stays within the store's share of open files. A read that would exceed it waits its turn.
    """

    def __init__(self, worker: IWorker, read_files: ReadFiles) -> None:
        self._worker = worker
        self._read_files = read_files
        self._cold_reads = 0
        self._awaiting_file = Waiters()
        self._open: OrderedDict[tuple[Segments, int], IFile] = OrderedDict()
        self._closings = 0
        self._is_failing = False
        self._refusal: str | None = None
        self._suspensions = 0

    async def read(
        self, segments: Segments, spans: Sequence[tuple[int, int]]
    ) -> Sequence[bytes | bytearray]:
        """The bytes at each (position, size), which come short where the file is short or gone."""
        cached = self.read_cached(segments, spans)
        if len(cached) == len(spans):
            return cached
        return cached + await self._read_cold(segments, spans[len(cached) :])

    def read_cached(
        self, segments: Segments, spans: Sequence[tuple[int, int]]
    ) -> list[bytes | bytearray]:
        """Those before the first that cannot be had whole and at once."""
        cached = []
        for position, size in spans:
            within = position % segments.file_bytes
            key = segments, position - within
            file = self._open.get(key)
            if file is None or (data := file.read_cached(within, size)) is None:
                break
            self._open.move_to_end(key)
            cached.append(data)
        return cached

    async def _read_cold(
        self, segments: Segments, spans: Sequence[tuple[int, int]]
    ) -> list[bytes | bytearray]:
        suspensions = self._suspensions
        if self._awaiting_file or not self._has_spare_file():
            await self._awaiting_file.wait()
        self._cold_reads += 1
        try:
            if self._refusal:
                raise StoreUnavailable(self._refusal)
            data = await self._read_in_thread(segments, spans)
        except Exception:  # not `finally`, which the garbage collector would run too
            self._end_cold_read()
            raise
        self._end_cold_read()
        if suspensions != self._suspensions:
            raise StoreUnavailable("the commit log was cut back during this read")
        return data

    def _end_cold_read(self) -> None:
        self._cold_reads -= 1
        self._awaiting_file.wake_while(self._has_spare_file)

    def _has_spare_file(self) -> bool:
        return self._cold_reads < _cold_reads_within(self._read_files.share)

    async def _read_in_thread(
        self, segments: Segments, spans: Sequence[tuple[int, int]]
    ) -> list[bytes | bytearray]:
        """It holds one file at a time, however many the spans lie in, and keeps the last."""
        kept, closings = self._open, self._closings
        last_file: dict[int, IFile | None] = {}

        def read(position: int, size: int) -> bytes | bytearray:
            if (base := segments.base_of(position)) not in last_file:
                last_file.clear()
                last_file[base] = kept.get((segments, base)) or segments.open(base)
            return file.read(position - base, size) if (file := last_file[base]) else b""

        try:
            data = await self._worker.run(lambda: [read(*span) for span in spans])
        except OSError as error:
            # Not damage to step over: the next try may work.
            if not self._is_failing:
                _log.error("Cannot read from {folder}: {e}", folder=segments.folder, e=error)
            self._is_failing = True
            raise StoreUnavailable(f"reading the store failed ({error.strerror})") from None
        self._is_failing = False
        while last_file:
            base, file = last_file.popitem()
            if file and closings == self._closings:
                self.keep(segments, base, file)
        return data

    def run(self, job: Callable[[], _T]) -> Deferred[_T]:
        """For a search of the files that blocks."""

        def failed(failure: Failure) -> _T:
            failure.trap(OSError)
            raise StoreUnavailable(f"reading the store failed ({failure.value})")

        return self._worker.run(job).addErrback(failed)

    def keep(self, segments: Segments, base: int, file: IFile) -> None:
        self._open[segments, base] = file
        share = self._read_files.share
        while len(self._open) > share - _cold_reads_within(share):
            self._open.popitem(last=False)

    def close_files(self) -> Deferred[None]:
        """A deleted file keeps its space while it is open, and giving that back takes time."""
        self._closings += 1
        files, self._open = self._open, OrderedDict()
        return self._worker.run(files.clear)

    def suspend(self, reason: str) -> Deferred[None]:
        """Fail all reads until `resume`, even those under way, as their offsets may be reused."""
        self._refusal = reason
        self._suspensions += 1
        return self.close_files()

    def resume(self) -> None:
        self._refusal = None


def _cold_reads_within(share: int) -> int:
    return max(share // _FILES_A_COLD_READ, 1)


def largest_file(runs: Iterable[Segments]) -> int:
    return max(
        (run.disk.size(run.path(base)) or 0 for run in runs for base in run.bases()), default=0
    )
