"""Mends what a check finds, keeping a copy of all that it changes."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from twisted.internet.defer import Deferred

from txrocket.runtime.disk import IDisk, make_folders
from txrocket.runtime.state_file import replace_files
from txrocket.store.config import StoreConfig
from txrocket.store.folder import StoreFolder
from txrocket.store.log.commit_log import END_MAGIC, END_MARK
from txrocket.store.log.scan import MAX_RECORD_BYTES, Damage
from txrocket.store.segments import Segments
from txrocket.store.store import Store
from txrocket.store.tools.check import Findings, examine
from txrocket.store.tools.offline import ShowProgress, offline_machine
from txrocket.wire.addresses import NO_HOST
from txrocket.wire.codes import MessageFlag
from txrocket.wire.names import LOST_TOPIC
from txrocket.wire.records import MIN_RECORD_BYTES, Record, encode_record

_CHUNK_BYTES: Final = 1024 * 1024


def repair_store(
    disk: IDisk, config: StoreConfig, show_progress: ShowProgress
) -> tuple[Findings, Path | None]:
    """What was wrong, and the folder of copies if anything was. Raises as `check_store` does.

    It may be interrupted at any point and run again.
    """
    folder = StoreFolder(disk, config)
    folder.lock()
    try:
        findings = examine(disk, config, folder, show_progress)
        if not any(findings.problems(config)):
            return findings, None
        copies = _new_folder(disk, config.root)
        folder.mark_repaired()
        log = Segments(disk, config.log_folder, config.log_file_bytes)
        for damage in findings.damage:
            _copy_log(log, damage, copies)
            _fill(log, damage)
        if findings.has_torn_tail:
            end = min(
                findings.log_end + MAX_RECORD_BYTES, log.base_of(findings.log_end) + log.file_bytes
            )
            _copy_log(log, Damage(findings.log_end, end), copies)
        for path in findings.bad_state_files:
            _restore(disk, path, findings.bad_state_files, copies)

        stale = [config.queue_folder] if findings.damage or findings.wrong_entries else []
        stale += [config.index_folder] if findings.bad_index_files else []
        if folder.read_checkpoint() is None:
            # Only a checkpoint remembers where a queue ended once its files are gone.
            for path in (config.queue_folder, config.index_folder):
                _copy_tree(disk, path, copies / path.name)
            _open_and_close(disk, config, folder)
        for path in stale:
            _move(disk, path, copies / path.name)
        _open_and_close(disk, config, folder)
        return findings, copies
    finally:
        folder.unlock()


def _open_and_close(disk: IDisk, config: StoreConfig, folder: StoreFolder) -> None:
    """Recovery does the rest: it cuts the tail, and rebuilds what is missing."""
    folder.unlock()
    Deferred.fromCoroutine(Store(offline_machine(disk), config).close())  # it never has to wait
    folder.lock()


def _new_folder(disk: IDisk, root: Path) -> Path:
    """Beside the store's own folders, where Apache ignores it."""
    stem, taken = time.strftime("repair-%Y%m%d-%H%M%S"), disk.names(root)
    name = next(n for n in (stem, *(f"{stem}-{i}" for i in range(len(taken)))) if n not in taken)
    make_folders(disk, root / name)
    return root / name


def _copy(disk: IDisk, source: Path, first: int, end: int, target: Path) -> None:
    make_folders(disk, target.parent)
    original, copy = disk.open(source), disk.open(target, create=True)
    for at in range(first, end, _CHUNK_BYTES):
        data = original.read(at, min(_CHUNK_BYTES, end - at))
        if data.count(0) < len(data):  # so that a sparse file stays sparse
            copy.write(at - first, data)
    copy.resize(end - first)
    copy.sync()
    disk.sync_folder(target.parent)


def _copy_log(log: Segments, stretch: Damage, copies: Path) -> None:
    base = log.base_of(stretch.start)
    if log.disk.size(log.path(base)) is not None:
        target = copies / "commitlog" / f"{stretch.start:020}"
        _copy(log.disk, log.path(base), stretch.start - base, stretch.end - base, target)


def _copy_tree(disk: IDisk, source: Path, target: Path) -> None:
    for name in disk.names(source):
        if (size := disk.size(source / name)) is None:
            _copy_tree(disk, source / name, target / name)
        else:
            _copy(disk, source / name, 0, size, target / name)


def _move(disk: IDisk, source: Path, target: Path) -> None:
    if source.name not in disk.names(source.parent):
        return
    if target.name in disk.names(target.parent):  # copied already, as it was at first
        disk.remove(source)
    else:
        make_folders(disk, target.parent)
        disk.rename(source, target)
        disk.sync_folder(target.parent)
    disk.sync_folder(source.parent)


def _restore(disk: IDisk, path: Path, damaged: list[Path], copies: Path) -> None:
    """From its twin if that is good. Else it goes, as Apache will not start with it there."""
    twin = path.with_suffix("") if path.suffix == ".bak" else path.with_name(f"{path.name}.bak")
    _move(disk, path, copies / "config" / path.name)
    if twin not in damaged and (size := disk.size(twin)):
        replace_files(disk, [path], disk.open(twin).read(0, size))


def _fill(log: Segments, damage: Damage) -> None:
    base = log.base_of(damage.start)
    file = log.create(base)
    for position, data in _fillers(damage, file_end=base + log.file_bytes):
        file.write(position - base, data)
    file.sync()
    log.disk.sync_folder(log.folder)


def _fillers(damage: Damage, file_end: int) -> Iterator[tuple[int, bytes]]:
    """Valid records that take the place of the damage, so that offsets stay and Apache reads on.

    They are marked as rolled back, which keeps them out of every queue and index.
    """
    position = damage.start
    end = damage.end - END_MARK.size if damage.end == file_end else damage.end
    while end - position > MIN_RECORD_BYTES:
        size = end - position if end - position < 2 * _CHUNK_BYTES else _CHUNK_BYTES
        topic = LOST_TOPIC[: size - MIN_RECORD_BYTES]
        body = bytes(size - MIN_RECORD_BYTES - len(topic))
        filler = Record(topic, 0, body, {}, 0, MessageFlag.ROLLED_BACK, 0, NO_HOST, NO_HOST)
        filler.log_offset = position
        yield position, encode_record(filler)
        position += size
    if damage.end == file_end:
        yield position, END_MARK.pack(file_end - position, END_MAGIC)
