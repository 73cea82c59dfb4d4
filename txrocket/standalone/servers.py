"""Starts the servers, and gives the name server its development routes."""

from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred, DeferredList

from txrocket.broker.addressing import default_bind_host
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.directory import RoutePolicy
from txrocket.namesrv.server import NameServer
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.standalone.local import LocalBroker, ServerHooks
from txrocket.standalone.settings import PORT_STEP
from txrocket.standalone.supervised import SupervisedBroker
from txrocket.wire.addresses import LOOPBACK, is_wildcard
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX, is_topic_name

DevelopmentBroker = LocalBroker | SupervisedBroker


class Standalone:
    """Several brokers get a process each, unless `hooks` have to reach into them."""

    def __init__(
        self,
        reactor: Any,
        namesrv_config: NameServerConfig,
        broker_configs: Sequence[BrokerConfig],
        advertised_port: int | None = None,
        hooks: ServerHooks | None = None,
    ) -> None:
        self._reactor = reactor
        self._namesrv_config = namesrv_config
        self._broker_configs = broker_configs
        self._advertised_port = advertised_port
        self._uses_processes = hooks is None and len(broker_configs) > 1
        self._hooks = hooks or ServerHooks()
        self._capacity = Capacity(reactor)  # one, as memory and open files are the process's
        self.brokers: list[DevelopmentBroker] = []

    @property
    def namesrv_address(self) -> str:
        return _reachable(self._namesrv_config.bind_hosts[0], self._namesrv_config.port)

    @property
    def broker_addresses(self) -> dict[str, str]:
        ip = self._namesrv_config.bind_hosts[0]
        return {config.name: _reachable(ip, config.port) for config in self._broker_configs}

    def addresses(self) -> dict[str, Any]:
        return {"namesrv": self.namesrv_address, "brokers": self.broker_addresses}

    async def start(self) -> None:
        """Return once clients can find the brokers. On StartError nothing is left running."""
        reactor, hooks, first = self._reactor, self._hooks, self._broker_configs[0]
        hosts = first.bind_hosts or (default_bind_host(first.advertised_host),)
        self._namesrv_config.bind_hosts = hosts
        machine, front = hooks.machine(reactor, None), partial(hooks.front, None)
        routes = _DevelopmentRoutes(self.brokers, first.advertised_host)
        self.namesrv = NameServer(
            reactor, self._namesrv_config, machine, self._capacity, front, routes
        )
        self.namesrv.start()
        for config in self._broker_configs:
            config.bind_hosts = hosts
            config.name_servers = (self.namesrv_address, *config.name_servers)
        starts = [self._start_broker(n, routes) for n in range(len(self._broker_configs))]
        for succeeded, outcome in await _side_by_side(starts):
            if not succeeded:
                await self.stop()
                outcome.raiseException()

    async def _start_broker(self, number: int, routes: "_DevelopmentRoutes") -> None:
        config = self._broker_configs[number]
        port = self._advertised_port and self._advertised_port + number * PORT_STEP
        broker = (
            SupervisedBroker(self._reactor, config, port)
            if self._uses_processes
            else LocalBroker(self._reactor, config, port, self._capacity, self._hooks)
        )
        await broker.start()
        self.brokers.append(broker)
        routes.ports[f"{config.advertised_host}:{config.port}"] = port or config.port

    async def stop(self) -> None:
        outcomes = await _side_by_side([broker.stop() for broker in self.brokers])
        await self.namesrv.stop()
        for succeeded, outcome in outcomes:
            if not succeeded:
                outcome.raiseException()


def _side_by_side(jobs: list[Coroutine[Any, Any, None]]) -> Deferred[list[tuple[bool, Any]]]:
    return DeferredList(map(Deferred.fromCoroutine, jobs), consumeErrors=True)


def _reachable(ip: str, port: int) -> str:
    return f"{LOOPBACK if is_wildcard(ip) else ip}:{port}"


class _DevelopmentRoutes(RoutePolicy):
    def __init__(self, brokers: list[DevelopmentBroker], fixed_host: str | None) -> None:
        self._brokers = brokers
        self._fixed_host = fixed_host
        self.ports: dict[str, int] = {}  # to give out, by the address that a broker registers

    async def provide_topic(self, topic: str) -> None:
        """So that a consumer may start before its producer."""
        if is_topic_name(topic) and not topic.startswith((RETRY_PREFIX, DEAD_LETTER_PREFIX)):
            for broker in self._brokers:
                await broker.provide_topic(topic)

    def address_for(self, client: Connection, broker_address: str) -> str:
        """All servers listen on the same addresses, so what led to one leads to the others."""
        if broker_address not in self.ports:
            return broker_address
        return f"{self._fixed_host or client.local_ip}:{self.ports[broker_address]}"
