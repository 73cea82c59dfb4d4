"""QueryRoute and QueryAssignment, which any broker answers for the whole cluster."""

import ipaddress
from collections.abc import Iterator
from typing import Final, NamedTuple

from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.broker import Broker
from txrocket.broker.frontends.grpc import node_sdk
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
            if addresses := self._addresses(route, name, masters.get(name)):
                endpoints = self._endpoints(call, addresses)
                yield _Share(queues, messages.Broker(name=name, endpoints=endpoints))
            elif masters.get(name):
                self.warnings.warn(
                    "gRPC clients will not read the queues of {topic} on {name}: that broker has "
                    "no grpcServerPort, or the name server is not txrocket's",
                    topic=call.request.topic.name,
                    name=name,
                )

    def _addresses(self, route: Route, name: str, master: str | None) -> list[str]:
        """Of those who take that broker's calls: its master, and then the elected replicas."""
        config = self._config
        if not route.grpc_addrs:  # from Apache's name server
            return [config.grpc_address] if config.grpc_address and master == config.address else []
        # During an election a replica holds calls, and then passes them on to the winner.
        return list(dict.fromkeys(route.grpc_addrs.get(name, ())))

    def _endpoints(self, call: Call, addresses: list[str]) -> Proto:
        places = [self._as_client_knows(call, address) for address in addresses]
        schemes = [_scheme(host) for host, _ in places]
        if len(places) > 1 and set(schemes) == {AddressScheme.IPv4} and node_sdk.is_behind(call):
            return node_sdk.endpoints_of_set(places)
        host, port = places[0]
        return messages.Endpoints(scheme=schemes[0], addresses=[{"host": host, "port": port}])

    def _as_client_knows(self, call: Call, address: str) -> tuple[str, int]:
        """What has led it to this machine, through NAT perhaps, will do so again."""
        host, port = split_address(address)
        if not (self._follows_clients and host == self._config.advertised_host and call.stream):
            return host, port
        if len(dialled := call.request.endpoints.addresses) != 1:
            return call.stream.connection.local_ip, port
        return dialled[0].host, dialled[0].port if port == self._config.grpc_port else port


def _scheme(host: str) -> AddressScheme:
    try:
        return AddressScheme.IPv4 if ipaddress.ip_address(host).version == 4 else AddressScheme.IPv6
    except ValueError:
        return AddressScheme.DOMAIN_NAME
