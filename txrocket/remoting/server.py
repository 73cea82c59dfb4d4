"""Listening: sockets bound with errors an operator can read, and the connections they accept."""

import errno
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Protocol

from twisted.internet.defer import Deferred, gatherResults, maybeDeferred
from twisted.internet.interfaces import IAddress, IListeningPort, IReactorTime
from twisted.internet.protocol import ServerFactory

from txrocket._errors import StartError
from txrocket.remoting.connection import NO_GRPC_HINT, Connection
from txrocket.remoting.dispatch import Dispatcher
from txrocket.remoting.tls_server import ServerTls, Sniffer
from txrocket.runtime.platforms import SYSTEM
from txrocket.wire.addresses import LOOPBACK, is_loopback, is_wildcard

if TYPE_CHECKING:
    from txrocket.remoting.capacity import Capacity

_BACKLOG: Final = 1024
_FREE_PORT_TRIES: Final = 50


def bind(hosts: Sequence[str], port: int, beside: Sequence[int] = ()) -> list[list[socket.socket]]:
    """Listen on `port`, and on the ports at each distance in `beside`, on all of `hosts`.

    Returns the sockets of each port. Port 0 finds a place where all are free.
    """
    for _ in range(_FREE_PORT_TRIES if port == 0 else 1):
        ports: list[list[socket.socket]] = []
        chosen = port
        try:
            for distance in (0, *beside):
                ports.append([])
                for host in hosts:
                    wanted = chosen + distance
                    ports[-1].append(_listen(host, wanted))
                    chosen = chosen or port_of(ports[0])
            return ports
        except (OSError, OverflowError) as error:
            for sockets in ports:
                close_all(sockets)
            in_use = getattr(error, "errno", None) == errno.EADDRINUSE
            reason = "the port is in use" if in_use else getattr(error, "strerror", error)
    raise StartError(f"cannot listen on {host}:{wanted}: {reason}")


def _listen(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
    if host == "localhost":  # Java tries only its IPv4 address
        family, address = socket.AF_INET, (LOOPBACK, 0)
    listener = socket.socket(family)
    try:
        SYSTEM.bind(listener, str(address[0]), port)
        listener.listen(_BACKLOG)
    except BaseException:
        listener.close()
        raise
    listener.setblocking(False)
    return listener


def port_of(sockets: list[socket.socket]) -> int:
    return int(sockets[0].getsockname()[1])


def ips_of(sockets: list[socket.socket]) -> list[str]:
    return [listener.getsockname()[0] for listener in sockets]


def close_all(sockets: list[socket.socket]) -> None:
    for listener in sockets:
        listener.close()


def describe(ips: Sequence[str], port: int) -> str:
    """Where a server listens and who can reach it there, for its first log line."""
    places = ", ".join(f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip in ips)
    if any(map(is_wildcard, ips)):
        return f"{places} (every interface)"
    return f"{places} (loopback only; --bind changes that)" if is_loopback(ips) else places


def adopt(reactor: Any, sockets: list[socket.socket], factory: object) -> list[IListeningPort]:
    """Begin to accept. The sockets are taken over, and are no longer the caller's."""
    ports = [reactor.adoptStreamPort(each.fileno(), each.family, factory) for each in sockets]
    close_all(sockets)
    return ports


def stop_listening(ports: list[IListeningPort]) -> Deferred[Any]:
    return gatherResults([maybeDeferred(port.stopListening) for port in ports])


class Served(Protocol):
    """What a listener needs of a connection, whatever it speaks."""

    closed: Deferred[None]

    def stop_taking_requests(self) -> None: ...

    def close(self) -> None: ...


class Listener(ServerFactory):
    """Accepts connections within the process's capacity, with TLS or without, and ends them."""

    noisy = False

    def __init__(
        self,
        reactor: IReactorTime,
        new_connection: Callable[[], Served],
        idle_timeout_s: float,
        capacity: "Capacity",
        tls: ServerTls | None = None,
    ) -> None:
        self._capacity = capacity
        self._reactor = reactor
        self._new_connection = new_connection
        self._idle_timeout_s = idle_timeout_s
        self._tls = tls
        self._ports: list[IListeningPort] = []
        self._sniffers: set[Sniffer] = set()
        self.connections: set[Served] = set()

    def start(self, sockets: list[socket.socket]) -> None:
        self._ports = adopt(self._reactor, sockets, self)

    def buildProtocol(self, addr: IAddress | None) -> Any:
        if not self._capacity.admit():
            return None
        if self._tls is None:
            return self._build()
        sniffer = Sniffer(
            self._reactor, self._tls, self._idle_timeout_s, self._build, self._sniffed
        )
        self._sniffers.add(sniffer)
        return sniffer

    def _sniffed(self, sniffer: Sniffer, is_handed_over: bool) -> None:
        self._sniffers.remove(sniffer)
        if not is_handed_over:
            self._capacity.release()

    def _build(self) -> Any:
        self.connections.add(connection := self._new_connection())
        connection.closed.addCallback(lambda _: self._forget(connection))
        return connection

    def _forget(self, connection: Served) -> None:
        self.connections.remove(connection)
        self._capacity.release()

    def stop_taking_requests(self) -> Deferred[Any]:
        """The first half of a stop. Requests already begun can still be answered."""
        for sniffer in list(self._sniffers):
            sniffer.abort()
        for connection in self.connections:
            connection.stop_taking_requests()
        ports, self._ports = self._ports, []
        return stop_listening(ports)

    async def stop(self) -> None:
        await self.stop_taking_requests()
        closings = [connection.closed for connection in self.connections]
        for connection in list(self.connections):
            connection.close()
        await gatherResults(closings)
        self._capacity.warnings.flush()


class Server(Listener):
    """Serves `handlers` over remoting. `grpc_hint` says where a gRPC client should have gone."""

    def __init__(
        self,
        reactor: IReactorTime,
        handlers: Dispatcher,
        idle_timeout_s: float,
        capacity: "Capacity",
        tls: ServerTls | None = None,
        grpc_hint: Callable[[], str] = lambda: NO_GRPC_HINT,
    ) -> None:
        memory, warnings = capacity.memory, capacity.warnings
        new = partial(Connection, handlers, reactor, idle_timeout_s, memory, warnings, grpc_hint)
        super().__init__(reactor, new, idle_timeout_s, capacity, tls)
