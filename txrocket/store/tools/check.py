"""Reads all of a stopped store and says what is wrong with it. It changes nothing."""

import array
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import attrs

from txrocket._errors import StartError
from txrocket.runtime.disk import IDisk
from txrocket.runtime.state_file import parse_state
from txrocket.store.config import QUEUE_ENTRY_BYTES, StoreConfig
from txrocket.store.derived.index_file import Header, IndexFile, index_file_bytes
from txrocket.store.derived.queues import QueueKey, Queues, is_queued
from txrocket.store.folder import Checkpoint, StoreFolder
from txrocket.store.log.scan import MAX_RECORD_BYTES, Damage, Found, LogScan
from txrocket.store.recovery.adopt import check_file_sizes, index_names, live_topics
from txrocket.store.segments import Segments
from txrocket.store.tools.offline import ShowProgress
from txrocket.wire.entries import INDEX_ENTRY, QUEUE_ENTRY
from txrocket.wire.errors import Malformed
from txrocket.wire.records import is_intact

_ENTRIES_A_READ: Final = 128
_RECORDS_BETWEEN_REPORTS: Final = 4096


@attrs.define
class Findings:
    records: int = 0
    log_end: int = 0
    was_stopped_cleanly: bool = True
    damage: list[Damage] = attrs.Factory(list)
    has_torn_tail: bool = False
    wrong_entries: dict[QueueKey, int] = attrs.Factory(dict)
    bad_index_files: list[Path] = attrs.Factory(list)
    bad_state_files: list[Path] = attrs.Factory(list)

    def problems(self, config: StoreConfig) -> Iterator[str]:
        def place(log_offset: int) -> str:
            within = log_offset % config.log_file_bytes
            return f"{config.log_folder / f'{log_offset - within:020}'} at byte {within}"

        for start, end in self.damage:
            yield f"{place(start)}: {end - start} damaged bytes"
        if self.has_torn_tail:
            yield f"{place(self.log_end)}: the log ends in a half-written record"
        for (topic, queue_id), count in self.wrong_entries.items():
            yield f"{config.queue_folder / topic / str(queue_id)}: {count} entries missing or wrong"
        for path in (*self.bad_index_files, *self.bad_state_files):
            yield f"{path}: missing or damaged"


def check_store(disk: IDisk, config: StoreConfig, show_progress: ShowProgress) -> Findings:
    """Raises StartError if the store is in use, or if `config` does not fit it."""
    folder = StoreFolder(disk, config)
    folder.lock_if_there()
    try:
        return examine(disk, config, folder, show_progress)
    finally:
        folder.unlock()


def examine(
    disk: IDisk, config: StoreConfig, folder: StoreFolder, show_progress: ShowProgress
) -> Findings:
    log = Segments(disk, config.log_folder, config.log_file_bytes)
    if not folder.check_format():
        check_file_sizes(folder, config, log)
    bases = log.bases()
    if not bases:
        raise StartError(f"there is no commit log in {config.log_folder}; is it mounted?")
    checkpoint = folder.read_checkpoint()
    if checkpoint and checkpoint.truncation:
        raise StartError(
            f"the commit log of {config.root} was being cut back; start the broker to finish that"
        )
    findings = Findings(was_stopped_cleanly=folder.was_stopped_cleanly)
    synced_end = max(checkpoint.log_end, folder.read_synced_end()) if checkpoint else 0
    scan = LogScan(log, bases[0], synced_end, holes_end_log=checkpoint is not None)
    queues = _QueueChecker(disk, config, folder, checkpoint, findings)
    total = (synced_end or bases[-1] + log.file_bytes) - bases[0]
    for item in scan:
        if isinstance(item, Damage):
            findings.damage.append(item)
            continue
        findings.records += 1
        queues.check(item)
        if findings.records % _RECORDS_BETWEEN_REPORTS == 0:
            show_progress(min(scan.position - bases[0], total), total)
    show_progress(total, total)
    findings.log_end = scan.position
    findings.has_torn_tail = any(log.read(scan.position, 8))
    findings.bad_index_files = list(_bad_index_files(disk, config, checkpoint, bases[0]))
    findings.bad_state_files = list(_bad_state_files(disk, config))
    return findings


class _QueueChecker:
    """Sees that each record has its entry, short of those that the next start adds anyway."""

    def __init__(
        self,
        disk: IDisk,
        config: StoreConfig,
        folder: StoreFolder,
        checkpoint: Checkpoint | None,
        findings: Findings,
    ) -> None:
        self._queues = Queues(disk, config)
        self._log = Segments(disk, config.log_folder, config.log_file_bytes)
        self._deletions = folder.read_deletions()
        self._live_topics = None if checkpoint else live_topics(disk, config)
        self._queued_end = checkpoint.log_end if checkpoint else None
        self._may_lag = checkpoint is None and not findings.was_stopped_cleanly
        self._wrong = findings.wrong_entries
        self._windows: dict[QueueKey, tuple[int, bytes]] = {}

    def check(self, found: Found) -> None:
        record = found.record
        if (
            not is_queued(record)
            or record.log_offset < self._deletions.get(record.topic, 0)
            or (self._live_topics is not None and record.topic not in self._live_topics)
            or (self._queued_end is not None and record.log_offset >= self._queued_end)
        ):
            return
        key = record.topic, record.queue_id
        log_offset, size, code = self._entry(key, record.queue_offset)
        if (log_offset, size) == (record.log_offset, found.size):
            is_right = self._queues.has_code(record, code)
        else:
            is_right = (self._may_lag and size == 0) or self._is_superseded(key, record.log_offset)
        if not is_right:
            self._wrong[key] = self._wrong.get(key, 0) + 1

    def _is_superseded(self, key: QueueKey, log_offset: int) -> bool:
        """Whether the queue began again later: Apache keeps no note of deleting a topic."""
        first_offset, size, _ = self._entry(key, 0)
        if first_offset <= log_offset or not 0 < size <= MAX_RECORD_BYTES:
            return False
        return is_intact(self._log.read(first_offset, size), first_offset, queue_offset=0)

    def _entry(self, key: QueueKey, offset: int) -> tuple[int, int, int]:
        position = offset * QUEUE_ENTRY_BYTES
        start, window = self._windows.get(key, (0, b""))
        if not start <= position <= start + len(window) - QUEUE_ENTRY_BYTES:
            window = self._queues[key].files.read(position, _ENTRIES_A_READ * QUEUE_ENTRY_BYTES)
            start, window = self._windows[key] = position, window.ljust(QUEUE_ENTRY_BYTES, b"\0")
        return QUEUE_ENTRY.unpack_from(window, position - start)


def _bad_index_files(
    disk: IDisk, config: StoreConfig, checkpoint: Checkpoint | None, log_start: int
) -> Iterator[Path]:
    names = index_names(disk, config)
    if checkpoint:
        names = [name for name, h in checkpoint.index.items() if h.last_log_offset >= log_start]
    for name in names:
        file = IndexFile(disk, config, name, Header())
        if disk.size(file.path) != index_file_bytes(config):
            yield file.path
            continue
        file.header = checkpoint.index[name] if checkpoint else file.read_header()
        if not _has_whole_chains(file, config):
            yield file.path


def _has_whole_chains(index: IndexFile, config: StoreConfig) -> bool:
    """Each entry must point at the one before it in its slot, and each slot at its last."""
    file, count = index.open(), index.header.next_entry
    if not 1 < count <= config.index_entries:
        return False
    newest = array.array("i", bytes(4 * config.index_slots))
    log_offset = 0
    for first in range(1, count, 65536):
        entries = index.read_entries(file, first, min(65536, count - first))
        for number, (key_hash, at, _, previous) in enumerate(
            INDEX_ENTRY.iter_unpack(entries), first
        ):
            slot = key_hash % config.index_slots
            if key_hash < 0 or previous != newest[slot] or at < log_offset:
                return False
            newest[slot], log_offset = number, at
    index.slotted_entries, index.saved_entries = max(index.read_header().next_entry, 1), count
    index.load_slots()
    return log_offset == index.header.last_log_offset and index.slots == memoryview(newest)


def _bad_state_files(disk: IDisk, config: StoreConfig) -> Iterator[Path]:
    for name in disk.names(config.state_folder):
        path = config.state_folder / name
        if name.endswith((".json", ".json.bak")) and (size := disk.size(path)) is not None:
            try:
                parse_state(path, disk.open(path).read(0, size), dict)
            except Malformed:
                yield path
