"""`txrocket backlog`."""

import click

from txrocket._errors import RocketError
from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster
from txrocket.display.text import counted
from txrocket.ops import changes
from txrocket.ops.backlog import Spread

_group = click.option("--group", required=True, help="The group that is behind.")


@click.group()
def backlog() -> None:
    """Spread a large backlog over more queues, so that more consumers can drain it."""


@backlog.command()
@click.argument("topic")
@_group
@click.option(
    "--factor",
    type=click.IntRange(2, 1000),
    default=10,
    show_default=True,
    help="Times as many queues.",
)
@click.option("--by-key", is_flag=True, help="Keep the messages of each first key in order.")
@options.yes
@on_cluster
def spread(
    invocation: Invocation, topic: str, group: str, factor: int, by_key: bool, yes: bool
) -> None:
    """Move the group's unread messages to a temporary topic. Run it again to resume."""
    job = Spread(invocation.operator, topic, group)
    count = invocation.wait(job.plan)
    invocation.confirm(
        f"Copy {counted(count, 'message')} to {job.topic}, and move {group} past them?", yes
    )
    queues = invocation.wait(job.prepare, factor)
    with invocation.output.progress("Spreading", count) as advance:
        invocation.wait(job.run, queues, by_key, advance)
    invocation.output.result(
        {"forwarded": count, "topic": job.topic, "queues": len(queues), "group": job.drain_group},
        f"Forwarded {counted(count, 'message')} to the {len(queues)} queues of {job.topic}.",
        f"Drain it with up to {len(queues)} consumers of group {job.drain_group}, and then run:",
        f"  txrocket backlog finish {topic} --group {group}",
    )


@backlog.command()
@click.argument("topic")
@_group
@options.yes
@on_cluster
def finish(invocation: Invocation, topic: str, group: str, yes: bool) -> None:
    """Delete the temporary topic, if it has been drained."""
    job = Spread(invocation.operator, topic, group)
    if left := invocation.wait(job.left_to_drain):
        raise RocketError(f"{left:,} messages of {job.topic} have not been consumed yet")
    invocation.confirm(f"Delete the drained topic {job.topic}?", yes)
    invocation.wait(changes.delete_topic, invocation.operator, job.topic)
    invocation.output.result({"deleted": job.topic}, f"Deleted {job.topic}.")
