"""Notes and spoils a broker's gRPC calls, each as the 4.x request that does the same."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.runtime.timing import within
from txrocket.testing._journal import KINDS, Journal, Request
from txrocket.testing._rules import STORED_ANYWAY, Rule, Rules
from txrocket.wire import pop_requests, requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.grpc_codes import Code, TransactionSource

if TYPE_CHECKING:
    from txrocket.broker.frontends.grpc.call import Call, Handler
    from txrocket.grpc.connection import GrpcConnection

# QueryRoute meets its faults at the name server, which the broker asks. Telemetry meets none.
_CODES: Final = {
    "SendMessage": requests.SendV2.code,
    "EndTransaction": requests.EndTransaction.code,
    "RecallMessage": requests.RecallMessage.code,
    "QueryAssignment": pop_requests.QueryAssignment.code,
    "ReceiveMessage": pop_requests.Pop.code,
    "AckMessage": pop_requests.Ack.code,
    "ChangeInvisibleDuration": pop_requests.ChangeInvisibleTime.code,
    "ForwardMessageToDeadLetterQueue": requests.SendBack.code,
    "Heartbeat": requests.Heartbeat.code,
    "NotifyClientTermination": requests.UnregisterClient.code,
}


class GrpcTap:
    def __init__(self, clock: IReactorTime, server: str, rules: Rules, journal: Journal) -> None:
        self._clock = clock
        self.server = server
        self._rules = rules
        self._journal = journal
        # Each connection, with the waits of its calls that are being held up.
        self._connections: dict[GrpcConnection, set[Deferred[None]]] = {}

    def enforce_outages(self) -> None:
        if self._rules.is_down(self.server):
            self.disconnect_clients()

    def disconnect_clients(self) -> None:
        for connection in list(self._connections):
            connection.abort()

    def disconnected(self, connection: "GrpcConnection") -> None:
        for wait in list(self._connections.pop(connection, ())):
            wait.callback(None)

    async def intercept(self, call: "Call", handle: "Handler") -> list[Any]:
        """No replies leave the call unanswered."""
        assert call.stream
        self._connections.setdefault(connection := call.stream.connection, set())
        if self._rules.is_down(self.server):
            connection.abort()
            return []
        if call.method not in _CODES:
            return await handle(call)
        request = self._describe(call)
        rule = self._rules.meet(request)
        self._journal.append(request._replace(fault=rule.action) if rule else request)
        try:
            return await (self._spoil(rule, connection, call, handle) if rule else handle(call))
        finally:
            if getattr(call.request, "source", 0) == TransactionSource.SOURCE_SERVER_CHECK:
                self._journal.check_answers[self.server] += 1

    def _describe(self, call: "Call") -> Request:
        request, code = call.request, _CODES[call.method]
        about = next(iter(getattr(request, "messages", ())), request)
        topic = getattr(getattr(about, "message_queue", about), "topic", None)
        group = getattr(request, "group", None)
        names = [resource.name or None if resource else None for resource in (topic, group)]
        fields = {"grpcMethod": call.method, "clientID": call.client_id}
        return Request(self.server, KINDS[code], code, names[0], names[1], fields)

    async def _spoil(
        self, rule: Rule, connection: "GrpcConnection", call: "Call", handle: "Handler"
    ) -> list[Any]:
        match rule.action:
            case "fail":
                if call.method == "SendMessage" and rule.code in STORED_ANYWAY:
                    await handle(call)
                is_plain = rule.code == ResponseCode.SYSTEM_ERROR
                code = Code.INTERNAL_SERVER_ERROR if is_plain else rule.code
                raise Refusal(code, "the test asked for this failure")
            case "drop_connections":
                connection.abort()
                return []
            case "add_latency":
                await self._hold_up(connection, rule.seconds)
                return await handle(call) if connection.is_open else []
        with suppress(Refusal):
            await handle(call)
        return await handle(call) if rule.action == "deliver_twice" else []

    async def _hold_up(self, connection: "GrpcConnection", seconds: float) -> None:
        waits = self._connections[connection]
        waits.add(wait := Deferred[None]())
        await within(self._clock, seconds, wait)
        waits.remove(wait)
