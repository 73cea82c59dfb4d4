"""Moving the master's role of an elected set."""

from typing import Final, NamedTuple

import msgspec

from txrocket._errors import InvalidArgument, RocketError, Unanswered
from txrocket.ops.operator import Operator
from txrocket.ops.replica_sets import PATIENCE_S, Member, ReplicaSet, loss_if_forced, read_sets
from txrocket.wire import requests
from txrocket.wire.errors import quoted
from txrocket.wire.replica_status import ReplicaStatus

_TIMEOUT_S: Final = 10
_SERVE_S: Final = 6  # the others look once a second, and may have to cut their logs
_LOOK_S: Final = 0.1


class Plan(NamedTuple):
    found: ReplicaSet
    asked: Member  # the master, or the member that is to be forced
    request: requests.HandOver | requests.TakeOver
    risk: str | None = None  # of a forced one


class Outcome(msgspec.Struct):
    """As the new master tells it."""

    broker: str
    master: str
    epoch: int
    was_forced: bool
    is_serving: bool
    problem: str | None


async def plan_switchover(operator: Operator, name: str, to: str | None, force: bool) -> Plan:
    """It changes nothing. Raises InvalidArgument if no switchover can be asked for."""
    found = await _elected_set(operator, name)
    master, target = found.master, None if to is None else _member_at(found, to)
    if target and target is master:
        raise InvalidArgument(f"{to} is the master of {name} already")
    replicas = [target] if target else [m for m in found.members if m is not master]
    if master and found.is_serving and any(m.status and m.row.in_sync for m in replicas):
        return Plan(found, master, requests.HandOver(target.row.address if target else None))
    if not force:
        raise InvalidArgument(
            f"{_obstacle(found, target)}. `txrocket replicas` shows the members, and --force "
            "elects one all the same, after saying what may be lost"
        )
    target = target or found.fittest
    if target is None or target.status is None or target is master:
        raise InvalidArgument(f"the master of {name} has the longest log; --to names another")
    return Plan(found, target, requests.TakeOver(force=True), loss_if_forced(found, target.status))


async def _elected_set(operator: Operator, name: str) -> ReplicaSet:
    sets = {each.name: each for each in await read_sets(operator)}
    if (found := sets.get(name)) is None:
        known = f"there are {', '.join(sets)}" if sets else "nor is any other"
        raise InvalidArgument(f"no broker called {quoted(name)} is registered; {known}")
    if all(member.row.role == "unreachable" for member in found.members):
        raise Unanswered(f"no member of {name} can be asked: {found.members[0].row.problem}")
    if not found.is_elected:
        raise InvalidArgument(
            f"the roles of {name} are static. Give its brokers etcdEndpoints, or promote a slave "
            "with brokerRole"
        )
    return found


def _member_at(found: ReplicaSet, address: str) -> Member:
    for member in found.members:
        if address in (member.row.address, member.reached_at):
            if member.status is None:
                cause = member.row.problem or "it is of a version that has no elections"
                raise InvalidArgument(f"{address} cannot take over: {cause}")
            return member
    known = ", ".join(member.row.address for member in found.members)
    raise InvalidArgument(f"{quoted(address)} is not a member of {found.name}, which has {known}")


def _obstacle(found: ReplicaSet, target: Member | None) -> str:
    if found.master is None:
        return f"{found.name} has no master to hand over"
    if not found.is_serving:
        return f"the master cannot hand over: {found.master.row.problem or 'it does not serve yet'}"
    return f"{target.row.address} is not in sync" if target else "no replica is in sync"


async def switch_over(operator: Operator, plan: Plan) -> Outcome:
    """Raises unless the successor itself says that it is the master."""
    try:
        reply = await operator.call(plan.asked.reached_at, plan.request, _TIMEOUT_S)
    except Unanswered as error:
        raise Unanswered(f"{error}; `txrocket replicas` shows whether the role has moved") from None
    address = reply.fields.get("master", plan.asked.row.address)
    reached_at = {m.row.address: m.reached_at for m in plan.found.members}.get(address, address)
    deadline_s, question = operator.now_s + _SERVE_S, requests.GetReplicaStatus()
    while True:
        status = await operator.ask(reached_at, question, ReplicaStatus, PATIENCE_S)
        if status.is_serving or operator.now_s > deadline_s:
            break
        await operator.sleep(_LOOK_S)
    if status.role != "master":
        raise RocketError(f"{address} took the role, and has lost it again: {status.complaint}")
    was_forced = plan.risk is not None
    return Outcome(
        plan.found.name, address, status.epoch, was_forced, status.is_serving, status.complaint
    )
