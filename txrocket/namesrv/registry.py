"""The brokers' side of a name server: they register, and are forgotten when they go."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.namesrv.kv import ORDER_NAMESPACE, KvStore
from txrocket.namesrv.table import LiveBroker, RouteTable
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.wire import fastjson, requests
from txrocket.wire.absences import Absences
from txrocket.wire.bodies import DataVersion, MissingBroker
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.hashing import masked_crc
from txrocket.wire.names import MASTER_ID
from txrocket.wire.registration import decode_registration

_log = Logger()

SCAN_INTERVAL_S: Final = 10
EXPIRY_S: Final = 120
MAX_BROKERS: Final = 10_000


class Registry:
    def __init__(self, clock: IReactorTime, table: RouteTable, kv: KvStore) -> None:
        self._absences = Absences()
        self._clock = clock
        self._table = table
        self._kv = kv
        self._connections: dict[str, Connection] = {}  # by broker address
        self.scanner = Repeater(clock, SCAN_INTERVAL_S, self._expire)

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.RegisterBroker, self._register)
        handlers.add(requests.UnregisterBroker, self._unregister)
        handlers.add(requests.QueryDataVersion, self._query_version)
        handlers.add(requests.ForgetBroker, self._forget)
        handlers.on_disconnect(self._disconnected)

    def _register(self, request: requests.RegisterBroker, call: Call) -> Command:
        body = call.command.body
        if request.body_crc32 and request.body_crc32 != masked_crc(body):
            raise BadRequest("the registration's body does not match its bodyCrc32")
        registration = decode_registration(body, request.compressed)
        broker = LiveBroker(
            cluster=request.cluster_name,
            name=request.broker_name,
            broker_id=request.broker_id,
            address=request.broker_addr,
            replication_address=request.ha_server_addr,
            filter_servers=registration.filter_server_list,
            data_version=registration.table.data_version,
            seen_s=self._clock.seconds(),
            epoch=request.epoch or 0,
            route_address=request.route_addr,
            grpc_address=request.grpc_addr,
        )
        table = self._table
        previous, incumbent = table.brokers.get(broker.address), table.master(broker.name)
        if previous is None:
            if len(table.brokers) >= MAX_BROKERS:
                raise BadRequest(f"a name server lists at most {MAX_BROKERS} brokers")
            _log.info("{broker} registered", broker=_describe(broker))
            self._absences.note_arrival(broker.name, broker.broker_id, broker.address)
        was_rival = previous is not None and table.is_rival(previous)
        table.register(broker, registration.table)
        self._connections[broker.address] = call.connection
        self._note_succession(broker.name, incumbent)
        master = table.master(broker.name) if broker.broker_id != MASTER_ID else None
        rival = incumbent if table.is_rival(broker) else None
        if rival and not was_rival:
            _log.warn(
                "{broker} is left out of routes, as {address} is the master of that name and "
                "its epoch is no lower; two masters cannot share a brokerName",
                broker=_describe(broker),
                address=quoted(rival.address),
            )
        return response(
            self._kv.encode_namespace(ORDER_NAMESPACE),
            masterAddr=master and master.address,
            haServerAddr=master and master.replication_address,
            highestEpoch=table.highest_epoch(broker.name) or None,
            rivalAddr=rival and rival.address,
        )

    def _note_succession(self, name: str, former: LiveBroker | None) -> None:
        master = self._table.master(name)
        if master and former and master.address != former.address:
            _log.info(
                "{broker}, of epoch {epoch}, takes the place of {address}",
                broker=_describe(master),
                epoch=master.epoch,
                address=quoted(former.address),
            )

    def _unregister(self, request: requests.UnregisterBroker, _: Call) -> Command:
        self._remove(request.broker_addr, "it has stopped")
        return response()

    def missing(self) -> list[MissingBroker]:
        return self._absences.listed(now_ms(self._clock))

    def _forget(self, request: requests.ForgetBroker, _: Call) -> Command:
        return response(forgottenCount=self._absences.forget(request.broker_name))

    def _query_version(self, request: requests.QueryDataVersion, call: Call) -> Command:
        version = fastjson.decode(call.command.body, DataVersion)
        broker = self._table.brokers.get(request.broker_addr)
        if broker is None:
            return response(changed=True)
        if broker.data_version == version:
            broker.seen_s = self._clock.seconds()
        return response(
            fastjson.encode(broker.data_version), changed=broker.data_version != version
        )

    def _disconnected(self, connection: Connection) -> None:
        for address in [a for a, its in self._connections.items() if its is connection]:
            self._remove(address, "its connection closed")

    def _expire(self) -> None:
        oldest_s = self._clock.seconds() - EXPIRY_S
        for broker in [b for b in self._table.brokers.values() if b.seen_s < oldest_s]:
            connection = self._connections[broker.address]
            self._remove(broker.address, f"it has been silent for {EXPIRY_S} s")
            connection.close()

    def _remove(self, address: str, reason: str) -> None:
        self._connections.pop(address, None)
        if broker := self._table.brokers.get(address):
            incumbent = self._table.master(broker.name)
            if not self._table.is_rival(broker):
                identity = broker.cluster, broker.name, broker.broker_id, address
                self._absences.note_departure(MissingBroker(*identity, now_ms(self._clock)))
            self._table.remove(broker)
            _log.info("{broker} removed: {reason}", broker=_describe(broker), reason=reason)
            self._note_succession(broker.name, incumbent)


def _describe(broker: LiveBroker) -> str:
    return f"Broker {quoted(broker.name)} (id {broker.broker_id}) at {quoted(broker.address)}"
