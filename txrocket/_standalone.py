"""A name server and brokers in one process, set up for development."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Final

from txrocket._errors import StartError
from txrocket._settings.sources import Entry
from txrocket.broker.addressing import default_bind_host
from txrocket.broker.config import BrokerConfig
from txrocket.broker.server import BrokerServer, advertised_store_host
from txrocket.broker.topics import USUAL_QUEUES
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.directory import RoutePolicy
from txrocket.namesrv.server import NameServer
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher, Front
from txrocket.remoting.server import LOOPBACK, is_wildcard
from txrocket.store.workers import Machine
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX, is_topic_name

MIN_FREE_BYTES: Final = 256 * 1024 * 1024
PORT_STEP: Final = 10  # between brokers, each of which takes three ports


def broker_name(number: int) -> str:
    """The host name would not do, as it changes with each container."""
    return f"broker-{ascii_lowercase[number] if number < len(ascii_lowercase) else number + 1}"


def configure(
    data: Path, port: int, broker_port: int, entries: Sequence[Entry], broker_count: int = 1
) -> tuple[NameServerConfig, list[BrokerConfig]]:
    """Each entry goes to the server that knows its key, and to the brokers if neither does."""
    namesrv = NameServerConfig(port=port, kv_path=data / "namesrv" / "kvConfig.json")
    namesrv_keys = {key.lower() for key in namesrv.fields_by_key()} - {"listenport"}
    namesrv_only = namesrv_keys - {key.lower() for key in BrokerConfig.fields_by_key()}
    namesrv.apply(entry for entry in entries if entry.key.lower() in namesrv_keys)
    brokers = []
    for number in range(broker_count):
        broker = BrokerConfig(
            port=broker_port and broker_port + number * PORT_STEP,
            root=data / (f"store-{broker_name(number)}" if number else "store"),
            name=broker_name(number),
            min_free_bytes=MIN_FREE_BYTES,
        )
        broker.apply(entry for entry in entries if entry.key.lower() not in namesrv_only)
        brokers.append(broker)
    if len({broker.name for broker in brokers}) < broker_count:
        raise StartError("brokerName cannot be set for several brokers, as each needs its own")
    return namesrv, brokers


class Fittings:
    """Where the test kit gets at the servers. `broker` is None for the name server."""

    def machine(self, reactor: Any, broker: str | None) -> Machine:
        return Machine.real(reactor)

    def front(self, broker: str | None, handlers: Dispatcher) -> Dispatcher:
        return handlers


class Standalone:
    def __init__(
        self,
        reactor: Any,
        namesrv_config: NameServerConfig,
        broker_configs: Sequence[BrokerConfig],
        advertised_port: int | None = None,
        fittings: Fittings | None = None,
    ) -> None:
        self._reactor = reactor
        self._namesrv_config = namesrv_config
        self._broker_configs = broker_configs
        self._advertised_port = advertised_port
        self._fittings = fittings or Fittings()
        self._fixed_host = broker_configs[0].advertised_host
        self._capacity = Capacity()  # one, as open files are the process's
        self.brokers: list[BrokerServer] = []

    @property
    def namesrv_address(self) -> str:
        return _reachable(self._namesrv_config.bind_hosts[0], self._namesrv_config.port)

    @property
    def broker_addresses(self) -> dict[str, str]:
        return {c.name: _reachable(c.bind_hosts[0], c.port) for c in self._broker_configs}

    def addresses(self) -> dict[str, Any]:
        return {"namesrv": self.namesrv_address, "brokers": self.broker_addresses}

    async def start(self) -> None:
        """Return once clients can find the brokers. On StartError nothing is left running."""
        hosts = self._broker_configs[0].bind_hosts or (default_bind_host(self._fixed_host),)
        self._namesrv_config.bind_hosts = hosts
        self.namesrv = NameServer(self._reactor, self._namesrv_config, *self._fitted(None))
        self.namesrv.start()
        routes = self.namesrv.directory.policy = _DevelopmentRoutes(self.brokers, self._fixed_host)
        try:
            for config in self._broker_configs:
                config.bind_hosts = hosts
                config.name_servers = (self.namesrv_address, *config.name_servers)
                port = self._start_broker(config)
                routes.ports[f"{config.advertised_host}:{config.port}"] = port
        except BaseException:
            await self.stop()
            raise
        for server in self.brokers:
            await server.broker.registrar.caught_up()

    def _fitted(self, broker: str | None) -> tuple[Machine, Capacity, Front]:
        machine = self._fittings.machine(self._reactor, broker)
        return machine, self._capacity, partial(self._fittings.front, broker)

    def _start_broker(self, config: BrokerConfig) -> int:
        """Returns the port that clients are given."""
        server = BrokerServer(
            self._reactor, config, lambda client: store_host(client), *self._fitted(config.name)
        )
        server.start()
        self.brokers.append(server)
        port, host = self._advertised_port or config.port, self._fixed_host
        store_host = advertised_store_host(host, port) if host else _where_reached
        return port

    async def stop(self) -> None:
        for server in self.brokers:
            await server.stop()
        await self.namesrv.stop()


def _reachable(ip: str, port: int) -> str:
    return f"{LOOPBACK if is_wildcard(ip) else ip}:{port}"


def _where_reached(client: Connection) -> bytes:
    return client.local_host


class _DevelopmentRoutes(RoutePolicy):
    def __init__(self, servers: list[BrokerServer], fixed_host: str | None) -> None:
        self._servers = servers
        self._fixed_host = fixed_host
        self.ports: dict[str, int] = {}  # to give out, by the address that a broker registers

    async def provide_topic(self, topic: str) -> None:
        """So that a consumer may start before its producer."""
        if not is_topic_name(topic) or topic.startswith((RETRY_PREFIX, DEAD_LETTER_PREFIX)):
            return
        for server in self._servers:
            config, topics = server.config, server.broker.topics
            if config.auto_create_topics and not topics.is_system(topic):
                topics.ensure(topic, min(USUAL_QUEUES, config.template_queues))
        for server in self._servers:
            await server.broker.registrar.caught_up()

    def address_for(self, client: Connection, broker_address: str) -> str:
        """All servers listen on the same addresses, so what led to one leads to the others."""
        if broker_address not in self.ports:
            return broker_address
        return f"{self._fixed_host or client.local_ip}:{self.ports[broker_address]}"
