"""Finding messages, and one message with its life."""

from collections.abc import Iterable
from typing import Final

import msgspec
from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import InvalidArgument, UndecodableBody
from txrocket._received import ReceivedMessage
from txrocket.console import markup as m
from txrocket.console.visit import Page, Visit
from txrocket.display.text import plain, read_time
from txrocket.hosting.web import HttpError
from txrocket.ops import explain, traces

_SHOWN_BYTES: Final = 256 * 1024
_SHOWN_AS_HEX: Final = 16 * 1024
_MOST_BY_TIME: Final = 5000
_TONES: Final = {"consumed": "good", "dead": "bad", "retrying": "warn", "waiting": "warn"}


async def find(visit: Visit) -> Page:
    form = m.search(
        "/messages",
        "Search",
        m.field("Id or key", "q", visit.text("q"), type="search"),
        m.field("Topic", "topic", visit.text("topic")),
        m.field("From", "from", visit.text("from"), placeholder="10m or 2026-03-01"),
        m.field("Until", "until", visit.text("until")),
    )
    if not (visit.text("q") or visit.text("from")):
        hint = m.empty(
            "Give a message's id or one of its keys, or else a topic and a time to begin at."
        )
        return Page("Messages", [form, t.section(hint, class_="card")])
    found = await _found(visit)
    rows = ([m.topic_link(each.topic), *m.message_cells(each)] for each in m.paged(visit, found))
    listing = m.table(f"Topic|{m.MESSAGE_HEADINGS}", rows, "No such message is stored.")
    return Page(
        "Messages",
        [
            form,
            t.section(
                listing,
                m.pager(visit, None, has_more=len(found) > visit.rows().stop),
                class_="card",
            ),
        ],
    )


async def _found(visit: Visit) -> list[ReceivedMessage]:
    since, until = (
        read_time(text) if (text := visit.text(name)) else None for name in ("from", "until")
    )
    topic = visit.text("topic") or None
    if visit.text("q"):
        return await explain.find_messages(visit.operator, visit.text("q"), topic, since, until)
    if topic is None or since is None:
        raise InvalidArgument("a search by time needs a topic")
    if visit.rows().stop > _MOST_BY_TIME:
        raise InvalidArgument(f"a search shows {_MOST_BY_TIME:,} messages; begin at a later time")
    return await visit.operator.messages_by_time(topic, since, until, limit=visit.rows().stop + 1)


async def show(visit: Visit) -> Page:
    wanted = visit.text("id")
    found = await explain.find_copies(visit.operator, wanted)
    if not found:
        raise HttpError(404, "no such message is stored; it may have expired")
    message = next((copy for copy in found[0] if copy.offset_message_id == wanted), found[0][0])
    life = await explain.explain(visit.operator, found[0])
    steps = await traces.timeline(visit.operator, life)
    facts: dict[str, Flattenable] = {
        "Topic": m.topic_link(life.topic),
        "Tag": plain(message.tag or "–"),
        "Keys": plain(" ".join(message.keys) or "–"),
        "Id": t.code(plain(message.message_id)),
        "Place": f"{message.queue.broker}/{message.queue.id} at {message.queue_offset:,}",
        "Sent": m.moment(message.sent_at),
        "Stored": m.moment(message.stored_at),
    }
    properties: Iterable[list[Flattenable]] = (
        [plain(name), t.td(plain(text), class_="wrapped")]
        for name, text in sorted(message.properties.items())
    )
    fates = (
        [
            m.group_link(f.group),
            m.badge(f.verdict, _TONES.get(f.verdict, "plain")),
            m.number(f.retries),
            t.td(m.prose(f.detail), class_="wrapped"),
        ]
        for f in life.groups
    )
    return Page(
        "Message",
        [
            t.div(
                m.card(
                    "About", t.dl(*([t.dt(name), t.dd(value)] for name, value in facts.items()))
                ),
                m.card("Properties", m.table("Name|Value", properties, "It has none of its own.")),
                class_="pair",
            ),
            m.card("Body", _body(visit, message)),
            m.card(
                ["Timeline ", m.badge(life.state)],
                t.ol(*(t.li(m.moment(s.at), " ", plain(s.what)) for s in steps), class_="timeline"),
            ),
            m.card(
                "Groups",
                m.table("Group|Verdict|>Retries|Detail", fates, "No group has had it yet."),
                *(
                    t.p(m.prose(f"Not known: {doubt}."), class_="quiet")
                    for doubt in life.cannot_know
                ),
            ),
        ],
    )


def _body(visit: Visit, message: ReceivedMessage) -> Flattenable:
    try:
        body = message.body
    except UndecodableBody as error:
        return m.notice(str(error), tone="bad")
    views = {"JSON": _as_json(body), "Text": _as_text(body), "Hex": _as_hex(body)}
    available = [name for name, text in views.items() if text is not None]
    chosen = visit.text("view") if visit.text("view") in available else available[0]
    links = (
        t.a(
            name,
            href=visit.url_with(view=name),
            **({"aria-current": "page"} if name == chosen else {}),
        )
        for name in available
    )
    limit = _SHOWN_AS_HEX if chosen == "Hex" else _SHOWN_BYTES
    size = f"{len(body):,} bytes" + (
        f", of which the first {limit:,} are shown" if len(body) > limit else ""
    )
    shown = "\n".join(map(plain, (views[chosen] or "").replace("\t", "    ").split("\n")))
    return [
        t.nav(*links, class_="tabs", **{"aria-label": "Views of the body"}),
        t.pre(shown, tabindex="0"),
        t.p(size, class_="quiet"),
    ]


def _as_text(body: bytes) -> str | None:
    try:
        return body.decode()[:_SHOWN_BYTES]
    except UnicodeError:
        return None


def _as_json(body: bytes) -> str | None:
    """Only spaces are added, so that a long number or a repeated name shows as it was sent."""
    if len(body) > _SHOWN_BYTES or body.lstrip()[:1] not in (b"{", b"["):
        return None
    try:
        return msgspec.json.format(body).decode()[: 4 * _SHOWN_BYTES]
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _as_hex(body: bytes) -> str:
    lines = []
    for at in range(0, min(len(body), _SHOWN_AS_HEX), 16):
        row = body[at : at + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{at:06x}  {row.hex(' '):47}  {letters}")
    return "\n".join(lines)
