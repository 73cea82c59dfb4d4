"""The sockets of one member of a replica set, so that they can all be cut at once."""

from contextlib import suppress
from typing import Any

from twisted.internet.interfaces import IAddress
from twisted.internet.protocol import ServerFactory

from txrocket.remoting.server import stop_listening


class Wires:
    """Stands in for the reactor, and notes what is opened through it."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._ports: list[Any] = []
        self._accepted: list[Any] = []
        self._connectors: list[Any] = []
        self._is_cut = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reactor, name)

    def adoptStreamPort(self, descriptor: int, family: int, factory: Any) -> Any:
        self._ports.append(self._reactor.adoptStreamPort(descriptor, family, _Door(factory, self)))
        return self._ports[-1]

    def note_accepted(self, protocol: Any) -> None:
        self._accepted = [
            p for p in self._accepted if not (p.transport and p.transport.disconnected)
        ]
        self._accepted.append(protocol)

    def connectTCP(self, *arguments: Any, **keywords: Any) -> Any:
        connector = self._reactor.connectTCP(*arguments, **keywords)
        self._connectors = [c for c in self._connectors if c.state != "disconnected"] + [connector]
        if self._is_cut:
            self._reactor.callLater(0, connector.disconnect)
        return connector

    def has_dialled_from(self, port: int) -> bool:
        for connector in self._connectors:
            with suppress(OSError):
                if connector.state == "connected" and connector.transport.getHost().port == port:
                    return True
        return False

    async def cut(self) -> None:
        """No byte leaves from this call on, and its ports refuse once it returns."""
        self._is_cut = True
        for protocol in self._accepted:
            protocol.transport.abortConnection()
        for connector in self._connectors:
            if connector.state == "connected":
                connector.transport.abortConnection()
            else:
                connector.disconnect()
        await stop_listening(self._ports)


class _Door(ServerFactory):
    noisy = False

    def __init__(self, inner: Any, wires: Wires) -> None:
        self._inner = inner
        self._wires = wires

    def buildProtocol(self, addr: IAddress | None) -> Any:
        if (protocol := self._inner.buildProtocol(addr)) is not None:
            self._wires.note_accepted(protocol)
        return protocol
