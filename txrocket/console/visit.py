"""One request to the console, and what a page may answer."""

from collections.abc import AsyncIterator
from typing import Final, NamedTuple
from urllib.parse import quote, urlencode

import attrs
from twisted.web.template import Flattenable

from txrocket._errors import InvalidArgument
from txrocket.console.watch import Watch
from txrocket.ops.operator import Operator

ROWS_A_PAGE: Final = 50


def url(*path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return (
        "/"
        + "/".join(quote(part, safe="") for part in path)
        + (f"?{urlencode(given)}" if given else "")
    )


@attrs.frozen
class Visit:
    operator: Operator
    watch: Watch
    path: tuple[str, ...]
    arguments: dict[str, str]
    token: str | None  # that forms carry; None if the console is read-only

    def text(self, name: str) -> str:
        return self.arguments.get(name, "").strip()

    def number(self, name: str, default: int, least: int = 1, most: int = 10**9) -> int:
        text = self.text(name) or str(default)
        if not (
            text.isascii() and text.isdecimal() and len(text) < 12 and least <= int(text) <= most
        ):
            raise InvalidArgument(f"{name} must be a whole number from {least} to {most:,}")
        return int(text)

    def rows(self, pager: str = "page") -> range:
        first = (self.number(pager, 1) - 1) * ROWS_A_PAGE
        return range(first, first + ROWS_A_PAGE)

    def url_with(self, **changes: object) -> str:
        return url(*self.path, **{**self.arguments, "done": None, **changes})


class Page(NamedTuple):
    title: str
    content: Flattenable


class Redirect(NamedTuple):
    to: str


class Download(NamedTuple):
    media_type: bytes
    file_name: str | None
    parts: AsyncIterator[bytes]


Answer = Page | Redirect | Download
