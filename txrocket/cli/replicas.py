"""`txrocket replicas` and `switchover`."""

from collections.abc import Iterator

import click

from txrocket.cli import options
from txrocket.cli.invocation import Invocation, without_roll_call
from txrocket.cli.output import table_lines
from txrocket.ops.replica_sets import ReplicaSet, advice_without_master, read_sets
from txrocket.ops.switchover import plan_switchover, switch_over


@click.command()
@without_roll_call
def replicas(invocation: Invocation) -> int:
    """Show each replica set's epoch, master and members. Exits with 1 if one takes no sends."""
    sets = invocation.wait(read_sets, invocation.operator)
    lines = [line for found in sets for line in ("", *_lines(found))][1:]
    invocation.output.result(list(map(_as_json, sets)), *lines or ["No broker is registered."])
    return 0 if sets and all(found.is_serving for found in sets) else 1


def _as_json(found: ReplicaSet) -> dict[str, object]:
    view = found.view
    return {
        "cluster": found.cluster,
        "broker": found.name,
        "is_elected": found.is_elected,
        "epoch": view.epoch if view else None,
        "elected_at": found.elected_at,
        "master": found.master.row.address if found.master else None,
        "is_serving": found.is_serving,
        "min_in_sync": view.min_in_sync if view and view.is_elected else None,
        "members": [member.row for member in found.members],
        "rival_masters": found.rivals,
        "etcd_problems": found.etcd_problems,
        "why_no_master": found.why_no_master,
        "advice": None if found.master else advice_without_master(found),
    }


def _lines(found: ReplicaSet) -> Iterator[str]:
    view, master = found.view, found.master
    facts = [f"epoch {view.epoch}"] if view else []
    facts.append(f"master {master.row.address}" if master else "no master")
    if view and view.is_elected:
        facts.append(f"{found.in_sync_count} in sync ({view.min_in_sync} needed)")
    elif any(member.row.role != "unreachable" for member in found.members):
        facts.append("static roles")
    yield f"{found.name}: {', '.join(facts)}"
    rows = [
        {
            "address": row.address,
            "role": row.role,
            "in_sync": None if row.in_sync is None else "yes" if row.in_sync else "no",
            "lag_bytes": row.lag_bytes,
            "log_end": row.log_end,
        }
        for row in (member.row for member in found.members)
    ]
    yield from (f"  {line}" for line in table_lines(rows))
    problems = {m.row.address: m.row.problem for m in found.members if m.row.problem}
    for address, problem in sorted({*problems.items(), *found.etcd_problems.items()}):
        yield f"  {address}: {problem}"
    yield from (f"  {at} also runs as master, and is left out of routes." for at in found.rivals)
    if master is None:
        if found.why_no_master not in problems.values():
            yield f"  There is no master: {found.why_no_master}."
        yield f"  {advice_without_master(found)}"


@click.command()
@click.argument("name")
@click.option("--to", metavar="ADDRESS", help="This member.  [default: the one with the most]")
@click.option("--force", is_flag=True, help="If need be, elect a member that is not in sync.")
@options.yes
@without_roll_call
def switchover(invocation: Invocation, name: str, to: str | None, force: bool, yes: bool) -> int:
    """Hand the master's role among the brokers called NAME to another of them."""
    plan = invocation.wait(plan_switchover, invocation.operator, name, to, force)
    if plan.risk:
        invocation.output.note(plan.risk)
        invocation.output.note(
            "The other members cut off what it lacks, and keep that for `txrocket store cuts`."
        )
        invocation.confirm(f"Make {plan.asked.row.address} the master of {name}?", yes)
    outcome = invocation.wait(switch_over, invocation.operator, plan)
    line = f"{outcome.master} is the master of {name}, in epoch {outcome.epoch}"
    if not outcome.is_serving:
        line += f", but takes no sends: {outcome.problem or 'it waits for its replicas'}"
    invocation.output.result(outcome, f"{line}.")
    return 0 if outcome.is_serving else 1
