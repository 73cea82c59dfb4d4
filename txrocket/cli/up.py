"""`txrocket up`."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from txrocket._errors import RocketError
from txrocket.hosting.signals import hold_stop_signals
from txrocket.runtime.platforms import SYSTEM


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep messages in this folder.  [default: ./txrocket-data]",
)
@click.option("--temp", is_flag=True, help="Keep them in a folder that is deleted on exit.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9876,
    show_default=True,
    help="The name server's port; 0 for any.",
)
@click.option(
    "--broker-port",
    type=click.IntRange(0, 65534),
    default=10911,
    show_default=True,
    help="The broker's port; 0 for any.",
)
@click.option(
    "--grpc-port",
    type=click.IntRange(0, 65535),
    help="For the 5.x SDKs; 0 for any.  [default: 8081, or any if that is taken or with --port 0]",
)
@click.option(
    "--console-port",
    type=click.IntRange(0, 65535),
    help="The web console's port; 0 for any.  [default: 8080, or any with --port 0]",
)
@click.option("--no-console", is_flag=True, help="Serve no console.")
@click.option(
    "--brokers",
    type=click.IntRange(1, 64),
    default=1,
    help="Run this many, as processes 10 ports apart, to use more cores.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 16),
    default=1,
    help="Run each broker as this many processes, which elect their master, to try a failover.",
)
@click.option("--bind", metavar="HOST", help="Addresses to listen on.  [default: loopback]")
@click.option(
    "--advertise",
    metavar="HOST[:PORT]",
    help="Where clients reach the broker, if through NAT.",
)
@click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="A key of broker.conf. May be repeated.",
)
@click.option(
    "--control-port",
    type=click.IntRange(0, 65535),
    help="Serve faults, the clock and look-ups to tests, as JSON on loopback; 0 for any port.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the ready line as JSON.")
def up(
    data: Path | None,
    temp: bool,
    port: int,
    broker_port: int,
    grpc_port: int | None,
    console_port: int | None,
    no_console: bool,
    brokers: int,
    replicas: int,
    bind: str | None,
    advertise: str | None,
    assignments: tuple[str, ...],
    control_port: int | None,
    as_json: bool,
) -> None:
    """Run a name server, a broker and the console, for development."""
    if temp and data:
        raise click.UsageError("give --data or --temp, not both")
    hold_stop_signals()
    reactor = SYSTEM.global_reactor()
    # Imported late, so that --help does not wait for Twisted.
    from txrocket.cli.running import run_until_stopped
    from txrocket.cli.with_console import WithConsole
    from txrocket.runtime.disk import OsDisk
    from txrocket.settings.server import DATA_FOLDER
    from txrocket.settings.sources import Entry, read_assignment
    from txrocket.standalone import Standalone, configure
    from txrocket.standalone.settings import environment_entries

    with ExitStack() as cleanup:
        if temp:
            data = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="txrocket-")))
            cleanup.callback(OsDisk().remove, data)  # which also copes with files left open
        data = data or Path(DATA_FOLDER)
        try:
            entries = [*environment_entries(), *map(read_assignment, assignments)]
            if bind is not None:
                entries.append(Entry("bindAddress", bind, "--bind"))
            host, advertised_port = _split_advertised(advertise or "")
            if host:
                entries.append(Entry("brokerIP1", host, "--advertise"))
            configs = configure(data, port, broker_port, entries, brokers, replicas, grpc_port)
            servers: Any
            if control_port is None:
                servers = Standalone(reactor, *configs, advertised_port)
            else:
                from txrocket.testing._control import ControlledStage
                from txrocket.testing._stage import Stage

                stage = Stage(reactor, *configs, advertised_port)
                servers = ControlledStage(reactor, stage, control_port, data if temp else None)
            if not no_console:
                default_port = 8080 if port else 0
                chosen = default_port if console_port is None else console_port
                servers = WithConsole(reactor, servers, configs[1][0], chosen)
            run_until_stopped(
                reactor,
                servers,
                lambda: click.echo(_ready_line(servers.addresses(), data, as_json)),
                logs=configs[0],
            )
        except RocketError as error:
            raise SystemExit(f"txrocket: {error}") from None


def _split_advertised(text: str) -> tuple[str, int | None]:
    from txrocket.wire.addresses import split_address

    has_port = "]:" in text or text.count(":") == 1
    return split_address(text) if has_port else (text, None)


def _ready_line(addresses: dict[str, Any], data: Path, as_json: bool) -> str:
    if as_json:
        return json.dumps({**addresses, "data": str(data)})
    brokers = ",".join(addresses["brokers"].values())
    pages = "".join(
        f" {key}={addresses[key]}" for key in ("console", "control", "grpc") if key in addresses
    )
    if pids := addresses.get("pids"):
        brokers += f" pids={','.join(f'{pid}@{at}' for at, pid in pids.items())}"
    return f"txrocket ready namesrv={addresses['namesrv']} broker={brokers}{pages} data={data}"
