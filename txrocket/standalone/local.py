"""A development broker in this process."""

from functools import partial
from typing import Any

from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.sends import StoreHost
from txrocket.broker.server import BrokerServer, advertised_store_host
from txrocket.broker.tables.topics import USUAL_QUEUES
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher
from txrocket.runtime.machine import Machine


class ServerHooks:
    """Where the test kit gets at the servers. `broker` is None for the name server."""

    def machine(self, reactor: Any, broker: str | None) -> Machine:
        return Machine.real(reactor)

    def front(self, broker: str | None, handlers: Dispatcher) -> Dispatcher:
        return handlers


class LocalBroker:
    def __init__(
        self,
        reactor: Any,
        config: BrokerConfig,
        advertised_port: int | None,
        capacity: Capacity,
        hooks: ServerHooks,
    ) -> None:
        self.config = config
        self._advertised_port = advertised_port
        self._store_host: StoreHost = _where_reached
        self.server = BrokerServer(
            reactor,
            config,
            lambda client: self._store_host(client),
            hooks.machine(reactor, config.name),
            capacity,
            partial(hooks.front, config.name),
        )

    async def start(self) -> None:
        """Return once it is registered. `config` then holds what was chosen."""
        fixed_host = self.config.advertised_host
        self.server.start()
        if fixed_host:
            port = self._advertised_port or self.config.port
            self._store_host = advertised_store_host(fixed_host, port)
        await self.server.broker.registrar.caught_up()

    async def provide_topic(self, topic: str) -> None:
        config, broker = self.config, self.server.broker
        # Look-ups are not signed, so under access control they create nothing.
        if config.auto_create_topics and not (
            config.acl_enabled or broker.core.topics.is_system(topic)
        ):
            broker.current_term().provide_topic(topic, min(USUAL_QUEUES, config.template_queues))
            await broker.registrar.caught_up()

    async def stop(self) -> None:
        await self.server.stop()


def _where_reached(client: Connection) -> bytes:
    return client.local_host
