"""A backup's folder: compressed parts, and the manifest that makes them a backup."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Final

import msgspec

from txrocket.runtime.disk import IDisk, make_folders
from txrocket.runtime.state_file import draft_of, parse_state, replace_files, write_state
from txrocket.store.backup.manifest import BACKUP_VERSION, BackupError, Manifest, Part
from txrocket.wire import fastjson
from txrocket.wire.errors import Malformed

MANIFEST_FILE: Final = "txrocketBackup.json"
# What a folder may have and still count as empty. The second comes with a new volume.
IGNORED_NAMES: Final = frozenset({"lock", "lost+found"})
# Tells a first run that was interrupted from a backup that has lost its manifest.
_FIRST_RUN_MARK: Final = "txrocketUnfinished"
_PART_NAME: Final = re.compile(r"(log|state)-[\w.-]+-[0-9a-f]{16}\.gz(\.tmp)?")


class _Version(msgspec.Struct):
    version: int


class Archive:
    """Parts are named for their content, so a new one never takes the place of another. The
    manifest is replaced in one step, and only then do the parts go that it no longer lists.
    """

    def __init__(self, disk: IDisk, folder: Path) -> None:
        self._disk = disk
        self.folder = folder
        self._manifest_path = folder / MANIFEST_FILE

    def checked_manifest(self) -> Manifest:
        """Reads all of the backup, and raises BackupError for the first file that is wrong."""
        manifest = self._read_manifest()
        for part in manifest.parts:
            self._read_checked(part)
        return manifest

    def _read_manifest(self) -> Manifest:
        path = self._manifest_path
        if (size := self._disk.size(path)) is None:
            if _FIRST_RUN_MARK in self._disk.names(self.folder):
                raise BackupError(f"{path} is missing, as the first backup has not finished")
            raise BackupError(f"{path} is missing, so {self.folder} is not a whole backup")
        data = self._disk.open(path).read(0, size)
        try:
            if (version := parse_state(path, data, _Version).version) > BACKUP_VERSION:
                raise BackupError(
                    f"the backup {self.folder} has format {version}, and this txrocket knows only "
                    f"up to {BACKUP_VERSION}; upgrade txrocket"
                )
            return parse_state(path, data, Manifest)
        except Malformed as error:
            raise BackupError(f"{path} is damaged: {error}") from None

    def read(self, part: Part) -> bytes:
        return gzip.decompress(self._read_checked(part))

    def _read_checked(self, part: Part) -> bytes:
        path = self.folder / part.file_name
        if (size := self._disk.size(path)) is None:
            raise BackupError(f"{path} is missing from the backup")
        if size != part.size:
            raise BackupError(f"{path} is damaged: it has {size:,} bytes, not {part.size:,}")
        data = self._disk.open(path).read(0, size)
        if sha256(data).hexdigest() != part.sha256:
            raise BackupError(f"{path} is damaged: its checksum is wrong")
        return data

    @contextmanager
    def writing(self) -> Iterator[Manifest | None]:
        """Keeps other writers out, and gives the former backup, checked, if there is one."""
        self._has_former()  # before the lock is put in a folder that is not ours
        make_folders(self._disk, self.folder)
        lock = self._disk.open(self.folder / "lock", create=True)
        try:
            if not lock.lock():
                raise BackupError(f"another backup is being written to {self.folder}")
            if self._has_former():
                yield self._former()
            else:
                self._disk.open(self.folder / _FIRST_RUN_MARK, create=True)
                self._disk.sync_folder(self.folder)
                yield None
        finally:
            del lock  # now, as a traceback would keep it

    def _has_former(self) -> bool:
        names = set(self._disk.names(self.folder)) - IGNORED_NAMES
        if names and names.isdisjoint({MANIFEST_FILE, _FIRST_RUN_MARK}):
            raise BackupError(
                f"{self.folder} is not empty, and has no {MANIFEST_FILE}; back up to a new folder"
            )
        return MANIFEST_FILE in names

    def _former(self) -> Manifest:
        try:
            return self.checked_manifest()
        except BackupError as error:
            raise BackupError(f"{error}. Nothing was added; back up to a new folder") from None

    def add(self, label: str, data: bytes) -> Part:
        packed = gzip.compress(data, compresslevel=1, mtime=0)
        part = Part(label, len(packed), sha256(packed).hexdigest())
        replace_files(self._disk, [self.folder / part.file_name], packed)
        return part

    def complete(self, manifest: Manifest) -> None:
        write_state(self._disk, [self._manifest_path], fastjson.encode(manifest))
        listed = {part.file_name for part in manifest.parts}
        leftovers = _FIRST_RUN_MARK, draft_of(self._manifest_path).name
        for name in self._disk.names(self.folder):
            if name in leftovers or (_PART_NAME.fullmatch(name) and name not in listed):
                self._disk.remove(self.folder / name)
        self._disk.sync_folder(self.folder)
