"""Makes a new store from a backup."""

from pathlib import Path

from msgspec.structs import replace

from txrocket.runtime.disk import IDisk, make_folders
from txrocket.runtime.state_file import parse_state, replace_files, with_backup, write_state
from txrocket.settings.sources import Entry
from txrocket.store.backup import member_file
from txrocket.store.backup.archive import IGNORED_NAMES, Archive
from txrocket.store.backup.manifest import BackupError, Manifest
from txrocket.store.backup.source import CHECKPOINT_FILE
from txrocket.store.config import StoreConfig
from txrocket.store.folder import RESTORE_FOLDER, Checkpoint, StoreFolder
from txrocket.store.recovery.recover import recover
from txrocket.store.segments import Segments
from txrocket.store.tools.offline import offline_machine


def restore(archive: Archive, disk: IDisk, root: Path) -> Manifest:
    """`root` must be new or empty. It is not touched unless all of the backup is good.

    The store is built in a folder inside it, as `root` may be a mount point, and then moved up.
    No broker starts while that folder is there.
    """
    _check_empty(disk, root)
    manifest = archive.checked_manifest()
    target, draft = StoreFolder(disk, StoreConfig(root=root)), root / RESTORE_FOLDER
    target.lock()
    try:
        _check_empty(disk, root)
        make_folders(disk, draft)
        for name in disk.names(draft):  # of a run that was interrupted
            disk.remove(draft / name)
        _build(archive, manifest, disk, draft)
        for name in disk.names(draft):
            disk.rename(draft / name, root / name)
        disk.sync_folder(root)
        disk.remove(draft)
        disk.sync_folder(root)
    finally:
        target.unlock()
    return manifest


def _check_empty(disk: IDisk, root: Path) -> None:
    if names := sorted(set(disk.names(root)) - IGNORED_NAMES - {RESTORE_FOLDER}):
        raise BackupError(
            f"{root} is not empty (it has {names[0]}), and a restore overwrites nothing; "
            "move it aside or name a new folder"
        )


def _build(archive: Archive, manifest: Manifest, disk: IDisk, root: Path) -> None:
    config = StoreConfig(root=root)
    config.apply(Entry(key, text, str(archive.folder)) for key, text in manifest.settings.items())
    folder = StoreFolder(disk, config)
    try:
        folder.mark_running()
        folder.write_format()
        _write_log(archive, manifest, Segments(disk, config.log_folder, config.log_file_bytes))
        _write_state(archive, manifest, disk, config)
        # It knows where the queues end whose records have all expired.
        saved = archive.read(manifest.state[CHECKPOINT_FILE])
        checkpoint = parse_state(Path(CHECKPOINT_FILE), saved, Checkpoint)
        folder.write_checkpoint(replace(checkpoint, index={}, rebuilding=True), 0, 0)
        folder.note_synced_end(manifest.log_end, durably=True)
        log_end = recover(offline_machine(disk), config, folder).log_end
        if log_end != manifest.log_end:
            raise BackupError(
                f"the log in {archive.folder} ends at offset {log_end}, not {manifest.log_end}"
            )
        # Otherwise the broker is to fit its tables to the log, as after a kill.
        if manifest.was_stopped_cleanly:
            folder.mark_stopped()
    finally:
        folder.unlock()


def _write_log(archive: Archive, manifest: Manifest, log: Segments) -> None:
    log.create(manifest.log_start).sync()
    for piece in manifest.log:
        base = log.base_of(piece.start)
        file = log.create(base)
        file.write(piece.start - base, archive.read(piece.part))
        file.sync()
    log.disk.sync_folder(log.folder)


def _write_state(archive: Archive, manifest: Manifest, disk: IDisk, config: StoreConfig) -> None:
    for name, part in manifest.state.items():
        paths, data = with_backup(config.state_folder / name), archive.read(part)
        if name == member_file.MEMBER_FILE:
            write_state(disk, paths, member_file.as_restored(data, manifest.log_end))
        elif name != CHECKPOINT_FILE:
            replace_files(disk, paths, data)
