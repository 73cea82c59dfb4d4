"""Starts the servers, and gives the name server its development routes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from txrocket.broker.addressing import default_bind_host
from txrocket.broker.config import BrokerConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.directory import RoutePolicy
from txrocket.namesrv.server import NameServer
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.standalone.local import LocalBroker, ServerHooks
from txrocket.standalone.settings import PORT_STEP, set_folder
from txrocket.standalone.side_by_side import side_by_side
from txrocket.standalone.supervised import SupervisedBroker
from txrocket.wire.addresses import LOOPBACK, is_wildcard
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX, is_topic_name

if TYPE_CHECKING:
    from txrocket.standalone.replicated import DevelopmentSet

DevelopmentBroker: TypeAlias = "LocalBroker | SupervisedBroker | DevelopmentSet"


class Standalone:
    """Several brokers get a process each, unless `hooks` have to reach into them.

    Those that share a name form a replica set.
    """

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
        self.sets: list[DevelopmentSet] = []
        self._by_name: dict[str, list[BrokerConfig]] = {}
        for config in broker_configs:
            self._by_name.setdefault(config.name, []).append(config)

    @property
    def namesrv_address(self) -> str:
        return _reachable(self._namesrv_config.bind_hosts[0], self._namesrv_config.port)

    @property
    def broker_addresses(self) -> dict[str, str]:
        """Of a replica set, its master's."""
        configs = {name: its[0] for name, its in self._by_name.items()}
        configs |= {each.name: each.config for each in self.sets}
        return {name: self.address_of(config) for name, config in configs.items()}

    def address_of(self, config: BrokerConfig) -> str:
        return _reachable(self._namesrv_config.bind_hosts[0], config.port)

    @property
    def grpc_endpoints(self) -> str | None:
        """As the SDKs take them. Any broker will do, but all members of its set are named."""
        host, first = self._namesrv_config.bind_hosts[0], next(iter(self._by_name.values()))
        return ";".join(_reachable(host, c.grpc_port) for c in first if c.grpc_port) or None

    def addresses(self) -> dict[str, Any]:
        found: dict[str, Any] = {"namesrv": self.namesrv_address, "brokers": self.broker_addresses}
        if endpoints := self.grpc_endpoints:
            found["grpc"] = endpoints
        for each in self.sets:
            members = sorted(each.members, key=lambda member: member.config.port)
            found.setdefault("replicas", {})[each.name] = [
                self.address_of(m.config) for m in members
            ]
            for member in members:
                if isinstance(member, SupervisedBroker):
                    found.setdefault("pids", {})[self.address_of(member.config)] = member.pid
        return found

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
        try:
            await side_by_side([self._start_broker(its, routes) for its in self._by_name.values()])
        except Exception:
            await self.stop()
            raise

    async def _start_broker(
        self, configs: list[BrokerConfig], routes: "_DevelopmentRoutes"
    ) -> None:
        broker: DevelopmentBroker
        # Imported late, so that a plain start does not pay for replica sets.
        if len(configs) > 1 or set_folder(configs[0].root).exists():
            from txrocket.standalone.set_folder import fit_folder

            fit_folder(configs[0].root, len(configs))
        if len(configs) > 1:
            from txrocket.standalone import replicated

            self.sets.append(broker := replicated.DevelopmentSet(self._reactor, configs, self._new))
        else:
            broker = self._new(configs[0])
        await broker.start()
        self.brokers.append(broker)
        for config in configs:
            routes.ports[config.address] = self._outer_port(config) or config.port

    def _new(
        self, config: BrokerConfig, elections: Path | None = None
    ) -> LocalBroker | SupervisedBroker:
        port = self._outer_port(config)
        if self._uses_processes:
            return SupervisedBroker(self._reactor, config, port, elections)
        return LocalBroker(self._reactor, config, port, self._capacity, self._hooks, elections)

    def _outer_port(self, config: BrokerConfig) -> int | None:
        place = next(n for n, each in enumerate(self._broker_configs) if each is config)
        return self._advertised_port and self._advertised_port + place * PORT_STEP

    async def stop(self) -> None:
        try:
            await side_by_side([broker.stop() for broker in self.brokers])
        finally:
            await self.namesrv.stop()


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
