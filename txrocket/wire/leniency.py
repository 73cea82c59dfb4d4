"""Reads clients' JSON as leniently as Apache's fastjson does, on which some of them rely.

A key may be in any letter case, with `_` or `-` in it, and a flag's may begin with "is". Null
means the default, and numbers, flags and texts pass for each other. Quotes may be single or, on a
key, missing. Comments and spare commas are skipped, and bytes that are not UTF-8 become U+FFFD.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, Final, TypeVar, cast

import msgspec
from msgspec import inspect as kinds

from txrocket.wire import fastjson
from txrocket.wire.errors import Malformed

_T = TypeVar("_T")
_Fitter = Callable[[Any], object]

# Mending is done in Python, and more would hold the reactor up. What is longer must be exact.
MAX_MENDED_BYTES: Final = 256 * 1024
_MAX_REWRITTEN_BYTES: Final = 64 * 1024  # of broken syntax, which takes longer

# An unclosed string or comment matches too, so that nothing is scanned twice.
_TOKEN = re.compile(
    r"""(?P<quote>["'])(?P<text>(?:(?!(?P=quote))[^\\]|\\.?)*)(?P<end>(?P=quote))?"""
    r"|(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"
    r"|(?P<word>[\w$.+-]+)|\S",
    re.DOTALL,
)
_UNLIKE_JSON = re.compile(r'\\x([0-9a-fA-F]{2})|\\.|"', re.DOTALL)
_TRUTHS: Final = {"y": True, "t": True, "n": False, "f": False}
_ABSENT: Final = object()


def decode(data: bytes, shape: type[_T]) -> _T:
    """Exact JSON costs little more than in `fastjson.decode`. Raises Malformed."""
    if len(data) > MAX_MENDED_BYTES:
        return fastjson.decode(data, shape)
    if not _may_hide_a_field(data, shape):
        with suppress(Malformed):
            return fastjson.decode(data, shape)
    try:
        fitted = _fitter_of(cast(Any, shape))(_parse(data))
        return msgspec.convert(None if fitted is _ABSENT else fitted, shape, strict=False)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        raise Malformed(f"the JSON cannot be read: {error}") from None


def respelt(entries: dict[str, _T], shape: type[msgspec.Struct]) -> dict[str, _T]:
    """Those that are fields of `shape`, under their own names."""
    return _respelt(_names_of(cast(Any, shape)), entries)


def _respelt(names: dict[str, str], entries: dict[str, _T]) -> dict[str, _T]:
    """The exact spelling of a key wins over any other."""
    return {
        name: entries.get(name, value)
        for key, value in entries.items()
        if (name := names.get(_folded(key)))
    }


@cache
def _names_of(shape: Any) -> dict[str, str]:
    fields = _kind_of(shape).fields
    return {spelling: field.encode_name for field in fields for spelling in _spellings(field)}


@cache
def _kind_of(shape: Any) -> Any:
    return kinds.type_info(shape)


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _spellings(field: kinds.Field) -> list[str]:
    is_flag = any(isinstance(each, kinds.BoolType) for each in _choices(field.type))
    return [prefix + _folded(field.encode_name) for prefix in ("", "is")[: 1 + is_flag]]


def _choices(kind: kinds.Type) -> tuple[kinds.Type, ...]:
    return kind.types if isinstance(kind, kinds.UnionType) else (kind,)


# Whether exact reading is enough


def _may_hide_a_field(data: bytes, shape: Any) -> bool:
    """Exact reading would skip an optional field that is spelt otherwise, without an error."""
    keys = _optional_keys(shape)
    folded = data.lower().translate(None, b"_-") if keys else b""
    return any(folded.count(loose) > data.count(exact) for loose, exact in keys)


@cache
def _optional_keys(shape: Any) -> set[tuple[bytes, bytes]]:
    return {
        (b'"%s"' % spelling.encode(), b'"%s"' % field.encode_name.encode() if not n else b"\0")
        for field in _all_fields(_kind_of(shape))
        if not field.required
        for n, spelling in enumerate(_spellings(field))
    }


def _all_fields(kind: kinds.Type) -> Iterator[kinds.Field]:
    for each in _choices(kind):
        if isinstance(each, kinds.StructType):
            for field in each.fields:
                yield field
                yield from _all_fields(field.type)
        elif isinstance(each, kinds.ListType):
            yield from _all_fields(each.item_type)
        elif isinstance(each, kinds.DictType):
            yield from _all_fields(each.value_type)


# Mending the syntax


def _parse(data: bytes) -> object:
    text = data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, strict=False)
    except ValueError:
        if len(data) > _MAX_REWRITTEN_BYTES:
            raise
    return json.loads(_standard(text), strict=False)


def _standard(text: str) -> str:
    tokens: list[str] = []
    for match in _TOKEN.finditer(text):
        token, last = match[0], tokens[-1] if tokens else ""
        if match["comment"] or (token == "," and last in (",", "[", "{")):
            continue
        if match["end"]:
            token = f'"{_UNLIKE_JSON.sub(_as_in_json, match["text"])}"'
        elif token in ("]", "}") and last == ",":
            tokens.pop()
        elif token == ":" and last[:1] not in ('"', ""):
            tokens[-1] = f'"{last}"'
        tokens.append(token)
    return " ".join(tokens)


def _as_in_json(match: re.Match[str]) -> str:
    return f"\\u00{match[1]}" if match[1] else {'"': '\\"', "\\'": "'"}.get(match[0], match[0])


# Mending the values


@cache
def _fitter_of(shape: Any) -> _Fitter:
    return _fitter(_kind_of(shape))


def _fitter(kind: kinds.Type) -> _Fitter:
    """Gives a value as `kind` has it, or `_ABSENT`. What it cannot fit is left to be refused."""
    choices: dict[type, Any] = {type(each): each for each in _choices(kind)}
    if listed := choices.get(kinds.ListType):
        fit = _list_fitter(_fitter(listed.item_type))
    elif struct := choices.get(kinds.StructType):
        fitters = {field.encode_name: _fitter(field.type) for field in struct.fields}
        fit = _object_fitter(partial(_respelt, _names_of(struct.cls)), fitters.__getitem__)
    elif table := choices.get(kinds.DictType):
        fit_value = _fitter(table.value_type)
        fit = _object_fitter(lambda its: {_whole(k): its[k] for k in its}, lambda _: fit_value)
    else:
        fit = partial(_fitted_scalar, choices=choices)
    return lambda value: _ABSENT if value is None else fit(value)


def _list_fitter(fit_item: _Fitter) -> _Fitter:
    def fit(value: Any) -> object:
        items = map(fit_item, value if isinstance(value, list) else [value])
        return [item for item in items if item is not _ABSENT]

    return fit


def _object_fitter(
    fit_keys: Callable[[dict[str, Any]], dict[str, Any]], fitter_for: Callable[[str], _Fitter]
) -> _Fitter:
    def fit(value: Any) -> object:
        if not (value and isinstance(value, dict)):
            return value
        pairs = [(key, fitter_for(key)(its)) for key, its in fit_keys(value).items()]
        return {key: its for key, its in pairs if its is not _ABSENT}

    return fit


def _fitted_scalar(value: Any, choices: dict[type, Any]) -> object:
    if isinstance(value, dict | list):
        return value
    if literal := choices.get(kinds.LiteralType):
        return next((its for its in literal.values if its.lower() == str(value).lower()), value)
    if kinds.StrType in choices:
        if isinstance(value, str):
            return _whole(value)
        is_number_wanted = kinds.IntType in choices and type(value) is int
        return value if is_number_wanted else json.dumps(value)
    if value in ("", "null"):
        return _ABSENT
    if kinds.BoolType in choices:
        return _TRUTHS.get(str(value).lower(), value)
    return int(value) if kinds.IntType in choices and isinstance(value, float | bool) else value


def _whole(text: str) -> str:
    """Half of a surrogate pair cannot be stored. Java also writes it as a question mark."""
    return text if text.isascii() else text.encode(errors="replace").decode()
