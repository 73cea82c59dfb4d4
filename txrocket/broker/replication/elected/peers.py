"""A member's questions to the other members, and to the name servers about them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final

from twisted.internet.defer import Deferred, gatherResults

from txrocket._errors import RocketError, Unanswered
from txrocket.broker.core import Core
from txrocket.remoting.pool import server_pool, successful
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ClusterInfo
from txrocket.wire.frames import Command
from txrocket.wire.replica_status import ReplicaStatus
from txrocket.wire.signing import sign

PATIENCE_S: Final = 0.5


class Peers:
    def __init__(self, core: Core, network: Any) -> None:
        self._config = core.config
        self._access = core.access
        self._pool = server_pool(network, core.config)

    async def ask(
        self, address: str, request: requests.Request, timeout_s: float = PATIENCE_S
    ) -> Command:
        connection = await self._pool.connect(address, PATIENCE_S)
        command = sign(request.command(), self._access.own_credentials())
        try:
            return successful(await connection.request(command, timeout_s), address)
        except Unanswered:
            connection.abort()  # after a partition, a new one gets through sooner
            raise

    async def status(self, address: str) -> ReplicaStatus | None:
        """None if it does not say, or is of another name."""
        with suppress(RocketError):
            reply = await self.ask(address, requests.GetReplicaStatus())
            status = fastjson.decode(reply.body, ReplicaStatus)
            return status if status.broker_name == self._config.name else None
        return None

    async def statuses(self, addresses: Iterable[str]) -> list[ReplicaStatus | None]:
        others = sorted(set(addresses) - {self._config.address})
        return await gatherResults([Deferred.fromCoroutine(self.status(a)) for a in others])

    async def registered(self) -> dict[str, int] | None:
        """The id of each other broker of this name, by address. None if no name server answers."""
        found: dict[str, int] | None = None if self._config.name_servers else {}
        for address in self._config.name_servers:
            with suppress(RocketError):
                reply = await self.ask(address, requests.GetClusterInfo())
                data = fastjson.decode(reply.body, ClusterInfo).broker_addr_table
                ours = data[self._config.name].broker_addrs if self._config.name in data else {}
                found = (found or {}) | {at: broker_id for broker_id, at in ours.items()}
        return found and {at: n for at, n in found.items() if at != self._config.address}

    def close(self) -> Deferred[Any]:
        return self._pool.close()
