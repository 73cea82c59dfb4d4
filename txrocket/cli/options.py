"""Values that several commands take."""

from datetime import datetime
from typing import Any

import click

from txrocket._errors import InvalidArgument
from txrocket.display.text import read_time


class Time(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A local time, one with a zone, or a duration from now."""

    name = "time"

    def __init__(self, *words: str, is_future: bool = False) -> None:
        self._words = words
        self._is_future = is_future

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if isinstance(value, datetime) or value in self._words:
            return value
        try:
            return read_time(value.strip(), self._is_future)
        except InvalidArgument as error:
            words = "".join(f", or {word}" for word in self._words)
            raise click.BadParameter(f"{error}{words}") from None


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
