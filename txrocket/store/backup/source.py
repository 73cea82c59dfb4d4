"""Reads a store that its broker may be changing. It takes no lock and writes nothing."""

from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import Final, NamedTuple

from txrocket.runtime.disk import IDisk
from txrocket.runtime.state_file import FORMAT_FILE, parse_state, with_backup
from txrocket.store.backup import member_file
from txrocket.store.backup.manifest import Anchor, BackupError
from txrocket.store.config import StoreConfig
from txrocket.store.folder import Checkpoint, StoreFolder
from txrocket.store.log.scan import MAX_RECORD_BYTES, Damage, LogScan, last_record
from txrocket.store.recovery.unsaved_topics import NOTES_COUNT_FILE
from txrocket.store.segments import Segments
from txrocket.wire.errors import Malformed

CHECKPOINT_FILE: Final = "txrocketCheckpoint.json"
PIECE_BYTES: Final = 16 * 1024 * 1024
_DELETIONS_FILE: Final = "txrocketDeletedTopics.json"
_READ_BYTES: Final = 1024 * 1024
_RECORDS_BETWEEN_LOOKS: Final = 4096


class Landmarks(NamedTuple):
    """While these stay the same, the store has only grown."""

    log_start: int
    # Of the list of deleted topics, which each deletion and each cut of the log writes anew.
    deletions_birth: str
    deletions: bytes


class Stretch(NamedTuple):
    start: int
    end: int
    data: bytes  # short if its file is
    anchor: Anchor
    damaged_bytes: int


class View(NamedTuple):
    """The state files, and an end of the log that covers all that they count."""

    state: dict[str, bytes]
    was_stopped_cleanly: bool
    log_start: int
    settled_end: int
    log_end: int


class Source:
    """What it gives can be trusted only if `landmarks` are the same before and after."""

    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        self._disk = disk
        self._config = config
        self.root = config.root
        self._folder = StoreFolder(disk, config)
        self.log = Segments(disk, config.log_folder, config.log_file_bytes)
        self._folder.check_format()
        self._synced_end()

    @property
    def settings(self) -> dict[str, str]:
        recorded = self._folder.recorded_settings()
        return {key: text for key, text in recorded.items() if key != "storePathCommitLog"}

    @property
    def may_be_running(self) -> bool:
        return not self._folder.was_stopped_cleanly

    @property
    def log_start(self) -> int:
        if not (bases := self.log.bases()):
            raise BackupError(f"there is no commit log in {self.log.folder}; is it mounted?")
        return bases[0]

    def landmarks(self) -> Landmarks:
        self._checkpoint()  # first, as a cut writes the deletions before it withdraws its plan
        try:
            birth = self._disk.open(self._config.state_folder / _DELETIONS_FILE).birth()
        except FileNotFoundError:
            return Landmarks(self.log_start, "", b"")
        return Landmarks(self.log_start, birth, self._read_state(_DELETIONS_FILE))

    def _checkpoint(self) -> Checkpoint:
        # Twice, as the broker may replace the file between our taking its size and reading it.
        checkpoint = self._folder.read_checkpoint() or self._folder.read_checkpoint()
        if checkpoint is None:
            raise BackupError(
                f"the store {self.root} has no checkpoint of txrocket's, as when Apache has used "
                "it last; start txrocket on it first"
            )
        if checkpoint.truncation:
            raise BackupError(
                f"the commit log of {self.root} is being cut back; try again once its broker has "
                "finished that"
            )
        return checkpoint

    def _synced_end(self) -> int:
        return max(self._checkpoint().log_end, self._folder.read_synced_end(), self.log_start)

    def log_end(self) -> int:
        """No less than all that was written before this call."""
        hints = {self._folder.read_synced_end()}
        synced_end = self._synced_end()
        scan = LogScan(self.log, synced_end, synced_end, holes_end_log=True)
        items = iter(scan)
        while sum(1 for _ in islice(items, _RECORDS_BETWEEN_LOOKS)) == _RECORDS_BETWEEN_LOOKS:
            # The broker may write faster than we read. The second sync from now covers enough.
            hints.add(self._folder.read_synced_end())
            if len(hints - {0}) > 2:
                return max(hints)
        return scan.position

    def view(self) -> View:
        """Each file may be older than the log, as after a kill, but none can be newer."""
        was_stopped_cleanly = self._folder.was_stopped_cleanly
        names = {name.removesuffix(".bak") for name in self._disk.names(self._config.state_folder)}
        names = {name for name in names if name.endswith(".json")} - {FORMAT_FILE}
        # The count of notes goes first, as the tables must reflect all that it counts.
        in_order = sorted(names, key=lambda name: (name != NOTES_COUNT_FILE, name))
        state = {name: self._read_state(name) for name in in_order}
        settled_end = self._synced_end()
        member = state.get(member_file.MEMBER_FILE)
        if member and (committed_end := member_file.committed_end(member)) is not None:
            settled_end = min(settled_end, committed_end)
        return View(state, was_stopped_cleanly, self.log_start, settled_end, self.log_end())

    def _read_state(self, name: str) -> bytes:
        for path in with_backup(self._config.state_folder / name):
            with suppress(FileNotFoundError, Malformed):
                file, data = self._disk.open(path), bytearray()
                while more := file.read(len(data), _READ_BYTES):
                    data += more
                parse_state(path, whole := bytes(data), dict)
                return whole
        raise BackupError(
            f"{self._config.state_folder / name} is damaged, and has no good twin; "
            "see `txrocket store repair`"
        )

    def stretch(self, start: int, limit: int) -> Stretch | None:
        """Whole records of one file from `start` on, towards `limit`. None at the log's end."""
        log, synced_end = self.log, self._synced_end()
        base = log.base_of(start)
        file_end, damaged_bytes = base + log.file_bytes, 0
        longest_end = min(start + PIECE_BYTES + MAX_RECORD_BYTES, file_end)
        enough = min(limit, start + PIECE_BYTES, file_end)
        scan = LogScan(log, start, synced_end, holes_end_log=True)
        for item in scan:
            # Beyond the synced end it may be a record that was written while we looked.
            if isinstance(item, Damage) and item.start < min(synced_end, file_end):
                damaged_bytes += min(item.end, longest_end) - item.start
            if scan.position >= enough:
                break
        if (end := min(scan.position, longest_end)) == start:
            return None
        last = last_record(log, max(base, end - 2 * MAX_RECORD_BYTES), end)
        last = start if last is None else last
        first = min(start, last)
        data = log.read(first, end - first)
        anchor = Anchor(last, end, sha256(data[last - first :]).hexdigest())
        return Stretch(start, end, data[start - first :], anchor, damaged_bytes)

    def holds(self, anchor: Anchor) -> bool:
        data = self.log.read(anchor.start, anchor.end - anchor.start)
        return sha256(data).hexdigest() == anchor.sha256
