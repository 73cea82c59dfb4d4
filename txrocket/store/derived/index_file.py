"""One file of the key index: a header, a table of slots, and entries chained from each slot."""

import array
import bisect
import struct
import sys
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from txrocket.runtime.disk import IDisk, IFile
from txrocket.runtime.platforms import SYSTEM
from txrocket.store.config import StoreConfig
from txrocket.wire.entries import INDEX_ENTRY

HEADER: Final = struct.Struct(">qqqqii")
_SLOT_BYTES: Final = 4
_CHUNK_BYTES: Final = 16 * 1024
_ZEROS: Final = bytes(_CHUNK_BYTES)


class Header(msgspec.Struct, array_like=True):
    first_timestamp_ms: int = 0
    last_timestamp_ms: int = 0
    first_log_offset: int = 0
    last_log_offset: int = 0
    slots_used: int = 0
    next_entry: int = 1


def index_file_bytes(config: StoreConfig) -> int:
    return HEADER.size + config.index_slots * _SLOT_BYTES + config.index_entries * INDEX_ENTRY.size


class IndexFile:
    """While it takes entries, its slots live in memory and are written out only now and then.

    That keeps page faults off the reactor, and means that a slot on disk never points at an
    entry that a power cut could take. The header on disk says how far the slots there go.
    """

    def __init__(self, disk: IDisk, config: StoreConfig, name: str, header: Header) -> None:
        self._disk = disk
        self._config = config
        self.name = name
        self.header = header
        self.saved_entries = self.slotted_entries = header.next_entry
        self.tail = bytearray()
        self.slots: memoryview | None = None
        self._entries_at = HEADER.size + config.index_slots * _SLOT_BYTES

    @property
    def path(self) -> Path:
        return self._config.index_folder / self.name

    @property
    def is_full(self) -> bool:
        return self.header.next_entry >= self._config.index_entries

    def allocate_slots(self) -> memoryview:
        table = SYSTEM.zeroed_memory(self._config.index_slots * _SLOT_BYTES)
        self.slots = memoryview(table).cast("i")
        return self.slots

    def unsaved(self, with_slots: bool) -> "UnsavedIndex":
        chunks = None
        if with_slots and self.slots and self.slotted_entries < self.header.next_entry:
            table = self.slots.cast("B")
            chunks = {
                position: chunk
                for position in range(0, len(table), _CHUNK_BYTES)
                if (chunk := bytes(table[position : position + _CHUNK_BYTES])) != _ZEROS
            }
        header = msgspec.structs.replace(self.header)
        return UnsavedIndex(self, header, self.saved_entries, bytes(self.tail), chunks)

    # These block, so they are for recovery and for threads.

    def open(self) -> IFile:
        return self._disk.open(self.path)

    def read_header(self) -> Header:
        return Header(*HEADER.unpack(self.open().read(0, HEADER.size)))

    def read_slot(self, file: IFile, slot: int) -> int:
        return int.from_bytes(file.read(HEADER.size + slot * _SLOT_BYTES, _SLOT_BYTES), "big")

    def read_entries(self, file: IFile, first: int, count: int) -> bytes:
        return file.read(self._entries_at + first * INDEX_ENTRY.size, count * INDEX_ENTRY.size)

    def load_slots(self) -> None:
        """Read the table, and bring it up to date from the entries saved since it was."""
        file, slots = self.open(), self.allocate_slots()
        table = slots.cast("B")
        for position in range(0, len(table), _CHUNK_BYTES):
            chunk = file.read(HEADER.size + position, min(_CHUNK_BYTES, len(table) - position))
            if chunk != _ZEROS:
                table[position : position + len(chunk)] = _swap_order(chunk)
        slot_count = len(slots)
        for first in range(self.slotted_entries, self.saved_entries, 65536):
            entries = self.read_entries(file, first, min(65536, self.saved_entries - first))
            hashes = memoryview(_swap_order(entries)).cast("i")[:: INDEX_ENTRY.size // 4]
            for number, key_hash in enumerate(hashes, first):
                slots[key_hash % slot_count] = number

    def find_entry(self, log_offset: int) -> tuple[int, int]:
        """The first entry at or beyond `log_offset`, and the log offset in the one before it."""
        file = self.open()

        def points_at(number: int) -> int:
            return int(INDEX_ENTRY.unpack(self.read_entries(file, number, 1))[1])

        number = bisect.bisect_left(range(self.header.next_entry), log_offset, 1, key=points_at)
        return number, points_at(number - 1)

    def slots_before(self, first: int, end: int) -> dict[int, int]:
        """What each slot held before these entries were chained into it."""
        file, slots = self.open(), dict[int, int]()
        for number in range(first, end, 65536):
            entries = self.read_entries(file, number, min(65536, end - number))
            for key_hash, _, _, previous in INDEX_ENTRY.iter_unpack(entries):
                slots.setdefault(key_hash % self._config.index_slots, previous)
        return slots

    def unlink_entries(self, former_end: int) -> None:
        """Take the entries beyond `header` out of the file's chains."""
        slots = self.slots_before(self.header.next_entry, former_end)
        self.write_slots(
            self.header,
            {slot * _SLOT_BYTES: struct.pack("=i", number) for slot, number in slots.items()},
        )

    def write_entries(self, first: int, entries: bytes) -> None:
        file = self._disk.open(self.path, create=True)
        file.resize(index_file_bytes(self._config))
        file.write(self._entries_at + first * INDEX_ENTRY.size, entries)
        file.sync()
        if first == 1:
            self._disk.sync_folder(self.path.parent)

    def write_slots(self, header: Header, chunks: dict[int, bytes]) -> None:
        file = self.open()
        for position, chunk in chunks.items():
            file.write(HEADER.size + position, _swap_order(chunk))
        file.sync()
        file.write(0, HEADER.pack(*msgspec.structs.astuple(header)))
        file.sync()


class UnsavedIndex(NamedTuple):
    """What a checkpoint takes from a file, to write in a thread."""

    file: IndexFile
    header: Header
    first_entry: int
    entries: bytes
    slot_chunks: dict[int, bytes] | None

    def write_entries(self) -> None:
        if self.entries:
            self.file.write_entries(self.first_entry, self.entries)

    def write_slots(self) -> None:
        if self.slot_chunks is not None:
            self.file.write_slots(self.header, self.slot_chunks)

    def note_saved(self) -> None:
        file = self.file
        file.tail = file.tail[len(self.entries) :]
        file.saved_entries = self.header.next_entry
        if self.slot_chunks is not None:
            file.slotted_entries = self.header.next_entry
        if file.is_full and file.slotted_entries == file.header.next_entry:
            file.slots = None


def _swap_order(data: bytes) -> bytes:
    """Between the file's big-endian int32s and this machine's."""
    numbers = array.array("i", data)
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers.tobytes()
