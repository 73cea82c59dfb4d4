"""A store's folder and its small files: the lock, the format, the checkpoint and deleted topics."""

import errno
import struct
from pathlib import Path
from typing import Final

import msgspec

from txrocket._errors import StartError
from txrocket.runtime.disk import IDisk, IFile, make_folders
from txrocket.runtime.state_file import FORMAT_FILE, load_state, read_json, with_backup, write_state
from txrocket.store.config import StoreConfig
from txrocket.store.derived.index_file import Header
from txrocket.wire import fastjson
from txrocket.wire.hashing import masked_crc

FORMAT_VERSION: Final = 1
REPAIR_MARK: Final = "txrocketRepaired"
RESTORE_FOLDER: Final = "txrocketRestoring"

# Apache's `checkpoint` file begins with three store times and ignores the rest. A copy of them
# follows, which Apache does not keep up, so a difference shows that it has used the store.
_STAMP_FILE_BYTES: Final = 4096
_STAMPS: Final = struct.Struct(">qqq")
_SYNCED_END_AT: Final = 512
_SYNCED_END: Final = struct.Struct(">qi")


class Format(msgspec.Struct, rename="camel"):
    version: int
    file_sizes: dict[str, int]
    settings: dict[str, str] = {}  # the others that a check or a rebuild depends on


class Truncation(msgspec.Struct, rename="camel"):
    """What is left to do for the files to match a checkpoint that cuts the log back."""

    queue_ends: dict[str, dict[int, int]]  # by topic and queue id, of those that lose entries
    former_index_ends: dict[str, int]  # the next entry of the file that loses some
    deletions: dict[str, int]


class Checkpoint(msgspec.Struct, rename="camel", omit_defaults=True):
    """How far the queue and index files are known to be whole and synced."""

    log_start: int
    log_end: int
    queues: dict[str, dict[int, tuple[int, int]]]  # topic, queue id: start and end
    index: dict[str, Header]
    rebuilding: bool = False  # the files were being rewritten, and none can be trusted
    truncation: Truncation | None = None


class StoreFolder:
    """Its calls block, so they are for the start and for threads."""

    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        self._disk = disk
        self._config = config
        self._lock: IFile | None = None
        self._stamp_file: IFile | None = None
        self._abort_path = config.root / "abort"
        self._stamp_path = config.root / "checkpoint"
        self._format_path = config.state_folder / FORMAT_FILE
        self._checkpoint_path = config.state_folder / "txrocketCheckpoint.json"
        self._deletions_path = config.state_folder / "txrocketDeletedTopics.json"

    def lock(self) -> None:
        """Comes before all else, so that a second broker changes nothing."""
        make_folders(self._disk, self._config.root)
        lock = self._disk.open(self._config.root / "lock", create=True)
        if not lock.lock():
            raise StartError(f"the store {self._config.root} is locked by another broker")
        self._lock = lock
        if not lock.read(0, 4):
            lock.write(0, b"lock")

    def lock_if_there(self) -> None:
        """For a reader, which must not create so much as the lock."""
        if self._disk.size(self._config.root / "lock"):
            self.lock()

    def unlock(self) -> None:
        self._lock = self._stamp_file = None

    @property
    def ignores_case(self) -> bool:
        return self._disk.size(self._config.root / "LOCK") is not None

    def _file_sizes(self) -> dict[str, int]:
        return {
            "mappedFileSizeCommitLog": self._config.log_file_bytes,
            "mappedFileSizeConsumeQueue": self._config.queue_file_bytes,
            "maxHashSlotNum": self._config.index_slots,
            "maxIndexNum": self._config.index_entries,
        }

    def check_format(self) -> bool:
        """Whether the store says what its file sizes are. StartError if they are not ours."""
        if RESTORE_FOLDER in self._disk.names(self._config.root):
            raise StartError(
                f"a restore to {self._config.root} has not finished; empty that folder and "
                "run `txrocket restore` again"
            )
        stated = read_json(self._disk, self._format_path, Format)
        if stated is None:
            return False
        if stated.version > FORMAT_VERSION:
            raise StartError(
                f"the store {self._config.root} has format {stated.version}, and this txrocket "
                f"knows only up to {FORMAT_VERSION}; upgrade txrocket"
            )
        for key, size in self._file_sizes().items():
            if stated.file_sizes.get(key, size) != size:
                raise self.size_mismatch(key, stated.file_sizes[key])
        return True

    def size_mismatch(self, key: str, actual: int) -> StartError:
        return StartError(
            f"the store {self._config.root} was written with other file sizes; "
            f"set {key}={actual} (it is {self._file_sizes()[key]})"
        )

    def recorded_settings(self) -> dict[str, str]:
        stated = read_json(self._disk, self._format_path, Format) or Format(0, {})
        return {key: str(size) for key, size in stated.file_sizes.items()} | stated.settings

    def write_format(self) -> None:
        config = self._config
        settings = {"messageDelayLevel": config.as_texts()["messageDelayLevel"]}
        if config.log_folder != config.root / "commitlog":
            settings["storePathCommitLog"] = str(config.log_folder.absolute())
        stated = Format(FORMAT_VERSION, self._file_sizes(), settings)
        if read_json(self._disk, self._format_path, Format) != stated:
            write_state(self._disk, [self._format_path], fastjson.encode(stated))

    @property
    def was_stopped_cleanly(self) -> bool:
        return self._disk.size(self._abort_path) is None

    def mark_running(self) -> None:
        config = self._config
        for folder in (config.log_folder, config.queue_folder, config.index_folder):
            make_folders(self._disk, folder)
        # An earlier start may have been killed between making one of these and syncing it.
        for above in sorted(
            {*config.root.absolute().parents, *config.log_folder.absolute().parents}
        ):
            self._sync_if_ours(above)
        self._disk.open(self._abort_path, create=True)
        make_folders(self._disk, config.state_folder)  # this syncs the root, so `abort` too
        self._disk.sync_folder(config.state_folder)  # what we are about to trust in it

    def _sync_if_ours(self, folder: Path) -> None:
        try:
            self._disk.sync_folder(folder)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EROFS):
                raise

    def mark_repaired(self) -> None:
        """For a member of a replica set, which must not then be trusted to have all that it had."""
        make_folders(self._disk, self._config.state_folder)
        self._disk.open(self._config.state_folder / REPAIR_MARK, create=True)
        self._disk.sync_folder(self._config.state_folder)

    def mark_stopped(self) -> None:
        self._disk.remove(self._abort_path)
        self._disk.sync_folder(self._config.root)

    def _read_stamp_file(self, position: int, size: int) -> bytes:
        present = self._disk.size(self._stamp_path) is not None
        data = self._disk.open(self._stamp_path).read(position, size) if present else b""
        return data.ljust(size, b"\0")

    def _open_stamp_file(self) -> IFile:
        if self._stamp_file is None:
            file = self._disk.open(self._stamp_path, create=True)
            file.resize(_STAMP_FILE_BYTES)
            self._disk.sync_folder(self._config.root)
            self._stamp_file = file
        return self._stamp_file

    def read_checkpoint(self) -> Checkpoint | None:
        """None if there is none, or if Apache has used the store since it was written."""
        stamps = self._read_stamp_file(0, 2 * _STAMPS.size)
        if stamps[: _STAMPS.size] != stamps[_STAMPS.size :]:
            return None
        return read_json(self._disk, self._checkpoint_path, Checkpoint)

    def write_checkpoint(self, checkpoint: Checkpoint, log_ms: int, index_ms: int) -> None:
        """The times tell Apache how far the log and the queues, and the index, are synced."""
        write_state(self._disk, [self._checkpoint_path], fastjson.encode(checkpoint))
        file = self._open_stamp_file()
        file.write(0, _STAMPS.pack(log_ms, log_ms, index_ms) * 2)
        file.sync()

    def read_synced_end(self) -> int:
        data = self._read_stamp_file(_SYNCED_END_AT, _SYNCED_END.size)
        synced_end, crc = _SYNCED_END.unpack(data)
        return int(synced_end) if crc == masked_crc(data[:8]) else 0

    def note_synced_end(self, synced_end: int, durably: bool = False) -> None:
        """A hint that lets recovery tell damage from a torn tail. An older one is still true.

        Unless `durably`, it only touches the page cache, and may be called on the reactor.
        """
        file = self._open_stamp_file()
        crc = masked_crc(synced_end.to_bytes(8, "big"))
        file.write(_SYNCED_END_AT, _SYNCED_END.pack(synced_end, crc))
        if durably:
            file.sync()

    def read_deletions(self) -> dict[str, int]:
        """For each deleted topic, the log offset below which its records are dead."""
        return load_state(self._disk, self._deletions_path, dict[str, int]) or {}

    def write_deletions(self, deletions: dict[str, int]) -> None:
        write_state(self._disk, with_backup(self._deletions_path), fastjson.encode(deletions))
