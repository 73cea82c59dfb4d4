"""`txrocket topic`."""

import click

from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster
from txrocket.cli.output import table_lines
from txrocket.display.text import counted
from txrocket.ops import changes, overview
from txrocket.wire.attributes import MESSAGE_TYPES, MessageType

_QUEUES = click.IntRange(1, 65536)
_brokers = click.option(
    "--broker", "brokers", multiple=True, help="Only on this broker or cluster. May be repeated."
)
_message_type = click.option(
    "--message-type",
    type=click.Choice(MESSAGE_TYPES, case_sensitive=False),
    help="The only type that gRPC producers may send. MIXED, like no type, lets them send any.",
)


@click.group()
def topic() -> None:
    """List, show, create, change and delete topics."""


@topic.command("list")
@click.option(
    "--all", "with_system", is_flag=True, help="With system, retry and dead-letter topics."
)
@on_cluster
def list_(invocation: Invocation, with_system: bool) -> None:
    """List the topics."""
    rows = invocation.wait(overview.topics, invocation.operator, with_system)
    invocation.output.table(rows, invocation.as_far_as_seen("There are no topics"))


@topic.command()
@click.argument("name")
@on_cluster
def show(invocation: Invocation, name: str) -> None:
    """Show a topic's queues and the groups that read it."""
    rows = invocation.wait(overview.queues, invocation.operator, name)
    groups = invocation.wait(invocation.operator.readers, name)
    lines = *(table_lines(rows) if rows else ()), "", f"Read by: {', '.join(groups) or 'no group'}"
    message_type = invocation.wait(invocation.operator.message_type, name)
    invocation.output.result(
        {"topic": name, "queues": rows, "groups": groups, "message_type": message_type},
        *lines,
        *([f"Message type: {message_type}"] if message_type else []),
    )


@topic.command()
@click.argument("name")
@click.option("--queues", type=_QUEUES, default=8, show_default=True, help="On each broker.")
@_message_type
@_brokers
@on_cluster
def create(
    invocation: Invocation,
    name: str,
    queues: int,
    message_type: MessageType | None,
    brokers: tuple[str, ...],
) -> None:
    """Create a topic."""
    wanted = invocation.wait(
        changes.create_topic, invocation.operator, name, queues, brokers or None, message_type
    )
    invocation.output.result(
        {"created": name, "brokers": wanted},
        f"Created {name} on {', '.join(wanted)}.",
    )


@topic.command()
@click.argument("name")
@click.option("--queues", type=_QUEUES, help="To read and to write, on each broker.")
@click.option("--write-queues", type=_QUEUES, help="To write only, as the first step of shrinking.")
@click.option("--permission", type=click.Choice(["rw", "r", "w"]))
@_message_type
@_brokers
@options.yes
@on_cluster
def update(
    invocation: Invocation,
    name: str,
    queues: int | None,
    write_queues: int | None,
    permission: str | None,
    message_type: MessageType | None,
    brokers: tuple[str, ...],
    yes: bool,
) -> None:
    """Change a topic. What is not given stays as it is."""
    if not (queues or write_queues or permission or message_type):
        raise click.UsageError("give --queues, --write-queues, --permission or --message-type")
    change = changes.TopicChange(
        invocation.operator, name, queues, write_queues or queues, permission, message_type
    )
    if (hidden := invocation.wait(change.plan, brokers)) is not None:
        held = f"which hold {counted(hidden, 'message')}"
        invocation.confirm(f"Stop reading the queues of {name} from {queues} on, {held}?", yes)
    reached = invocation.wait(change.carry_out)
    invocation.output.result(
        {"updated": name, "brokers": reached}, f"Updated {name} on {', '.join(reached)}."
    )


@topic.command()
@click.argument("name")
@options.yes
@on_cluster
def delete(invocation: Invocation, name: str, yes: bool) -> None:
    """Delete a topic and its messages."""
    count = invocation.wait(changes.count_held, invocation.operator, name)
    invocation.confirm(f"Delete topic {name} and its {counted(count, 'message')}?", yes)
    invocation.wait(changes.delete_topic, invocation.operator, name)
    invocation.output.result({"deleted": name, "messages": count}, f"Deleted {name}.")
