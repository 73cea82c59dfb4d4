"""The first page: brokers, rates, backlog and the doctor's findings."""

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.charts import chart
from txrocket.console.markup import badge, card, empty, live, number, prose, table
from txrocket.console.visit import Page, Visit
from txrocket.display.text import in_units
from txrocket.ops.overview import BrokerFacts
from txrocket.ops.replica_sets import ReplicaSet
from txrocket.ops.snapshot import Snapshot

_MOST_FINDINGS = 50


async def show(visit: Visit) -> Page:
    snapshot = await visit.watch.snapshot.get()
    times_s, ins, outs, backlogs = zip(*visit.watch.history, strict=True)
    topics = [its for name, its in snapshot.topics.items() if snapshot.is_users(name)]
    held = sum(each.held for its in topics for each in its)
    tiles = [
        ("Topics", len(topics), "/topics"),
        ("Messages held", held, "/topics"),
        ("Groups", len(snapshot.groups), "/groups"),
        ("Dead letters", sum(map(snapshot.dead_letters, snapshot.groups)), "/dead-letters"),
    ]
    brokers = table(
        "Broker|Role|Address|Version|>In/s|>Out/s|Replication|Disk",
        (_broker_row(snapshot, facts) for facts in snapshot.brokers),
        "No broker is registered with this name server.",
    )
    figures = live(
        "figures",
        "" if held or not snapshot.summaries else _first_steps(visit),
        t.div(
            *(t.a(t.strong(f"{n:,}"), name, href=to, class_="card") for name, n, to in tiles),
            class_="tiles",
        ),
        t.div(
            chart("Messages a second", times_s, {"in": ins, "out": outs}),
            chart("Backlog", times_s, {"unread": backlogs}),
            class_="pair",
        ),
        card("Brokers", brokers),
    )
    # The doctor can take seconds on a large cluster, so its part comes by itself.
    waiting = t.div(empty(t.a("Checking…", href="/findings")), id="findings", class_="live")
    return Page("Overview", [figures, card("Doctor", waiting(**{"data-source": "/findings"}))])


def _first_steps(visit: Visit) -> Tag:
    address = visit.operator.name_servers[0]
    return card(
        "Send a first message",
        t.pre(f'txrocket send Greetings "hello" -n {address}'),
        t.p(
            "Or point any RocketMQ client at ",
            t.code(address),
            ", or ",
            t.a("create a topic", href="/topics"),
            " here.",
        ),
    )


def _broker_row(snapshot: Snapshot, facts: BrokerFacts) -> list[Flattenable]:
    row = facts.row
    role = badge("unreachable", "bad") if row.error else (row.role or "").replace("_", " ").lower()
    rates = number(row.in_per_s), number(row.out_per_s)
    return [
        t.strong(row.broker),
        role,
        row.address,
        row.version or "",
        *rates,
        _replication(snapshot, facts),
        _disk(facts),
    ]


def _replication(snapshot: Snapshot, facts: BrokerFacts) -> Flattenable:
    row = facts.row
    if row.rival_masters:
        return t.a(badge("two masters", "bad"), href="/replicas")
    if found := next((s for s in snapshot.sets if s.name == row.broker and s.is_elected), None):
        return t.a(_standing(found, row.address), href="/replicas")
    first, *slaves = (its.row for its in snapshot.brokers if its.row.broker == row.broker)
    if first.id:
        return badge("no master", "bad")
    if row is first:
        return f"{len(slaves)} slave{'s' * (len(slaves) > 1)}" if slaves else "no slave"
    if first.log_end is None or row.log_end is None:
        return ""
    behind = first.log_end - row.log_end
    return f"{in_units(behind)} behind" if behind > 0 else badge("in step", "good")


def _standing(found: ReplicaSet, address: str) -> Flattenable:
    member = next(each for each in found.members if each.reached_at == address)
    if found.master is None or found.view is None:
        return badge("no master", "bad")
    if member is not found.master:
        return badge("in sync", "good") if member.row.in_sync else badge("out of sync", "warn")
    text = f"epoch {found.view.epoch}, {found.in_sync_count} of {len(found.members)} in sync"
    return text if found.is_serving else badge(text, "bad")


def _disk(facts: BrokerFacts) -> Flattenable:
    percent, settings = facts.row.disk_percent, facts.settings
    if percent is None:
        return ""
    if least_free := int(settings.get("diskMinFreeBytes", 0)):
        marks = f"{in_units(int(facts.free_bytes))} free; sends stop at {in_units(least_free)}"
        bounds = {}
    else:
        force, refuse = (
            settings.get("diskSpaceCleanForciblyRatio", "85"),
            settings.get("diskSpaceWarningLevelRatio", "90"),
        )
        marks = f"deletes early at {force} %, sends stop at {refuse} %"
        bounds = {"low": settings.get("diskMaxUsedSpaceRatio", "75"), "high": force, "optimum": "0"}
    meter = Tag("meter")(value=str(percent), max="100", **{"aria-label": "Disk used", **bounds})
    return [meter, f" {percent} %", t.small(marks)]


async def findings(visit: Visit) -> Page:
    found = await visit.watch.findings.get()
    items = (
        t.li(
            badge(f.kind.replace("-", " "), "warn"),
            " ",
            t.strong(f.subject),
            t.p(prose(f.problem)),
            t.p(prose(f.cure), class_="quiet"),
        )
        for f in found[:_MOST_FINDINGS]
    )
    more = empty(prose("`txrocket doctor` lists the rest.")) if len(found) > _MOST_FINDINGS else ""
    content = (
        [t.ul(*items, class_="findings"), more]
        if found
        else empty(badge("healthy", "good"), " Nothing found.")
    )
    return Page("Doctor", live("findings", content))
