"""Groups: the list, and one group's lag and members."""

from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace
from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._values import Queue
from txrocket.console import markup as m
from txrocket.console import pagers
from txrocket.console.flow import Flow
from txrocket.console.forms import Form
from txrocket.console.pages import reset
from txrocket.console.visit import Page, Visit, url
from txrocket.display.text import counted, duration
from txrocket.hosting.web import HttpError
from txrocket.ops.lag import LagRow
from txrocket.ops.survey import ask_members
from txrocket.wire.bodies import GroupConnections, is_broadcast
from txrocket.wire.names import RETRY_PREFIX

_TONES: Final = {"caught up": "good", "draining": "good", "growing": "bad", "standing": "warn"}
_MEMBER_PATIENCE_S: Final = 1
_BROADCAST: Final = (
    "This is a broadcast group. Each member keeps its own offsets, so the brokers know no lag."
)


async def show_all(visit: Visit) -> Page:
    (snapshot, flow), wanted = await visit.figures(), visit.text("q").lower()
    backlogs = {name: snapshot.backlog(name) for name in snapshot.groups if wanted in name.lower()}

    def row(name: str) -> list[Flattenable]:
        readings, online = snapshot.groups[name], snapshot.online.get(name)
        topics = sorted({r.topic for r in readings if not r.topic.startswith(RETRY_PREFIX)})
        oldest_ms = max((reading.oldest_ms for reading in readings), default=0)
        broadcasts = snapshot.broadcasts(name)
        return [
            m.group_link(name),
            [
                m.badge(f"{online.members} online", "good") if online else m.badge("offline"),
                [" ", m.badge("broadcast")] if broadcasts else "",
            ],
            m.number(None if broadcasts else backlogs[name]),
            t.td(duration(oldest_ms / 1000) if backlogs[name] else "", class_="number"),
            m.number(flow.out_by_group.get(name)),
            t.td(m.preview(", ".join(topics)), class_="wide"),
        ]

    shown, pager = pagers.by_number(visit, sorted(backlogs, key=lambda name: -backlogs[name]))
    if_empty = visit.none("No group matches" if wanted else "No consumer has joined a group yet")
    listing = m.table("Group|Members|>Backlog|>Oldest|>Out/s|Topics", map(row, shown), if_empty)
    form = Form(visit, "groups")
    finder = form.search("Search", form.field("Name contains", "q", visit.text("q"), type="search"))
    return Page(
        "Groups", [finder, t.section(m.live(visit, "groups", listing, pager), class_="card")]
    )


async def show(visit: Visit, name: str) -> Page:
    operator, (snapshot, flow) = visit.operator, await visit.figures()
    online, lags = await operator.connections(name), []
    if await operator.progress(name):
        await (watcher := visit.watch.lag_of(name)).sample()
        lags = _worst_first(await watcher.rows(), flow)
    elif online is None and name not in await operator.groups():
        raise HttpError(404, f"there is no such group{visit.coverage.caveat}")
    client_ids = (each.client_id for each in (online.connection_set if online else ()))
    views, silent = await ask_members(operator, name, client_ids, _MEMBER_PATIENCE_S)
    owners = {queue: view.client_id for view in views for queue in view.queues}
    shown, pager = pagers.by_number(visit, lags)
    broadcasts = online and is_broadcast(online.message_model)
    lag_table = m.table(
        "Topic and queue|>Backlog|>In flight|>Oldest|>In/s|>Out/s|Trend|Owner",
        (_lag_row(row, owners, silent) for row in shown),
        _BROADCAST if broadcasts else visit.none("It has committed nothing yet"),
    )
    dead = snapshot.dead_letters(name)
    to_dead = t.a(f"{counted(dead, 'dead letter')} not resent", href=url("dead-letters", name))
    figures = m.live(
        visit,
        "group",
        m.notice(
            f"{counted(len(silent), 'member')} gave no answer, and may be frozen.", tone="warn"
        )
        if silent
        else "",
        m.notice(to_dead, tone="warn") if dead else "",
        m.card("Lag", lag_table, pager),
        t.div(_members(visit, online, silent), _subscriptions(visit, online), class_="pair"),
    )
    topics = list(dict.fromkeys(row.topic for row in lags))
    return Page(name, [figures, reset.move_form(visit, name, topics) if topics else ""])


def _worst_first(rows: list[LagRow], flow: Flow) -> list[LagRow]:
    """Each topic's total, with the rates that other pages show, and then its queues."""
    totals = {
        row.topic: replace(
            row,
            in_per_s=flow.into_topic.get(row.topic),
            out_per_s=flow.out_by_reading.get((row.group, row.topic)),
            trend=None,
            drain_s=None,
        )
        for row in rows
        if row.queue_id is None
    }
    for total in totals.values():
        total.find_trend()

    def rank(row: LagRow) -> tuple[object, ...]:
        of_topic = -totals[row.topic].backlog, row.topic.startswith(RETRY_PREFIX), row.topic
        return *of_topic, row.queue_id is not None, -row.backlog

    return sorted([*totals.values(), *(row for row in rows if row.queue_id is not None)], key=rank)


def _lag_row(row: LagRow, owners: dict[Queue, str], silent: list[str]) -> list[Flattenable]:
    place: Flattenable = t.strong(m.topic_link(row.topic))
    owner: Flattenable = ""
    if row.broker is not None and row.queue_id is not None:
        place = t.td(f"{row.broker}/{row.queue_id}", class_="indented")
        if known := owners.get(Queue(row.topic, row.broker, row.queue_id)):
            owner = t.code(m.preview(known))
        elif silent:  # as no member that answers claims it
            suspect = t.code(m.preview(silent[0])) if len(silent) == 1 else "one of several"
            owner = [m.badge("no answer", "bad"), " probably ", suspect]
        else:
            owner = "–"
    trend = (
        m.badge(row.trend, _TONES[row.trend]) if row.trend else t.span("measuring…", class_="quiet")
    )
    return [
        place,
        m.number(row.backlog),
        m.number(row.in_flight),
        t.td(duration(row.oldest_s) if row.oldest_s else "", class_="number"),
        m.number(row.in_per_s),
        m.number(row.out_per_s),
        [trend, f" {duration(row.drain_s)} left" if row.drain_s else ""],
        owner,
    ]


def _members(visit: Visit, online: GroupConnections | None, silent: list[str]) -> Flattenable:
    members = sorted(
        online.connection_set if online else [],
        key=lambda c: (c.client_id not in silent, c.client_id),
    )
    shown, pager = pagers.by_number(visit, members, "members")
    rows: Iterable[list[Flattenable]] = (
        [
            t.td(
                [m.badge("no answer", "bad"), " "] if each.client_id in silent else "",
                t.code(m.preview(each.client_id)),
                class_="wrapped",
            ),
            each.client_addr,
            m.preview(each.kind),
        ]
        for each in shown
    )
    return m.card("Members", m.table("Client|Address|Language", rows, "None is online."), pager)


def _subscriptions(visit: Visit, online: GroupConnections | None) -> Flattenable:
    subscriptions = sorted((online.subscription_table if online else {}).items())
    shown, pager = pagers.by_number(visit, subscriptions, "topics")
    rows: Iterable[list[Flattenable]] = (
        [
            m.topic_link(topic),
            its.expression_type or "TAG",
            t.td(t.code(m.preview(its.sub_string or "*")), class_="wrapped"),
        ]
        for topic, its in shown
    )
    listing = m.table("Topic|Type|Expression", rows, "Known only while a member is online.")
    return m.card("Subscriptions", listing, pager)
