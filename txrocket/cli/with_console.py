"""The development servers with their console, which is never a reason for them not to run."""

import os
from typing import Any

from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.broker.config import BrokerConfig
from txrocket.console.server import PASSWORD_VARIABLE, ConsoleServer
from txrocket.settings.environment import read_secret
from txrocket.wire.addresses import LOOPBACK

_log = Logger()


class WithConsole:
    def __init__(self, reactor: Any, servers: Any, config: BrokerConfig, port: int) -> None:
        self._reactor = reactor
        self._servers = servers
        self._config = config
        self._port = port
        self._password = read_secret(os.environ, PASSWORD_VARIABLE)
        self._console: ConsoleServer | None = None

    async def start(self) -> None:
        await self._servers.start()
        config, password = self._config, self._password
        if config.acl_enabled:
            _log.info("No console, as it needs an account; run `txrocket console` with one")
            return
        host = config.bind_hosts[0] if password and config.bind_hosts else LOOPBACK
        console = ConsoleServer(self._reactor, host, self._port, password)
        console.show(self._servers.addresses()["namesrv"], {"tls": config.outgoing_tls})
        try:
            await console.start()
        except StartError as error:
            _log.warn("No console: {error}; --console-port chooses another", error=error)
        else:
            self._console = console

    async def stop(self) -> None:
        if self._console:
            await self._console.stop()
        await self._servers.stop()

    def addresses(self) -> dict[str, Any]:
        console = {"console": self._console.url} if self._console else {}
        return {**self._servers.addresses(), **console}
