"""Twisted's TLS, made to pass on all that one read decrypts in one piece."""

from typing import Any, cast

from twisted.internet.interfaces import IProtocol, IReactorTime
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from twisted.python.failure import Failure


def serve_over_tls(clock: IReactorTime, context_factory: Any, protocol: Protocol) -> IProtocol:
    """The protocol to connect to the socket in place of `protocol`."""
    gatherer = _Gatherer(protocol)
    factory = TLSMemoryBIOFactory(
        context_factory, False, Factory.forProtocol(lambda: gatherer), clock
    )
    return _Layer(factory, gatherer)  # type: ignore[no-untyped-call]


class _Gatherer(Protocol):
    """Java's client gives each request its own TLS record, which would each be stored apart."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._parts: list[bytes] = []

    def connectionMade(self) -> None:
        self._protocol.makeConnection(self.transport)

    def dataReceived(self, data: bytes) -> None:
        self._parts.append(data)

    def pass_on(self) -> None:
        if self._parts:
            data, self._parts = b"".join(self._parts), []
            self._protocol.dataReceived(data)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._protocol.connectionLost(reason)


class _Layer(TLSMemoryBIOProtocol):
    def dataReceived(self, bytes: bytes) -> None:
        super().dataReceived(bytes)  # type: ignore[no-untyped-call]
        cast(_Gatherer, self.wrappedProtocol).pass_on()
