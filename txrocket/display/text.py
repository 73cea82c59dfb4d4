"""Text for people, on a terminal or a page, and the times that they type."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Final

import msgspec

from txrocket._errors import InvalidArgument

# Control codes, what turns text around or breaks its line, and bytes that were no text.
_UNSAFE: Final = re.compile(
    "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_UNIT_S: Final = {"d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1, "ms": 0.001}
_DURATION: Final = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(ms|s|min|m|h|d)")
_EARLIEST: Final = datetime(1971, 1, 1, tzinfo=timezone.utc)


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def json_line(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return _UNSAFE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def duration(seconds: float) -> str:
    unit = next((unit for unit in ("d", "h", "min") if seconds >= 2 * _UNIT_S[unit]), "s")
    return f"{seconds / _UNIT_S[unit]:.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def in_units(size: int) -> str:
    """As Apache writes sizes in its runtime table."""
    power = min(max(size.bit_length() - 1, 0) // 10, 6)
    return f"{size / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{size} B"


def read_time(text: str, is_future: bool = False) -> datetime:
    """A local time, one with a zone, or how long ago or from now."""
    with suppress(ValueError, OverflowError):
        if span := _DURATION.fullmatch(
            text.lower() if is_future else text.lower().removesuffix(" ago")
        ):
            seconds = float(span[1]) * _UNIT_S[span[2]] * (1 if is_future else -1)
            return max(datetime.now(timezone.utc) + timedelta(seconds=seconds), _EARLIEST)
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return max(datetime.fromisoformat(re.sub("Z$", "+00:00", text)).astimezone(), _EARLIEST)
    way = "from now" if is_future else "ago"
    raise InvalidArgument(
        f"give a time such as 2026-03-01T08:30, or how long {way}, such as 10m or 2h"
    )
