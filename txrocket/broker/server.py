"""Puts a broker on the network."""

import socket
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket.broker.addressing import default_advertised_host, default_bind_host, resolve
from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.grpc.port import GrpcPort
from txrocket.broker.frontends.remoting.front_end import RemotingFrontEnd
from txrocket.broker.frontends.remoting.sends import StoreHost
from txrocket.loops import loops
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import NO_GRPC_HINT, Connection
from txrocket.remoting.dispatch import Front
from txrocket.remoting.server import (
    Listener,
    Server,
    adopt,
    bind,
    close_all,
    describe,
    ips_of,
    port_of,
    stop_listening,
)
from txrocket.remoting.tls_server import server_tls
from txrocket.runtime.machine import Machine
from txrocket.wire.addresses import LOOPBACK, is_loopback, pack_host

if TYPE_CHECKING:
    from txrocket.broker.frontends.grpc.call import GrpcFront
    from txrocket.broker.replication.electors.elector import IElector
    from txrocket.hosting.monitor import Monitor

_log = Logger()

_VIP_DISTANCE: Final = -2
_REPLICATION_DISTANCE: Final = 1


class BrokerServer:
    """`store_host`, if given, chooses the address in each record in place of `brokerIP1`."""

    def __init__(
        self,
        reactor: Any,
        config: BrokerConfig,
        store_host: StoreHost | None = None,
        machine: Machine | None = None,
        capacity: Capacity | None = None,
        front: Front = lambda handlers: handlers,
        elector: "IElector | None" = None,
        grpc_front: "GrpcFront | None" = None,
    ) -> None:
        self._grpc_front = grpc_front
        self._reactor = reactor
        self.config = config
        self._store_host = store_host
        self._capacity = capacity or Capacity(reactor)
        self._machine = machine or Machine.real(reactor)
        self._front = front
        self._elector = elector
        self._is_stopping = False

    def start(self) -> None:
        """Open the store and listen, or raise StartError. `config` then holds what was chosen."""
        config, reactor = self.config, self._reactor
        hosts = config.bind_hosts or [default_bind_host(config.advertised_host)]
        tls = server_tls(config)
        sockets = bind(hosts, config.port, [_VIP_DISTANCE, _REPLICATION_DISTANCE])
        main_sockets, vip_sockets, replication_sockets = sockets
        config.bind_hosts, config.port = tuple(ips_of(main_sockets)), port_of(main_sockets)
        has_fixed_host = config.advertised_host is not None
        config.advertised_host = config.advertised_host or default_advertised_host(
            config.bind_hosts
        )
        config.replication_host = config.replication_host or config.advertised_host
        _log.info(
            "Broker {config.name} listening on {at}, with {config.flush_type} in {config.root} "
            "and {loops} inner loops",
            loops=loops.NAME,
            config=config,
            at=describe(config.bind_hosts, config.port),
        )
        if not (config.acl_enabled or is_loopback(config.bind_hosts)):
            _log.warn(
                "Whoever can reach this broker can read, write and delete every message; "
                "aclEnable=true in broker.conf lets in only those who belong"
            )
        config.log_notes(_log)

        store_host = self._store_host or advertised_store_host(config.advertised_host, config.port)
        opened = main_sockets + vip_sockets + replication_sockets
        try:
            grpc_sockets = self._bind_grpc()
            opened += grpc_sockets
            self._monitor = self._new_monitor()
            opened += self._monitor.sockets if self._monitor else ()
            self.broker = Broker(self._machine, config, reactor, self._elector)
        except BaseException:
            close_all(opened)
            raise
        self._servers: list[Listener] = []
        front_end = RemotingFrontEnd(self.broker, store_host)
        self._forwarder = front_end.forwarder
        for listeners in (main_sockets, vip_sockets):
            front = self._front(front_end.dispatcher(is_vip=listeners is vip_sockets))
            self._servers.append(
                Server(reactor, front, config.idle_timeout_s, self._capacity, tls, self._grpc_hint)
            )
            self._servers[-1].start(listeners)
        self._grpc = self._new_grpc_port(has_fixed_host) if grpc_sockets else None
        if self._grpc:
            self._grpc.take_relayed_calls(front_end.routes)
            self._servers.append(self._grpc.listener(tls))
            self._servers[-1].start(grpc_sockets)
        self._replication_ports = adopt(reactor, replication_sockets, self.broker.roles.port)
        self.broker.start()
        if self._monitor:
            from txrocket.broker.metrics import prometheus
            from txrocket.broker.metrics.readiness import unreadiness

            broker = self.broker
            self._monitor.start(
                partial(prometheus.collect, broker, self._grpc.figures if self._grpc else None),
                partial(prometheus.complaint, broker),
                lambda: "this broker is stopping" if self._is_stopping else unreadiness(broker),
                lambda: broker.roles.is_serving,
            )

    def _bind_grpc(self) -> list[socket.socket]:
        config = self.config
        if config.grpc_port is None:
            return []
        try:
            (sockets,) = bind(config.bind_hosts, config.grpc_port)
        except StartError as error:
            if config.insists_on_grpc_port:
                raise StartError(f"{error} (grpcServerPort)") from None
            _log.warn("gRPC takes another port, as it {error}", error=error)
            (sockets,) = bind(config.bind_hosts, 0)
        config.grpc_port = port_of(sockets)
        _log.info("Serving gRPC on {at}", at=describe(config.bind_hosts, config.grpc_port))
        return sockets

    def _new_grpc_port(self, has_fixed_host: bool) -> GrpcPort:
        config = self.config
        store_host = pack_host(resolve(config.advertised_host or "") or LOOPBACK, config.port)
        return GrpcPort(self.broker, self._capacity, store_host, has_fixed_host, self._grpc_front)

    def _grpc_hint(self) -> str:
        port = self.config.grpc_port
        return f"give the SDK port {port}" if port else NO_GRPC_HINT

    def _new_monitor(self) -> "Monitor | None":
        if self.config.metrics_port is None:
            return None
        from txrocket.hosting import monitor  # late, as most starts need no web server

        return monitor.Monitor(self._reactor, self.config, self._capacity)

    def hurry(self) -> None:
        """Have `stop` wait for no producer."""
        if self._forwarder:
            self._forwarder.linger.cut_short()

    async def stop(self, hands_over: bool = True) -> None:
        """A member of an elected set first hands its role over, and waits for producers to leave.

        Without `hands_over` it does neither, which suits stopping all members together.
        """
        self._is_stopping = True
        if self._forwarder and hands_over:
            await self._forwarder.step_down()
        if self._monitor:
            await self._monitor.stop()
        await self.broker.registrar.stop()
        for server in self._servers:
            await server.stop_taking_requests()
        if self._forwarder:
            await self._forwarder.stop()
        await stop_listening(self._replication_ports)
        if self._grpc:
            await self._grpc.stop()
        await self.broker.stop()
        for server in self._servers:
            await server.stop()
        self._machine.stop()
        _log.info("Broker {name} stopped", name=self.config.name)


def advertised_store_host(host: str, port: int) -> StoreHost:
    """A record has room for an IP address only, and Java dials it to look up an id."""
    if ip := resolve(host):
        packed = pack_host(ip, port)
        return lambda _: packed
    _log.warn("{host} does not resolve here, so message ids hold a local address", host=host)

    def local(connection: Connection) -> bytes:
        return pack_host(connection.local_ip, port)

    return local
