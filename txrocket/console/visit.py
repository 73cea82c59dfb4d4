"""One request to the console, and what a page may answer."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import attrs
from twisted.web.template import Flattenable

from txrocket._errors import InvalidArgument, RocketError, TopicNotFound, TopicUnavailable
from txrocket.console.desk import Desk, Done
from txrocket.console.watch import Figures, Watch
from txrocket.ops.coverage import Coverage
from txrocket.ops.operator import Operator
from txrocket.ops.paging import Position, read_position
from txrocket.ops.snapshot import Snapshot

ROWS_A_PAGE: Final = 50


def url(*path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return (
        "/"
        + "/".join(quote(part, safe="") for part in path)
        + (f"?{urlencode(given)}" if given else "")
    )


def read_path(text: str) -> tuple[str, ...]:
    return tuple(unquote(part) for part in text.split("/") if part)


class FieldError(InvalidArgument):
    def __init__(self, field: str, text: str) -> None:
        super().__init__(text)
        self.field = field


@contextmanager
def about(field: str, topic_field: str | None = None) -> Iterator[None]:
    """Puts the blame for a bad value on a field, and for an unknown topic on another if given."""
    try:
        yield
    except (FieldError, TopicUnavailable):
        raise
    except InvalidArgument as error:
        raise FieldError(field, str(error)) from None
    except TopicNotFound as error:
        if topic_field is None:
            raise
        raise FieldError(topic_field, str(error)) from None


@attrs.define
class Mistake:
    """A form that has failed, to be shown again as it was filled in."""

    method: str
    action: tuple[str, ...]
    error: RocketError
    typed: dict[str, str]
    is_shown: bool = False  # by that form, or else the page's top has to show it

    def show(self) -> RocketError:
        self.is_shown = True
        return self.error


@attrs.define
class Visit:
    operator: Operator
    watch: Watch
    desk: Desk
    path: tuple[str, ...]
    arguments: dict[str, str]
    token: str | None  # that forms carry; None if the console is read-only
    coverage: Coverage = attrs.Factory(Coverage)
    mistake: Mistake | None = None
    seen: Snapshot | None = None  # the one that the page has used
    is_live: bool = False

    async def figures(self) -> Figures:
        figures, _ = await self.watch.snapshot.get(self.coverage)
        self.seen = figures.snapshot
        return figures

    async def snapshot(self) -> Snapshot:
        return (await self.figures()).snapshot

    def text(self, name: str) -> str:
        return self.arguments.get(name, "").strip()

    def number(self, name: str, default: int, least: int = 1, most: int = 10**9) -> int:
        text = self.text(name) or str(default)
        if not (
            text.isascii() and text.isdecimal() and len(text) < 12 and least <= int(text) <= most
        ):
            raise FieldError(name, f"{name} must be a whole number from {least} to {most:,}")
        return int(text)

    def position(self, name: str = "after") -> Position | None:
        return read_position(text) if (text := self.text(name)) else None

    def none(self, text: str) -> str:
        """The sentence that there is no such thing, as far as could be seen."""
        return f"{text}{self.coverage.caveat}."

    def url_with(self, **changes: object) -> str:
        return url(*self.path, **{**self.arguments, "done": None, **changes})

    def origin(self, or_own_path: bool = False) -> "Visit | None":
        """The page on which the user began, which forms and previews pass on as `back`."""
        if back := self.text("back"):
            return self._at(back)
        return attrs.evolve(self, arguments={}) if or_own_path else None

    def back_or(self, other: str) -> str:
        """Always a page of this console, whatever `back` holds."""
        return origin.url_with() if (origin := self.origin()) else other

    def url_showing(self, done: Done) -> str:
        return self._at(done.to).url_with(done=self.desk.results.put(done))

    def _at(self, address: str) -> "Visit":
        path, _, query = address.partition("?")
        return attrs.evolve(self, path=read_path(path), arguments=dict(parse_qsl(query)))


class Page(NamedTuple):
    title: str
    content: Flattenable
    is_retried: bool = False  # a failure, which the browser replaces once the page works


class Download(NamedTuple):
    media_type: bytes
    file_name: str | None
    parts: AsyncIterator[bytes]


Answer = Page | Done | Download
