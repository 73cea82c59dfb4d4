"""Timers, delayed messages and open transactions."""

from twisted.web.template import Flattenable

from txrocket._errors import InvalidArgument, NotSupported
from txrocket._received import ReceivedMessage
from txrocket.console import markup as m
from txrocket.console.visit import Page, Redirect, Visit, url
from txrocket.ops import browse, timers
from txrocket.wire.properties import PGROUP


async def show(visit: Visit) -> Page:
    return Page(
        "Waiting",
        [
            m.card("For a time", await _timers(visit)),
            m.card("At a delay level, retries included", await _delayed(visit)),
            m.card("For a transaction's decision", await _transactions(visit)),
        ],
    )


def _cells(message: ReceivedMessage) -> list[Flattenable]:
    return [m.topic_link(message.topic), *m.message_cells(message)]


async def _timers(visit: Visit) -> Flattenable:
    found: list[timers.Timer] = []
    try:
        async for page in timers.pending(visit.operator, None):
            found += page
            if len(found) > visit.rows("timers").stop:
                break
    except NotSupported:
        return m.empty("Apache's 4.x brokers have no timers.")

    def row(timer: timers.Timer) -> list[Flattenable]:
        which = m.hidden(topic=timer.message.topic, id=timer.message.offset_message_id)
        return [
            m.moment(timer.due_at),
            *_cells(timer.message),
            m.change(visit, "/waiting", "Cancel", which, tone="small"),
        ]

    rows = map(row, m.paged(visit, found, "timers"))
    listing = m.table(f"Due|Topic|{m.MESSAGE_HEADINGS}|", rows, "No message waits for a time.")
    return [listing, m.pager(visit, None, "timers", len(found) > visit.rows("timers").stop)]


async def _delayed(visit: Visit) -> Flattenable:
    places = await browse.delayed(visit.operator)
    found = await browse.page_of(visit.operator, places, visit.rows("delayed"))
    rows = ([m.number(message.queue.id + 1), *_cells(message)] for message in found)
    listing = m.table(f">Level|Topic|{m.MESSAGE_HEADINGS}", rows, "No message is delayed.")
    return [listing, m.pager(visit, sum(map(len, places.values())), "delayed")]


async def _transactions(visit: Visit) -> Flattenable:
    answer = await browse.open_transactions(visit.operator, visit.rows("open").stop)
    if answer is None:
        return m.empty("Apache's brokers do not list their open transactions.")
    rows = (
        [m.preview(each._record.properties.get(PGROUP, "")), *_cells(each)]
        for each in m.paged(visit, answer[0], "open")
    )
    listing = m.table(f"Producer group|Topic|{m.MESSAGE_HEADINGS}", rows, "No transaction is open.")
    return [listing, m.pager(visit, answer[1], "open")]


async def cancel(visit: Visit) -> Redirect:
    if not await timers.cancel(visit.operator, visit.text("topic"), visit.text("id")):
        raise InvalidArgument("that message has been delivered or cancelled meanwhile")
    return Redirect(url("waiting", done="cancelled"))
