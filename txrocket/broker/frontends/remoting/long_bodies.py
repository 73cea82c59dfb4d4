"""Decodes a request's JSON body without holding the reactor up, however long it is."""

from typing import Any, Final, TypeVar

import msgspec
from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.slices import in_slices, next_turn
from txrocket.wire import fastjson, leniency
from txrocket.wire.errors import Malformed

_B = TypeVar("_B", bound=msgspec.Struct)

SHORT_BYTES: Final = leniency.MAX_MENDED_BYTES
ITEMS_A_TURN: Final = 2000
_LEAST_ITEM_BYTES: Final = 8


def decode_short(data: bytes, shape: type[_B]) -> _B:
    """For a body that has no reason to be long."""
    if len(data) > SHORT_BYTES:
        raise Malformed(f"the body has {len(data)} bytes, and the most is {SHORT_BYTES}")
    return leniency.decode(data, shape)


async def decode_in_slices(clock: IReactorTime, data: bytes, shape: type[_B]) -> _B:
    """As `leniency.decode`, but the syntax of a long body has to be standard."""
    # Millions of tiny items are no list of ours, and would take much memory to cut apart.
    if len(data) <= SHORT_BYTES or data.count(b",") * _LEAST_ITEM_BYTES > len(data):
        return leniency.decode(data, shape)
    texts = leniency.respelt(_cut(data, dict[str, msgspec.Raw]), shape)
    lists: dict[str, list[object]] = {}
    for field in msgspec.structs.fields(shape):
        if bytes(memoryview(texts.get(field.encode_name, b""))[:1]) == b"[":
            await next_turn(clock)
            items = _cut(texts[field.encode_name], list[msgspec.Raw])
            texts[field.encode_name], lists[field.name] = msgspec.Raw(b"[]"), []
            async for part in in_slices(clock, items, ITEMS_A_TURN):
                lists[field.name] += _decode_items(part, field.type)
    return msgspec.structs.replace(leniency.decode(fastjson.encode(texts), shape), **lists)


def _decode_items(items: list[msgspec.Raw], shape: Any) -> list[object]:
    """In pieces that are short enough to be read leniently."""
    data, half = fastjson.encode(items), len(items) // 2
    if len(data) <= SHORT_BYTES or not half:
        return leniency.decode(data, shape) or []
    return _decode_items(items[:half], shape) + _decode_items(items[half:], shape)


def _cut(data: bytes | msgspec.Raw, shape: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise Malformed(f"the JSON cannot be read: {error}") from None
