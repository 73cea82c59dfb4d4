"""`txrocket console`."""

import os
from typing import Any

import click

from txrocket._errors import RocketError
from txrocket.cli.invocation import client_options, reaches_a_cluster
from txrocket.cli.running import run_until_stopped
from txrocket.console.server import PASSWORD_VARIABLE, ConsoleServer
from txrocket.hosting.signals import hold_stop_signals
from txrocket.ops.operator import Operator
from txrocket.runtime.platforms import SYSTEM
from txrocket.settings.environment import read_secret
from txrocket.wire.addresses import LOOPBACK


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 for any."
)
@click.option(
    "--bind",
    metavar="HOST",
    default=LOOPBACK,
    help=f"The address to listen on. Any but loopback needs {PASSWORD_VARIABLE}.",
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@reaches_a_cluster
def console(namesrv: str, port: int, bind: str, read_only: bool, **given: Any) -> None:
    """Serve a cluster's web console, and its /metrics."""
    hold_stop_signals()
    reactor = SYSTEM.global_reactor()

    options = client_options(given)
    try:
        password = read_secret(os.environ, PASSWORD_VARIABLE)
        Operator(namesrv, reactor=reactor, **options)  # which checks them
        server = ConsoleServer(reactor, bind, port, password, read_only)
        server.show(namesrv, options)
        run_until_stopped(reactor, server, lambda: click.echo(f"txrocket console at {server.url}"))
    except RocketError as error:
        raise SystemExit(f"txrocket: {error}") from None
