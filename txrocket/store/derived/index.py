"""The key index: from a topic and a key to the log offsets of records that may carry it."""

import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Final

from txrocket.loops import loops
from txrocket.runtime.machine import Machine
from txrocket.store.config import StoreConfig
from txrocket.store.derived.index_file import Header, IndexFile, UnsavedIndex
from txrocket.wire.entries import INDEX_ENTRY
from txrocket.wire.hashing import java_hash
from txrocket.wire.properties import lookup_keys
from txrocket.wire.records import Record

# Recovery goes through the entries added since the slots were written, at 0.2 us each.
_MAX_UNSLOTTED_ENTRIES: Final = 1_000_000
_STEPS_A_TURN: Final = 256
_INT32_MAX: Final = 0x7FFFFFFF


class KeyIndex:
    def __init__(self, machine: Machine, config: StoreConfig) -> None:
        self._machine = machine
        self._config = config
        self.files: list[IndexFile] = []
        self.unsaved_entries = 0

    def add(self, records: Sequence[Record]) -> None:
        config, added = self._config, 0
        if not config.index_enabled:
            return
        if self.files and self.files[-1].slots:
            added, waiting = loops.index_keys(records, 0, self.files[-1], config.index_entries)
        else:
            waiting = next((record for record in records if lookup_keys(record.properties)), None)
        while waiting:
            file = self._begin_file(waiting)
            count, waiting = loops.index_keys(records, added, file, config.index_entries)
            added += count
        self.unsaved_entries += added

    def _begin_file(self, record: Record) -> IndexFile:
        now_s = self._machine.clock.seconds()
        name = int(time.strftime("%Y%m%d%H%M%S", time.localtime(now_s))) * 1000
        name += int(now_s % 1 * 1000)
        if self.files:  # names give the order, whatever the clock has done
            name = max(name, int(self.files[-1].name) + 1)
        header = Header(record.store_timestamp_ms, first_log_offset=record.log_offset)
        file = IndexFile(self._machine.disk, self._config, str(name), header)
        self.files.append(file)
        file.allocate_slots()
        return file

    def unsaved(self, closing: bool) -> list[UnsavedIndex]:
        return [
            file.unsaved(
                with_slots=closing
                or file.is_full
                or file.header.next_entry - file.slotted_entries > _MAX_UNSLOTTED_ENTRIES
            )
            for file in self.files
        ]

    def note_saved(self, saved: list[UnsavedIndex]) -> None:
        for part in saved:
            part.note_saved()
            self.unsaved_entries -= len(part.entries) // INDEX_ENTRY.size

    def take_expired(self, log_start: int) -> list[IndexFile]:
        """Remove from the index, but not yet from the disk, the files of expired records."""
        expired = []
        while len(self.files) > 1 and self.files[0].header.last_log_offset < log_start:
            expired.append(self.files.pop(0))
        return expired

    async def candidates(
        self, topic: str, key: str, begin_ms: int, end_ms: int
    ) -> AsyncIterator[int]:
        """Log offsets, newest first, whose key has this hash and whose time may be in range."""
        hashed = abs(java_hash(f"{topic}#{key}")) & _INT32_MAX
        slot = hashed % self._config.index_slots
        for file in self.files[::-1]:
            header = file.header
            if header.first_timestamp_ms > end_ms or header.last_timestamp_ms < begin_ms:
                continue
            number = file.slots[slot] if file.slots else None
            while number != 0:
                entries = await self._chain(file, slot, number)
                number = entries[-1][3] if entries else 0
                for entry_hash, log_offset, seconds, _ in entries:
                    # An entry's time is rounded down to a second.
                    earliest_ms = header.first_timestamp_ms + seconds * 1000
                    if earliest_ms + 999 < begin_ms:
                        number = 0
                        break
                    if entry_hash == hashed and earliest_ms <= end_ms:
                        yield log_offset

    async def _chain(
        self, file: IndexFile, slot: int, number: int | None
    ) -> list[tuple[int, int, int, int]]:
        """The next few entries of a slot's chain, from `number` or else from its head."""
        if number is None or number < file.saved_entries:
            return await self._machine.readers.run(partial(_read_chain, file, slot, number))
        entries = []
        end = file.saved_entries + len(file.tail) // INDEX_ENTRY.size  # damage may point beyond
        while file.saved_entries <= number < end:
            entries.append(
                INDEX_ENTRY.unpack_from(file.tail, (number - file.saved_entries) * INDEX_ENTRY.size)
            )
            number = entries[-1][3]
        return entries


def _read_chain(index: IndexFile, slot: int, number: int | None) -> list[tuple[int, int, int, int]]:
    try:
        file = index.open()
    except FileNotFoundError:  # expired meanwhile
        return []
    number = index.read_slot(file, slot) if number is None else number
    entries: list[tuple[int, int, int, int]] = []
    while 0 < number < index.saved_entries and len(entries) < _STEPS_A_TURN:
        hashed, log_offset, seconds, previous = INDEX_ENTRY.unpack(
            index.read_entries(file, number, 1)
        )
        number = previous if previous < number else 0  # damage must not make a loop
        entries.append((hashed, log_offset, seconds, number))
    return entries
