"""`txrocket up`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from txrocket._errors import RocketError
from txrocket._tuning import tune_process

if TYPE_CHECKING:
    from txrocket._standalone import Standalone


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
def up(
    data: Path | None,
    temp: bool,
    port: int,
    broker_port: int,
    bind: str | None,
    advertise: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Run a name server and a broker, for development."""
    if temp and data:
        raise click.UsageError("give --data or --temp, not both")
    # Imported late, so that --help does not wait for Twisted.
    from twisted.internet import reactor

    from txrocket._settings.server import DATA_FOLDER
    from txrocket._settings.sources import Entry, read_assignment
    from txrocket._standalone import Standalone, configure

    with ExitStack() as cleanup:
        if temp:
            data = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="txrocket-")))
        data = data or Path(DATA_FOLDER)
        try:
            entries = [read_assignment(assignment) for assignment in assignments]
            if bind is not None:
                entries.append(Entry("bindAddress", bind, "--bind"))
            host, advertised_port = _split_advertised(advertise or "")
            if host:
                entries.append(Entry("brokerIP1", host, "--advertise"))
            configs = configure(data, port, broker_port, entries)
            _run(reactor, Standalone(reactor, *configs, advertised_port), data)
        except RocketError as error:
            raise SystemExit(f"txrocket: {error}") from None


def _split_advertised(text: str) -> tuple[str, int | None]:
    from txrocket.wire.addresses import split_address

    has_port = "]:" in text or text.count(":") == 1
    return split_address(text) if has_port else (text, None)


def _run(reactor: Any, servers: "Standalone", data: Path) -> None:
    from twisted.internet.defer import Deferred
    from twisted.python.failure import Failure

    from txrocket.cli.logs import log_to_stderr

    failures: list[Failure] = []

    def ready(_: None) -> None:
        click.echo(
            f"txrocket ready namesrv={servers.namesrv_address} "
            f"broker={servers.broker_address} data={data}"
        )

    def failed(failure: Failure) -> None:
        failures.append(failure)
        reactor.callWhenRunning(reactor.stop)

    def stop() -> Deferred[None]:
        return starting.addCallback(lambda _: None if failures else servers.stop())

    log_to_stderr()
    tune_process()
    starting: Deferred[None] = Deferred()
    starting.addCallback(lambda _: Deferred.fromCoroutine(servers.start()))
    starting.addCallbacks(ready, failed)
    reactor.callWhenRunning(starting.callback, None)
    reactor.addSystemEventTrigger("before", "shutdown", stop)
    reactor.run()
    for failure in failures:
        failure.raiseException()
