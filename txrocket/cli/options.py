"""Values that several commands take."""

import re
from datetime import datetime, timedelta, timezone
from typing import Any, Final

import click

_UNIT_S: Final = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION: Final = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(ms|s|min|m|h|d)")
_EARLIEST: Final = datetime(1971, 1, 1, tzinfo=timezone.utc)


def _duration(text: str) -> timedelta | None:
    match = _DURATION.fullmatch(text.strip().lower())
    return timedelta(seconds=float(match[1]) * _UNIT_S[match[2]]) if match else None


class Time(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A local time, one with a zone, or a duration from now."""

    name = "time"

    def __init__(self, *words: str, is_future: bool = False) -> None:
        self._words = words
        self._sign = 1 if is_future else -1

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if isinstance(value, datetime) or value in self._words:
            return value
        try:
            if (
                span := _duration(value.removesuffix(" ago") if self._sign < 0 else value)
            ) is not None:
                return max(datetime.now(timezone.utc) + self._sign * span, _EARLIEST)
            if re.match(r"\d{4}-\d\d-\d\d", value):
                return max(
                    datetime.fromisoformat(re.sub("Z$", "+00:00", value)).astimezone(), _EARLIEST
                )
        except (ValueError, OverflowError):
            pass
        words = "".join(f"{word}, " for word in self._words)
        way = "from now" if self._sign > 0 else "ago"
        raise click.BadParameter(
            f"give {words}a time such as 2026-03-01T08:30, or how long {way}, such as 10m or 2h"
        )


def read_properties(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    if bad := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{bad[0]!r} is not NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


since = click.option("--from", "since", type=Time(), help="Stored at or after this time.")
until = click.option("--until", type=Time(), help="Stored at or before this time.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
rate = click.option(
    "--rate", type=click.FloatRange(0.1), metavar="N", help="At most so many a second."
)
