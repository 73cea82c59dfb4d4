"""`txrocket backup` and `txrocket restore`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click

from txrocket._errors import RocketError

if TYPE_CHECKING:
    from txrocket.store.backup.manifest import Manifest

_FOLDER: Final = click.Path(file_okay=False, path_type=Path)
_OWNER_ONLY: Final = 0o077
_FAILED, _INTERRUPTED = 1, 130


@click.command()
@click.argument("store", type=_FOLDER)
@click.argument("folder", metavar="BACKUP", type=_FOLDER)
@click.option(
    "--wait",
    "wait_s",
    type=click.FloatRange(0, 3600),
    default=6,
    show_default=True,
    metavar="SECONDS",
    help="Give a running broker this long to save offsets; above flushConsumerOffsetInterval.",
)
@click.option(
    "--log-folder", type=_FOLDER, help="The commit log, if it is not where the broker has it."
)
def backup(store: Path, folder: Path, wait_s: float, log_folder: Path | None) -> None:
    """Copy the store in STORE to the folder BACKUP, or add to that what is new.

    The broker may be running.
    """
    from txrocket.display.text import in_units
    from txrocket.runtime.disk import OsDisk
    from txrocket.settings.sources import Entry
    from txrocket.store.backup.archive import Archive
    from txrocket.store.backup.back_up import back_up
    from txrocket.store.backup.read_only import ReadOnlyDisk
    from txrocket.store.backup.source import Source
    from txrocket.store.tools.offline import config_of

    began_ms, saved_by_s = time.time_ns() // 1_000_000, time.monotonic() + wait_s
    entries = [Entry("storePathCommitLog", str(log_folder), "--log-folder")] if log_folder else []
    with _working():
        disk = ReadOnlyDisk()
        # The folder that `txrocket up` was given will do as well.
        config = config_of(disk, store / "store" if (store / "store").is_dir() else store, entries)
        manifest, added_bytes = back_up(
            Source(disk, config),
            Archive(OsDisk(), folder),
            began_ms,
            lambda: time.sleep(max(saved_by_s - time.monotonic(), 0)),
        )
    _report(f"Added {in_units(added_bytes)} to {folder}", manifest)


@click.command()
@click.argument("folder", metavar="BACKUP", type=_FOLDER)
@click.argument("store", type=_FOLDER, required=False)
@click.option("--check", is_flag=True, help="Only read the backup, and say whether it is whole.")
def restore(folder: Path, store: Path | None, check: bool) -> None:
    """Make a store from BACKUP in the folder STORE, which must be new or empty."""
    from txrocket.runtime.disk import OsDisk
    from txrocket.store.backup import restore as restoring
    from txrocket.store.backup.archive import Archive
    from txrocket.store.backup.read_only import ReadOnlyDisk

    if check == (store is not None):
        raise click.UsageError("give either STORE or --check")
    archive = Archive(ReadOnlyDisk(), folder)
    with _working():
        if store is None:
            _report(f"{folder} is whole", archive.checked_manifest())
        else:
            _report(f"Restored {store}", restoring.restore(archive, OsDisk(), store))


@contextmanager
def _working() -> Iterator[None]:
    """What is written meanwhile holds users' messages, so only its owner may read it."""
    from txrocket.cli.logs import log_to_stderr

    log_to_stderr(quietly=True)
    former_mask = os.umask(_OWNER_ONLY)
    try:
        yield
    except (RocketError, OSError) as error:
        click.echo(f"txrocket: {error}", err=True)
        sys.exit(_FAILED)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        os.umask(former_mask)


def _report(outcome: str, manifest: "Manifest") -> None:
    from txrocket.display.text import in_units

    began = datetime.fromtimestamp(manifest.began_ms / 1000).astimezone()
    click.echo(
        f"{outcome}. The backup of {began:%Y-%m-%d %H:%M:%S %z} holds "
        f"{in_units(manifest.log_end - manifest.log_start)} of log in {in_units(manifest.size)}."
    )
    if manifest.damaged_bytes:
        click.echo(
            f"txrocket: {manifest.damaged_bytes:,} bytes of that log were damaged in the store, "
            "and are copied as they were; see `txrocket store check`",
            err=True,
        )
