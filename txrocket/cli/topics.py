"""`txrocket topic`."""

import click

from txrocket.cli import options
from txrocket.cli.output import table_lines
from txrocket.cli.shift import Shift, on_cluster
from txrocket.display.text import counted
from txrocket.ops import changes, overview

_QUEUES = click.IntRange(1, 65536)
_brokers = click.option(
    "--broker", "brokers", multiple=True, help="Only on this broker or cluster. May be repeated."
)


@click.group()
def topic() -> None:
    """List, show, create, change and delete topics."""


@topic.command("list")
@click.option(
    "--all", "with_system", is_flag=True, help="With system, retry and dead-letter topics."
)
@on_cluster
def list_(shift: Shift, with_system: bool) -> None:
    """List the topics."""
    rows = shift.wait(overview.topics, shift.operator, with_system)
    shift.output.table(rows, "There are no topics.")


@topic.command()
@click.argument("name")
@on_cluster
def show(shift: Shift, name: str) -> None:
    """Show a topic's queues and the groups that read it."""
    rows = shift.wait(overview.queues, shift.operator, name)
    groups = shift.wait(shift.operator.readers, name)
    lines = *(table_lines(rows) if rows else ()), "", f"Read by: {', '.join(groups) or 'no group'}"
    shift.output.result({"topic": name, "queues": rows, "groups": groups}, *lines)


@topic.command()
@click.argument("name")
@click.option("--queues", type=_QUEUES, default=8, show_default=True, help="On each broker.")
@_brokers
@on_cluster
def create(shift: Shift, name: str, queues: int, brokers: tuple[str, ...]) -> None:
    """Create a topic."""
    wanted = shift.wait(changes.create_topic, shift.operator, name, queues, brokers or None)
    shift.output.result(
        {"created": name, "brokers": wanted},
        f"Created {name} on {', '.join(wanted)}.",
    )


@topic.command()
@click.argument("name")
@click.option("--queues", type=_QUEUES, help="To read and to write, on each broker.")
@click.option("--write-queues", type=_QUEUES, help="To write only, as the first step of shrinking.")
@click.option("--permission", type=click.Choice(["rw", "r", "w"]))
@_brokers
@options.yes
@on_cluster
def update(
    shift: Shift,
    name: str,
    queues: int | None,
    write_queues: int | None,
    permission: str | None,
    brokers: tuple[str, ...],
    yes: bool,
) -> None:
    """Change a topic. What is not given stays as it is."""
    if not (queues or write_queues or permission):
        raise click.UsageError("give --queues, --write-queues or --permission")
    operator = shift.operator
    held = shift.wait(changes.holders, operator, name, brokers or None)
    if queues and any(its.read_queue_nums > queues for its in held.values()):
        shift.confirm(
            f"Stop reading the queues of {name} from {queues} on, whatever they hold?", yes
        )
    shift.wait(changes.change_topic, operator, held, queues, write_queues or queues, permission)
    shift.output.result(
        {"updated": name, "brokers": sorted(held)}, f"Updated {name} on {', '.join(held)}."
    )


@topic.command()
@click.argument("name")
@options.yes
@on_cluster
def delete(shift: Shift, name: str, yes: bool) -> None:
    """Delete a topic and its messages."""
    count = sum(map(len, shift.wait(shift.operator.offsets, name).values()))
    shift.confirm(f"Delete topic {name} and its {counted(count, 'message')}?", yes)
    shift.wait(shift.operator.delete_topic, name)
    shift.output.result({"deleted": name, "messages": count}, f"Deleted {name}.")
