"""`txrocket export`, `import` and `replay`."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Final

import click

from txrocket._errors import InvalidArgument, RocketError
from txrocket.cli import options
from txrocket.cli.invocation import Invocation, on_cluster
from txrocket.display.message_json import as_json
from txrocket.display.text import counted, json_line
from txrocket.ops.forward import Copy, Forwarder
from txrocket.ops.transfer import MAX_LINE_BYTES, Span, copies_of, read_lines
from txrocket.runtime.platforms import SYSTEM
from txrocket.wire.errors import quoted

_CHUNK_COUNT: Final = 1024
_CHUNK_BYTES: Final = 4 * 1024 * 1024


@click.command()
@click.argument("topic")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@options.since
@options.until
@options.yes
@on_cluster
def export(
    invocation: Invocation,
    topic: str,
    file: str,
    since: datetime | None,
    until: datetime | None,
    yes: bool,
) -> int:
    """Write a topic's messages to FILE, or standard output, as JSON Lines."""
    span, count = Span(invocation.operator, topic, since, until), 0
    total = invocation.wait(span.find)
    if Path(file).is_file():
        invocation.confirm(f"Overwrite {file}?", yes)
    with _writing(file) as output, invocation.output.progress("Exporting", total) as advance:
        for page in invocation.each(span.pages()):
            output.write("".join(f"{json_line(as_json(message))}\n" for message in page).encode())
            count += len(page)
            advance(len(page))
    if file != "-":
        invocation.output.result(
            {"exported": count},
            invocation.as_far_as_seen(f"Exported {counted(count, 'message')} to {file}"),
        )
    return invocation.status_of_whole


@contextmanager
def _writing(name: str) -> Iterator[IO[bytes]]:
    """A file gets its name only when whole, so that half an export cannot pass for one."""
    if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
        with click.open_file(name, "wb") as stream:
            yield stream
        return
    draft = Path(f"{os.path.realpath(name)}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            SYSTEM.sync(file.fileno())
        draft.replace(draft.with_suffix(""))
    finally:
        draft.unlink(missing_ok=True)


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--topic", help="Send all to this topic, not each to its own.")
@options.rate
@on_cluster
def import_(invocation: Invocation, file: IO[bytes], topic: str | None, rate: float | None) -> None:
    """Send the messages of an export, or - for standard input. Every line is checked first."""
    operator = invocation.operator
    if not file.seekable():
        shutil.copyfileobj(file, file := invocation.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
    max_bytes = invocation.wait(operator.max_message_bytes)

    def read() -> Iterator[tuple[str, Copy]]:
        file.seek(0)
        return read_lines(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), topic, max_bytes)

    try:
        counts = Counter(its_topic for its_topic, _ in read())
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; nothing was sent") from None
    forwarder = Forwarder(operator, rate)
    queues = {name: invocation.wait(operator.writable_queues, name) for name in counts}
    with invocation.output.progress("Importing", counts.total()) as advance, _counted(forwarder):
        for chunk in _chunks(read()):
            for name, copies in chunk.items():
                invocation.wait(forwarder.store, queues[name], copies)
                advance(len(copies))
    invocation.output.result(
        {"imported": forwarder.count}, f"Imported {counted(forwarder.count, 'message')}."
    )


def _chunks(lines: Iterator[tuple[str, Copy]]) -> Iterator[dict[str, list[Copy]]]:
    chunk: dict[str, list[Copy]] = defaultdict(list)
    size = 0
    for topic, copy in lines:
        chunk[topic].append(copy)
        size += len(copy.entry.body) + _CHUNK_BYTES // _CHUNK_COUNT
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = defaultdict(list), 0
    yield chunk


@contextmanager
def _counted(forwarder: Forwarder) -> Iterator[None]:
    try:
        yield
    except RocketError as error:
        raise RocketError(f"{error}; at least {forwarder.count:,} had been sent") from None


@click.command()
@click.argument("topic")
@click.option("--to", "target", metavar="TOPIC", help="Where to.  [default: the same topic]")
@options.since
@options.until
@click.option(
    "--key", "keys", multiple=True, help="Only those with this key or id. May be repeated."
)
@options.rate
@options.yes
@on_cluster
def replay(
    invocation: Invocation,
    topic: str,
    target: str | None,
    since: datetime | None,
    until: datetime | None,
    keys: tuple[str, ...],
    rate: float | None,
    yes: bool,
) -> int:
    """Send again what a topic holds of a span of time, or under some keys."""
    if not (since or until or keys):
        raise click.UsageError("give --from, --until or --key")
    operator, target = invocation.operator, target or topic
    queues = invocation.wait(operator.writable_queues, target)
    span = Span(operator, topic, since, until)
    if keys:
        found = invocation.wait(span.with_keys, keys)
        if missing := set(keys) - {key for m in found for key in (*m.keys, m.message_id)}:
            raise InvalidArgument(
                f"no message of {topic} has the key {quoted(min(missing))}"
                f"{operator.coverage.caveat}; nothing was sent"
            )
        total, pages = len(found), iter([found])
    else:
        total, pages = invocation.wait(span.find), invocation.each(span.pages())
    invocation.confirm(
        f"Send up to {counted(total, 'message')} to every group that reads {target}?", yes
    )
    forwarder = Forwarder(operator, rate)
    with invocation.output.progress("Replaying", total) as advance, _counted(forwarder):
        for page in pages:
            invocation.wait(forwarder.store, queues, copies_of(page))
            advance(len(page))
    invocation.output.result(
        {"replayed": forwarder.count},
        invocation.as_far_as_seen(f"Replayed {counted(forwarder.count, 'message')} to {target}"),
    )
    return invocation.status_of_whole
