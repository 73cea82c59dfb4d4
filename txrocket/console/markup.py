"""The pieces of pages. They are trees of tags, in which a string can only ever be text."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket._received import ReceivedMessage
from txrocket.console.visit import Visit, url
from txrocket.display.message_json import shown_body
from txrocket.display.text import plain

_PREVIEW_LENGTH: Final = 120
_JSON_ESCAPES: Final = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.1f}" if isinstance(value, float) and 0 < value < 100 else f"{value:,.0f}"


def number(value: float | None) -> Tag:
    return t.td(figure(value), class_="number" if value else "number quiet")


def moment(at: datetime | None) -> Flattenable:
    return t.time(f"{at.astimezone():%Y-%m-%d %H:%M:%S}", datetime=at.isoformat()) if at else "–"


def zone_name() -> str:
    offset = f"{datetime.now().astimezone():%z}"
    return "UTC" if offset == "+0000" else f"UTC{offset[:3]}:{offset[3:5]}"


def badge(text: str, tone: str = "plain") -> Tag:
    return t.span(text, class_=f"badge {tone}")


def notice(*content: Flattenable, tone: str = "plain") -> Tag:
    return t.p(*content, class_=f"notice {tone}", role="alert" if tone == "bad" else "status")


def empty(*content: Flattenable) -> Tag:
    return t.p(*content, class_="empty")


def card(title: Flattenable, *content: Flattenable) -> Tag:
    return t.section(t.h2(title), *content, class_="card")


def live(visit: Visit, name: str, *content: Flattenable) -> Tag:
    """The page's script fetches this part again every few seconds."""
    visit.is_live = True
    return t.div(*content, id=name, class_="live")


def table(headings: str, rows: Iterable[Sequence[Flattenable]], if_empty: Flattenable) -> Tag:
    """`headings` are joined by |, and those over numbers begin with >."""
    body = [t.tr(*map(_cell, row)) for row in rows]
    heads = (
        t.th(name.lstrip(">"), scope="col", class_="number" if name.startswith(">") else "")
        for name in headings.split("|")
    )
    if not body:
        return empty(if_empty)
    return t.div(t.table(t.thead(t.tr(*heads)), t.tbody(*body)), class_="scroll", tabindex="0")


def _cell(content: Flattenable) -> Flattenable:
    return content if isinstance(content, Tag) and content.tagName == "td" else t.td(content)


def tabs(label: str, places: dict[str, str], current: str) -> Tag:
    links = (
        t.a(text, href=to, **({"aria-current": "page"} if text == current else {}))
        for text, to in places.items()
    )
    return t.nav(*links, class_="tabs", **{"aria-label": label})


def name_link(section: str, name: str) -> Tag:
    return t.a(name, href=url(section, name), class_="name", title=name)


def topic_link(topic: str) -> Tag:
    return name_link("topics", topic)


def group_link(group: str) -> Tag:
    return name_link("groups", group)


def prose(text: str) -> list[Flattenable]:
    """What the command line puts in backquotes is shown as code."""
    return [t.code(part) if n % 2 else part for n, part in enumerate(plain(text).split("`"))]


def preview(text: str) -> str:
    return plain(text[:_PREVIEW_LENGTH]) + "…" * (len(text) > _PREVIEW_LENGTH)


def clipped(text: str) -> Tag:
    """A cell that stays narrow, so that it pushes no other out of view."""
    return t.td(preview(text), class_="clipped", title=preview(text))


def with_characters(json_text: str) -> str:
    """JSON with its escapes of letters written out, which means the same."""

    def written_out(match: re.Match[str]) -> str:
        text: str = json.loads(f'"{match[0]}"')
        return text if text.isprintable() and not {'"', "\\"} & set(text) else match[0]

    return _JSON_ESCAPES.sub(written_out, json_text)


MESSAGE_HEADINGS: Final = "Stored|Tag|Keys|Body"


def message_cells(message: ReceivedMessage) -> list[Flattenable]:
    target, body = url("message", id=message.offset_message_id), shown_body(message)
    if body.startswith(("{", "[")):
        body = with_characters(body[: 12 * _PREVIEW_LENGTH + 12])
    return [
        t.a(moment(message.stored_at), href=target),
        clipped(message.tag or ""),
        clipped(" ".join(message.keys)),
        t.td(t.code(preview(body)), class_="wide body"),
    ]
