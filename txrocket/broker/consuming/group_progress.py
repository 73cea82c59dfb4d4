"""The requests that show who is in a group and how far it has got, and that move it."""

from txrocket._errors import Refusal
from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.metrics.rates import Rates
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ConsumeStats,
    GroupConnections,
    MessageQueue,
    QueueProgress,
    QueueTable,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

_END_OF_QUEUE = -1


class Progress:
    def __init__(
        self,
        config: BrokerConfig,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
        pulled: Rates,
    ) -> None:
        self._config = config
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets
        self._pulled = pulled

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.GetProgress, self._progress)
        handlers.add(requests.GetAllProgress, self._all_progress)
        handlers.add(requests.ResetOffsets, self._reset)
        handlers.add(requests.GetConnections, self._connections)

    def _connections(self, request: requests.GetConnections, _: Call) -> Command:
        group = self._members.consumers.get(request.consumer_group)
        if group is None:
            raise _not_online(request.consumer_group)
        connections = GroupConnections(
            [member.describe() for member in group.members.values()],
            group.latest.consume_from_where,
            group.latest.consume_type,
            group.latest.message_model,
            group.subscriptions,
        )
        return response(fastjson.encode(connections))

    async def _progress(self, request: requests.GetProgress, _: Call) -> Command:
        group = request.consumer_group
        topics = [request.topic] if request.topic else self._offsets.topics_of(group)
        return response(fastjson.encode_bare(await self._stats(group, topics)))

    async def _all_progress(self, request: requests.GetAllProgress, _: Call) -> Command:
        by_name, groups, total = self._topics.by_name, [], 0
        for group, topics in self._offsets.topics_by_group().items():
            wanted = [
                t for t in topics if t in by_name and (by_name[t].order or not request.is_order)
            ]
            stats = [await self._stats(group, [topic], request.without_times) for topic in wanted]
            groups.append({group: [each for each in stats if each.offset_table]})
            places = (place for each in stats for place in each.offset_table.values())
            total += sum(place.broker_offset - place.consumer_offset for place in places)
        address = f"{self._config.advertised_host}:{self._config.port}"
        body = {"consumeStatsList": groups, "brokerAddr": address, "totalDiff": total}
        return response(fastjson.encode_bare(body))

    async def _stats(
        self, group: str, topic_names: list[str], without_times: bool = False
    ) -> ConsumeStats:
        lookup, stats = self._lookup, ConsumeStats({})
        for name in topic_names:
            topic = self._topics.by_name.get(name)
            # A topic that the group has given up would show a lag that grows for ever.
            if topic is None or self._members.has_given_up(group, name):
                continue
            stats.consume_tps += self._pulled.per_second((name, group))
            for queue_id in range(topic.read_queue_nums):
                read_to = self._offsets.of(group, name).get(queue_id, 0)
                timed = None if without_times else lookup.queue(name, queue_id)
                last_ms = await lookup.store_time_ms(timed, read_to - 1)
                queue = MessageQueue(self._config.name, queue_id, name)
                end = lookup.offsets(name, queue_id).stop
                stats.offset_table[queue] = QueueProgress(end, read_to, last_ms or 0)
        return stats

    async def _reset(self, request: requests.ResetOffsets, _: Call) -> Command:
        """Online consumers would overwrite stored offsets, so they are told and do the storing."""
        topic = self._topics.by_name.get(request.topic)
        if topic is None:
            raise BadRequest(f"no topic {quoted(request.topic)} on {self._config.name}")
        stored = self._offsets.of(request.group, request.topic)
        table = QueueTable({})
        for queue_id in range(topic.read_queue_nums):
            if request.timestamp == _END_OF_QUEUE:
                offset = self._lookup.offsets(request.topic, queue_id).stop
            else:
                offset = await self._lookup.offset_for_time(
                    request.topic, queue_id, request.timestamp
                )
            if not request.is_force:  # then it may only go back
                offset = min(offset, stored.get(queue_id, 0))
            table.offset_table[MessageQueue(self._config.name, queue_id, request.topic)] = offset

        online = self._members.consumers.get(request.group)
        if online is None and not stored:
            raise BadRequest(f"group {quoted(request.group)} has never read topic {request.topic}")
        if online is None:
            # On this code mqadmin stores the offsets itself.
            raise _not_online(request.group)
        body = fastjson.encode_bare(table)
        order = requests.MoveOffsets(request.topic, request.group, request.timestamp)
        for member in list(online.members.values()):
            member.tell(order.command(body))
        return response(body)


def _not_online(group: str) -> Refusal:
    return Refusal(
        ResponseCode.CONSUMER_NOT_ONLINE, f"group {quoted(group)} has no consumer online"
    )
