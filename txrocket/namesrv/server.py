"""Wires the parts of a name server together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.access.guard import Guard
from txrocket.hosting.live_config import LiveConfig
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.directory import Directory, RoutePolicy
from txrocket.namesrv.kv import KvStore
from txrocket.namesrv.registry import Registry
from txrocket.namesrv.rights import OPEN_TO_ALL, admit_admins
from txrocket.namesrv.table import RouteTable
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import NO_GRPC_HINT
from txrocket.remoting.dispatch import Dispatcher, Front, Handlers
from txrocket.remoting.server import Server, bind, close_all, describe, ips_of, port_of
from txrocket.remoting.tls_server import server_tls
from txrocket.runtime.machine import Machine
from txrocket.wire import requests
from txrocket.wire.addresses import LOOPBACK, is_loopback
from txrocket.wire.frames import response

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from txrocket.access.files import AclFiles
    from txrocket.hosting.monitor import Monitor

_log = Logger()

# Brokers register again within 4 s. Until then it would tell clients that topics do not exist.
WARM_UP_S: Final = 5


class NameServer:
    def __init__(
        self,
        reactor: Any,
        config: NameServerConfig,
        machine: Machine | None = None,
        capacity: Capacity | None = None,
        front: Front = lambda handlers: handlers,
        policy: RoutePolicy | None = None,
    ) -> None:
        self.config = config
        self._machine = machine or Machine.real(reactor)
        self._reactor, self._capacity = reactor, capacity or Capacity(reactor)
        self._began_s = self._machine.clock.seconds()
        self._table = table = RouteTable()
        self._monitor: Monitor | None = None
        self._kv = KvStore(self._machine, config.kv_path)
        self.registry = Registry(self._machine.clock, table, self._kv)
        self.directory = Directory(
            config, table, self._kv, policy or RoutePolicy(), self.registry.missing
        )
        self.handlers = Handlers()
        for part in (self._kv, self.registry, self.directory):
            part.serve(self.handlers)
        self.handlers.add(requests.GetNamesrvConfig, lambda *_: response(config.as_properties()))
        live = LiveConfig(self._machine, config)
        self.handlers.add(
            requests.UpdateNamesrvConfig,
            lambda _, call: live.update(call.command.body, call.connection.peer),
        )
        self.dispatcher: Dispatcher = self.handlers
        self._acl: AclFiles | None = None
        if config.acl_enabled:
            from txrocket.access import files  # late, as YAML costs a start 20 ms

            self._acl = files.AclFiles(self._machine, config.acl_home)
            self.dispatcher = Guard(self._acl, self.handlers, admit_admins, OPEN_TO_ALL)
        self._server = Server(
            reactor,
            front(self.dispatcher),
            config.idle_timeout_s,
            self._capacity,
            server_tls(config),
            self._grpc_hint,
        )

    def _grpc_hint(self) -> str:
        address = self._table.any_grpc_address()
        return f"give the SDK a broker's gRPC port, such as {address}" if address else NO_GRPC_HINT

    def start(self) -> None:
        """Listen, or raise StartError. `config` then holds the actual addresses and port."""
        config = self.config
        (sockets,) = bind(config.bind_hosts or [LOOPBACK], config.port)
        config.bind_hosts, config.port = tuple(ips_of(sockets)), port_of(sockets)
        if config.metrics_port is not None:
            try:
                self._start_monitor()
            except StartError:
                close_all(sockets)
                raise
        _log.info("Name server listening on {at}", at=describe(config.bind_hosts, config.port))
        if not (config.acl_enabled or is_loopback(config.bind_hosts)):
            _log.warn(
                "Whoever can reach this name server can register a broker and change routes; "
                "namesrvAclEnable=true lets only admins do that"
            )
        config.log_notes(_log)
        self._server.start(sockets)
        self.registry.scanner.start()
        if self._acl:
            self._acl.reloader.start()

    def _start_monitor(self) -> None:
        from txrocket.hosting import monitor  # late, as most starts need no web server

        def collect() -> Iterator["Metric"]:
            yield monitor.gauge(
                "registered_brokers", "Masters and slaves.", len(self._table.brokers)
            )
            yield monitor.gauge("routed_topics", "Topics with a route.", len(self._table.topics()))

        self._monitor = monitor.Monitor(self._reactor, self.config, self._capacity)
        self._monitor.start(collect, complaint=lambda: None, unreadiness=self.unreadiness)

    def unreadiness(self) -> str | None:
        """It waits for no broker, as brokers are not ready without it."""
        is_new = 0 <= self._machine.clock.seconds() - self._began_s < WARM_UP_S
        return f"brokers get {WARM_UP_S} s from its start to register" if is_new else None

    async def stop(self) -> None:
        if self._monitor:
            await self._monitor.stop()
        self.registry.scanner.stop()
        await self._server.stop_taking_requests()
        await self._kv.stop()
        if self._acl:
            await self._acl.stop()
        await self._server.stop()
        self._machine.stop()
