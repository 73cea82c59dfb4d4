"""`txrocket store`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from txrocket._errors import RocketError

if TYPE_CHECKING:
    from txrocket.runtime.disk import IDisk
    from txrocket.store.config import StoreConfig
    from txrocket.store.tools.check import Findings
    from txrocket.store.tools.offline import ShowProgress

_F = TypeVar("_F", bound=Callable[..., Any])

_PROBLEMS_FOUND, _COULD_NOT_RUN = 1, 2


@click.group()
def store() -> None:
    """Check or repair the store of a stopped broker, txrocket's or Apache's."""


def _takes_a_store(command: _F) -> _F:
    for decorate in (
        click.option(
            "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="One key of it."
        ),
        click.option(
            "-c", "--config", "conf", metavar="FILE", help="The broker.conf of Apache's broker."
        ),
        click.argument("folder", metavar="DIR", type=click.Path(path_type=Path)),
    ):
        command = decorate(command)
    return command


@store.command()
@_takes_a_store
def check(folder: Path, conf: str | None, assignments: tuple[str, ...]) -> None:
    """Read all of the store in DIR, changing nothing. Exits with 1 if it needs repair."""
    from txrocket.store.tools.check import check_store

    with _opened(folder, conf, assignments) as (disk, config, show_progress):
        findings = check_store(disk, config, show_progress)
    if _report(findings, config):
        click.echo("`txrocket store repair` mends these.")
        sys.exit(_PROBLEMS_FOUND)


@store.command()
@_takes_a_store
def repair(folder: Path, conf: str | None, assignments: tuple[str, ...]) -> None:
    """Mend the store in DIR, keeping a copy of all that is changed."""
    from txrocket.store.tools.repair import repair_store

    with _opened(folder, conf, assignments) as (disk, config, show_progress):
        findings, copies = repair_store(disk, config, show_progress)
    if _report(findings, config):
        click.echo(f"Repaired. What was changed is kept in {copies}")


@store.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print the lines that `import` takes.")
def cuts(folder: Path, as_json: bool) -> None:
    """Show the messages that a member cut off its log when it came back to its replica set."""
    from txrocket.cli.cuts import show_cuts

    try:
        is_whole = show_cuts(folder, as_json)
    except BrokenPipeError:  # as after `| head`, which click ends quietly
        raise
    except (RocketError, OSError) as error:
        click.echo(f"txrocket: {error}", err=True)
        sys.exit(_COULD_NOT_RUN)
    sys.exit(0 if is_whole else _PROBLEMS_FOUND)


@contextmanager
def _opened(
    folder: Path, conf: str | None, assignments: tuple[str, ...]
) -> Iterator[tuple["IDisk", "StoreConfig", "ShowProgress"]]:
    from txrocket.cli.logs import log_to_stderr
    from txrocket.runtime.disk import OsDisk
    from txrocket.settings.sources import read_assignment, read_conf_file
    from txrocket.store.tools.offline import config_of

    log_to_stderr(quietly=True)
    try:
        entries = [*(read_conf_file(conf) if conf else ()), *map(read_assignment, assignments)]
        disk = OsDisk()
        # The folder that `txrocket up` was given will do as well.
        config = config_of(
            disk, folder / "store" if (folder / "store").is_dir() else folder, entries
        )
        with click.progressbar(length=1000, label="Reading the log", file=sys.stderr) as bar:
            yield disk, config, lambda read, total: bar.update(1000 * read // total - bar.pos)
    except (RocketError, OSError) as error:
        click.echo(f"txrocket: {error}", err=True)
        sys.exit(_COULD_NOT_RUN)


def _report(findings: "Findings", config: "StoreConfig") -> bool:
    problems = list(findings.problems(config))
    for problem in problems:
        click.echo(problem)
    if not findings.was_stopped_cleanly:
        click.echo("The broker was not stopped cleanly; its next start catches up from the log.")
    noun = "problem" if len(problems) == 1 else "problems"
    click.echo(f"{findings.records} good records, {len(problems) or 'no'} {noun}")
    return bool(problems)
