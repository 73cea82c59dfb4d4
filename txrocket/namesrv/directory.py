"""The clients' side of a name server: routes, lists, and what operators change in them."""

from collections.abc import Callable
from functools import partial
from typing import Final

from msgspec.structs import replace

from txrocket._errors import Refusal
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.kv import ORDER_NAMESPACE, KvStore
from txrocket.namesrv.table import RouteTable
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import MissingBroker, QueueData, TopicList
from txrocket.wire.codes import ResponseCode, TopicFlag
from txrocket.wire.errors import quoted
from txrocket.wire.forwarding import MASTER_EPOCHS
from txrocket.wire.frames import Command, response

_STANDARD_JSON_SINCE: Final = 401  # 4.9.4
_UNIT_FLAGS: Final = TopicFlag.UNIT | TopicFlag.UNIT_SUB


class RoutePolicy:
    """What `txrocket up` does differently. This one is an ordinary name server's."""

    async def provide_topic(self, topic: str) -> None:
        """A last chance to register a topic for which there is no route."""

    def address_for(self, client: Connection, broker_address: str) -> str:
        return broker_address


class Directory:
    def __init__(
        self,
        config: NameServerConfig,
        table: RouteTable,
        kv: KvStore,
        policy: RoutePolicy,
        missing: Callable[[], list[MissingBroker]],
    ) -> None:
        self._missing = missing
        self._config = config
        self._table = table
        self._kv = kv
        self._policy = policy

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.GetRoute, self._route)
        handlers.add(requests.GetClusterInfo, self._cluster_info)
        handlers.add(requests.DeleteRoute, self._delete_topic)
        handlers.add(requests.WipeWritePerm, self._wipe_write_perm)
        handlers.add(requests.AddWritePerm, self._add_write_perm)
        handlers.add(requests.ListClusterTopics, self._cluster_topics)
        handlers.add(requests.ListClusterNames, self._cluster_names)
        handlers.add(requests.ListTopics, self._lister(mask=0, flags=0))
        handlers.add(requests.ListUnitTopics, self._lister(TopicFlag.UNIT, TopicFlag.UNIT))
        handlers.add(
            requests.ListUnitSubTopics, self._lister(TopicFlag.UNIT_SUB, TopicFlag.UNIT_SUB)
        )
        handlers.add(requests.ListUnitSubOnlyTopics, self._lister(_UNIT_FLAGS, TopicFlag.UNIT_SUB))

    def _shown(self, call: Call) -> Callable[[str], str]:
        return partial(self._policy.address_for, call.connection)

    async def _route(self, request: requests.GetRoute, call: Call) -> Command:
        route = self._table.route(request.topic, self._shown(call))
        if route is None and not request.only_existing:
            await self._policy.provide_topic(request.topic)
            route = self._table.route(request.topic, self._shown(call))
        if route is None:
            raise Refusal(
                ResponseCode.TOPIC_NOT_EXIST,
                # Applications and frameworks look for these words.
                f"No topic route info for {quoted(request.topic)}: no live broker has this topic",
            )
        if self._config.order_enabled:
            route.order_topic_conf = self._kv.namespaces.get(ORDER_NAMESPACE, {}).get(request.topic)
        if request.with_grpc:
            names = (data.broker_name for data in route.broker_datas)
            route.grpc_addrs = {name: self._table.grpc_addresses(name) for name in names}
        is_standard = (
            request.accept_standard_json_only or call.command.version >= _STANDARD_JSON_SINCE
        )
        reply = response(fastjson.encode(route) if is_standard else fastjson.encode_bare(route))
        masters = (self._table.master(data.broker_name) for data in route.broker_datas)
        if epochs := {each.name: each.epoch for each in masters if each and each.route_address}:
            reply.fields[MASTER_EPOCHS] = fastjson.encode(epochs).decode()
        return reply

    def _cluster_info(self, request: requests.GetClusterInfo, call: Call) -> Command:
        info = self._table.cluster_info(shown := self._shown(call))
        if request.with_missing:
            info.missing_brokers = [replace(b, address=shown(b.address)) for b in self._missing()]
        return response(fastjson.encode_bare(info))

    def _delete_topic(self, request: requests.DeleteRoute, _: Call) -> Command:
        self._table.delete_topic(request.topic, request.cluster_name)
        return response()

    def _wipe_write_perm(self, request: requests.WipeWritePerm, _: Call) -> Command:
        return response(wipeTopicCount=self._table.set_writable(request.broker_name, False))

    def _add_write_perm(self, request: requests.AddWritePerm, _: Call) -> Command:
        return response(addTopicCount=self._table.set_writable(request.broker_name, True))

    def _cluster_topics(self, request: requests.ListClusterTopics, _: Call) -> Command:
        return response(fastjson.encode(TopicList(self._table.topics_in(request.cluster))))

    def _cluster_names(self, _: requests.ListClusterNames, call: Call) -> Command:
        """Each cluster and broker has a system topic of its name. A broker lists the others."""
        info = self._table.cluster_info(self._shown(call))
        addresses = (
            a for data in info.broker_addr_table.values() for a in data.broker_addrs.values()
        )
        names = [*info.cluster_addr_table, *info.broker_addr_table]
        return response(fastjson.encode(TopicList(names, next(addresses, None))))

    def _lister(self, mask: int, flags: int) -> Callable[[requests.Request, Call], Command]:
        def has_flags(queue: QueueData) -> bool:
            return queue.topic_sys_flag & mask == flags

        return lambda *_: response(fastjson.encode(TopicList(self._table.topics(has_flags))))
