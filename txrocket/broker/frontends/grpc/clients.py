"""The SDK clients that are online, as members of their groups."""

from collections.abc import Iterator
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.broker.clients.members import EXPIRY_S
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.core import Core
from txrocket.broker.frontends.grpc import node_sdk
from txrocket.broker.frontends.grpc.call import Call
from txrocket.broker.frontends.grpc.channels import GrpcChannel
from txrocket.broker.frontends.grpc.outgoing import fill_message
from txrocket.broker.frontends.grpc.renewals import ROUND_S, Renewals
from txrocket.broker.frontends.grpc.tokens import transaction_id
from txrocket.broker.term import CurrentTerm
from txrocket.grpc.connection import GrpcConnection
from txrocket.grpc.framing import framed
from txrocket.grpc.stream import Stream
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.timing import Repeater
from txrocket.wire.bodies import ConsumerData, HeartbeatData, ProducerData, Subscription
from txrocket.wire.codes import VERSION
from txrocket.wire.grpc_codes import Code, FilterType
from txrocket.wire.grpc_schema import Proto, messages
from txrocket.wire.properties import CHECK_TIMES
from txrocket.wire.records import Record

MAX_CLIENTS_A_CONNECTION: Final = 1000
MAX_TOPICS_A_CLIENT: Final = 10_000
_RENEWALS_A_TURN: Final = 1000

_Key = tuple[str, str]  # an access key and a client id, so that no account can speak for another


class SdkClient(GrpcChannel):
    """One producer or consumer. It may share a connection with others, or use several.

    Python's SDK takes minutes to send its settings again after a restart, so what a client reads
    and writes is also learnt from its calls.
    """

    def __init__(
        self, clock: IReactorTime, call: Call, connection: GrpcConnection, term: CurrentTerm
    ) -> None:
        super().__init__(clock, connection)
        self.key = _key_of(call)
        self.session = ClientSession(self, call.session.account)
        language = call.header(b"x-mq-language")[:32]
        self.language = {node_sdk.LANGUAGE: "NODE_JS", "": "OTHER"}.get(language, language)
        self.sdk = f"gRPC {call.header(b'x-mq-client-version')[:32]}".strip()
        self.connections: set[GrpcConnection] = set()
        self.telemetry: Stream | None = None
        self.seen_s = clock.seconds()
        self.group: str | None = None
        self.is_push = False
        self.subscriptions: dict[str, Subscription] = {}
        self.sends_to: set[str] = set()  # as on Apache, a producer's groups are its topics
        self.renewals = Renewals(clock, term)

    @property
    def has_room(self) -> bool:
        stream = self.telemetry
        return bool(stream and stream.is_open and stream.connection.has_room)

    def check_transaction(self, half: Record, message: Record) -> None:
        command = messages.TelemetryCommand()
        question = command.recover_orphaned_transaction_command
        question.transaction_id = transaction_id(half)
        fill_message(question.message, message, message.body)
        question.message.user_properties[CHECK_TIMES] = message.properties[CHECK_TIMES]
        if self.telemetry:
            self.telemetry.send(framed(command.SerializeToString()))

    def heartbeat(self) -> HeartbeatData:
        """What a 4.x client in its place would send."""
        style = "CONSUME_PASSIVELY" if self.is_push else "CONSUME_ACTIVELY"
        wanted = list(self.subscriptions.values())
        groups = [self.group] if self.group else []
        return HeartbeatData(
            self.key[1],
            [ConsumerData(name, style, subscription_data_set=wanted) for name in groups],
            [ProducerData(topic) for topic in self.sends_to],
        )


class Clients:
    """A client is gone once it says so, its connections have closed, or it has long been silent."""

    def __init__(self, core: Core, term: CurrentTerm) -> None:
        self._clock = clock = core.machine.clock
        self._members = core.members
        self._term = term
        self._by_key: dict[_Key, SdkClient] = {}
        self._by_connection: dict[GrpcConnection, set[SdkClient]] = {}
        self._chores = Chores(clock, _RENEWALS_A_TURN)
        self._rounds = Repeater(clock, ROUND_S, lambda: self._chores.add(self._make_round()))
        self._rounds.start()

    def __len__(self) -> int:
        return len(self._by_key)

    def find(self, call: Call) -> SdkClient | None:
        return self._by_key.get(_key_of(call))

    def greet(self, call: Call, connection: GrpcConnection) -> SdkClient:
        """The one that makes `call`, which may be new. The connection must be open."""
        client, here = self.find(call), self._by_connection.setdefault(connection, set())
        if client not in here and len(here) >= MAX_CLIENTS_A_CONNECTION:
            remark = f"at most {MAX_CLIENTS_A_CONNECTION} clients may share a connection"
            raise Refusal(Code.TOO_MANY_REQUESTS, remark)
        if client is None:
            client = SdkClient(self._clock, call, connection, self._term)
            self._by_key[client.key] = client
        here.add(client)
        client.connections.add(connection)
        client.seen_s = self._clock.seconds()
        if client.session.account is not call.session.account:
            client.session = ClientSession(client, call.session.account)
        return client

    async def enrol(self, client: SdkClient) -> None:
        """Have it join its groups as it is now, or stay in them."""
        if max(len(client.subscriptions), len(client.sends_to)) > MAX_TOPICS_A_CLIENT:
            client.subscriptions, client.sends_to = {}, set()
            raise Refusal(
                Code.BAD_REQUEST, f"a client may use {MAX_TOPICS_A_CLIENT} topics at most"
            )
        if self._by_key.get(client.key) is client:
            await self._members.heartbeat(
                client.session, client.heartbeat(), client.language, VERSION
            )

    def disconnected(self, connection: GrpcConnection) -> None:
        for client in self._by_connection.pop(connection, ()):
            client.connections.remove(connection)
            if not client.connections:
                self.drop(client, said_goodbye=False)

    def drop(self, client: SdkClient, said_goodbye: bool) -> None:
        del self._by_key[client.key]
        for connection in client.connections:
            self._by_connection[connection].remove(client)
        self._members.disconnected(client)
        self._chores.add(client.renewals.let_go(said_goodbye))

    def _make_round(self) -> Chore:
        for client in self._those_still_here():
            if client.seen_s + EXPIRY_S < self._clock.seconds():
                self.drop(client, said_goodbye=False)
            else:
                yield from client.renewals.renew()
            yield 1

    def _those_still_here(self) -> Iterator[SdkClient]:
        return (each for each in list(self._by_key.values()) if self._by_key.get(each.key) is each)

    def stop(self) -> None:
        self._rounds.stop()
        self._chores.stop()


def _key_of(call: Call) -> _Key:
    account = call.session.account
    return account.key if account else "", call.client_id


def subscription_of(topic: str, wanted: Proto) -> Subscription:
    if wanted.type not in (0, *FilterType):
        raise Refusal(Code.ILLEGAL_FILTER_EXPRESSION, f"there is no filter type {wanted.type}")
    if wanted.type == FilterType.SQL:
        return Subscription(topic, wanted.expression, expression_type="SQL92")
    return Subscription(topic, wanted.expression or "*")
