"""A broker's gRPC port. HTTP/2 and protobuf are loaded at first use, so a start does not pay."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from txrocket.broker.broker import Broker
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.server import Listener, Served
from txrocket.remoting.tls_server import ServerTls
from txrocket.wire.forwarding import RelayedCall

if TYPE_CHECKING:
    from txrocket.broker.frontends.grpc.call import GrpcFront
    from txrocket.broker.frontends.grpc.front_end import GrpcFrontEnd


class GrpcPort:
    """Without `has_fixed_host`, routes name this machine as the client does."""

    def __init__(
        self,
        broker: Broker,
        capacity: Capacity,
        store_host: bytes,
        has_fixed_host: bool,
        front: "GrpcFront | None" = None,
    ) -> None:
        self._broker = broker
        self._capacity = capacity
        self._settings = store_host, has_fixed_host, front
        self._idle_timeout_s = broker.core.config.idle_timeout_s
        self._loaded: GrpcFrontEnd | None = None
        self._listener: Listener | None = None

    @property
    def front_end(self) -> "GrpcFrontEnd":
        if self._loaded is None:
            from txrocket.broker.frontends.grpc.front_end import GrpcFrontEnd

            self._loaded = GrpcFrontEnd(self._broker, *self._settings)
        return self._loaded

    def new_connection(self) -> Served:
        from txrocket.grpc.connection import GrpcConnection

        clock = self._broker.core.machine.clock
        return GrpcConnection(self.front_end, clock, self._idle_timeout_s, self._capacity)

    def listener(self, tls: ServerTls | None) -> Listener:
        self._listener = Listener(
            self._broker.network, self.new_connection, self._idle_timeout_s, self._capacity, tls
        )
        return self._listener

    def take_relayed_calls(self, routes: Routes) -> None:
        routes.add_for_admins(RelayedCall, lambda *asked: self.front_end.serve_relayed(*asked))

    def figures(self) -> tuple[int, int, Mapping[tuple[str, str], int]]:
        """The connections, the clients, and the calls by their method and outcome."""
        if not (self._loaded and self._listener):
            return 0, 0, {}
        return len(self._listener.connections), len(self._loaded.clients), self._loaded.counts

    async def stop(self) -> None:
        """For when no more calls come in."""
        if self._loaded:
            await self._loaded.stop()
