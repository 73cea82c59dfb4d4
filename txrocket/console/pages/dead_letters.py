"""Dead letters: which groups have them, and resending or exporting a group's."""

from collections.abc import AsyncIterator

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import InvalidArgument
from txrocket._received import ReceivedMessage
from txrocket.console import markup as m
from txrocket.console import pagers
from txrocket.console.desk import Done
from txrocket.console.forms import Form, confirmation, hidden
from txrocket.console.visit import ROWS_A_PAGE, Download, Page, Visit, url
from txrocket.display.message_json import as_json
from txrocket.display.text import counted, json_line
from txrocket.ops.dead_letters import DeadLetters
from txrocket.wire.names import DEAD_LETTER_PREFIX


async def show_all(visit: Visit) -> Page:
    snapshot = await visit.snapshot()
    groups = sorted(snapshot.with_dead_letters, key=lambda group: -snapshot.dead_letters(group))
    shown, pager = pagers.by_number(visit, groups)
    rows = (
        [
            m.name_link("dead-letters", group),
            m.number(snapshot.dead_letters(group)),
            m.number(sum(each.held for each in snapshot.topics[DEAD_LETTER_PREFIX + group])),
        ]
        for group in shown
    )
    listing = m.table(
        "Group|>Not resent|>All", rows, visit.none("No group has given up on a message")
    )
    return Page("Dead letters", t.section(m.live(visit, "dead", listing, pager), class_="card"))


async def show(visit: Visit, group: str) -> Page:
    dead, with_resent = DeadLetters(visit.operator, group), bool(visit.text("all"))
    total, form = await dead.find(with_resent), Form(visit, "dead-letters", group, "resend")
    listing = await dead.listing(visit.position(), ROWS_A_PAGE)

    def row(letter: ReceivedMessage) -> list[Flattenable]:
        is_resent = dead.is_resent(letter)
        which = hidden(id=letter.offset_message_id, unless_resent="" if is_resent else "1")
        return [
            m.topic_link(letter.topic),
            *m.message_cells(letter),
            m.clipped(letter.failure or ""),
            form.change("Resend again" if is_resent else "Resend", which, tone="small"),
        ]

    headings = f"Topic|{m.MESSAGE_HEADINGS}|Failure|"
    table = m.table(headings, map(row, listing.messages), visit.none("There are none"))
    to_preview = Form(visit, "dead-letters", group, "resend").search(
        f"Resend all {total:,}", hidden(back=visit.url_with(after=None))
    )
    to_export = url("dead-letters", group, "export", all=visit.text("all"))
    tools = t.div(
        to_preview if total and visit.token and not with_resent else "",
        t.a("Export as JSON Lines", href=to_export) if total else "",
        t.a("To the group", href=url("groups", group)),
        class_="row",
    )
    views = {"Not resent": url("dead-letters", group), "All": url("dead-letters", group, all=1)}
    tabs = m.tabs("Which dead letters", views, "All" if with_resent else "Not resent")
    return Page(
        f"Dead letters of {group}",
        [tabs, t.section(table, pagers.by_position(visit, listing), class_="card"), tools],
    )


async def export(visit: Visit, group: str) -> Download:
    await (dead := DeadLetters(visit.operator, group)).find(bool(visit.text("all")))

    async def lines() -> AsyncIterator[bytes]:
        async for page in dead.pages():
            yield "".join(f"{json_line(as_json(message))}\n" for message in page).encode()

    lacking = "".join(f"-without-{name}" for name in visit.coverage.unasked)
    return Download(b"application/jsonl", f"dead-letters-{group}{lacking}.jsonl", lines())


async def preview(visit: Visit, group: str) -> Page | Done:
    dead, back = DeadLetters(visit.operator, group), visit.back_or(url("dead-letters", group))
    await dead.require_group()
    if not (count := await dead.find()):
        return Done(visit.none("There is nothing to resend"), back, "plain")
    question = t.p(
        "Give ",
        t.strong(counted(count, "dead letter")),
        " to group ",
        m.group_link(group),
        " again? No other group gets them, and their retries begin anew.",
    )
    form, plan = Form(visit, "dead-letters", group, "resend"), visit.desk.plans.put(dead)
    page = confirmation(form, question, f"Resend {count:,}", back, all="1", plan=plan)
    return Page(f"Resend to {group}", page)


async def resend(visit: Visit, group: str) -> Done:
    if key := visit.text("plan"):
        dead = visit.desk.plan(key, DeadLetters)
    else:
        await (dead := DeadLetters(visit.operator, group)).find()
    if visit.text("all"):
        count = await dead.resend_all(lambda _: None)
    elif (letter := await dead.by_offset_id(visit.text("id"))) is None:
        raise InvalidArgument(f"the group has no such dead letter{visit.coverage.caveat}")
    elif count := int(not (visit.text("unless_resent") and dead.is_resent(letter))):
        await dead.resend([letter])
    text = dead.sentence(count) + ("" if count else " There was none that had not been resent.")
    return Done(text, visit.back_or(url("dead-letters", group)), "good" if count else "plain")
