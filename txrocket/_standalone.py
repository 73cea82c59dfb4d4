"""A name server and a broker in one process, set up for development."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from twisted.internet.defer import Deferred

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
from txrocket.remoting.server import LOOPBACK, is_wildcard
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX, is_topic_name

MIN_FREE_BYTES: Final = 256 * 1024 * 1024


def configure(
    data: Path, port: int, broker_port: int, entries: Sequence[Entry]
) -> tuple[NameServerConfig, BrokerConfig]:
    """Each entry goes to the server that knows its key, and to the broker if neither does."""
    namesrv = NameServerConfig(port=port, kv_path=data / "namesrv" / "kvConfig.json")
    # The host name would not do for a name, as it changes with each container.
    broker = BrokerConfig(
        port=broker_port, root=data / "store", name="broker-a", min_free_bytes=MIN_FREE_BYTES
    )
    namesrv_keys = {key.lower() for key in namesrv.fields_by_key()} - {"listenport"}
    namesrv_only = namesrv_keys - {key.lower() for key in broker.fields_by_key()}
    namesrv.apply(entry for entry in entries if entry.key.lower() in namesrv_keys)
    broker.apply(entry for entry in entries if entry.key.lower() not in namesrv_only)
    return namesrv, broker


class Standalone:
    def __init__(
        self,
        reactor: Any,
        namesrv_config: NameServerConfig,
        broker_config: BrokerConfig,
        advertised_port: int | None = None,
    ) -> None:
        self._reactor = reactor
        self._namesrv_config = namesrv_config
        self._broker_config = broker_config
        self._advertised_port = advertised_port

    @property
    def namesrv_address(self) -> str:
        return _reachable(self._namesrv_config.bind_hosts[0], self._namesrv_config.port)

    @property
    def broker_address(self) -> str:
        return _reachable(self._broker_config.bind_hosts[0], self._broker_config.port)

    async def start(self) -> None:
        """Return once clients can find the broker. On StartError nothing is left running."""
        config = self._broker_config
        fixed_host = config.advertised_host
        hosts = config.bind_hosts or (default_bind_host(fixed_host),)
        config.bind_hosts = self._namesrv_config.bind_hosts = hosts
        capacity = Capacity()  # one, as open files are the process's
        self.namesrv = NameServer(self._reactor, self._namesrv_config, capacity=capacity)
        self.namesrv.start()
        config.name_servers = (self.namesrv_address, *config.name_servers)
        self.broker = BrokerServer(
            self._reactor, config, lambda client: store_host(client), capacity
        )
        try:
            self.broker.start()
        except BaseException:
            await self.namesrv.stop()
            raise
        port = self._advertised_port or config.port
        store_host = advertised_store_host(fixed_host, port) if fixed_host else _where_reached
        self.namesrv.directory.policy = _DevelopmentRoutes(self.broker, fixed_host, port)
        await self.broker.broker.registrar.caught_up()

    def stop(self) -> Deferred[None]:
        async def stop_both() -> None:
            await self.broker.stop()
            await self.namesrv.stop()

        return Deferred.fromCoroutine(stop_both())


def _reachable(ip: str, port: int) -> str:
    return f"{LOOPBACK if is_wildcard(ip) else ip}:{port}"


def _where_reached(client: Connection) -> bytes:
    return client.local_host


class _DevelopmentRoutes(RoutePolicy):
    def __init__(self, server: BrokerServer, fixed_host: str | None, port: int) -> None:
        self._config = server.config
        self._broker = server.broker
        self._fixed_host = fixed_host
        self._port = port

    async def provide_topic(self, topic: str) -> None:
        """So that a consumer may start before its producer."""
        topics = self._broker.topics
        if (
            self._config.auto_create_topics
            and is_topic_name(topic)
            and not topics.is_system(topic)
            and not topic.startswith((RETRY_PREFIX, DEAD_LETTER_PREFIX))
        ):
            topics.ensure(topic, min(USUAL_QUEUES, self._config.template_queues))
            await self._broker.registrar.caught_up()

    def address_for(self, client: Connection, broker_address: str) -> str:
        """Both servers listen on the same addresses, so what led to one leads to the other."""
        if broker_address != f"{self._config.advertised_host}:{self._config.port}":
            return broker_address
        return f"{self._fixed_host or client.local_ip}:{self._port}"
