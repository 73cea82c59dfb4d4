"""QueryRoute and QueryAssignment, which any broker answers for the whole cluster."""

import ipaddress
from collections.abc import Iterator
from typing import Final, NamedTuple

from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.broker import Broker
from txrocket.broker.frontends.grpc.call import OK, Call, group_name, topic_name
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import QueueData, Route
from txrocket.wire.codes import ALL_QUEUES, Perm
from txrocket.wire.grpc_codes import AddressScheme, Code, MessageType, Permission
from txrocket.wire.grpc_schema import Proto, messages
from txrocket.wire.names import MASTER_ID

_log = Logger()

_PERMISSIONS: Final = {  # by whether a queue may be read, and written
    (True, True): Permission.READ_WRITE,
    (True, False): Permission.READ,
    (False, True): Permission.WRITE,
    (False, False): Permission.NONE,
}


class _Share(NamedTuple):
    """One broker's part of a topic."""

    queues: QueueData
    broker: Proto

    @property
    def readable(self) -> range:
        return range(self.queues.read_queue_nums if self.queues.perm & Perm.READ else 0)

    @property
    def writable(self) -> range:
        return range(self.queues.write_queue_nums if self.queues.perm & Perm.WRITE else 0)


class Routing:
    """Routes name masters only, as the SDKs use no other, and each master by one address, as they
    do not try a list in its order.
    """

    def __init__(self, broker: Broker, has_fixed_host: bool) -> None:
        self._core = core = broker.core
        self._config = core.config
        self._registrar = broker.registrar
        self._follows_clients = not (has_fixed_host or core.config.grpc_route_address)
        self.warnings = RepeatedWarnings(core.machine.clock, _log)

    async def query_route(self, call: Call) -> list[Proto]:
        call.session.require_topic(topic_name(call.request.topic), PUB | SUB)
        reply = messages.QueryRouteResponse(status=OK)
        for share in await self._shares(call):
            reads, writes = share.readable, share.writable
            for queue_id in range(max(len(reads), len(writes), 1)):
                permission = _PERMISSIONS[queue_id in reads, queue_id in writes]
                reply.message_queues.append(self._queue(call, share, queue_id, permission))
        return [reply]

    async def query_assignment(self, call: Call) -> list[Proto]:
        group, topic = group_name(call.request.group), topic_name(call.request.topic)
        call.session.require_reader(group, topic)
        settings = self._core.groups.by_name.get(group)
        is_fifo = settings is not None and settings.consume_message_orderly
        reply = messages.QueryAssignmentResponse(status=OK)
        for share in await self._shares(call):
            for queue_id in share.readable if is_fifo or not share.readable else [ALL_QUEUES]:
                queue = self._queue(call, share, queue_id, Permission.READ)
                reply.assignments.add(message_queue=queue)
        if not reply.assignments:
            raise Refusal(Code.FORBIDDEN, f"topic {topic} has no queue that may be read")
        return [reply]

    def _queue(self, call: Call, share: _Share, queue_id: int, permission: int) -> Proto:
        """A broker that lacks the topic leaves the check of its type to those that have it."""
        topic = self._core.topics.by_name.get(call.request.topic.name)
        only = topic and topic.message_type
        return messages.MessageQueue(
            topic=call.request.topic,
            id=queue_id,
            permission=permission,
            broker=share.broker,
            accept_message_types=[kind for kind in MessageType if only in (None, kind.name)],
        )

    async def _shares(self, call: Call) -> list[_Share]:
        topic = call.request.topic.name
        if (route := await self._registrar.route_of(topic, for_grpc=True)) is None:
            remark = f"no broker has topic {topic}; create it with `txrocket topic create`"
            raise Refusal(Code.TOPIC_NOT_FOUND, remark)
        if shares := list(self._reachable(call, route)):
            return shares
        # Not an empty route, so that a client keeps the one that it has.
        remark = f"no broker of topic {topic} serves gRPC and has a master at present"
        raise Refusal(Code.INTERNAL_SERVER_ERROR, remark)

    def _reachable(self, call: Call, route: Route) -> Iterator[_Share]:
        masters = {
            data.broker_name: data.broker_addrs.get(MASTER_ID) for data in route.broker_datas
        }
        for queues in sorted(route.queue_datas, key=lambda queues: queues.broker_name):
            name = queues.broker_name
            addresses = route.grpc_addrs.get(name, {})
            if not route.grpc_addrs and masters.get(name) == self._config.address:
                addresses = {MASTER_ID: self._config.grpc_address or ""}  # Apache's name server
            # During an election a replica holds calls, and then passes them on to the winner.
            electing = masters.get(name) is None and self._config.name == name
            is_ours_to_hold = electing and self._registrar.standing.epoch
            address = self._config.grpc_address if is_ours_to_hold else addresses.get(MASTER_ID)
            if address:
                endpoints = self._endpoints(call, address)
                yield _Share(queues, messages.Broker(name=name, endpoints=endpoints))
            elif masters.get(name):
                self.warnings.warn(
                    "gRPC clients will not read the queues of {topic} on {name}: that broker has "
                    "no grpcServerPort, or the name server is not txrocket's",
                    topic=call.request.topic.name,
                    name=name,
                )

    def _endpoints(self, call: Call, address: str) -> Proto:
        host, port = split_address(address)
        if self._follows_clients and host == self._config.advertised_host and call.stream:
            dialled = call.request.endpoints.addresses
            if len(dialled) != 1:
                host = call.stream.connection.local_ip
            elif port == self._config.grpc_port:
                host, port = dialled[0].host, dialled[0].port
            else:
                host = dialled[0].host
        return messages.Endpoints(scheme=_scheme(host), addresses=[{"host": host, "port": port}])


def _scheme(host: str) -> AddressScheme:
    try:
        return AddressScheme.IPv4 if ipaddress.ip_address(host).version == 4 else AddressScheme.IPv6
    except ValueError:
        return AddressScheme.DOMAIN_NAME
