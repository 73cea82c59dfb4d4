"""Makes a backup, or brings one up to date."""

from collections.abc import Callable
from typing import Final, NamedTuple, TypeVar

from txrocket.store.backup.archive import Archive
from txrocket.store.backup.manifest import BACKUP_VERSION, BackupError, LogPiece, Manifest
from txrocket.store.backup.source import Source, View

_T = TypeVar("_T")

_ATTEMPTS: Final = 20


class Outcome(NamedTuple):
    manifest: Manifest
    added_bytes: int


def back_up(
    source: Source, archive: Archive, began_ms: int, await_saves: Callable[[], None]
) -> Outcome:
    """`await_saves` returns once a running broker has had time to save its groups' offsets.

    Whatever goes wrong, a former backup in the archive stays as it was.
    """
    with archive.writing() as former:
        copy = _Copy(source, archive, former)
        copy.extend_to(source.log_end())
        if source.may_be_running:
            await_saves()
            copy.extend_to(source.log_end())  # so that the last step is short
        view = copy.finish()
        manifest = Manifest(
            BACKUP_VERSION,
            began_ms,
            source.settings,
            view.was_stopped_cleanly,
            view.log_start,
            copy.end,
            max(view.settled_end, former.settled_end if former else 0),
            [piece for piece in copy.pieces if piece.start >= view.log_start],
            {name: archive.add(f"state-{name}", data) for name, data in view.state.items()},
        )
        archive.complete(manifest)
    added = set(manifest.parts) - set(former.parts if former else ())
    return Outcome(manifest, sum(part.size for part in added))


class _Copy:
    """The pieces of log in the archive, which are kept a part of the store's log as that changes.

    A step is done again if retention, a topic's deletion or a cut of the log came in between.
    """

    def __init__(self, source: Source, archive: Archive, former: Manifest | None) -> None:
        self._source = source
        self._archive = archive
        self._settled_end = former.settled_end if former else 0
        self.pieces = list(former.log) if former else []
        self._log_start = source.log_start
        if former and former.log:
            self._check_continues(former)

    @property
    def end(self) -> int:
        return self.pieces[-1].end if self.pieces else self._log_start

    def _check_continues(self, former: Manifest) -> None:
        source, key = self._source, "mappedFileSizeCommitLog"
        if source.settings[key] != former.settings[key]:
            raise self._refusal(f"its {key} is {source.settings[key]}, not {former.settings[key]}")
        if former.log[-1].anchor.start < source.log_start:
            raise self._refusal(
                f"its log begins at offset {source.log_start}, so the backup's last record has "
                "expired and the two cannot be compared"
            )
        if (log_end := source.log_end()) < former.log_end:
            raise self._refusal(f"its log ends at offset {log_end}, before {former.log_end}")
        if not self._drop_what_was_cut():
            raise self._refusal("their logs have nothing in common")

    def _drop_what_was_cut(self) -> bool:
        """Returns whether the store still has any of the pieces' bytes."""
        source = self._source
        while self.pieces and not source.holds(self.pieces[-1].anchor):
            piece = self.pieces.pop()
            if piece.start < source.log_start:  # it has expired, as have all before it
                self.pieces.clear()
            elif (size := min(self._settled_end, piece.end) - piece.start) > 0:
                if source.log.read(piece.start, size) != self._archive.read(piece.part)[:size]:
                    raise self._refusal(f"their logs differ before offset {piece.start + size}")
                return True
        return bool(self.pieces)

    def _refusal(self, cause: str) -> BackupError:
        return BackupError(
            f"the store {self._source.root} does not continue the backup {self._archive.folder}: "
            f"{cause}. The backup is unchanged; back this store up to a new folder"
        )

    def _undisturbed(self, step: Callable[[], _T]) -> _T:
        for _ in range(_ATTEMPTS):
            before = self._source.landmarks()
            self._log_start = before.log_start
            self._drop_what_was_cut()
            # Another member of the set may have older files than the one first backed up.
            if self.pieces and self.pieces[0].start > before.log_start:
                self.pieces.clear()
            result = step()
            if self._source.landmarks() == before:
                return result
        raise BackupError(
            f"files or topics of {self._source.root} were deleted during each of {_ATTEMPTS} "
            "attempts to read it; try again"
        )

    def extend_to(self, log_end: int) -> None:
        source = self._source
        while stretch := self._undisturbed(
            lambda: source.stretch(self.end, log_end) if self.end < log_end else None
        ):
            start, end, data, anchor, damaged_bytes = stretch
            if len(data) < end - start:
                path = source.log.path(source.log.base_of(start))
                raise BackupError(f"{path} is missing or short; see `txrocket store check`")
            part = self._archive.add(f"log-{start:020}", data)
            self.pieces.append(LogPiece(start, end, part, anchor, damaged_bytes))

    def finish(self) -> View:
        def view_and_its_log() -> View:
            view = self._source.view()
            self.extend_to(view.log_end)
            return view

        return self._undisturbed(view_and_its_log)
