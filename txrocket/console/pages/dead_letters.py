"""Dead letters: which groups have them, and resending or exporting a group's."""

from collections.abc import AsyncIterator

from twisted.web.template import tags as t

from txrocket._errors import InvalidArgument
from txrocket.console import markup as m
from txrocket.console.visit import Download, Page, Redirect, Visit, url
from txrocket.display.message_json import as_json
from txrocket.display.text import json_line
from txrocket.ops.dead_letters import DeadLetters
from txrocket.wire.names import DEAD_LETTER_PREFIX


async def show_all(visit: Visit) -> Page:
    snapshot = await visit.watch.snapshot.get()
    held = {
        name.removeprefix(DEAD_LETTER_PREFIX): sum(each.held for each in its)
        for name, its in snapshot.topics.items()
        if name.startswith(DEAD_LETTER_PREFIX)
    }
    rows = (
        [
            t.a(group, href=url("dead-letters", group)),
            m.number(snapshot.dead_letters(group)),
            m.number(held[group]),
        ]
        for group in m.paged(visit, list(held))
    )
    listing = m.table("Group|>Not resent|>Held", rows, "No group has given up on a message.")
    return Page(
        "Dead letters", t.section(m.live("dead", listing, m.pager(visit, len(held))), class_="card")
    )


async def show(visit: Visit, group: str) -> Page:
    dead, with_resent = DeadLetters(visit.operator, group), bool(visit.text("all"))
    total, action = await dead.find(with_resent), url("dead-letters", group, "resend")
    rows = (
        [
            m.topic_link(message.topic),
            *m.message_cells(message),
            t.td(m.preview(message.failure or ""), class_="wide"),
            m.change(visit, action, "Resend", m.hidden(id=message.offset_message_id), tone="small"),
        ]
        for message in await dead.page(visit.rows())
    )
    listing = m.table(f"Topic|{m.MESSAGE_HEADINGS}|Failure|", rows, "There are none.")
    views = {"Not resent": None, "All": 1}
    links = (
        t.a(
            text,
            href=url("dead-letters", group, all=value),
            **({"aria-current": "page"} if bool(value) == with_resent else {}),
        )
        for text, value in views.items()
    )
    tools = t.div(
        m.change(visit, action, f"Resend all {total:,}", m.hidden(all="1"))
        if total and not with_resent
        else "",
        t.a(
            "Export as JSON Lines", href=url("dead-letters", group, "export", all=visit.text("all"))
        )
        if total
        else "",
        t.a("To the group", href=url("groups", group)),
        class_="row",
    )
    tabs = t.nav(*links, class_="tabs", **{"aria-label": "Which dead letters"})
    return Page(
        f"Dead letters of {group}",
        [tabs, t.section(listing, m.pager(visit, total), class_="card"), tools],
    )


async def export(visit: Visit, group: str) -> Download:
    await (dead := DeadLetters(visit.operator, group)).find(bool(visit.text("all")))

    async def lines() -> AsyncIterator[bytes]:
        async for page in dead.pages():
            yield "".join(f"{json_line(as_json(message))}\n" for message in page).encode()

    return Download(b"application/jsonl", f"dead-letters-{group}.jsonl", lines())


async def resend(visit: Visit, group: str) -> Redirect:
    dead = DeadLetters(visit.operator, group)
    if visit.text("all"):
        await dead.find()
        await dead.resend_all(lambda _: None)
    elif message := await dead.by_offset_id(visit.text("id")):
        await dead.resend([message])
    else:
        raise InvalidArgument("the group has no such dead letter")
    return Redirect(url("dead-letters", group, done="resent"))
