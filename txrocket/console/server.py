"""Puts the console on a port. Its code is loaded at the first visit, so a start does not wait."""

from typing import TYPE_CHECKING, Any, Final

from twisted.internet.protocol import ServerFactory
from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.remoting.server import adopt, bind, close_all, ips_of, port_of, stop_listening
from txrocket.wire.addresses import LOOPBACK, is_loopback, is_wildcard

if TYPE_CHECKING:
    from txrocket.ops.operator import Operator

_log = Logger()

PASSWORD_VARIABLE: Final = "TXROCKET_CONSOLE_PASSWORD"


class ConsoleServer(ServerFactory):
    noisy = False

    def __init__(
        self,
        reactor: Any,
        host: str,
        port: int,
        password: str | None,
        is_read_only: bool = False,
    ) -> None:
        self._reactor = reactor
        self._host, self._port = host, port
        self._password = password or None
        self._is_password_empty = password == ""
        self._is_read_only = is_read_only
        self._operator: Operator | None = None

    def show(self, namesrv: str, client_options: dict[str, Any]) -> None:
        self._namesrv, self._client_options = namesrv, client_options

    async def start(self) -> None:
        """Raises StartError."""
        (sockets,) = bind([self._host], self._port)
        ips, port = ips_of(sockets), port_of(sockets)
        if not (self._password or is_loopback(ips)):
            close_all(sockets)
            raise StartError(
                f"beyond loopback the console needs a password; set {PASSWORD_VARIABLE}"
            )
        if self._is_password_empty:
            _log.warn(
                f"{PASSWORD_VARIABLE} is empty, so anyone on this machine can use the console"
            )
        ip = LOOPBACK if is_wildcard(ips[0]) else ips[0]
        self.url = f"http://[{ip}]:{port}" if ":" in ip else f"http://{ip}:{port}"
        self._ports = adopt(self._reactor, sockets, self)

    def buildProtocol(self, addr: Any) -> Any:
        if self._operator is None:
            from txrocket.console.site import FORM_LIMIT, Console
            from txrocket.hosting.web import site_of
            from txrocket.ops import operator

            self._operator = operator.Operator(
                self._namesrv, reactor=self._reactor, **self._client_options
            )
            self._operator.start()
            console = Console(self._operator, self._password, self._is_read_only)
            self._site = site_of(self._reactor, console, FORM_LIMIT)
        return self._site.buildProtocol(addr)

    async def stop(self) -> None:
        await stop_listening(self._ports)
        if self._operator:
            await self._operator.stop()
