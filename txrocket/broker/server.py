"""Puts a broker on the network."""

from typing import Any, Final

from twisted.logger import Logger

from txrocket.broker.addressing import default_advertised_host, default_bind_host, resolve
from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.broker.intake import StoreHost
from txrocket.broker.pull import PULLS
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Front, Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.remoting.server import Server, bind, close_all, describe, ips_of, port_of
from txrocket.store.workers import Machine
from txrocket.wire.addresses import pack_host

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
    ) -> None:
        self._reactor = reactor
        self.config = config
        self._store_host = store_host
        self._capacity = capacity or Capacity()
        self._machine = machine or Machine.real(reactor)
        self._front = front

    def start(self) -> None:
        """Open the store and listen, or raise StartError. `config` then holds what was chosen."""
        config, reactor = self.config, self._reactor
        hosts = config.bind_hosts or [default_bind_host(config.advertised_host)]
        beside = [_VIP_DISTANCE] if config.port else [_VIP_DISTANCE, _REPLICATION_DISTANCE]
        main_sockets, vip_sockets, *spare = bind(hosts, config.port, beside)
        for sockets in spare:
            close_all(sockets)
        config.bind_hosts, config.port = tuple(ips_of(main_sockets)), port_of(main_sockets)
        config.advertised_host = config.advertised_host or default_advertised_host(
            config.bind_hosts
        )
        config.replication_host = config.replication_host or config.advertised_host
        _log.info(
            "Broker {config.name} listening on {at}, with {config.flush_type} in {config.root}",
            config=config,
            at=describe(config.bind_hosts, config.port),
        )
        config.log_notes(_log)

        store_host = self._store_host or advertised_store_host(config.advertised_host, config.port)
        try:
            pool = ConnectionPool(reactor, Handlers())
            self.broker = Broker(self._machine, config, pool, store_host)
        except BaseException:
            close_all(main_sockets + vip_sockets)
            raise
        handlers = self.broker.handlers
        main = Server(reactor, self._front(handlers), config.idle_timeout_s, self._capacity)
        vip = Server(
            reactor, self._front(handlers.without(PULLS)), config.idle_timeout_s, self._capacity
        )
        main.start(main_sockets)
        vip.start(vip_sockets)
        self._servers = main, vip
        self.broker.start()

    async def stop(self) -> None:
        await self.broker.registrar.stop()
        for server in self._servers:
            await server.stop_taking_requests()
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
