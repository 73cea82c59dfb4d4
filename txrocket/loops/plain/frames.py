"""From a connection's bytes to its frames."""

from typing import Final

import msgspec

from txrocket.wire.frames import (
    MAX_FRAME_BYTES,
    MAX_HEADER_BYTES,
    PREFIX,
    Command,
    bad_prefix,
    read_binary_header,
    read_json_header,
    read_loose_json_header,
)
from txrocket.wire.plain_sends import SEND_KINDS

_JSON_STARTS: Final = tuple(b'{"code":%d,' % code for code in SEND_KINDS)
_BINARY_STARTS: Final = tuple(code.to_bytes(2, "big") for code in SEND_KINDS)


def is_send(data: bytes, start: int) -> bool:
    """Whether the frame at `start` begins as a send does, from any of the usual clients."""
    is_binary = data[start + 4 : start + 5] == b"\1"
    return data.startswith(_BINARY_STARTS if is_binary else _JSON_STARTS, start + 8)


def cut_frames(
    data: bytes, commands: list[Command], start: int = 0, until_send: bool = False
) -> int:
    """Add the whole frames from `start` on, and return where they end.

    With `until_send` it stops before any send but the first frame.
    """
    while frame := read_frame(data, start):
        command, start = frame
        commands.append(command)
        if until_send and is_send(data, start):
            break
    return start


def read_frame(data: bytes, start: int) -> tuple[Command, int] | None:
    """The frame at `start` and its end, if all of it is there."""
    if len(data) - start < 8:
        return None
    length, mark = PREFIX.unpack_from(data, start)
    encoding, header_length = mark >> 24, mark & 0xFFFFFF
    is_sound = header_length <= MAX_HEADER_BYTES and encoding <= 1
    if not (is_sound and header_length + 4 <= length <= MAX_FRAME_BYTES - 4):
        raise bad_prefix(length, mark)
    if (end := start + 4 + length) > len(data):
        return None
    body_start = start + 8 + header_length
    header = data[start + 8 : body_start]
    if encoding:
        command = read_binary_header(header)
    else:
        try:
            command = read_json_header(header)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            command = read_loose_json_header(header)
        command.binary = False
    command.body = data[body_start:end]
    return command, end
