"""Tables for people and JSON for programs. No text from a cluster reaches a terminal as it is."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from txrocket._received import ReceivedMessage
from txrocket.display.message_json import as_json, shown_body
from txrocket.display.text import duration, json_line, plain


def _cell(name: str, value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list | tuple):
        return plain(", ".join(map(str, value)))
    if isinstance(value, int | float) and not isinstance(value, bool):
        if name.endswith("_s") and not name.endswith("_per_s"):
            return duration(value)
        return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
    return plain(str(value))


def _heading(name: str) -> str:
    return name.replace("_per_s", "/s").removesuffix("_s").replace("_", " ").upper()


def _fields(row: Any) -> Mapping[str, Any]:
    return msgspec.structs.asdict(row) if isinstance(row, msgspec.Struct) else row


def table_lines(rows: Sequence[Any]) -> Iterator[str]:
    """A column that is empty throughout is left out."""
    records = list(map(_fields, rows))
    columns = []
    for name in records[0]:
        values = [record[name] for record in records]
        if any(value is not None for value in values):
            cells = [_heading(name), *(_cell(name, value) for value in values)]
            width = max(map(cell_len, cells))
            pads = (" " * (width - cell_len(cell)) for cell in cells)
            is_number = any(isinstance(value, int | float) for value in values)
            columns.append(
                [p + c if is_number else c + p for c, p in zip(cells, pads, strict=True)]
            )
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def result(self, value: object, *lines: str) -> None:
        """The one or the others."""
        click.echo(json_line(value) if self.as_json else "\n".join(map(plain, lines)))

    def table(self, rows: Sequence[Any], if_empty: str) -> None:
        self.result(rows, *(table_lines(rows) if rows and not self.as_json else [if_empty]))

    def messages(self, messages: Iterable[ReceivedMessage]) -> None:
        """A line for each, in either form."""
        lines = (json_line(as_json(m)) if self.as_json else plain(summary(m)) for m in messages)
        click.echo("".join(f"{line}\n" for line in lines), nl=False)

    def note(self, text: str) -> None:
        click.echo(plain(text), err=True)

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """On standard error, if that is a terminal."""
        if not sys.stderr.isatty():
            yield lambda _: None
            return
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bars:
            task = bars.add_task(label, total=total)
            yield lambda count: bars.advance(task, count)


def summary(message: ReceivedMessage) -> str:
    labels = [f"tag={message.tag}"] * bool(message.tag) + [f"key={key}" for key in message.keys]
    at = f"{message.stored_at.astimezone():%Y-%m-%d %H:%M:%S.%f}"[:-3]
    return " ".join([at, message.message_id, *labels, shown_body(message)])
