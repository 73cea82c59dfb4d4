"""`txrocket group`."""

from typing import Any

import click

from txrocket._errors import InvalidArgument
from txrocket.cli import options
from txrocket.cli.output import table_lines
from txrocket.cli.shift import Shift, on_cluster
from txrocket.display.text import counted
from txrocket.ops import overview
from txrocket.ops.changes import preview_reset
from txrocket.wire.errors import quoted


@click.group()
def group() -> None:
    """List, show, move and delete consumer groups."""


def _require(shift: Shift, name: str) -> None:
    if name not in shift.wait(shift.operator.groups) and not shift.wait(shift.operator.lag, name):
        raise InvalidArgument(f"there is no group {quoted(name)}")


@group.command("list")
@on_cluster
def list_(shift: Shift) -> None:
    """List the groups."""
    shift.output.table(shift.wait(overview.groups, shift.operator), "There are no groups.")


@group.command()
@click.argument("name")
@on_cluster
def show(shift: Shift, name: str) -> None:
    """Show a group's members, subscriptions and offsets."""
    _require(shift, name)
    online = shift.wait(shift.operator.connections, name)
    subscriptions = online.subscription_table if online else {}
    tables = {
        "members": [member._asdict() for member in shift.wait(shift.operator.members, name)],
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
            }
            for q, lag in shift.wait(shift.operator.lag, name).items()
        ],
    }
    lines = [
        line
        for title, rows in tables.items()
        for line in (*(table_lines(rows) if rows else [f"No {title}."]), "")
    ]
    shift.output.result({"group": name, **tables}, *lines[:-1])


@group.command()
@click.argument("name")
@click.option("--topic", required=True)
@click.option("--to", type=options.Time("first", "last"), required=True, metavar="first|last|TIME")
@options.yes
@on_cluster
def reset(shift: Shift, name: str, topic: str, to: Any, yes: bool) -> None:
    """Move a group in a topic, whether or not its consumers are running."""
    _require(shift, name)
    preview = shift.wait(preview_reset, shift.operator, name, topic, to)
    effect = f"replays {counted(preview.replayed, 'message')} and skips {preview.skipped:,}"
    shift.confirm(f"This {effect}. Go on?", yes)
    shift.wait(shift.operator.reset_offsets, name, topic, to)
    shift.output.result(preview._asdict(), f"Moved {name}, which {effect}.")


@group.command()
@click.argument("name")
@options.yes
@on_cluster
def delete(shift: Shift, name: str, yes: bool) -> None:
    """Delete a group and its offsets. Its retry and dead-letter topics stay."""
    _require(shift, name)
    if shift.wait(shift.operator.connections, name):
        raise InvalidArgument(f"group {name} has consumers online, which would bring it back")
    shift.confirm(f"Delete group {name} and its offsets?", yes)
    shift.wait(shift.operator.delete_group, name)
    shift.output.result({"deleted": name}, f"Deleted {name}.")
