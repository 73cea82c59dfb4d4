"""Small JSON files that are replaced whole: topics, groups, offsets and the like."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Final, TypeVar

import msgspec
from twisted.internet.defer import Deferred, succeed
from twisted.logger import Logger

from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.disk import IDisk
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Alarm
from txrocket.wire import fastjson
from txrocket.wire.errors import Malformed
from txrocket.wire.hashing import masked_crc

_log = Logger()
_T = TypeVar("_T")

# Plain, so that any release can read which format a store has.
FORMAT_FILE = "txrocket.json"
# Some hundred times what an entry takes to write, so that a table of any size costs the same share.
_REST_PER_ENTRY_S: Final = 0.0001


class _Sealed(msgspec.Struct):
    crc32: int
    state: msgspec.Raw


def _is_sealed(path: Path) -> bool:
    """Ours have a checksum, as one wrong digit in them could lose messages. Apache's cannot."""
    return path.name.startswith("txrocket") and path.name != FORMAT_FILE


def parse_state(path: Path, data: bytes, shape: type[_T]) -> _T:
    if _is_sealed(path):
        sealed = fastjson.decode(data, _Sealed)
        if masked_crc(data := bytes(sealed.state)) != sealed.crc32:
            raise Malformed("its checksum is wrong")
    return fastjson.decode(data, shape)


def write_state(disk: IDisk, paths: list[Path], data: bytes) -> None:
    if _is_sealed(paths[0]):
        data = fastjson.encode(_Sealed(masked_crc(data), msgspec.Raw(data)))
    replace_files(disk, paths, data)


def draft_of(path: Path) -> Path:
    """The file that `replace_files` writes, and then renames."""
    return path.with_name(f"{path.name}.tmp")


def replace_files(disk: IDisk, paths: list[Path], data: bytes) -> None:
    """Give each of `paths`, which share a folder, either all of `data` or what it had."""
    for path in paths:
        draft_path = draft_of(path)
        draft = disk.open(draft_path, create=True)
        draft.resize(0)
        draft.write(0, data)
        draft.sync()
        disk.rename(draft_path, path)
    disk.sync_folder(paths[0].parent)


def read_json(disk: IDisk, path: Path, shape: type[_T]) -> _T | None:
    """None if the file is missing or, with a warning, damaged."""
    size = disk.size(path)
    if size is None:
        return None
    try:
        return parse_state(path, disk.open(path).read(0, size), shape)
    except Malformed as error:
        _log.warn("{path} is damaged and is passed over: {error}", path=str(path), error=error)
        return None


def with_backup(path: Path) -> list[Path]:
    """Apache's backup is the state before the last. Ours is a twin, so using it loses nothing."""
    return [path, path.with_name(f"{path.name}.bak")]


def load_state(disk: IDisk, path: Path, shape: type[_T]) -> _T | None:
    """The content of the file or else of its backup; None if neither can be read."""
    for candidate in with_backup(path):
        if (state := read_json(disk, candidate, shape)) is not None:
            if candidate != path:
                _log.warn(
                    "Using {backup} in place of {name}", backup=str(candidate), name=path.name
                )
            return state
    return None


class StateFile:
    """Keeps a file up to date with `render()`, sharing one write among many changes.

    A large table also gives `render_in_slices`, whose pieces together are the same content.
    """

    def __init__(
        self,
        machine: Machine,
        path: Path,
        render: Callable[[], bytes],
        render_in_slices: Callable[[], Awaitable[list[bytes]]] | None = None,
    ) -> None:
        self._machine = machine
        self.path = path
        self._render = render
        self._render_in_slices = render_in_slices
        self._writes = Coalesced(lambda: Deferred.fromCoroutine(self._write()))
        self._next_write = Alarm(machine.clock, self.save_quietly)
        self._last_write_s = 0.0
        self._changes = self._changes_saved = 0
        self._failing = False

    def load(self, shape: type[_T]) -> _T | None:
        return load_state(self._machine.disk, self.path, shape)

    @property
    def is_saved(self) -> bool:
        return self._changes == self._changes_saved

    def note_change(self) -> None:
        self._changes += 1

    def save(self) -> Deferred[None]:
        """Fire when all changes noted so far outlive a power cut, or fail with StoreUnavailable."""
        return succeed(None) if self.is_saved else self._writes.run()

    def save_quietly(self) -> Deferred[None]:
        """For callers with nobody to tell. The failure is logged, and the next save tries again."""
        return self.save().addErrback(lambda failure: failure.trap(StoreUnavailable) and None)

    def save_soon(self, entry_count: int) -> None:
        """In the background, once the file has had a rest in proportion to its size."""
        since_s = max(self._machine.clock.seconds() - self._last_write_s, 0)
        self._next_write.set_by(max(entry_count * _REST_PER_ENTRY_S - since_s, 0))

    def save_now(self) -> None:
        """Write on this thread, for use before a server serves."""
        self._store(self._render())
        self._changes_saved = self._changes

    def _store(self, data: bytes) -> None:
        write_state(self._machine.disk, with_backup(self.path), data)

    async def _write(self) -> None:
        self._next_write.clear()
        if self.is_saved:
            return
        machine, changes = self._machine, self._changes
        self._last_write_s = machine.clock.seconds()
        pieces = await self._render_in_slices() if self._render_in_slices else [self._render()]
        try:
            await machine.saver.run(lambda: self._store(b"".join(pieces)))
        except OSError as error:
            complaint = f"cannot save {self.path.name}: {error}"
            if not self._failing:
                _log.error("{folder}: {complaint}", folder=self.path.parent, complaint=complaint)
            self._failing = True
            raise StoreUnavailable(complaint) from None
        self._changes_saved, self._failing = changes, False
