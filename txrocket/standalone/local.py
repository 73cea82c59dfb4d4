"""A development broker in this process."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.sends import StoreHost
from txrocket.broker.server import BrokerServer, advertised_store_host
from txrocket.broker.tables.topics import USUAL_QUEUES
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher
from txrocket.runtime.machine import Machine, ThreadWorker
from txrocket.wire.replica_status import ReplicaStatus

if TYPE_CHECKING:
    from txrocket.broker.frontends.grpc.call import GrpcFront


class ServerHooks:
    """Where the test kit gets at the servers. `broker` is None for the name server."""

    def machine(self, reactor: Any, broker: str | None) -> Machine:
        return Machine.real(reactor)

    def front(self, broker: str | None, handlers: Dispatcher) -> Dispatcher:
        return handlers

    def grpc_front(self, broker: str) -> "GrpcFront | None":
        return None

    def member_reactor(self, reactor: Any) -> Any:
        """For one member of a replica set to listen and dial through."""
        return reactor


class LocalBroker:
    """With `elections`, the built-in elector's folder, it is a member of a replica set."""

    def __init__(
        self,
        reactor: Any,
        config: BrokerConfig,
        advertised_port: int | None,
        capacity: Capacity,
        hooks: ServerHooks,
        elections: Path | None = None,
    ) -> None:
        self.config = config
        self._advertised_port = advertised_port
        self._store_host: StoreHost = _where_reached
        machine, self._elector = hooks.machine(reactor, config.name), None
        if elections:
            from txrocket.broker.replication.electors.built_in import BuiltInElector  # rarely used

            self._elector = BuiltInElector(machine, ThreadWorker(reactor, "elector"), elections)
        self.reactor = hooks.member_reactor(reactor) if elections else reactor
        self.server = BrokerServer(
            self.reactor,
            config,
            lambda client: self._store_host(client),
            machine,
            capacity,
            partial(hooks.front, config.name),
            self._elector,
            hooks.grpc_front(config.name),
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

    @property
    def is_serving(self) -> bool:
        return self.server.broker.roles.is_serving

    async def status(self) -> ReplicaStatus | None:
        return self.server.broker.roles.status()

    async def leave_elections(self) -> None:
        """For good, and without a word to anyone, as if it had died."""
        if self._elector:
            await self._elector.close()

    async def stop(self) -> None:
        await self.server.stop(hands_over=False)


def _where_reached(client: Connection) -> bytes:
    return client.local_host
