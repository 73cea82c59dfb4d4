"""`txrocket timers` and `txrocket dlq`."""

from itertools import chain, islice

import click

from txrocket._errors import InvalidArgument, RocketError
from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster
from txrocket.cli.output import summary
from txrocket.display.message_json import as_json, shown_body
from txrocket.display.text import counted
from txrocket.ops import timers as timing
from txrocket.ops.dead_letters import DeadLetters
from txrocket.wire.addresses import spellings
from txrocket.wire.errors import quoted

_count = click.option("--count", type=click.IntRange(1), help="At most so many.")


@click.group()
def timers() -> None:
    """List and cancel the messages that wait for a time."""


@timers.command("list")
@click.option("--topic")
@_count
@on_cluster
def list_timers(invocation: Invocation, topic: str | None, count: int | None) -> None:
    """List them as they were stored, each with when it is due."""
    pages = invocation.each(timing.pending(invocation.operator, topic))
    for due_at, message in islice(chain.from_iterable(pages), count):
        due = f"{due_at.astimezone():%Y-%m-%d %H:%M:%S}"
        line = f"{due} {message.topic} {message.message_id} {shown_body(message)}"
        invocation.output.result({"due_at": due_at, **as_json(message)}, line)


@timers.command()
@click.argument("topic")
@click.argument("message_id")
@options.yes
@on_cluster
def cancel(invocation: Invocation, topic: str, message_id: str, yes: bool) -> None:
    """See that a message is never delivered."""
    invocation.confirm(f"Cancel message {message_id} for good?", yes)
    if not invocation.wait(timing.cancel, invocation.operator, topic, message_id):
        raise RocketError(
            f"no message {quoted(message_id)} waits for its time in topic {quoted(topic)}"
        )
    invocation.output.result({"cancelled": message_id}, f"Cancelled {message_id}.")


@click.group()
def dlq() -> None:
    """List a group's dead letters, and give them to it again."""


@dlq.command("list")
@click.argument("group")
@click.option("--all", "with_resent", is_flag=True, help="With those that have been resent.")
@_count
@on_cluster
def list_dead(invocation: Invocation, group: str, with_resent: bool, count: int | None) -> None:
    """List them, each with the topic that it was sent to and why it failed."""
    dead = DeadLetters(invocation.operator, group)
    invocation.wait(dead.find, with_resent)
    for message in islice(chain.from_iterable(invocation.each(dead.pages())), count):
        why = [f"  failed: {message.failure}"] if message.failure else []
        invocation.output.result(as_json(message), f"{message.topic} {summary(message)}", *why)


@dlq.command()
@click.argument("group")
@click.argument("message_ids", nargs=-1)
@options.yes
@on_cluster
def resend(invocation: Invocation, group: str, message_ids: tuple[str, ...], yes: bool) -> None:
    """Resend those named, or all that have not been resent. No other group gets them."""
    dead = DeadLetters(invocation.operator, group)
    invocation.wait(dead.require_group)
    count = invocation.wait(dead.find, bool(message_ids))
    if message_ids:
        wanted = {spelling: given for given in message_ids for spelling in spellings(given)}
        everything = chain.from_iterable(invocation.each(dead.pages()))
        named = {wanted[m.message_id]: m for m in everything if m.message_id in wanted}
        if missing := set(message_ids) - set(named):
            caveat = invocation.operator.coverage.caveat
            raise InvalidArgument(
                f"group {group} has no dead letter {quoted(min(missing))}{caveat}"
            )
        invocation.wait(dead.resend, list(named.values()))
        count = len(named)
    else:
        question = f"Give {counted(count, 'dead letter')} to group {group} again?"
        invocation.confirm(question, yes or not count)
        with invocation.output.progress("Resending", count) as advance:
            count = invocation.wait(dead.resend_all, advance)
    invocation.output.result({"resent": count}, dead.sentence(count))
