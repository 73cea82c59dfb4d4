"""The commit log: every record of every topic, in the order they were stored."""

import struct
from collections.abc import Callable
from typing import Final

from txrocket.runtime.disk import IFile, zero_from
from txrocket.store.segments import Reader, Segments

# A file ends with the count of bytes left in it and this magic number.
END_MARK: Final = struct.Struct(">iI")
_END_MARK_BYTES: Final = END_MARK.size
END_MAGIC: Final = 0xCBD43194


class CommitLog:
    """Records are staged, then written together. `start <= synced_end <= end <= staged_end`."""

    def __init__(self, files: Segments, reader: Reader, start: int, end: int) -> None:
        self.files = files
        self._reader = reader
        self.start = start
        self.synced_end = self.end = self.staged_end = end
        self._base = files.base_of(end)
        self._file = files.create(self._base)
        self._staged: list[tuple[int, bytes | bytearray]] = []
        self._filled_files: list[IFile] = []  # written to the end since the last sync
        reader.keep(files, self._base, self._file)

    @property
    def room(self) -> int:
        """For records, in the file that the staged end lies in."""
        return self.files.file_bytes - self.staged_end % self.files.file_bytes - _END_MARK_BYTES

    def stage(self, data: bytes | bytearray) -> None:
        """Records that were laid out for the staged end."""
        self._staged.append((self.staged_end, data))
        self.staged_end += len(data)

    def stage_copy(self, log_offset: int, data: bytes) -> None:
        """A master's record, which lies at the staged end or else begins the next file."""
        if log_offset != self.staged_end:
            self.stage_end_of_file()
        self.stage(data)

    def begin_at(self, base: int) -> None:
        """Move a log that has never had a record."""
        self.files.remove_from(0)
        self._file = self.files.create(base)
        self._file.sync()
        self.files.disk.sync_folder(self.files.folder)
        self._base = self.start = self.synced_end = self.end = self.staged_end = base
        self._reader.keep(self.files, base, self._file)

    def stage_end_of_file(self) -> None:
        room = self.files.file_bytes - self.staged_end % self.files.file_bytes
        self._staged.append((self.staged_end, END_MARK.pack(room, END_MAGIC)))
        self.staged_end += room

    def unstage(self, staged_end: int) -> None:
        """Take back all that was staged from `staged_end` on."""
        while self._staged and self._staged[-1][0] >= staged_end:
            self._staged.pop()
        self.staged_end = staged_end

    def write(self) -> None:
        """Write what is staged, with one call a file. After OSError, call `erase_unwritten`."""
        staged, self._staged = self._staged, []
        file_bytes = self.files.file_bytes
        base, file, filled = self._base, self._file, []
        while self.staged_end > base + file_bytes:
            parts = [data for position, data in staged if position < base + file_bytes]
            file.write(staged[0][0] - base, b"".join(parts))
            filled.append(file)
            staged = staged[len(parts) :]
            base += file_bytes
            file = self.files.create(base)
        whole = staged[0][1] if len(staged) == 1 else b"".join([data for _, data in staged])
        file.write(staged[0][0] - base, whole)
        if filled:
            self._filled_files += filled
            self._base, self._file = base, file
            self._reader.keep(self.files, base, file)
        self.end = self.staged_end

    def erase_unwritten(self) -> None:
        """Zero what a failed write left, lest recovery take it for records."""
        self.unstage(self.end)
        zero_from(self._file, self.end - self._base, self.files.file_bytes)
        self.files.remove_from(self._base + self.files.file_bytes)

    def close(self) -> None:
        """Let go of the files now, not when the garbage collector finds the store."""
        self._filled_files.clear()
        del self._file

    def prepare_sync(self) -> Callable[[], None]:
        """A job for a thread that makes all written so far outlive a power cut."""
        filled, self._filled_files = self._filled_files, []
        current = self._file

        def sync() -> None:
            for file in (*filled, current):
                file.sync()
            if filled:
                self.files.disk.sync_folder(self.files.folder)

        return sync

    def note_synced(self, end: int) -> None:
        self.synced_end = end

    def note_expired(self, start: int) -> None:
        self.start = start

    async def read(self, log_offset: int, size: int) -> memoryview:
        """Unchecked, and short where its file is."""
        return memoryview((await self._reader.read(self.files, [(log_offset, size)]))[0])
