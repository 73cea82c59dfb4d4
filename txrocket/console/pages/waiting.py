"""Timers, delayed messages and open transactions."""

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._errors import InvalidArgument
from txrocket._received import ReceivedMessage
from txrocket.console import markup as m
from txrocket.console import pagers
from txrocket.console.desk import Done
from txrocket.console.forms import Form, confirmation
from txrocket.console.visit import ROWS_A_PAGE, Page, Visit, about, url
from txrocket.display.text import listed
from txrocket.ops import timers, waiting
from txrocket.ops.paging import Entry, Listing, Position
from txrocket.ops.waiting import Wanted
from txrocket.wire.properties import PGROUP

_HEADINGS = f"Topic|{m.MESSAGE_HEADINGS}"


async def show(visit: Visit) -> Page:
    wanted, form = (
        Wanted(visit.text("topic") or None, visit.text("q") or None),
        Form(visit, "waiting", method="GET"),
    )
    if wanted.topic:
        with about("topic"):
            visit.operator.checked(wanted.topic)
    finder = form.search(
        "Search",
        form.field("Id or key", "q", visit.text("q"), type="search"),
        form.field("Topic", "topic", visit.text("topic")),
    )
    masterless = listed(visit.coverage.with_slaves_only)
    lack = f"Only a master lists timers and transactions, so those of {masterless} are left out."
    return Page(
        "Waiting",
        [
            m.notice(lack, tone="warn") if masterless else "",
            finder,
            m.card("For a time", await _timers(visit, wanted)),
            m.card("At a delay level, retries included", await _delayed(visit, wanted)),
            m.card("For a transaction's decision", await _transactions(visit, wanted)),
        ],
    )


def _cells(message: ReceivedMessage) -> list[Flattenable]:
    return [m.topic_link(message.topic), *m.message_cells(message)]


def _due(position: Position) -> Flattenable:
    return t.td(m.moment(position.at), **{"data-label": "Due"})  # for screens without headings


def _none(visit: Visit, wanted: Wanted, listing: Listing, text: str) -> str:
    if listing.next:
        return "None among those that were looked at."
    return visit.none(text if wanted.is_all else "None matches")


async def _timers(visit: Visit, wanted: Wanted) -> Flattenable:
    after = visit.position("timers_after")
    listing, others = await waiting.timers(visit.operator, wanted, after, ROWS_A_PAGE)

    def row(timer: Entry) -> list[Flattenable]:
        target = url("waiting", timer.message.offset_message_id, back=visit.url_with())
        cancel = t.a("Cancel…", href=target) if visit.token else ""
        return [_due(timer.position), *_cells(timer.message), cancel]

    if_empty = _none(visit, wanted, listing, "No message waits for a time")
    remark = (
        f"None can be listed from {listed(others)}. Apache's 4.x brokers have no timers; for those "
        "of an earlier txrocket, use `txrocket timers list`."
    )
    return [
        m.empty(m.prose(remark)) if others else "",
        m.table(f"Due|{_HEADINGS}|", map(row, listing.entries), "" if others else if_empty),
        pagers.by_position(visit, listing, "timers_after"),
    ]


async def _delayed(visit: Visit, wanted: Wanted) -> Flattenable:
    after = visit.position("delayed_after")
    listing = await waiting.delayed(visit.operator, wanted, after, ROWS_A_PAGE)
    rows = (
        [
            _due(position),
            m.number(message.queue.id + 1)(**{"data-label": "Level"}),
            *_cells(message),
        ]
        for position, message in listing.entries
    )
    table = m.table(
        f"Due|>Level|{_HEADINGS}", rows, _none(visit, wanted, listing, "No message is delayed")
    )
    return [table, pagers.by_position(visit, listing, "delayed_after")]


async def _transactions(visit: Visit, wanted: Wanted) -> Flattenable:
    after = visit.position("open_after")
    listing, unlisted_count, others = await waiting.open_transactions(
        visit.operator, wanted, after, ROWS_A_PAGE
    )
    rows = (
        [m.clipped(each._record.properties.get(PGROUP, "")), *_cells(each)]
        for each in listing.messages
    )
    if_empty = _none(visit, wanted, listing, "No transaction is open")
    unsupported = f"None can be listed from {listed(others)}, as Apache's brokers do not tell."
    unlisted = f"A broker lists only its oldest, so {unlisted_count:,} are left out."
    return [
        m.empty(unsupported) if others else "",
        m.notice(unlisted, tone="warn") if unlisted_count else "",
        m.table(f"Producer group|{_HEADINGS}", rows, "" if others else if_empty),
        pagers.by_position(visit, listing, "open_after"),
    ]


async def preview_cancel(visit: Visit, offset_id: str) -> Page | Done:
    listing, _ = await waiting.timers(visit.operator, Wanted(None, offset_id), None, 1)
    back = visit.back_or(url("waiting"))
    if not listing.entries:
        return Done(visit.none("That message waits no longer"), back, "plain")
    [(position, message)] = listing.entries
    question = [
        t.p("Cancel this message for good? It will never be delivered."),
        m.table(f"Due|{_HEADINGS}", [[_due(position), *_cells(message)]], ""),
    ]
    which = {"topic": message.topic, "id": message.offset_message_id}
    form = Form(visit, "waiting")
    return Page("Cancel a timer", confirmation(form, question, "Cancel the message", back, **which))


async def cancel(visit: Visit) -> Done:
    if not await timers.cancel(visit.operator, visit.text("topic"), visit.text("id")):
        raise InvalidArgument(
            "nothing was cancelled, as that message has been delivered or cancelled meanwhile"
        )
    return Done(f"Cancelled 1 message for {visit.text('topic')}.", visit.back_or(url("waiting")))
