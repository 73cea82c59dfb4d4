"""One of the processes of `txrocket up` with several brokers. See `SupervisedBroker`."""

import json
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import click

from txrocket._errors import RocketError
from txrocket.runtime.platforms import SYSTEM


@click.command("supervised-broker", hidden=True)
def supervised_broker() -> None:
    from twisted.internet.defer import Deferred
    from twisted.internet.threads import blockingCallFromThread

    from txrocket.cli.running import run_until_stopped
    from txrocket.remoting.capacity import Capacity
    from txrocket.standalone.local import LocalBroker, ServerHooks
    from txrocket.standalone.supervised import STATUS_ORDER
    from txrocket.wire import fastjson

    reactor: Any = SYSTEM.global_reactor()
    # Ctrl-C reaches the parent too, which stops the brokers before their name server.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Not sys.stdin, whose lock a thread that still reads would hold at exit.
    orders = os.fdopen(os.dup(sys.stdin.fileno()))
    config, config_host, advertised_port, elections = pickle.loads(bytes.fromhex(orders.readline()))
    config.advertised_host = config_host
    broker = LocalBroker(
        reactor, config, advertised_port, Capacity(reactor), ServerHooks(), elections
    )

    async def answer(order: str) -> bytes:
        if order == STATUS_ORDER:
            return fastjson.encode(await broker.status())
        with suppress(RocketError):  # the look-up then finds no route, and says so
            await broker.provide_topic(order)
        return b""

    def take(order: str) -> Any:
        return Deferred.fromCoroutine(answer(order))

    def obey() -> None:
        try:
            for line in orders:
                click.echo(blockingCallFromThread(reactor, take, line.strip()))
        finally:
            SYSTEM.ask_self_to_stop()  # which `run_until_stopped` waits for

    def ready() -> None:
        chosen = {
            "host": config.advertised_host,
            "port": config.port,
            "grpc_port": config.grpc_port,
        }
        click.echo(json.dumps(chosen))
        threading.Thread(target=obey, daemon=True).start()

    try:
        run_until_stopped(reactor, broker, ready, logs=config)
    except RocketError as error:
        click.echo(json.dumps({"error": str(error)}))
        raise SystemExit(1) from None
