"""JSON as Java's fastjson writes it: a map's keys may be bare integers or whole objects."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from txrocket.wire.errors import Malformed

_T = TypeVar("_T")

# An unclosed string matches too, so that no byte is scanned twice.
_TOKEN = re.compile(
    rb'"(?:[^"\\]+|\\.?)*"?|(?P<number>-?\d+)(?P<is_key>\s*:)?|(?P<open>\{)|(?P<close>\}(?:\s*:)?)',
    re.DOTALL,
)
_MAX_DEPTH = 64

TABLE_START = b'{"offsetTable":{'
# Between two entries of an offsetTable, whose keys are queues or "topic@group".
_BETWEEN_ENTRIES = re.compile(rb'\},(?=\{"brokerName":|"[^"@]{1,255}@)')


def decode(data: bytes, shape: type[_T]) -> _T:
    """Read either dialect. A key that was an object arrives as a string of its JSON."""
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return msgspec.json.decode(_quote_keys(data), type=shape, strict=False)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise Malformed(f"the JSON cannot be read: {error}") from None


def cut_table(data: bytes, size: int) -> Iterator[bytes]:
    """Cut a body with one offsetTable into such bodies of about `size`, to decode one at a time."""
    start, head = 0, b""
    table_end = data.find(b"}}", data.find(TABLE_START[1:])) if TABLE_START[1:] in data else 0
    while between := _BETWEEN_ENTRIES.search(data, start + size, max(table_end, 0)):
        yield head + data[start : between.start()] + b"}}}"
        start, head = between.end(), TABLE_START
    yield head + data[start:]


def encode(value: object) -> bytes:
    """Standard JSON. It is compact because the Go client cuts addresses out of it as text."""
    return msgspec.json.encode(value)


def encode_bare(value: object) -> bytes:
    """Like `encode`, but keys that are not strings are written as they are, without quotes."""
    return encode(_with_bare_keys(value))


def _with_bare_keys(value: Any) -> object:
    if isinstance(value, msgspec.Struct):
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        optional = value.__struct_encode_fields__[::-1][: len(value.__struct_defaults__)]
        omitted = optional if value.__struct_config__.omit_defaults else ()
        return {
            name: _with_bare_keys(item)
            for name, item in fields
            if item is not None
            and item is not msgspec.UNSET
            and not (name in omitted and item in ({}, []))
        }
    if isinstance(value, dict):
        pairs = (encode(key) + b":" + encode_bare(item) for key, item in value.items())
        return msgspec.Raw(b"{" + b",".join(pairs) + b"}")
    if isinstance(value, list):
        return [_with_bare_keys(item) for item in value]
    return value


def _quote_keys(data: bytes) -> bytes:
    standard = bytearray()
    open_objects: list[int] = []
    copied = last_key_end = 0
    for token in _TOKEN.finditer(data):
        standard += data[copied : token.start()]
        copied = token.end()
        if token["is_key"]:
            standard += b'"%s":' % token["number"]
            continue
        if token["open"]:
            open_objects.append(len(standard))
            if len(open_objects) > _MAX_DEPTH:
                raise ValueError(f"objects are nested more than {_MAX_DEPTH} deep")
        elif token["close"] and open_objects:
            start = open_objects.pop()
            if token["close"].endswith(b":"):
                if start < last_key_end:
                    raise ValueError("an object used as a key holds another such key")
                standard[start:] = encode(standard[start:].decode() + "}") + b":"
                last_key_end = len(standard)
                continue
        standard += token[0]
    return bytes(standard + data[copied:])
