"""Frames: `i32 length | u8 header encoding | u24 header length | header | body`."""

import struct
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Final

import msgspec

from txrocket.wire.codes import VERSION, ResponseCode
from txrocket.wire.errors import Malformed

MAX_FRAME_BYTES: Final = 16 * 1024 * 1024
MAX_HEADER_BYTES: Final = 4 * 1024 * 1024

RESPONSE: Final = 1
ONEWAY: Final = 2

# A language's position is its number in a binary header.
LANGUAGES: Final = (
    *("JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY"),
    *("OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS"),
)
PREFIX = struct.Struct(">II")
_BINARY_START = struct.Struct(">hBhii")
_I16 = struct.Struct(">h")
_I32 = struct.Struct(">i")
_BINARY_MARK: Final = 1 << 24
_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]


class Command(msgspec.Struct, gc=False):
    """One request or response."""

    code: int
    fields: dict[str, str] = msgspec.field(default_factory=dict, name="extFields")
    body: bytes = b""
    remark: str | None = None
    opaque: _Int32 = 0
    flag: int = 0
    version: int = VERSION
    language: str = "PYTHON"
    binary: bool = False  # a ROCKETMQ header rather than a JSON one


def response(
    body: bytes = b"", code: int = ResponseCode.SUCCESS, remark: str | None = None, **fields: object
) -> Command:
    """A response with `fields` under their wire names; those that are None are left out."""
    return Command(code, field_texts(fields) if fields else {}, body, remark, flag=RESPONSE)


def field_texts(values: dict[str, Any]) -> dict[str, str]:
    """Header fields travel as strings; the Go client drops a frame that holds anything else."""
    return {
        name: ("true" if value else "false") if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def memory_size(command: Command) -> int:
    """Roughly, and never far too low."""
    fields = command.fields
    text_length = sum(map(len, fields)) + sum(map(len, fields.values())) + len(command.remark or "")
    return len(command.body) + text_length + 128 * len(fields) + 256


def encode_frame(command: Command) -> bytes:
    return encode_head(command) + command.body


def encode_head(command: Command) -> bytes:
    """All of the frame that comes before its body."""
    header = _binary_header(command) if command.binary else _json_header(command)
    size = len(header) + len(command.body) + PREFIX.size
    if size > MAX_FRAME_BYTES or len(header) > MAX_HEADER_BYTES:
        raise Malformed(f"a frame of {size} bytes, {len(header)} of them header, is too large")
    mark = len(header) | (_BINARY_MARK if command.binary else 0)
    return PREFIX.pack(size - 4, mark) + header


def encode_notice(code: int, body: bytes) -> bytes:
    """A one-way request that is all body, which must fit in a frame."""
    header = _notice_header(code)
    return PREFIX.pack(len(header) + len(body) + 4, len(header) | _BINARY_MARK) + header + body


@cache
def _notice_header(code: int) -> bytes:
    return _binary_header(Command(code, flag=ONEWAY))


def frame_json(header: bytes) -> bytes:
    """The frame of a ready-made JSON header with no body."""
    return PREFIX.pack(len(header) + 4, len(header)) + header


def bad_prefix(length: int, mark: int) -> Malformed:
    return Malformed(
        f"a frame claims {length} bytes, with a header of {mark & 0xFFFFFF} in encoding "
        f"{mark >> 24}; the limits are {MAX_FRAME_BYTES} and {MAX_HEADER_BYTES}"
    )


read_json_header = msgspec.json.Decoder(Command).decode


class _LooseHeader(msgspec.Struct):
    """What Java's parser lets through, and so what some clients write."""

    code: int
    fields: dict[str, str | int | float | bool | None] | None = msgspec.field(
        default=None, name="extFields"
    )
    remark: str | None = None
    opaque: _Int32 = 0
    flag: int = 0
    version: int = VERSION
    language: str | int | None = None


def _loose_header(header: bytes) -> _LooseHeader:
    """The C++ client writes numbers in every header, and text in whatever encoding it is given."""
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        return msgspec.json.decode(header.decode(errors="replace"), type=_LooseHeader)
    from txrocket.wire import leniency  # late, as few servers ever need it for a header

    try:
        return leniency.decode(header, _LooseHeader)
    except Malformed as error:
        raise Malformed(f"a JSON header does not parse: {error}") from None


def read_loose_json_header(header: bytes) -> Command:
    loose = _loose_header(header)
    language = _language(loose.language) if isinstance(loose.language, int) else loose.language
    return Command(
        code=loose.code,
        fields=field_texts(loose.fields or {}),
        remark=loose.remark,
        opaque=loose.opaque,
        flag=loose.flag,
        version=loose.version,
        language=language or "OTHER",
    )


def _language(number: int) -> str:
    return LANGUAGES[number] if 0 <= number < len(LANGUAGES) else "OTHER"


def read_binary_header(header: bytes) -> Command:
    try:
        code, language, version, opaque, flag = _BINARY_START.unpack_from(header)
        remark, position = _read_text(header, _BINARY_START.size, _I32)
        (fields_length,) = _I32.unpack_from(header, position)
        position += _I32.size
        end = position + fields_length
        fields = {}
        while position < end:
            name, position = _read_text(header, position, _I16)
            fields[name], position = _read_text(header, position, _I32)
    except struct.error:
        raise Malformed("a binary header ends too soon") from None
    if position != end:
        raise Malformed("a binary header's fields do not add up to their stated length")
    return Command(
        code, fields, b"", remark or None, opaque, flag, version, _language(language), binary=True
    )


def _read_text(header: bytes, position: int, length_format: struct.Struct) -> tuple[str, int]:
    start = position + length_format.size
    end = start + length_format.unpack_from(header, position)[0]
    if not start <= end <= len(header):
        raise Malformed("a string runs outside its binary header")
    return header[start:end].decode("utf-8", "replace"), end


def _json_header(command: Command) -> bytes:
    header: dict[str, object] = {
        "code": command.code,
        "extFields": command.fields,
        "flag": command.flag,
        "language": command.language,
        "opaque": command.opaque,
        "version": command.version,
    }
    if command.remark is not None:
        header["remark"] = command.remark
    return msgspec.json.encode(header)


def _binary_header(command: Command) -> bytes:
    language = LANGUAGES.index(command.language if command.language in LANGUAGES else "OTHER")
    fields = binary_fields(command.fields) if command.fields else b""
    start = _BINARY_START.pack(
        command.code, language, command.version, command.opaque, command.flag
    )
    return b"".join((start, _sized(command.remark or "", _I32), _I32.pack(len(fields)), fields))


def binary_fields(fields: dict[str, str]) -> bytes:
    return b"".join([_sized(name, _I16) + _sized(value, _I32) for name, value in fields.items()])


def _sized(text: str, length_format: struct.Struct) -> bytes:
    data = text.encode()
    return length_format.pack(len(data)) + data
