"""The key index: from a topic and a key to the log offsets of records that may carry it."""

import time
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Final

from txrocket.store.config import StoreConfig
from txrocket.store.index_file import ENTRY, Header, IndexFile, UnsavedIndex
from txrocket.store.workers import Machine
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

    def add(self, records: Iterable[Record]) -> None:
        if not self._config.index_enabled:
            return
        slot_count, capacity = self._config.index_slots, self._config.index_entries
        number = capacity  # so that the first key looks for the file to use
        added, pack = 0, ENTRY.pack
        for record in records:
            prefix = record.topic + "#"
            log_offset, stored_ms = record.log_offset, record.store_timestamp_ms
            for key in lookup_keys(record.properties):
                if number >= capacity:
                    file, slots = self._file_with_room(record)
                    header, tail, timed_ms = file.header, file.tail, None
                    number = header.next_entry
                if stored_ms != timed_ms:
                    header.last_timestamp_ms = timed_ms = stored_ms
                    seconds = min(max(stored_ms - header.first_timestamp_ms, 0) // 1000, _INT32_MAX)
                hashed = abs(java_hash(prefix + key)) & _INT32_MAX
                slot = hashed % slot_count
                previous = slots[slot]
                if not previous:
                    header.slots_used += 1
                slots[slot] = number
                tail += pack(hashed, log_offset, seconds, previous)
                header.next_entry = number = number + 1
                header.last_log_offset = log_offset
                added += 1
        self.unsaved_entries += added

    def _file_with_room(self, record: Record) -> tuple[IndexFile, memoryview]:
        if self.files and (last := self.files[-1]).slots and not last.is_full:
            return last, last.slots
        now_s = self._machine.clock.seconds()
        name = int(time.strftime("%Y%m%d%H%M%S", time.localtime(now_s))) * 1000
        name += int(now_s % 1 * 1000)
        if self.files:  # names give the order, whatever the clock has done
            name = max(name, int(self.files[-1].name) + 1)
        header = Header(record.store_timestamp_ms, first_log_offset=record.log_offset)
        file = IndexFile(self._machine.disk, self._config, str(name), header)
        self.files.append(file)
        return file, file.allocate_slots()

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
            self.unsaved_entries -= len(part.entries) // ENTRY.size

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
        while number >= file.saved_entries:
            entries.append(ENTRY.unpack_from(file.tail, (number - file.saved_entries) * ENTRY.size))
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
        hashed, log_offset, seconds, previous = ENTRY.unpack(index.read_entries(file, number, 1))
        number = previous if previous < number else 0  # damage must not make a loop
        entries.append((hashed, log_offset, seconds, number))
    return entries
