"""The `txrocket` command, run in this process."""

import json
import shlex
from typing import NamedTuple

from click.testing import CliRunner

from txrocket.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def run(line, *more, input=None):
    result = CliRunner().invoke(main, [*shlex.split(line), *more], input, catch_exceptions=False)
    return Ran(result.exit_code, result.stdout, result.stderr)


def values(line, *more, status=0, input=None):
    """Each line of what it prints with --json."""
    ran = run(line, *more, "--json", input=input)
    assert ran.status == status, ran
    return [json.loads(text) for text in ran.out.splitlines()]


def value(line, *more, **keywords):
    (only,) = values(line, *more, **keywords)
    return only


def complaint(line, *more, status=1, input=None):
    ran = run(line, *more, input=input)
    assert ran.status == status, ran
    return ran.err
