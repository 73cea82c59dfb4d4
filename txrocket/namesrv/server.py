"""Wires the parts of a name server together."""

from typing import Any

from twisted.logger import Logger

from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.directory import Directory
from txrocket.namesrv.kv import KvStore
from txrocket.namesrv.registry import Registry
from txrocket.namesrv.table import RouteTable
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.dispatch import Front, Handlers
from txrocket.remoting.server import LOOPBACK, Server, bind, describe, ips_of, port_of
from txrocket.store.workers import Machine
from txrocket.wire import requests
from txrocket.wire.frames import response

_log = Logger()


class NameServer:
    def __init__(
        self,
        reactor: Any,
        config: NameServerConfig,
        machine: Machine | None = None,
        capacity: Capacity | None = None,
        front: Front = lambda handlers: handlers,
    ) -> None:
        self.config = config
        self._machine = machine or Machine.real(reactor)
        table = RouteTable()
        self._kv = KvStore(self._machine, config.kv_path)
        self.registry = Registry(self._machine.clock, table, self._kv)
        self.directory = Directory(config, table, self._kv)
        self.handlers = Handlers()
        for part in (self._kv, self.registry, self.directory):
            part.serve(self.handlers)
        self.handlers.add(requests.GetNamesrvConfig, lambda *_: response(config.as_properties()))
        self._server = Server(
            reactor, front(self.handlers), config.idle_timeout_s, capacity or Capacity()
        )

    def start(self) -> None:
        """Listen, or raise StartError. `config` then holds the actual addresses and port."""
        config = self.config
        (sockets,) = bind(config.bind_hosts or [LOOPBACK], config.port)
        config.bind_hosts, config.port = tuple(ips_of(sockets)), port_of(sockets)
        _log.info("Name server listening on {at}", at=describe(config.bind_hosts, config.port))
        config.log_notes(_log)
        self._server.start(sockets)
        self.registry.scanner.start()

    async def stop(self) -> None:
        self.registry.scanner.stop()
        await self._server.stop_taking_requests()
        await self._kv.stop()
        await self._server.stop()
        self._machine.stop()
