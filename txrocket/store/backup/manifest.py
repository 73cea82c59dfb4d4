"""What a backup consists of. Queues and the key index are left out, as they follow from the log."""

from typing import Annotated, Final

import msgspec

from txrocket._errors import RocketError

BACKUP_VERSION: Final = 1

# Both become parts of paths.
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
StateName = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+\.json\Z")]


class BackupError(RocketError):
    """A backup cannot be made or restored. The text names the file or the store."""


class Part(msgspec.Struct, rename="camel", frozen=True):
    """One compressed file of a backup, which never changes once it is written."""

    label: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+\Z")]
    size: int
    sha256: Digest

    @property
    def file_name(self) -> str:
        return f"{self.label}-{self.sha256[:16]}.gz"


class Anchor(msgspec.Struct, rename="camel", frozen=True):
    """A stretch of log from its last record on.

    A record has its own offset, its time and its hosts. So, as between replicas, a log that has
    these bytes is taken to have all before them.
    """

    start: int
    end: int
    sha256: Digest


class LogPiece(msgspec.Struct, rename="camel", frozen=True):
    """A stretch of one file of the commit log."""

    start: int
    end: int
    part: Part
    anchor: Anchor
    damaged_bytes: int


class Manifest(msgspec.Struct, rename="camel", frozen=True):
    version: int
    began_ms: int
    settings: dict[str, str]  # the conf keys that the store's files depend on
    was_stopped_cleanly: bool
    log_start: int
    log_end: int
    # What lies beyond may yet be cut off the store, by an election or a power cut.
    settled_end: int
    log: list[LogPiece]
    state: dict[StateName, Part]

    @property
    def parts(self) -> list[Part]:
        return [*(piece.part for piece in self.log), *self.state.values()]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def damaged_bytes(self) -> int:
        return sum(piece.damaged_bytes for piece in self.log)
