"""`txrocket group`."""

from typing import Any

import click

from txrocket._errors import InvalidArgument
from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster
from txrocket.cli.output import table_lines
from txrocket.ops import changes, overview
from txrocket.ops.reset import Reset, require_group

_RETRIES = click.IntRange(0, 2**31 - 1)
_FIFO_HELP = "Give its gRPC consumers each queue's messages in order."
_RETRIES_HELP = "Before a message becomes a dead letter, unless the consumer sets a limit."


@click.group()
def group() -> None:
    """List, show, create, change, move and delete consumer groups."""


@group.command("list")
@on_cluster
def list_(invocation: Invocation) -> None:
    """List the groups."""
    invocation.output.table(
        invocation.wait(overview.groups, invocation.operator),
        invocation.as_far_as_seen("There are no groups"),
    )


@group.command()
@click.argument("name")
@on_cluster
def show(invocation: Invocation, name: str) -> None:
    """Show a group's members, subscriptions, offsets and settings."""
    invocation.wait(require_group, invocation.operator, name)
    online = invocation.wait(invocation.operator.connections, name)
    subscriptions = online.subscription_table if online else {}
    sdks = {each.client_id: each.sdk for each in online.connection_set} if online else {}
    tables: dict[str, list[Any]] = {
        "members": [
            member._asdict() | {"protocol": sdks.get(member.client_id) or "remoting"}
            for member in invocation.wait(invocation.operator.members, name)
        ],
        "subscriptions": [
            {"topic": topic, "type": its.expression_type, "expression": its.sub_string}
            for topic, its in sorted(subscriptions.items())
        ],
        "offsets": [
            {
                "topic": q.topic,
                "broker": q.broker,
                "queue_id": q.id,
                **lag._asdict(),
                "backlog": lag.unread,
                "in_flight": lag.in_flight,
            }
            for q, lag in invocation.wait(invocation.operator.lag, name).items()
        ],
        "settings": invocation.wait(overview.group_settings, invocation.operator, name),
    }
    lines = [
        line
        for title, rows in tables.items()
        for line in (*(table_lines(rows) if rows else [f"No {title}."]), "")
    ]
    invocation.output.result({"group": name, **tables}, *lines[:-1])


@group.command()
@click.argument("name")
@click.option("--fifo", is_flag=True, help=_FIFO_HELP)
@click.option("--max-retries", type=_RETRIES, default=16, show_default=True, help=_RETRIES_HELP)
@on_cluster
def create(invocation: Invocation, name: str, fifo: bool, max_retries: int) -> None:
    """Create a group."""
    invocation.wait(changes.create_group, invocation.operator, name, fifo, max_retries)
    invocation.output.result({"created": name}, f"Created {name}.")


@group.command()
@click.argument("name")
@click.option("--fifo/--no-fifo", default=None, help=_FIFO_HELP)
@click.option("--max-retries", type=_RETRIES, help=_RETRIES_HELP)
@click.option(
    "--enable/--disable", "enabled", default=None, help="A disabled one gets no messages."
)
@on_cluster
def update(
    invocation: Invocation,
    name: str,
    fifo: bool | None,
    max_retries: int | None,
    enabled: bool | None,
) -> None:
    """Change a group. What is not given stays as it is."""
    if fifo is None and max_retries is None and enabled is None:
        raise click.UsageError("give --fifo, --no-fifo, --max-retries, --enable or --disable")
    invocation.wait(changes.change_group, invocation.operator, name, fifo, max_retries, enabled)
    invocation.output.result({"updated": name}, f"Updated {name}.")


@group.command()
@click.argument("name")
@click.option("--topic", required=True)
@click.option("--to", type=options.Time("first", "last"), required=True, metavar="first|last|TIME")
@options.yes
@on_cluster
def reset(invocation: Invocation, name: str, topic: str, to: Any, yes: bool) -> None:
    """Move a group in a topic, whether or not its consumers are running."""
    move = Reset(invocation.operator, name, topic, to)
    preview = invocation.wait(move.plan)
    remark = "" if yes else invocation.wait(move.remark_on, preview)
    invocation.confirm(" ".join(filter(None, [f"This {preview}.", remark, "Go on?"])), yes)
    effect = invocation.wait(move.carry_out)
    moved = dict(zip(("replayed", "skipped"), effect.counts, strict=True))
    if effect.in_flight:
        moved["in_flight"] = effect.in_flight
    invocation.output.result(moved, f"Moved {name}, which {effect}.")


@group.command()
@click.argument("name")
@options.yes
@on_cluster
def delete(invocation: Invocation, name: str, yes: bool) -> None:
    """Delete a group and its offsets. Its retry and dead-letter topics stay."""
    invocation.wait(require_group, invocation.operator, name)
    if invocation.wait(invocation.operator.connections, name):
        raise InvalidArgument(f"group {name} has consumers online, which would bring it back")
    invocation.confirm(f"Delete group {name} and its offsets?", yes)
    invocation.wait(changes.delete_group, invocation.operator, name)
    invocation.output.result({"deleted": name}, f"Deleted {name}.")
