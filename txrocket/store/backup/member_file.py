"""The little that a backup has to know of a store's place in a replica set."""

from pathlib import Path
from typing import Any, Final

from txrocket.runtime.state_file import parse_state
from txrocket.wire import fastjson

MEMBER_FILE: Final = "txrocketMember.json"


def _fields(data: bytes) -> dict[str, Any]:
    return parse_state(Path(MEMBER_FILE), data, dict[str, Any])


def committed_end(data: bytes) -> int | None:
    """As last saved, or None under static roles, where nothing is ever cut."""
    member = _fields(data)
    return member["committedEnd"] if member.get("setId") else None


def as_restored(data: bytes, log_end: int) -> bytes:
    """The state, without its checksum, of a copy that nobody has written to outside its set.

    It keeps its epochs, and joins as a new member even where a file's birth is a reused inode.
    """
    return fastjson.encode(_fields(data) | {"birth": "", "stoppedAt": log_end})
