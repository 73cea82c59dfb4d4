"""A gRPC connection as the services see it."""

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.session import Channel
from txrocket.broker.publishing.admission import SendOptions
from txrocket.grpc.connection import GrpcConnection
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.records import Record


class GrpcChannel(Channel):
    """The broker does all that a 4.x consumer does for itself, so there is little to tell one."""

    def __init__(self, clock: IReactorTime, connection: GrpcConnection) -> None:
        super().__init__(clock, connection.budget, connection.peer_ip, connection.peer)
        self.connection = connection

    @property
    def has_room(self) -> bool:
        return self.connection.has_room

    def room(self) -> Deferred[None]:
        return Deferred.fromCoroutine(self.connection.room())

    def yield_turn(self) -> None:
        """A pop's reading is in slices already."""

    def members_changed(self, group: str) -> None:
        """Every member pops every queue."""

    def move_offsets(
        self, group: str, topic: str, timestamp_ms: int, offsets: dict[MessageQueue, int]
    ) -> None:
        """The broker keeps the place of a group that pops."""

    def check_transaction(self, half: Record, message: Record) -> None:
        """Only an `SdkClient` is ever in a producer group."""
        raise NotImplementedError

    async def push_reply(self, reply: Record, options: SendOptions) -> bool:
        return False  # the SDKs make no requests
