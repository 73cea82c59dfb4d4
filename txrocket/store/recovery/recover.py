"""Opens a store, however it was left: stopped, killed, cut off from power, or used by Apache."""

from typing import Final, NamedTuple

import msgspec
from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.runtime.machine import Machine
from txrocket.store.config import StoreConfig
from txrocket.store.derived.contents import Contents
from txrocket.store.folder import Checkpoint, StoreFolder
from txrocket.store.log.scan import Damage, LogScan, report_damage
from txrocket.store.recovery.adopt import adopt, check_file_sizes, index_names, queues_on_disk
from txrocket.store.recovery.replay import Replay, ReplayPlan
from txrocket.store.recovery.resume import resume
from txrocket.store.recovery.truncation import cut_log, finish_truncation
from txrocket.store.segments import Segments

_log = Logger()

# More than can lie beyond a checkpoint, so only a rebuild saves on the way.
_RECORDS_BETWEEN_SAVES: Final = 500_000
_CHUNK_BYTES: Final = 1024 * 1024


class Recovered(NamedTuple):
    files: Segments  # of the log, which is synced to its end
    log_start: int
    log_end: int
    contents: Contents
    checkpointed_end: int
    was_clean: bool
    was_adopted: bool  # from Apache, or it is new


def recover(machine: Machine, config: StoreConfig, folder: StoreFolder) -> Recovered:
    files = Segments(machine.disk, config.log_folder, config.log_file_bytes)
    checkpoint = folder.read_checkpoint()
    was_clean = folder.was_stopped_cleanly
    if not folder.check_format():
        check_file_sizes(folder, config, files)
    _check_log_is_there(config, files, checkpoint)

    folder.mark_running()
    folder.write_format()
    if checkpoint:
        checkpoint = finish_truncation(config, folder, files, checkpoint)
    contents = Contents(machine, config, folder)
    log_start = min(files.bases(), default=0)
    if checkpoint:
        plan = resume(contents, config, checkpoint, log_start)
    else:
        plan = adopt(contents, config, files, log_start, was_clean)
    recovery = _Recovery(contents, config, files, plan, checkpoint)
    log_end = recovery.run(was_clean)
    return Recovered(
        files, log_start, log_end, contents, recovery.checkpointed_end, was_clean, not checkpoint
    )


def _check_log_is_there(
    config: StoreConfig, files: Segments, checkpoint: Checkpoint | None
) -> None:
    """Without this, a volume that is not mounted would pass for an empty log."""
    bases = files.bases()
    if checkpoint:
        files_end = bases[-1] + files.file_bytes if bases else 0
        is_missing = files_end < checkpoint.log_end
    else:
        is_missing = not bases and any(queues_on_disk(files.disk, config))
    if is_missing:
        raise StartError(
            f"the newest files of the commit log are missing from {config.log_folder}; mount or "
            f"restore them, or give them up with `txrocket store repair {config.root}`"
        )


class _Recovery:
    def __init__(
        self,
        contents: Contents,
        config: StoreConfig,
        files: Segments,
        plan: ReplayPlan,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._contents = contents
        self._config = config
        self._files = files
        self._plan = plan
        self._checkpoint = checkpoint
        self._is_rebuilding = checkpoint is None or checkpoint.rebuilding
        self.checkpointed_end = plan.queues_from

    def run(self, was_clean: bool) -> int:
        contents, plan = self._contents, self._plan
        if plan.lost_queues or plan.index_from < plan.queues_from:
            self._note_rebuilding()
        for key in plan.lost_queues:
            contents.queues[key].files.remove_from(0)
        self._prepare_index()
        self._sync_log()
        log_end = self._replay()
        if plan.is_own_tail or not was_clean:
            self._write_again(plan.synced_end, log_end)
        self._cut_tail(log_end)
        contents.deletions = {t: min(at, log_end) for t, at in contents.deletions.items()}
        for queue in contents.queues.values():
            queue.visible_end = queue.end
            queue.take_added()  # what is replayed has been counted before
        contents.take_stock()
        contents.folder.note_synced_end(log_end, durably=self._is_rebuilding)
        if self._is_rebuilding:
            if contents.deletions:
                contents.folder.write_deletions(contents.deletions)
            snapshot = contents.snapshot(plan.log_start, log_end, closing=True)
            snapshot.write()
            snapshot.note_saved()
            self.checkpointed_end = log_end
        return log_end

    def _note_rebuilding(self) -> None:
        """Before files get ahead of the checkpoint or behind it, in case we are interrupted."""
        if self._checkpoint and not self._is_rebuilding:
            marked = msgspec.structs.replace(self._checkpoint, rebuilding=True)
            self._contents.folder.write_checkpoint(marked, log_ms=0, index_ms=0)
        self._is_rebuilding = True

    def _prepare_index(self) -> None:
        disk, index = self._contents.disk, self._contents.index
        index.take_expired(self._plan.log_start)
        strays = set(index_names(disk, self._config)) - {file.name for file in index.files}
        for name in sorted(strays):
            disk.remove(self._config.index_folder / name)
        if strays:
            disk.sync_folder(self._config.index_folder)
        for file in index.files:
            if not file.is_full or file.slotted_entries < file.saved_entries:
                file.load_slots()

    def _sync_log(self) -> None:
        """After a kill the tail is only in the page cache, yet it is about to be served."""
        files = self._files
        first_unsynced = files.base_of(self._plan.queues_from) if self._plan.is_own_tail else 0
        for base in files.bases():
            if base >= first_unsynced or files.disk.size(files.path(base)) != files.file_bytes:
                files.create(base).sync()
        files.disk.sync_folder(files.folder)

    def _replay(self) -> int:
        plan = self._plan
        scan = LogScan(self._files, plan.start, plan.synced_end, plan.is_own_tail)
        replay = Replay(self._contents, plan)
        for count, item in enumerate(scan, 1):
            if isinstance(item, Damage):
                replay.note_damage()
                report_damage(self._files, item.start, item.end - item.start)
            else:
                replay.add(item)
            if count % _RECORDS_BETWEEN_SAVES == 0:
                self._save_progress(scan.position)
        replay.finish()
        return scan.position

    def _save_progress(self, position: int) -> None:
        _log.info("Reading the commit log: at {position}", position=position)
        self._note_rebuilding()
        self._contents.take_stock()
        snapshot = self._contents.snapshot(self._plan.log_start, position)
        snapshot.write_entries()
        snapshot.write_slots()
        snapshot.note_saved()
        self._contents.put_back(snapshot)  # for its chores; the next `take_stock` drops the rest

    def _write_again(self, position: int, end: int) -> None:
        """After a failed sync the kernel still serves pages that it will never write."""
        files = self._files
        while position < end:
            base = files.base_of(position)
            file, stop = files.create(base), min(end - base, files.file_bytes)
            for at in range(position - base, stop, _CHUNK_BYTES):
                file.write(at, file.read(at, min(_CHUNK_BYTES, stop - at)))
            file.sync()
            position = base + stop

    def _cut_tail(self, log_end: int) -> None:
        files = self._files
        base = files.base_of(log_end)
        if any(files.read(log_end, 8)):
            _log.warn(
                "Cut a half-written tail from {path} at byte {position}",
                path=files.path(base),
                position=log_end - base,
            )
        cut_log(files, log_end)
