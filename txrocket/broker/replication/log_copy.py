"""Puts a master's log into ours as it arrives, and applies the notes in it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Final

from txrocket.broker.core import Core
from txrocket.runtime.slices import Pacer
from txrocket.store.log.assembler import Assembler, Copy
from txrocket.wire.errors import Malformed
from txrocket.wire.records import Record

_NOTE_BYTES_A_TURN: Final = 32 * 1024
_LEAST_NOTE_BYTES: Final = 320

BeforeNote = Callable[[Record], Awaitable[bool]]  # returns whether it has applied the note


class LogCopy:
    """It has the store's one `Copier` until that is closed."""

    def __init__(self, core: Core) -> None:
        self._changes = core.changes
        self._file_bytes = core.config.log_file_bytes
        self._pacer = Pacer(core.machine.clock, _NOTE_BYTES_A_TURN)
        self.copier = core.store.open_copier(self._apply_note)
        self.begin()

    def begin(self, before_note: BeforeNote | None = None) -> None:
        """For a new connection, which starts at the log's end."""
        self._assembler = Assembler(self.copier.end, self._file_bytes)
        self._before_note = before_note

    @property
    def received_end(self) -> int:
        return self._assembler.received_end

    async def add(self, chunks: Iterable[tuple[int, bytes]]) -> None:
        """Raises StoreUnavailable, or Malformed after keeping the good records before that."""
        copies: list[Copy] = []
        try:
            for log_offset, data in chunks:
                if log_offset != self.received_end:
                    self._move_to(log_offset)
                self._assembler.feed(data, copies)
        except Malformed:
            await self.copier.copy(copies)
            raise
        await self.copier.copy(copies)
        if self.copier.is_congested:
            await self.copier.room()

    def _move_to(self, log_offset: int) -> None:
        if self.received_end or log_offset % self._file_bytes:
            raise Malformed(
                f"the master sent log offset {log_offset} where {self.received_end} was due; see "
                "that both brokers have the same mappedFileSizeCommitLog"
            )
        self.copier.begin_at(log_offset)
        self._assembler = Assembler(log_offset, self._file_bytes)

    async def _apply_note(self, note: Record) -> None:
        is_applied = self._before_note is not None and await self._before_note(note)
        if not is_applied and self._changes.apply(note).deleted_topic:
            await self._changes.save()  # as its successor's messages may come next
        await self._pacer.spend(max(len(note.body), _LEAST_NOTE_BYTES))
