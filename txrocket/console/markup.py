"""The pieces of pages. They are trees of tags, in which a string can only ever be text."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Final

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket._received import ReceivedMessage
from txrocket.console.visit import ROWS_A_PAGE, Visit, url
from txrocket.display.message_json import shown_body
from txrocket.display.text import plain

_PREVIEW_LENGTH: Final = 120


def number(value: float | None) -> Tag:
    if value is None:
        return t.td("–", class_="number quiet")
    text = f"{value:,.1f}" if isinstance(value, float) and 0 < value < 100 else f"{value:,.0f}"
    return t.td(text, class_="number" if value else "number quiet")


def moment(at: datetime | None) -> Flattenable:
    return t.time(f"{at.astimezone():%Y-%m-%d %H:%M:%S}", datetime=at.isoformat()) if at else "–"


def badge(text: str, tone: str = "plain") -> Tag:
    return t.span(text, class_=f"badge {tone}")


def notice(*content: Flattenable, tone: str = "plain") -> Tag:
    return t.p(*content, class_=f"notice {tone}", role="alert" if tone == "bad" else "status")


def empty(*content: Flattenable) -> Tag:
    return t.p(*content, class_="empty")


def card(title: Flattenable, *content: Flattenable) -> Tag:
    return t.section(t.h2(title), *content, class_="card")


def live(name: str, *content: Flattenable) -> Tag:
    """The page's script fetches this part again every few seconds."""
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


def pager(
    visit: Visit, total: int | None, name: str = "page", has_more: bool = False
) -> Flattenable:
    """Without a total, `has_more` says whether there is a next page."""
    rows, page = visit.rows(name), visit.number(name, 1)
    has_more = has_more or rows.stop < (total or 0)
    if page == 1 and not has_more:
        return ""
    last = min(rows.stop, total or rows.stop)
    return t.nav(
        t.a("← Previous", href=visit.url_with(**{name: page - 1}), rel="prev") if page > 1 else "",
        t.span(f"{rows.start + 1:,}–{last:,}" + (f" of {total:,}" if total else "")),
        t.a("Next →", href=visit.url_with(**{name: page + 1}), rel="next") if has_more else "",
        class_="pager",
        **{"aria-label": "Pages"},
    )


def paged(visit: Visit, items: Sequence[Any], name: str = "page") -> Sequence[Any]:
    first = visit.rows(name).start
    return items[first : first + ROWS_A_PAGE]


def field(label: str, name: str, value: object = "", **attributes: str) -> Tag:
    return t.label(t.span(label), t.input(name=name, value=str(value), **attributes))


def choice(label: str, name: str, options: dict[str, str], chosen: str = "") -> Tag:
    entries = (
        t.option(text, value=v, **({"selected": ""} if v == chosen else {}))
        for v, text in options.items()
    )
    return t.label(t.span(label), t.select(*entries, name=name))


def hidden(**values: str) -> list[Tag]:
    return [t.input(type="hidden", name=name, value=value) for name, value in values.items()]


def search(action: str, button: str, *fields: Flattenable) -> Tag:
    return t.form(*fields, t.button(button), action=action, class_="row")


def change(
    visit: Visit, action: str, button: str, *fields: Flattenable, tone: str = "primary"
) -> Flattenable:
    if visit.token is None:
        return ""
    parts = hidden(token=visit.token), *fields, t.button(button, class_=tone)
    return t.form(*parts, action=action, method="post", class_="row")


def fold(visit: Visit, title: str, *content: Flattenable) -> Flattenable:
    """For forms, which a read-only console leaves out."""
    return t.details(t.summary(title), *content, class_="card") if visit.token else ""


def topic_link(topic: str) -> Tag:
    return t.a(topic, href=url("topics", topic))


def group_link(group: str) -> Tag:
    return t.a(group, href=url("groups", group))


def prose(text: str) -> list[Flattenable]:
    """What the command line puts in backquotes is shown as code."""
    return [t.code(part) if n % 2 else part for n, part in enumerate(plain(text).split("`"))]


def preview(text: str) -> str:
    return plain(text[:_PREVIEW_LENGTH]) + "…" * (len(text) > _PREVIEW_LENGTH)


MESSAGE_HEADINGS: Final = "Stored|Tag|Keys|Body"


def message_cells(message: ReceivedMessage) -> list[Flattenable]:
    target = url("message", id=message.offset_message_id)
    return [
        t.a(moment(message.stored_at), href=target),
        preview(message.tag or ""),
        preview(" ".join(message.keys)),
        t.td(t.code(preview(shown_body(message))), class_="wide"),
    ]
