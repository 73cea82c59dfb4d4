"""What has been cut off a log, kept for whoever wants to know what that was."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from txrocket.loops import loops
from txrocket.runtime.disk import IDisk, make_folders
from txrocket.store.config import StoreConfig
from txrocket.store.log.scan import MAX_RECORD_BYTES, Found, LogScan
from txrocket.store.segments import Segments
from txrocket.wire.records import Record, log_offset_of

KEPT_FILES: Final = 32


def cuts_folder(config: StoreConfig) -> Path:
    return config.root / "txrocketCuts"


def keep_cut(config: StoreConfig, log: Segments, stretch: range, epoch: int) -> Path:
    """Copy its records, as they lie, to a file named for the epoch that they were stored in and
    for their offset. The oldest such files make way.
    """
    disk, folder = log.disk, cuts_folder(config)
    make_folders(disk, folder)
    draft = disk.open(folder / "draft", create=True)
    draft.resize(0)
    size = 0
    for item in LogScan(log, stretch.start, stretch.stop, holes_end_log=True):
        if isinstance(item, Found):
            draft.write(size, log.read(item.record.log_offset, item.size))
            size += item.size
    draft.sync()
    disk.rename(folder / "draft", path := folder / f"{epoch:010}-{stretch.start:020}")
    for old in cut_files(disk, config)[:-KEPT_FILES]:
        if old != path:
            disk.remove(old)
    disk.sync_folder(folder)
    return path


def cut_files(disk: IDisk, config: StoreConfig) -> list[Path]:
    """The oldest first."""
    folder = cuts_folder(config)
    return [folder / name for name in disk.names(folder) if name.replace("-", "").isdecimal()]


def records_in(disk: IDisk, path: Path) -> Iterator[Record]:
    """Up to the first that is damaged."""
    return (record for record, _ in sized_records_in(disk, path))


def sized_records_in(disk: IDisk, path: Path) -> Iterator[tuple[Record, int]]:
    file, at = disk.open(path), 0
    while 0 < (size := int.from_bytes(file.read(at, 4), "big")) <= MAX_RECORD_BYTES:
        data = file.read(at, size)
        if len(data) < size or not loops.is_intact(data, log_offset_of(data)):
            return
        yield loops.decode_record(data), size
        at += size
