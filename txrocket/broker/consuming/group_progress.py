"""Who is in a group and how far it has got, and moving it."""

from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.metrics.rates import Rates
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire.bodies import (
    ConsumeStats,
    GroupConnections,
    MessageQueue,
    QueueProgress,
    TimeSpan,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted

END_OF_QUEUE: Final = -1  # as a time to move to
_NEVER_MS: Final = -1


class GroupProgress:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
        pulled: Rates,
    ) -> None:
        self._clock = clock
        self._config = config
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets
        self._pulled = pulled

    def connections(self, session: ClientSession, name: str) -> GroupConnections:
        session.require_group(name)
        group = self._members.consumers.get(name)
        if group is None:
            raise _not_online(name)
        return GroupConnections(
            [member.describe() for member in group.members.values()],
            group.latest.consume_from_where,
            group.latest.consume_type,
            group.latest.message_model,
            group.subscriptions,
        )

    def groups_reading(self, session: ClientSession, topic: str) -> list[str]:
        session.require_topic(topic, PUB | SUB)
        online = self._members.consumers.items()
        names = {name for name, group in online if topic in group.subscriptions}
        return sorted(names.union(self._offsets.groups_of(topic)))

    async def of_group(self, session: ClientSession, group: str, topic: str | None) -> ConsumeStats:
        session.require_group(group)
        return await self._stats(group, [topic] if topic else self._offsets.topics_of(group))

    async def of_all_groups(
        self, session: ClientSession, ordered_only: bool, without_times: bool
    ) -> dict[str, list[ConsumeStats]]:
        """For each group, each topic that it reads."""
        session.require_admin()
        by_name, groups = self._topics.by_name, {}
        for group, topics in self._offsets.topics_by_group().items():
            wanted = [t for t in topics if t in by_name and (by_name[t].order or not ordered_only)]
            stats = [await self._stats(group, [topic], without_times) for topic in wanted]
            groups[group] = [each for each in stats if each.offset_table]
        return groups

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

    async def time_spans(self, session: ClientSession, group: str, topic: str) -> list[TimeSpan]:
        session.require_group(group)
        session.require_topic(topic, SUB)
        queue_ids = range(self._topics.require(topic).read_queue_nums)
        return [await self._time_span(group, topic, queue_id) for queue_id in queue_ids]

    async def _time_span(self, group: str, topic: str, queue_id: int) -> TimeSpan:
        queue, offsets = self._lookup.queue(topic, queue_id), self._lookup.offsets(topic, queue_id)
        read_to = max(self._offsets.of(group, topic).get(queue_id, 0), offsets.start)
        last_read = max(read_to - 1, offsets.start)
        first_ms, last_ms, read_ms, unread_ms = [
            await self._lookup.store_time_ms(queue, offset) or _NEVER_MS
            for offset in (offsets.start, offsets.stop - 1, last_read, read_to)
        ]
        wait_ms = 0 if unread_ms == _NEVER_MS else now_ms(self._clock) - unread_ms
        place = MessageQueue(self._config.name, queue_id, topic)
        return TimeSpan(place, first_ms, last_ms, read_ms, wait_ms)

    async def reset(
        self, session: ClientSession, group: str, name: str, timestamp_ms: int, may_skip: bool
    ) -> dict[MessageQueue, int]:
        """Online consumers would overwrite stored offsets, so they are told and do the storing."""
        session.require_group(group)
        session.require_topic(name, SUB)
        topic = self._topics.by_name.get(name)
        if topic is None:
            raise BadRequest(f"no topic {quoted(name)} on {self._config.name}")
        stored, moves = self._offsets.of(group, name), {}
        for queue_id in range(topic.read_queue_nums):
            if timestamp_ms == END_OF_QUEUE:
                offset = self._lookup.offsets(name, queue_id).stop
            else:
                offset = await self._lookup.offset_for_time(name, queue_id, timestamp_ms)
            if not may_skip:
                offset = min(offset, stored.get(queue_id, 0))
            moves[MessageQueue(self._config.name, queue_id, name)] = offset

        online = self._members.consumers.get(group)
        if online is None and not stored:
            raise BadRequest(f"group {quoted(group)} has never read topic {name}")
        if online is None:
            raise _not_online(group)  # on this code mqadmin stores the offsets itself
        for channel in list(online.members):
            channel.move_offsets(group, name, timestamp_ms, moves)
        return moves


def _not_online(group: str) -> Refusal:
    return Refusal(
        ResponseCode.CONSUMER_NOT_ONLINE, f"group {quoted(group)} has no consumer online"
    )
