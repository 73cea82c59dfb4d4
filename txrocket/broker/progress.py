"""The requests that show who is in a group and how far it has got, and that move it."""

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.members import Members
from txrocket.broker.offsets import Offsets
from txrocket.broker.rates import Rates
from txrocket.broker.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ClientConnection,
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
        handlers.add(requests.ResetOffsets, self._reset)
        handlers.add(requests.GetConnections, self._connections)

    def _connections(self, request: requests.GetConnections, _: Call) -> Command:
        group = self._members.consumers.get(request.consumer_group)
        if group is None:
            raise _not_online(request.consumer_group)
        connections = GroupConnections(
            [
                ClientConnection(
                    member.connection.peer, member.client_id, member.language, member.version
                )
                for member in group.members.values()
            ],
            group.latest.consume_from_where,
            group.latest.consume_type,
            group.latest.message_model,
            group.subscriptions,
        )
        return response(fastjson.encode(connections))

    async def _progress(self, request: requests.GetProgress, _: Call) -> Command:
        name, lookup = request.consumer_group, self._lookup
        online = self._members.consumers.get(name)
        stats = ConsumeStats({})
        for topic_name in [request.topic] if request.topic else self._offsets.topics_of(name):
            topic = self._topics.by_name.get(topic_name)
            # A topic that the group has given up would show a lag that grows for ever.
            is_given_up = online and online.subscriptions and topic_name not in online.subscriptions
            if topic is None or is_given_up:
                continue
            stats.consume_tps += self._pulled.per_second((name, topic_name))
            for queue_id in range(topic.read_queue_nums):
                read_to = self._offsets.of(name, topic_name).get(queue_id, 0)
                last_ms = await lookup.store_time_ms(
                    lookup.queue(topic_name, queue_id), read_to - 1
                )
                queue = MessageQueue(self._config.name, queue_id, topic_name)
                end = lookup.offsets(topic_name, queue_id).stop
                stats.offset_table[queue] = QueueProgress(end, read_to, last_ms or 0)
        return response(fastjson.encode_bare(stats))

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
