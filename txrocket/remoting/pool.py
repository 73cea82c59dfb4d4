"""Outgoing connections: one to each address, made on first use and shared."""

from typing import TYPE_CHECKING, Any

from twisted.internet.defer import CancelledError, Deferred, fail, succeed
from twisted.internet.endpoints import TCP4ClientEndpoint, TCP6ClientEndpoint
from twisted.internet.error import ConnectError, ConnectingCancelledError, ConnectionRefusedError
from twisted.internet.interfaces import IProtocol, IReactorTime, IStreamClientEndpoint
from twisted.internet.protocol import Factory, Protocol
from twisted.python.failure import Failure

from txrocket._errors import InvalidArgument, Refusal, StartError
from txrocket.remoting.connection import REQUEST_TIMEOUT_S, Connection, close_connections
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.errors import PortClosed, Unreachable
from txrocket.remoting.tls import Secure, client_tls
from txrocket.wire.addresses import split_address
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command

if TYPE_CHECKING:
    from txrocket.settings.server import ServerConfig

CONNECT_TIMEOUT_S = 3


class ConnectionPool:
    def __init__(
        self, reactor: IReactorTime, handlers: Handlers, secure: Secure | None = None
    ) -> None:
        self._secure = secure
        self._reactor = reactor
        self._factory = Factory.forProtocol(lambda: Connection(handlers, reactor))
        self._factory.noisy = False
        self._connections: dict[str, Connection] = {}
        self._detached: set[Connection] = set()
        self._attempts: dict[str, Deferred[Any]] = {}
        self._waiting: dict[str, list[Deferred[Connection]]] = {}
        self._closed = False

    def open_connection(self, address: str) -> Connection | None:
        connection = self._connections.get(address)
        return connection if connection and connection.is_open else None

    def is_connecting(self, address: str) -> bool:
        return address in self._attempts

    def stop_connecting(self, address: str) -> None:
        """All who wait for that attempt fail."""
        if attempt := self._attempts.get(address):
            attempt.cancel()

    def detach(self, connection: Connection) -> None:
        """Later requests get a new connection. This one lasts until it or the pool is closed."""
        for address in [at for at, each in self._connections.items() if each is connection]:
            self._detached.add(self._connections.pop(address))

    def connect(self, address: str, timeout_s: float = CONNECT_TIMEOUT_S) -> Deferred[Connection]:
        """Fire with the open connection to `host:port`, or fail with `Unreachable`.

        Cancelling leaves the attempt running for others.
        """
        if connection := self.open_connection(address):
            return succeed(connection)
        if self._closed:
            return fail(Unreachable(f"cannot connect to {address}: the client has been stopped"))
        connected: Deferred[Connection] = Deferred()
        if timeout_s < CONNECT_TIMEOUT_S:
            too_slow = Failure(Unreachable(f"cannot connect to {address} in {timeout_s:.2g} s"))
            connected.addTimeout(timeout_s, self._reactor, lambda *_: too_slow)
        if address in self._waiting:
            self._waiting[address].append(connected)
            return connected
        host, endpoint = self._endpoint(address)
        self._waiting[address] = [connected]
        attempt = (self._secure(host, endpoint) if self._secure else endpoint).connect(
            self._factory
        )
        self._attempts[address] = attempt
        attempt.addBoth(self._attempt_ended, address)
        return connected

    def _endpoint(self, address: str) -> tuple[str, IStreamClientEndpoint]:
        host, port = split_address(address)
        # HostnameEndpoint would install the global reactor. The IPv4 one takes names too.
        kind = TCP6ClientEndpoint if ":" in host else TCP4ClientEndpoint
        return host, kind(self._reactor, host, port, CONNECT_TIMEOUT_S)

    async def dial(self, address: str, protocol: Protocol) -> None:
        """Connect another protocol, in plain text and outside the pool. Raises `Unreachable`."""
        factory = Factory.forProtocol(lambda: protocol)
        factory.noisy = False
        try:
            await self._endpoint(address)[1].connect(factory)
        except ConnectingCancelledError:
            raise CancelledError from None
        except (ConnectError, OSError) as error:
            raise Unreachable(f"cannot connect to {address}: {str(error).rstrip('.')}") from None

    def _attempt_ended(self, outcome: IProtocol | Failure, address: str) -> None:
        del self._attempts[address]
        if isinstance(outcome, Connection):
            self._connections[address] = outcome
            outcome.closed.addCallback(self._forget, address, outcome)
        for connected in self._waiting.pop(address):
            if connected.called:
                continue
            if isinstance(outcome, Connection):
                connected.callback(outcome)
            elif isinstance(outcome, Failure):
                reason = outcome.getErrorMessage().rstrip(".")
                kind = PortClosed if outcome.check(ConnectionRefusedError) else Unreachable
                connected.errback(kind(f"cannot connect to {address}: {reason}"))

    def _forget(self, _: None, address: str, connection: Connection) -> None:
        self._detached.discard(connection)
        if self._connections.get(address) is connection:
            del self._connections[address]

    async def call(
        self, address: str, command: Command, timeout_s: float = REQUEST_TIMEOUT_S
    ) -> Command:
        """The successful response to `command`. Raises `Unanswered` or the peer's `Refusal`."""
        connection = await self.connect(address)
        return successful(await connection.request(command, timeout_s), address)

    def close(self) -> Deferred[Any]:
        self._closed = True
        for attempt in list(self._attempts.values()):
            attempt.cancel()
        return close_connections([*self._connections.values(), *self._detached])


def successful(reply: Command, address: str) -> Command:
    if reply.code != ResponseCode.SUCCESS:
        raise Refusal(reply.code, reply.remark or f"{address} answered code {reply.code}")
    return reply


def server_pool(
    reactor: IReactorTime, config: "ServerConfig", handlers: Handlers | None = None
) -> ConnectionPool:
    """For a server's own requests to others. Raises StartError."""
    try:
        secure = client_tls(settings, reactor) if (settings := config.outgoing_tls) else None
    except InvalidArgument as error:
        raise StartError(str(error)) from None
    return ConnectionPool(reactor, handlers or Handlers(), secure)
