"""`txrocket send`, `tail` and `message`."""

import os
import sys
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

import click

from txrocket import blocking
from txrocket._errors import InvalidArgument, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Message, SendStatus, Sql
from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster, without_roll_call
from txrocket.client.consuming.member import checked_expression
from txrocket.display.message_json import as_json, shown_body
from txrocket.filter.sql import SqlError, compile_sql
from txrocket.ops import search
from txrocket.wire.frames import MAX_FRAME_BYTES
from txrocket.wire.names import TOOLS_GROUP


@click.command()
@click.argument("topic")
@click.argument("body", required=False)
@click.option("--tag")
@click.option("--key", "keys", multiple=True, help="May be repeated.")
@click.option(
    "-p",
    "--property",
    "properties",
    metavar="NAME=VALUE",
    multiple=True,
    callback=options.read_properties,
    help="May be repeated.",
)
@click.option(
    "--delay-level", type=click.IntRange(1), default=None, help="One of the broker's levels."
)
@click.option(
    "--delay",
    "deliver_at",
    type=options.Time(is_future=True),
    help="Until a time, or for 90s, 2h and so on.",
)
@click.option("--order-key", help="Keep those with one such key in one queue.")
@without_roll_call
def send(
    invocation: Invocation,
    topic: str,
    body: str | None,
    order_key: str | None,
    delay_level: int | None,
    **labels: Any,
) -> int:
    """Send BODY, or else each line of standard input."""
    is_safe = True
    with blocking.Producer(invocation.namesrv, **invocation.options) as producer:
        for where, data in [("", os.fsencode(body))] if body is not None else _input_lines():
            try:
                message = Message(topic, data, delay_level=delay_level or 0, **labels)
                sent = producer.send(message, order_key=order_key)
            except RocketError as error:
                raise RocketError(f"{where}{error}") from None
            is_safe &= sent.status is SendStatus.OK
            place = {
                "broker": sent.queue.broker,
                "queue_id": sent.queue.id,
                "queue_offset": sent.queue_offset,
            }
            invocation.output.result(
                {"status": sent.status.name, "message_id": sent.message_id, **place},
                f"{sent.status.name} {sent.message_id} {sent.queue.broker}/{sent.queue.id}",
            )
    return 0 if is_safe else 1


def _input_lines() -> Iterator[tuple[str, bytes]]:
    lines = iter(partial(sys.stdin.buffer.readline, MAX_FRAME_BYTES), b"")
    for number, line in enumerate(lines, 1):
        if len(line) == MAX_FRAME_BYTES:
            raise InvalidArgument(
                f"line {number} is too long for a message; those before it were sent"
            )
        if data := line.removesuffix(b"\n").removesuffix(b"\r"):
            yield f"line {number}: ", data


@click.command()
@click.argument("topic")
@click.option(
    "--from",
    "start",
    type=options.Time("first", "last"),
    default="last",
    show_default=True,
    metavar="first|last|TIME",
)
@click.option("--count", type=click.IntRange(1), help="Stop after so many.")
@click.option("--tag", "tags", multiple=True, help="Only these. May be repeated.")
@click.option("--sql", metavar="EXPRESSION", help="Only those whose properties match.")
@on_cluster
def tail(
    invocation: Invocation,
    topic: str,
    start: Any,
    count: int | None,
    tags: tuple[str, ...],
    sql: str | None,
) -> None:
    """Print a topic's messages as they come, without joining a group."""
    if tags and sql:
        raise click.UsageError("give --tag or --sql, not both")
    try:
        expression = (
            Sql(sql) if sql and compile_sql(sql) else checked_expression(" || ".join(tags) or "*")
        )
    except SqlError as error:
        raise click.BadParameter(str(error), param_hint="--sql") from None
    # Unlike a consumer, the operator creates no topic, and knows which brokers are silent.
    answering = {queue.broker for queue in invocation.wait(invocation.operator.queues, topic)}
    remaining = count or float("inf")
    # Broadcasting keeps its offsets to itself.
    with blocking.PullConsumer(
        invocation.namesrv, TOOLS_GROUP, broadcast=True, start_from=start, **invocation.options
    ) as reader:
        reader.assign([q for q in reader.queues_of(topic) if q.broker in answering], expression)
        while remaining:
            polled = sorted(
                reader.poll(max_messages=int(min(remaining, 256))), key=ReceivedMessage._store_order
            )
            # Apache may start a message before the time.
            timely = [m for m in polled if not isinstance(start, datetime) or m.stored_at >= start]
            invocation.output.messages(timely)
            remaining -= len(timely)


@click.command()
@click.argument("id_or_key", required=False)
@click.option("--topic", help="Look only there. Needed for a span of time.")
@options.since
@options.until
@click.option(
    "--count", type=click.IntRange(1), default=100, show_default=True, help="At most so many."
)
@on_cluster
def message(
    invocation: Invocation,
    id_or_key: str | None,
    topic: str | None,
    since: datetime | None,
    until: datetime | None,
    count: int,
) -> int:
    """Show the messages with an id or a key, or those of a span of time."""
    operator, times_ms = invocation.operator, search.span_ms(since, until)
    if id_or_key:
        found, is_cut_short = invocation.wait(
            search.by_id_or_key, operator, id_or_key, topic, times_ms
        )
        has_more = len(found) > count
    elif topic and since:
        listing = invocation.wait(search.by_time, operator, topic, times_ms, None, count)
        found, is_cut_short, has_more = listing.messages, False, listing.next is not None
    else:
        raise click.UsageError("give an id or a key, or else --topic and --from")
    if not found:
        invocation.warn([f"no such message is stored{operator.coverage.caveat}"])
    elif len(found) == 1 and not invocation.output.as_json:
        fields = {name: value for name, value in as_json(found[0]).items() if "body" not in name}
        fields |= {
            "keys": " ".join(found[0].keys),
            "stored_at": found[0].stored_at.astimezone(),
            "body": shown_body(found[0]),
        }
        invocation.output.result(
            None,
            *(f"{name:18}{value}" for name, value in fields.items() if value not in (None, "", {})),
        )
    else:
        invocation.output.messages(found[:count])
    if is_cut_short:
        invocation.warn([f"{search.CUT_SHORT}; --until finds earlier ones."])
    if has_more:
        invocation.warn([f"These are the first {count:,}; --count shows more."])
    return 0 if found else 1
