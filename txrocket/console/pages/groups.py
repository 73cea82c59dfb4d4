"""Groups: the list, one group's lag and members, and moving it."""

from typing import Final

from twisted.web.template import Flattenable
from twisted.web.template import tags as t

from txrocket._values import Queue
from txrocket.client._deferreds import all_of
from txrocket.client.consuming.positions import Place
from txrocket.console import markup as m
from txrocket.console.visit import Page, Redirect, Visit, url
from txrocket.display.text import counted, duration, read_time
from txrocket.hosting.web import HttpError
from txrocket.ops.changes import preview_reset
from txrocket.ops.lag import LagRow
from txrocket.ops.survey import MemberView, member_view
from txrocket.wire.names import RETRY_PREFIX

_TONES: Final = {"caught up": "good", "draining": "good", "growing": "bad", "standing": "warn"}
_MEMBER_PATIENCE_S: Final = 0.5


async def show_all(visit: Visit) -> Page:
    snapshot, wanted = await visit.watch.snapshot.get(), visit.text("q").lower()
    backlogs = {
        n: sum(r.backlog for r in its) for n, its in snapshot.groups.items() if wanted in n.lower()
    }
    names = sorted(backlogs, key=lambda name: -backlogs[name])

    def row(name: str) -> list[Flattenable]:
        readings, online = snapshot.groups[name], snapshot.online.get(name)
        topics = sorted({r.topic for r in readings if not r.topic.startswith(RETRY_PREFIX)})
        oldest_ms = max((reading.oldest_ms for reading in readings), default=0)
        return [
            m.group_link(name),
            m.badge(f"{online.members} online", "good") if online else m.badge("offline"),
            t.td(m.preview(", ".join(topics)), class_="wide"),
            m.number(backlogs[name]),
            t.td(duration(oldest_ms / 1000) if backlogs[name] else "", class_="number"),
            m.number(sum(reading.per_s for reading in readings)),
        ]

    if_empty = "No group matches." if wanted else "No consumer has joined a group yet."
    listing = m.table(
        "Group|Members|Topics|>Backlog|>Oldest|>Out/s", map(row, m.paged(visit, names)), if_empty
    )
    finder = m.search(
        "/groups", "Search", m.field("Name contains", "q", visit.text("q"), type="search")
    )
    return Page(
        "Groups",
        [finder, t.section(m.live("groups", listing, m.pager(visit, len(names))), class_="card")],
    )


async def show(visit: Visit, name: str) -> Page:
    operator, snapshot = visit.operator, await visit.watch.snapshot.get()
    online, lags = await operator.connections(name), []
    if await operator.lag(name):
        await (watcher := visit.watch.lag_of(name)).sample()
        lags = sorted(await watcher.rows(), key=lambda row: row.topic.startswith(RETRY_PREFIX))
    elif online is None and name not in await operator.groups():
        raise HttpError(404, "there is no such group")
    members = online.connection_set if online else []
    asking = (
        operator.briefly(_MEMBER_PATIENCE_S, member_view(operator, name, c.client_id))
        for c in members
    )
    views: list[MemberView] = list(filter(None, await all_of(asking)))
    owners = {queue: view.client_id for view in views for queue in view.queues}
    lag_rows = (_lag_row(row, owners) for row in m.paged(visit, lags))
    member_rows = (
        [t.code(m.preview(c.client_id)), c.client_addr, m.preview(c.kind)]
        for c in m.paged(visit, members, "members")
    )
    subscriptions = sorted((online.subscription_table if online else {}).items())
    subscription_rows = (
        [
            m.topic_link(topic),
            its.expression_type or "TAG",
            t.code(m.preview(its.sub_string or "*")),
        ]
        for topic, its in m.paged(visit, subscriptions, "topics")
    )
    dead = snapshot.dead_letters(name)
    figures = m.live(
        "group",
        m.notice(
            t.a(f"{counted(dead, 'dead letter')}", href=url("dead-letters", name)), tone="warn"
        )
        if dead
        else "",
        m.card(
            "Lag",
            m.table(
                "Topic and queue|>Backlog|>In flight|>Oldest|>In/s|>Out/s|Trend|Owner",
                lag_rows,
                "It has committed nothing yet.",
            ),
            m.pager(visit, len(lags)),
        ),
        t.div(
            m.card(
                "Members",
                m.table("Client|Address|Language", member_rows, "None is online."),
                m.pager(visit, len(members), "members"),
            ),
            m.card(
                "Subscriptions",
                m.table(
                    "Topic|Type|Expression",
                    subscription_rows,
                    "Known only while a member is online.",
                ),
                m.pager(visit, len(subscriptions), "topics"),
            ),
            class_="pair",
        ),
    )
    topics = {row.topic: row.topic for row in lags}
    place = m.field("To: first, last, a time, or how long ago", "to", required="", placeholder="2h")
    form = m.search(
        url("groups", name, "reset"), "Preview", m.choice("Topic", "topic", topics), place
    )
    return Page(name, [figures, m.fold(visit, "Move the group", form) if topics else ""])


def _lag_row(row: LagRow, owners: dict[Queue, str]) -> list[Flattenable]:
    place: Flattenable = t.strong(m.topic_link(row.topic))
    owner = ""
    if row.broker is not None and row.queue_id is not None:
        place = t.td(f"{row.broker}/{row.queue_id}", class_="indented")
        owner = owners.get(Queue(row.topic, row.broker, row.queue_id), "–")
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
        t.code(m.preview(owner)),
    ]


def _place(visit: Visit) -> Place:
    text = visit.text("to")
    return "first" if text == "first" else "last" if text == "last" else read_time(text)


async def preview(visit: Visit, name: str) -> Page:
    topic, place = visit.text("topic"), _place(visit)
    effect = await preview_reset(visit.operator, name, topic, place)
    # As a fixed time, or "2h" would have moved by the time it is confirmed.
    fixed = m.hidden(topic=topic, to=place if isinstance(place, str) else place.isoformat())
    where = f"its {place} message" if isinstance(place, str) else m.moment(place)
    return Page(
        f"Move {name}",
        t.section(
            t.p(
                "In ",
                m.topic_link(topic),
                ", to ",
                "its end" if place == "last" else where,
                ". This will:",
            ),
            t.ul(
                t.li("replay ", t.strong(counted(effect.replayed, "message"))),
                t.li("skip ", t.strong(counted(effect.skipped, "message"))),
                t.li("take back ", t.strong(f"{effect.in_flight:,}"), " in flight")
                if effect.in_flight
                else "",
            ),
            m.change(visit, url("groups", name, "reset"), "Move the group", fixed, tone="danger"),
            t.p(t.a("Back to the group", href=url("groups", name))),
            class_="card",
        ),
    )


async def reset(visit: Visit, name: str) -> Redirect:
    await visit.operator.reset_offsets(name, visit.text("topic"), _place(visit))
    return Redirect(url("groups", name, done="reset"))
