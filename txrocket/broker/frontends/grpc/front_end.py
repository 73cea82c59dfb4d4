"""Every method of the gRPC service, joined to one broker."""

from collections import Counter
from functools import partial
from typing import Final, NamedTuple

from google.protobuf.message import DecodeError
from twisted.internet.defer import Deferred

from txrocket._errors import Refusal
from txrocket.access.accounts import AccessDenied
from txrocket.broker.broker import Broker
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.grpc.answering import Answering
from txrocket.broker.frontends.grpc.call import Call, GrpcFront, Handler
from txrocket.broker.frontends.grpc.channels import GrpcChannel
from txrocket.broker.frontends.grpc.clients import Clients
from txrocket.broker.frontends.grpc.presence import Presence
from txrocket.broker.frontends.grpc.producing import Producing
from txrocket.broker.frontends.grpc.receiving import Receiving
from txrocket.broker.frontends.grpc.relay import Relay, not_served
from txrocket.broker.frontends.grpc.routing import Routing
from txrocket.broker.frontends.grpc.signatures import identify
from txrocket.broker.frontends.grpc.statuses import status_of
from txrocket.grpc.connection import GrpcConnection
from txrocket.grpc.framing import CallFailed, framed, unframed
from txrocket.grpc.stream import Stream
from txrocket.runtime.eager import start_eagerly
from txrocket.runtime.waiters import Waiters
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.forwarding import RelayedCall
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, response
from txrocket.wire.grpc_codes import Code, GrpcStatus
from txrocket.wire.grpc_schema import Proto, messages
from txrocket.wire.names import MAX_NAME_LENGTH
from txrocket.wire.recall import read_recall_handle

SERVICE: Final = "/apache.rocketmq.v2.MessagingService/"
MAX_SEND_BYTES: Final = MAX_FRAME_BYTES - 128 * 1024  # so that it can be relayed
MAX_REQUEST_BYTES: Final = 1024 * 1024

_TELEMETRY: Final = "Telemetry"
_CODE_NAMES: Final = {code.value: code.name for code in Code}


class _Method(NamedTuple):
    name: str
    handle: Handler
    request: type[Proto]
    reply: type[Proto]
    needs_master: bool


class GrpcFrontEnd:
    """Finds out who is calling, and has the call served here or by the broker that it is for."""

    def __init__(
        self, broker: Broker, store_host: bytes, has_fixed_host: bool, front: GrpcFront | None
    ) -> None:
        self._core = core = broker.core
        self._roles = broker.roles
        self._front = front
        self._channels: dict[GrpcConnection, GrpcChannel] = {}
        self._relay = Relay(broker)
        self._relaying = 0
        self._relay_ends = Waiters()
        self.counts: Counter[tuple[str, str]] = Counter()
        term = broker.current_term
        self.clients = clients = Clients(core, term)
        routing, presence = Routing(broker, has_fixed_host), Presence(core, clients)
        producing, answering = Producing(core, term, clients, store_host), Answering(term, clients)
        receiving = Receiving(core, term, clients)
        self._warnings = routing.warnings, receiving.warnings
        for_any_member: dict[str, Handler] = {
            "QueryRoute": routing.query_route,
            "QueryAssignment": routing.query_assignment,
            _TELEMETRY: presence.telemetry,
            "Heartbeat": presence.heartbeat,
            "NotifyClientTermination": presence.terminate,
        }
        for_master: dict[str, Handler] = {
            "SendMessage": producing.send,
            "EndTransaction": producing.end_transaction,
            "RecallMessage": producing.recall,
            "ReceiveMessage": receiving.receive,
            "AckMessage": answering.ack,
            "ChangeInvisibleDuration": answering.change_invisible_duration,
            "ForwardMessageToDeadLetterQueue": answering.forward_to_dead_letters,
        }
        self._methods = {
            (SERVICE + name).encode(): _Method(name, handle, *_types_of(name), name in for_master)
            for name, handle in (for_any_member | for_master).items()
        }

    def begin(self, stream: Stream) -> None:
        """The caller is checked before its message is read, so a stranger's costs no memory."""
        path = stream.headers.get(b":path", b"")
        if (method := self._methods.get(path)) is None:
            name = quoted(path.decode(errors="replace"))
            raise CallFailed(GrpcStatus.UNIMPLEMENTED, f"this broker does not serve {name}")
        try:
            call = self._identify(method, stream)
        except Refusal as refusal:
            self._conclude(method, stream, [method.reply(status=status_of(refusal))])
            return
        max_bytes = MAX_SEND_BYTES if method.name == "SendMessage" else MAX_REQUEST_BYTES
        take = partial(self._take, method, stream, call)
        stream.expect(take, max_bytes, many=method.name == _TELEMETRY)

    def _identify(self, method: _Method, stream: Stream) -> Call:
        connection, account = stream.connection, None
        if (channel := self._channels.get(connection)) is None:
            channel = self._channels[connection] = GrpcChannel(self._core.machine.clock, connection)
        if files := self._core.access.enforced:
            try:
                account = identify(files.rules, connection.peer_ip, stream.headers)
            except AccessDenied as denial:
                channel.note_denial(denial)
                raise
        client_id = stream.headers.get(b"x-mq-client-id", b"").decode(errors="replace")
        if not 0 < len(client_id) <= MAX_NAME_LENGTH:
            remark = f"a call needs an x-mq-client-id of 1 to {MAX_NAME_LENGTH} characters"
            raise Refusal(Code.CLIENT_ID_REQUIRED, remark)
        session = ClientSession(channel, account)
        return Call(method.name, session, client_id, connection.peer_host, stream)

    def _take(self, method: _Method, stream: Stream, call: Call, data: bytes) -> None:
        if method.name == _TELEMETRY:  # which lasts, while accounts and their rights change
            try:
                call = self._identify(method, stream)
            except Refusal as refusal:
                raise CallFailed(GrpcStatus.UNAUTHENTICATED, refusal.remark) from None
        try:
            call.request = method.request.FromString(data)
        except DecodeError:
            reason = f"the request is not a message of {method.name}"
            raise CallFailed(GrpcStatus.INVALID_ARGUMENT, reason) from None
        start_eagerly(self._answer(method, call, stream))

    async def _answer(self, method: _Method, call: Call, stream: Stream) -> None:
        try:
            if self._front:
                replies = await self._front.intercept(call, partial(self._serve, method))
            else:
                replies = await self._serve(method, call)
        except Exception as error:
            replies = [method.reply(status=status_of(error))]
        self._conclude(method, stream, replies)

    async def _serve(self, method: _Method, call: Call) -> list[Proto]:
        if method.needs_master and (elsewhere := self._elsewhere(call)) is not None:
            self._relaying += 1
            try:
                body = await elsewhere
            finally:
                self._relaying -= 1
                self._relay_ends.wake_all()
            if body is not None:
                return [method.reply.FromString(each) for each in unframed(body)]
        return await method.handle(call)

    def _elsewhere(self, call: Call) -> Deferred[bytes | None] | None:
        """Pass it on, if it is not for this broker."""
        roles, own_name = self._roles, self._core.config.name
        if call.method == "RecallMessage":
            name = read_recall_handle(call.request.recall_handle)[1]
            if name != own_name or not (roles.is_serving or roles.is_elected):
                return Deferred.fromCoroutine(self._relay.to_broker(name, call))
        if roles.is_elected and not roles.is_serving:
            return Deferred.fromCoroutine(self._relay.to_master(call))
        return None

    def _conclude(self, method: _Method, stream: Stream, replies: list[Proto]) -> None:
        if not replies:
            return
        status, body = replies[0].status, _encode(replies)
        outcome = _CODE_NAMES.get(status.code, "OTHER") if stream.is_open else "CANCELLED"
        self.counts[method.name, outcome] += 1
        if method.name != _TELEMETRY:
            stream.finish(body)
            return
        stream.send(body)
        if status.code != Code.OK:  # only Node's SDK heeds the status in a command
            is_denied = status.code == Code.UNAUTHORIZED
            code = GrpcStatus.UNAUTHENTICATED if is_denied else GrpcStatus.INVALID_ARGUMENT
            stream.fail(code, status.message)

    async def serve_relayed(
        self, envelope: RelayedCall, member: ClientSession, command: Command
    ) -> Command:
        session = self._relay.proxy.client_behind(member, command)
        method = self._methods.get((SERVICE + envelope.method).encode())
        if not (method and method.needs_master):
            raise BadRequest(f"{quoted(envelope.method)} is not a call to relay")
        if self._roles.is_elected and not self._roles.is_serving:
            return not_served()
        call = Call(method.name, session, envelope.client_id, session.born_host, None)
        try:
            call.request = method.request.FromString(command.body)
            replies = await method.handle(call)
        except DecodeError:
            raise BadRequest(f"the body is not a message of {method.name}") from None
        except Exception as error:
            replies = [method.reply(status=status_of(error))]
        return response(_encode(replies))

    def disconnected(self, connection: GrpcConnection) -> None:
        self._channels.pop(connection, None)
        self.clients.disconnected(connection)
        if self._front:
            self._front.disconnected(connection)

    async def stop(self) -> None:
        """The calls that are being relayed get their answers."""
        self.clients.stop()
        while self._relaying:
            await self._relay_ends.wait()
        await self._relay.pool.close()
        for warnings in self._warnings:
            warnings.flush()


def _types_of(method: str) -> tuple[type[Proto], type[Proto]]:
    if method == _TELEMETRY:
        return messages.TelemetryCommand, messages.TelemetryCommand
    return getattr(messages, f"{method}Request"), getattr(messages, f"{method}Response")


def _encode(replies: list[Proto]) -> bytes:
    return b"".join([framed(reply.SerializeToString()) for reply in replies])
