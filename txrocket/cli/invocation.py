"""What every command that works on a cluster shares: its options, its operator and its end."""

import functools
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Final, TypeVar

import click
from twisted.internet.defer import Deferred

from txrocket._errors import RocketError
from txrocket._values import Credentials, Tls
from txrocket.cli.output import Output
from txrocket.client._deferreds import log, outcome_of
from txrocket.client.threaded.reactor_thread import ReactorThread
from txrocket.display.text import plain
from txrocket.ops.operator import Operator
from txrocket.runtime.platforms import SYSTEM

_T = TypeVar("_T")
_FILE: Final = click.Path(exists=True, dir_okay=False)
_OPTIONS: Final = [
    click.option(
        "-n",
        "--namesrv",
        envvar="NAMESRV_ADDR",
        default="localhost:9876",
        metavar="HOST:PORT",
        help="Name servers, joined by ;.  [default: NAMESRV_ADDR, or localhost:9876]",
    ),
    click.option(
        "--access-key", envvar="ROCKETMQ_ACCESS_KEY", show_envvar=True, help="Sign as this account."
    ),
    click.option(
        "--secret-key", envvar="ROCKETMQ_SECRET_KEY", show_envvar=True, help="Its secret."
    ),
    click.option("--tls", is_flag=True, help="Use TLS, as the next five also do."),
    click.option("--tls-ca", type=_FILE, help="Trust these authorities, not the system's."),
    click.option("--tls-name", metavar="NAME", help="Expect this name of every server."),
    click.option("--tls-cert", type=_FILE, help="Show this certificate."),
    click.option("--tls-key", type=_FILE, help="Its key, if that is apart."),
    click.option("--tls-insecure", is_flag=True, help="Check no server's certificate."),
]


class Invocation(ExitStack):
    """One run of a command against a cluster: its options, its output and its operator.

    The operator works on a reactor in a thread, so the command calls it only through `wait` and
    `each`. Leaving the `with` block stops both.
    """

    def __init__(self, namesrv: str, options: dict[str, Any], output: Output) -> None:
        super().__init__()
        self.namesrv = namesrv
        self.options = options
        self.output = output

    def start(self) -> None:
        self._reactor_thread = ReactorThread()
        self.callback(self._reactor_thread.close)
        self.reactor = self._reactor_thread.reactor
        self.operator = Operator(self.namesrv, reactor=self.reactor, **self.options)
        self.wait(self.operator.start)
        self.callback(self.wait, self.operator.stop)

    def wait(self, action: Callable[..., Awaitable[_T]], *arguments: object) -> _T:
        future = self._reactor_thread.submit(
            lambda: Deferred.fromCoroutine(outcome_of(action, *arguments))
        )
        try:
            result: _T = SYSTEM.result_of(future)
        finally:
            future.cancel()  # after Ctrl-C
        return result

    def each(self, items: AsyncIterator[_T]) -> Iterator[_T]:
        while (item := self.wait(anext, items, None)) is not None:
            yield item

    def call_roll(self) -> None:
        """Find the servers that answer, and warn of the others unless that was done before."""
        before, coverage = self.operator.coverage, self.wait(self.operator.call_roll)
        coverage.require_broker()
        if coverage != before:
            self.warn(coverage.warnings())

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.output.note(f"txrocket: {warning}")

    @property
    def status_of_whole(self) -> int:
        """For a command whose result is wrong unless it covers every broker."""
        return 1 if self.operator.coverage.unasked else 0

    def as_far_as_seen(self, text: str) -> str:
        """The sentence, with the brokers that it does not cover."""
        return f"{text}{self.operator.coverage.caveat}."

    def confirm(self, question: str, is_given: bool) -> None:
        if is_given:
            return
        if not sys.stdin.isatty():
            raise RocketError(f"{question} There is no terminal to ask at, so add --yes")
        click.confirm(plain(question), abort=True, err=True)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"txrocket: {plain(record.getMessage())}", err=True)


def client_options(given: dict[str, Any]) -> dict[str, Any]:
    key, secret = given.pop("access_key"), given.pop("secret_key")
    if bool(key) != bool(secret):
        raise click.UsageError("give both --access-key and --secret-key, or neither")
    tls = Tls(
        ca_file=given.pop("tls_ca"),
        server_name=given.pop("tls_name"),
        certificate_file=given.pop("tls_cert"),
        key_file=given.pop("tls_key"),
        verify=not given.pop("tls_insecure"),
    )
    uses_tls = given.pop("tls") or tls != Tls()
    return {"credentials": key and Credentials(key, secret), "tls": tls if uses_tls else None}


def reaches_a_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `-n`, and the options that `client_options` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def on_cluster(command: Callable[..., int | None]) -> Callable[..., None]:
    """As `without_roll_call`, but it first warns of the servers that the command must leave out."""

    @functools.wraps(command)
    def run(invocation: Invocation, **given: Any) -> int | None:
        invocation.call_roll()
        return command(invocation, **given)

    return without_roll_call(run)


def without_roll_call(command: Callable[..., int | None]) -> Callable[..., None]:
    """Gives `command` a started `Invocation` first. What it returns is the exit status."""

    @functools.wraps(command)
    def run(namesrv: str, as_json: bool, **given: Any) -> None:
        with Invocation(namesrv, client_options(given), Output(as_json)) as invocation:
            log.addHandler(warnings := _Warnings(logging.WARNING))
            invocation.callback(log.removeHandler, warnings)
            try:
                invocation.start()
                status = command(invocation, **given)
            except BrokenPipeError:  # as after `| head`
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                status = 141  # as if by SIGPIPE, which Windows lacks
            except (RocketError, OSError) as error:
                invocation.output.note(f"txrocket: {error}")
                status = 1
            except KeyboardInterrupt:
                status = 128 + signal.SIGINT
        sys.exit(status)

    as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, a value a line.")
    return as_json(reaches_a_cluster(run))
