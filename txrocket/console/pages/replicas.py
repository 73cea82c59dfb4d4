"""Each replica set: its epoch, its last election and its members."""

from twisted.web.template import Flattenable, Tag
from twisted.web.template import tags as t

from txrocket.console.markup import badge, card, empty, live, moment, notice, number, prose, table
from txrocket.console.visit import Page, Visit
from txrocket.ops.replica_sets import Member, ReplicaSet, advice_without_master


async def show(visit: Visit) -> Page:
    sets = sorted((await visit.snapshot()).sets, key=_health)
    content = [*map(_card, sets)] or [empty("No broker is registered with this name server.")]
    return Page("Replicas", live(visit, "replicas", *content))


def _health(found: ReplicaSet) -> tuple[bool, bool]:
    return found.is_serving, not (found.rivals or any(each.row.problem for each in found.members))


def _card(found: ReplicaSet) -> Tag:
    warnings = [f"{at} also runs as master, and is left out of routes." for at in found.rivals]
    warnings += [f"{at} cannot use etcd: {text}." for at, text in found.etcd_problems.items()]
    if found.master is None:
        warnings += [f"There is no master: {found.why_no_master}.", advice_without_master(found)]
    headings = "Address|Role|In sync|>Lag in bytes|>Log end|>Elections seen|Problem"
    return card(
        found.name,
        *(notice(prose(text), tone="bad") for text in warnings),
        t.p(_term(found)),
        table(headings, map(_row, found.members), ""),
    )


def _term(found: ReplicaSet) -> Flattenable:
    view = found.view
    if view is None:
        return ""
    if not view.is_elected:
        return f"Static roles, in epoch {view.epoch}."
    began = [", which began at ", moment(found.elected_at)] if found.elected_at else ""
    counts = f". {found.in_sync_count} in sync; sends need {view.min_in_sync}."
    return [f"Epoch {view.epoch}", began, counts]


def _row(member: Member) -> list[Flattenable]:
    row, status = member.row, member.status
    in_sync = badge("yes", "good") if row.in_sync else badge("no", "warn")
    return [
        row.address,
        badge(row.role, "bad") if row.role == "unreachable" else row.role,
        "–" if row.in_sync is None else in_sync,
        number(row.lag_bytes),
        number(row.log_end),
        number(status.elections_seen if status and status.is_elected else None),
        t.td(prose(row.problem or ""), class_="wrapped"),
    ]
