"""The brokers of each name as one set, from what each of them says."""

from datetime import datetime
from typing import Final, Literal

import msgspec

from txrocket.client._deferreds import all_of
from txrocket.ops import overview
from txrocket.ops.operator import Operator
from txrocket.ops.overview import UNLISTED_PATIENCE_S, BrokerFacts, BrokerRow
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire.names import MASTER_ID
from txrocket.wire.replica_status import ReplicaStatus

PATIENCE_S: Final = 2


class MemberRow(msgspec.Struct):
    """What nobody can tell is None."""

    address: str
    role: Literal["master", "replica", "unreachable"]
    in_sync: bool | None = None
    lag_bytes: int | None = None
    log_end: int | None = None
    problem: str | None = None


class Member(msgspec.Struct):
    row: MemberRow
    reached_at: str  # `txrocket up` may list it under another address than its own
    is_registered: bool
    status: ReplicaStatus | None


class ReplicaSet(msgspec.Struct):
    cluster: str
    name: str
    members: list[Member]
    rivals: list[str]  # live masters that the name server passes over
    master: Member | None = None
    view: ReplicaStatus | None = None  # the master's, or else the newest

    @property
    def statuses(self) -> list[ReplicaStatus]:
        return [member.status for member in self.members if member.status]

    @property
    def is_elected(self) -> bool:
        return self.view is not None and self.view.is_elected

    @property
    def is_serving(self) -> bool:
        """Of a master that cannot say, only that it answers."""
        master = self.master
        if master is None or master.row.role == "unreachable":
            return False
        return master.status is None or master.status.is_serving

    @property
    def elected_at(self) -> datetime | None:
        began_ms = self.view.epoch_began_ms if self.view else 0
        return from_epoch_ms(began_ms) if began_ms else None

    @property
    def in_sync_count(self) -> int:
        """Of those that answer, as a dead member stays listed while too few would be left."""
        return sum(bool(m.row.in_sync) and m.row.role != "unreachable" for m in self.members)

    @property
    def etcd_problems(self) -> dict[str, str]:
        """By the address of the member that has it."""
        return {s.address: s.elector_complaint for s in self.statuses if s.elector_complaint}

    @property
    def fittest(self) -> Member | None:
        """The member that has the most of what was committed."""
        ranked = [
            ((status.log_epoch, status.log_end, member is self.master, status.is_in_sync), member)
            for member in self.members
            if (status := member.status)
        ]
        return max(ranked, key=lambda item: item[0])[1] if ranked else None

    @property
    def why_no_master(self) -> str | None:
        if self.master:
            return None
        if not self.statuses:
            return "no master is registered"
        if not self.is_elected:
            return "its roles are static, and only slaves are up"
        fittest = self.fittest
        return (fittest and fittest.row.problem) or "an election is under way"


async def read_sets(operator: Operator) -> list[ReplicaSet]:
    """No member, however silent, keeps this for more than a few seconds."""
    return await sets_of(operator, await overview.brokers(operator, PATIENCE_S))


async def sets_of(operator: Operator, brokers: list[BrokerFacts]) -> list[ReplicaSet]:
    """It also asks the members that are not registered, but that another member knows of."""
    by_name: dict[str, list[BrokerFacts]] = {}
    for facts in brokers:
        by_name.setdefault(facts.row.broker, []).append(facts)
    return await all_of(_read_set(operator, its) for its in by_name.values())


async def _read_set(operator: Operator, brokers: list[BrokerFacts]) -> ReplicaSet:
    first = brokers[0].row
    registered = [facts for facts in brokers if not facts.row.missing_since]
    members = [_member(facts, True) for facts in registered]
    known = {address for member in members for address in (member.row.address, member.reached_at)}
    statuses = [facts.replica for facts in registered if facts.replica]
    listed = {each.address for s in statuses if s.is_elected for each in s.members}
    rows = [BrokerRow(first.cluster, first.broker, -1, at) for at in sorted(listed - known)]
    for facts in await all_of(overview.facts_of(operator, r, UNLISTED_PATIENCE_S) for r in rows):
        members.append(_member(facts, False))
    known |= listed
    members += [_member(facts, False) for facts in brokers if facts.row.address not in known]
    members.sort(key=lambda member: member.row.address)
    found = ReplicaSet(first.cluster, first.broker, members, first.rival_masters or [])
    _find_master(found, first.address if registered and first.id == MASTER_ID else None)
    _fill_rows(found)
    return found


def _member(facts: BrokerFacts, is_registered: bool) -> Member:
    row, status = facts.row, facts.replica
    if status and status.broker_name != row.broker:
        row.error, status = f"a broker of {status.broker_name} has its address now", None
    if row.error:
        shown = MemberRow(row.address, "unreachable", problem=row.error)
    elif status:
        shown = MemberRow(status.address, "master" if status.role == "master" else "replica")
        shown.log_end, shown.problem = status.log_end, status.complaint
    else:
        shown = MemberRow(row.address, "replica" if row.id else "master", log_end=row.log_end)
    return Member(shown, row.address, is_registered, status)


def _find_master(found: ReplicaSet, routed: str | None) -> None:
    """Name servers may be a moment behind an election, so there the members' word counts."""
    by_address = {member.row.address: member for member in found.members}
    newest = max(
        found.statuses, key=lambda s: (s.epoch, s.role == "master", s.swap_count), default=None
    )
    if newest is None or not (newest.is_elected and newest.set_id):
        found.master = next((m for m in found.members if m.reached_at == routed), None)
    elif newest.role == "master":
        found.master = by_address[newest.address]
    elif copying := [s for s in found.statuses if s.epoch == newest.epoch and not s.complaint]:
        # They copy from a master that cannot be asked from here.
        master = by_address.get(copying[0].master or "")
        found.master = master if master and master.status is None else None
    found.view = (found.master and found.master.status) or newest
    if found.master and found.master.row.role == "master" and found.master.status is None:
        found.view = None  # Apache's, whose slaves have no epochs to tell of


def _fill_rows(found: ReplicaSet) -> None:
    view, master_end = found.view, found.master.row.log_end if found.master else None
    knows_others = view and (view.is_elected or view.role == "master")
    listed = {each.address: each for each in view.members} if view and knows_others else {}
    for member in found.members:
        row, status = member.row, member.status
        if entry := listed.get(row.address):
            row.in_sync, row.lag_bytes = entry.is_in_sync, entry.lag_bytes
        if found.is_elected and status:
            row.in_sync = status.is_in_sync if found.master is None else _is_listed(found, status)
        elif status and status.role == "replica" and status.complaint:
            row.in_sync = False
        if row.lag_bytes is None and master_end is not None and row.log_end is not None:
            row.lag_bytes = max(master_end - row.log_end, 0)
        if row.role == "master" and member is not found.master:
            row.problem = row.problem or "it has yet to learn that it is no longer the master"


def _is_listed(found: ReplicaSet, status: ReplicaStatus) -> bool:
    """By the master. A wiped member shares its address with its former self, so it must agree."""
    members = found.view.members if found.view else []
    entries = [each.is_in_sync for each in members if each.address == status.address]
    return any(entries) and (all(entries) or status.is_in_sync)


def loss_if_forced(found: ReplicaSet, status: ReplicaStatus) -> str:
    """What making that member the master would lose, as far as anyone who answers can tell."""
    known_end = max(each.known_committed_end for each in found.statuses)
    is_current = status.swap_count >= max(each.swap_count for each in found.statuses)
    if status.can_stand and is_current and not status.elector_complaint:
        return f"{status.address} is in sync, so no acknowledged message would be lost."
    text = f"The log of {status.address} ends at offset {status.log_end:,}, and "
    if (missing := known_end - status.log_end) > 0:
        text += f"messages were acknowledged up to {known_end:,}, so at least {missing:,} bytes "
        text += "of them would be lost."
    else:
        text += f"those who answer know of acknowledgements up to {known_end:,}."
    if absent := [member.row.address for member in found.members if member.status is None]:
        text += f" What {' or '.join(absent)} acknowledged after that is unknown, and would be "
        return text + "lost."
    if found.is_serving:
        return text + " What the master acknowledges from now on may be lost as well."
    return text + " What a member that is not listed acknowledged is unknown, and would be lost."


def advice_if_gone(name: str) -> str:
    return f"Start it again, or if it is retired, run `txrocket cluster --forget {name}`."


def advice_without_master(found: ReplicaSet) -> str:
    if all(member.row.role == "unreachable" for member in found.members):
        return advice_if_gone(found.name)
    if not (found.is_elected and (fittest := found.fittest) and fittest.status):
        return "Start the master again, or promote a slave."
    if len(found.etcd_problems) == len(found.statuses):
        return "Nobody can be elected, even by force, until etcd is back."
    return (
        f"Start the members that are down, or have `txrocket switchover {found.name} --force` "
        f"elect {fittest.row.address}. {loss_if_forced(found, fittest.status)}"
    )
