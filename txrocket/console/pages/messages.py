"""Finding messages, and one message with its life."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final

import msgspec
from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import UndecodableBody
from txrocket._received import ReceivedMessage
from txrocket.console import markup as m
from txrocket.console import pagers
from txrocket.console.forms import Form
from txrocket.console.visit import ROWS_A_PAGE, FieldError, Page, Visit, about
from txrocket.display.text import plain, read_time
from txrocket.hosting.web import HttpError
from txrocket.ops import explain, paging, search, traces
from txrocket.runtime.timing import from_epoch_ms

_SHOWN_BYTES: Final = 256 * 1024
_SHOWN_AS_HEX: Final = 16 * 1024
# The worst first.
_TONES: Final = {"dead": "bad", "retrying": "warn", "waiting": "warn", "consumed": "good"}


async def find(visit: Visit) -> Page:
    form, zone = Form(visit, "messages"), m.zone_name()
    finder = form.search(
        "Search",
        form.field("Id or key", "q", visit.text("q"), type="search"),
        form.field("Topic", "topic", visit.text("topic")),
        form.field(f"From ({zone})", "from", visit.text("from"), placeholder="10m or 2026-03-01"),
        form.field(f"Until ({zone})", "until", visit.text("until")),
    )
    if not any(map(visit.text, ("q", "from", "until"))):
        hint = m.empty(
            "Give a message's id or one of its keys, or else a topic and a time to begin at."
        )
        return Page("Messages", [finder, t.section(hint, class_="card")])
    return Page("Messages", [finder, t.section(await _results(visit), class_="card")])


async def _results(visit: Visit) -> Flattenable:
    ends: dict[str, datetime] = {}
    for name in filter(visit.text, ("from", "until")):
        with about(name):
            ends[name] = read_time(visit.text(name))
    with about("until"):
        times_ms = search.span_ms(ends.get("from"), ends.get("until"))
    listing, is_cut_short = await _found(visit, times_ms)
    rows = (
        [m.topic_link(search.first_topic(each)), *m.message_cells(each)]
        for each in listing.messages
    )
    bounds = {"from": times_ms.start, "until": times_ms.stop - 1}
    ends = {name: from_epoch_ms(bounds[name]) for name in ends}
    span = [[f" {name} ", m.moment(at)] for name, at in ends.items()]
    # "10m" would mean a later time on the next page.
    fixed = {name: at.astimezone().isoformat(timespec="milliseconds") for name, at in ends.items()}
    return [
        t.p("Stored", span, ", oldest first.", class_="quiet") if span else "",
        m.notice(f"{search.CUT_SHORT}; Until finds earlier ones.", tone="warn")
        if is_cut_short
        else "",
        m.table(f"Topic|{m.MESSAGE_HEADINGS}", rows, visit.none("No such message is stored")),
        pagers.by_position(visit, listing, "after", **fixed),
    ]


async def _found(visit: Visit, times_ms: range) -> tuple[paging.Listing, bool]:
    """With whether the search was cut short."""
    operator, topic, after = visit.operator, visit.text("topic") or None, visit.position()
    if not (visit.text("q") or topic):
        raise FieldError("topic", "a search by time needs a topic")
    with about("topic", "topic"):
        if topic and not visit.text("q"):
            return await search.by_time(operator, topic, times_ms, after, ROWS_A_PAGE), False
        found = await search.by_id_or_key(operator, visit.text("q"), topic, times_ms)
        if topic and not found.messages:
            await operator.queues(topic)  # which tells if it is misspelt
    entries = [paging.Entry(paging.stored_position(each), each) for each in found.messages]
    listing = paging.page_of(entries, after, ROWS_A_PAGE)
    return listing._replace(total=len(entries)), found.is_cut_short


async def show(visit: Visit) -> Page:
    wanted = visit.text("id")
    found, _ = await search.find_copies(visit.operator, wanted)
    if not found:
        raise HttpError(
            404, f"no such message is stored{visit.coverage.caveat}; it may have expired"
        )
    message = next(
        (copy for copy in found[0] if copy.offset_message_id == wanted.upper()), found[0][0]
    )
    life = await explain.explain(visit.operator, found[0])
    steps = await traces.timeline(visit.operator, life)
    handled_in = {step.group for step in steps if isinstance(step, traces.Handled)}
    for fate in life.groups:
        fate.is_certain |= fate.group in handled_in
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
        [t.td(plain(name), class_="wrapped"), t.td(plain(text), class_="wrapped")]
        for name, text in sorted(message.properties.items())
    )
    fates = (
        [
            m.group_link(f.group),
            m.badge(f.word, _TONES.get(f.word, "plain")),
            m.number(f.retries),
            t.td(m.prose(f.detail), class_="wrapped"),
        ]
        for f in sorted(life.groups, key=lambda fate: [*_TONES, fate.word].index(fate.word))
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
                m.table(
                    "Group|Verdict|>Retries|Detail", fates, visit.none("No group has had it yet")
                ),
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
    limit = _SHOWN_AS_HEX if chosen == "Hex" else _SHOWN_BYTES
    size = f"{len(body):,} bytes" + (
        f", of which the first {limit:,} are shown" if len(body) > limit else ""
    )
    shown = "\n".join(map(plain, (views[chosen] or "").replace("\t", "    ").split("\n")))
    return [
        m.tabs(
            "Views of the body", {name: visit.url_with(view=name) for name in available}, chosen
        ),
        t.pre(shown, tabindex="0", class_="" if chosen == "Hex" else "wrapped"),
        t.p(size, class_="quiet"),
    ]


def _as_text(body: bytes) -> str | None:
    try:
        return body.decode()[:_SHOWN_BYTES]
    except UnicodeError:
        return None


def _as_json(body: bytes) -> str | None:
    """It is not decoded, so that a long number or a repeated name shows as it was sent."""
    if len(body) > _SHOWN_BYTES or body.lstrip()[:1] not in (b"{", b"["):
        return None
    try:
        return m.with_characters(msgspec.json.format(body).decode()[: 4 * _SHOWN_BYTES])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _as_hex(body: bytes) -> str:
    lines = []
    for at in range(0, min(len(body), _SHOWN_AS_HEX), 16):
        row = body[at : at + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{at:06x}  {row.hex(' '):47}  {letters}")
    return "\n".join(lines)
