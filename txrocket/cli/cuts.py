"""What `txrocket store cuts` prints."""

from pathlib import Path

import click

from txrocket.cli.output import Output, summary
from txrocket.display.text import counted, plain
from txrocket.runtime.disk import OsDisk
from txrocket.store.cut_files import cut_files
from txrocket.store.tools.cuts import CutFile
from txrocket.store.tools.offline import config_of


def show_cuts(folder: Path, as_json: bool) -> bool:
    """Whether every file could be read to its end. The broker may be running."""
    disk, output = OsDisk(), Output(as_json)
    # The folder that `txrocket up` was given stands for all of its stores.
    stores = [folder]
    if (folder / "store").is_dir():
        found = (*folder.glob("store*"), *folder.glob("store*-replicas/store-*"))
        stores = sorted(each for each in found if (each / "commitlog").is_dir())
    paths = [path for store in stores for path in cut_files(disk, config_of(disk, store, []))]
    files = [CutFile(disk, path) for path in paths]
    for file in files:
        _show(file, output)
    if not files:
        output.note("Nothing has been cut.")
    return not any(file.unread_bytes for file in files)


def _show(file: CutFile, output: Output) -> None:
    """Only messages go to standard output, so that it can be piped to an import."""
    output.note(f"{file.path}: stored in epoch {file.epoch}, from offset {file.log_offset:,}")
    shown = left_out = 0
    for message, state in file.messages():
        if not output.as_json:
            click.echo(plain(f"{message.topic}{f' ({state})' * bool(state)} {summary(message)}"))
        elif state == "in a transaction":
            left_out += 1
            continue
        else:
            output.messages([message])
        shown += 1
    output.note(f"{counted(shown, 'message')}, and {file.note_count:,} of the broker's own records")
    if left_out:
        halves = counted(left_out, "half message")
        output.note(f"Left out: {halves}, as an import would commit their transactions")
    if file.unread_bytes:
        output.note(
            f"txrocket: it is damaged, and its last {file.unread_bytes:,} bytes are not shown"
        )
