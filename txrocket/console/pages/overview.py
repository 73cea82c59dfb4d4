"""The first page: brokers, rates, backlog and the doctor's findings."""

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.charts import chart
from txrocket.console.desk import Done
from txrocket.console.flow import Flow
from txrocket.console.forms import Form, hidden
from txrocket.console.markup import badge, card, empty, live, moment, number, prose, table
from txrocket.console.visit import Page, Visit, url
from txrocket.display.text import counted, duration, in_units
from txrocket.ops import changes
from txrocket.ops.overview import BrokerFacts
from txrocket.ops.replica_sets import ReplicaSet
from txrocket.ops.snapshot import Snapshot
from txrocket.wire.names import MASTER_ID

_MOST_FINDINGS = 50


async def show(visit: Visit) -> Page:
    snapshot, flow = await visit.figures()
    times_s, ins, outs, backlogs = zip(*visit.watch.history, strict=True)
    topics = [its for name, its in snapshot.topics.items() if snapshot.is_users(name)]
    held = sum(each.held for its in topics for each in its)
    tiles = [
        ("Topics", len(topics), "/topics"),
        ("Messages held", held, "/topics"),
        ("Groups", len(snapshot.groups), "/groups"),
        (
            "Dead letters not resent",
            sum(map(snapshot.dead_letters, snapshot.with_dead_letters)),
            "/dead-letters",
        ),
    ]
    brokers = table(
        "Broker|Role|Address|Version|>In/s|>Out/s|Replication|Disk",
        (_broker_row(visit, snapshot, flow, facts) for facts in _worst_first(snapshot.brokers)),
        "No broker is registered with this name server.",
    )
    name_servers = (
        [" ", t.code(address), " ", badge("unreachable", "bad") if problem else badge("up", "good")]
        for address, problem in visit.coverage.name_servers.items()
    )
    figures = live(
        visit,
        "figures",
        "" if held or visit.coverage.unasked or not snapshot.summaries else _first_steps(visit),
        t.div(
            *(t.a(t.strong(f"{n:,}"), name, href=to, class_="card") for name, n, to in tiles),
            class_="tiles",
        ),
        t.div(
            chart("Messages a second", times_s, {"in": ins, "out": outs}),
            chart("Backlog", times_s, {"unread": backlogs}),
            class_="pair",
        ),
        card("Brokers", brokers, t.p("Name servers:", *name_servers, class_="quiet")),
    )
    # The doctor can take seconds on a large cluster, so its part comes by itself.
    waiting = t.div(empty(t.a("Checking…", href="/findings")), id="findings", class_="live")
    return Page(
        "Overview", [figures, card("Doctor", waiting(**{"data-source": url("findings", back="/")}))]
    )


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


def _worst_first(brokers: list[BrokerFacts]) -> list[BrokerFacts]:
    """The members of one name stay together."""
    ailing = {facts.row.broker for facts in brokers if facts.row.error or facts.row.rival_masters}
    return sorted(brokers, key=lambda facts: facts.row.broker not in ailing)


def _broker_row(
    visit: Visit, snapshot: Snapshot, flow: Flow, facts: BrokerFacts
) -> list[Flattenable]:
    row, role = facts.row, (facts.row.role or "").replace("_", " ").lower()
    state = badge("missing" if row.missing_since else "unreachable", "bad") if row.error else role
    is_master = row.id == MASTER_ID and not row.error
    rates = (
        by.get(row.broker) if is_master else None for by in (flow.into_broker, flow.out_of_broker)
    )
    return [
        t.strong(row.broker, class_="name"),
        state,
        row.address,
        row.version or "",
        *map(number, rates),
        ["since ", moment(row.missing_since)]
        if row.missing_since
        else _replication(snapshot, facts),
        Form(visit, "brokers").change("Forget", hidden(name=row.broker), tone="small")
        if row.missing_since
        else _disk(facts),
    ]


def _replication(snapshot: Snapshot, facts: BrokerFacts) -> Flattenable:
    row = facts.row
    if row.rival_masters:
        return t.a(badge("two masters", "bad"), href="/replicas")
    if found := next((s for s in snapshot.sets if s.name == row.broker and s.is_elected), None):
        return t.a(_standing(found, row.address), href="/replicas")
    rows = (its.row for its in snapshot.brokers if its.row.broker == row.broker)
    first, *slaves = (each for each in rows if not each.missing_since)
    if first.id:
        return badge("no master", "bad")
    if row is first:
        return counted(len(slaves), "slave") if slaves else "no slave"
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


async def findings(visit: Visit) -> Page | Done:
    if visit.text("fresh"):
        visit.watch.findings.forget()
        return Done("The doctor has looked again.", visit.back_or("/findings"), "plain")
    found, at_s = await visit.watch.findings.get(visit.coverage)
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
    again = t.a("Check again", href=url("findings", fresh=1, back=visit.text("back")))
    age = t.p(f"Checked {duration(visit.operator.now_s - at_s)} ago. ", again, class_="quiet")
    return Page("Doctor", live(visit, "findings", content, age))


async def forget(visit: Visit) -> Done:
    await changes.forget_broker(visit.operator, name := visit.text("name"))
    return Done(f"Forgot {name}. It is listed again if it comes back.", visit.back_or("/"))
