"""Who is in a group and how far it has got, and moving it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Final, NamedTuple

from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.metrics.rates import Rates
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire.bodies import (
    ConsumeStats,
    GroupConnections,
    MessageQueue,
    ProgressPage,
    QueueProgress,
    Subscription,
    TimeSpan,
    TopicProgress,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted

END_OF_QUEUE: Final = -1  # as a time to move to
_NEVER_MS: Final = -1
# A queue costs 1 to look at, and READ_COST for each of its messages whose time is read.
COST_A_TURN: Final = 3000
READ_COST: Final = 10
PAGE_COST: Final = 8000
_TOPIC_COST: Final = 4


class Reset(NamedTuple):
    timestamp_ms: int
    may_skip: bool
    queue_id: int | None = None  # if only one is to move
    offset: int | None = None  # in that queue, in place of the time
    # As 5.x tools expect. Older ones store the offsets themselves if they hear that it is offline.
    is_stored: bool = False


class GroupProgress:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        lookup: Lookup,
        topics: Topics,
        groups: Groups,
        members: Members,
        offsets: Offsets,
        pulled: Rates,
        term: CurrentTerm,
    ) -> None:
        self._clock = clock
        self._config = config
        self._lookup = lookup
        self._topics = topics
        self._groups = groups
        self._members = members
        self._offsets = offsets
        self._pulled = pulled
        self._term = term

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

    def topics_of(self, session: ClientSession, group: str) -> list[str]:
        """Those in which it has an offset."""
        session.require_group(group)
        return self._offsets.topics_of(group)

    def subscription(self, session: ClientSession, group: str, topic: str) -> Subscription | None:
        session.require_group(group)
        online = self._members.consumers.get(group)
        return online.subscriptions.get(topic) if online else None

    async def of_group(
        self, session: ClientSession, group: str, topics: Sequence[str] = ()
    ) -> ConsumeStats:
        """In these topics, or else in all that it reads."""
        session.require_group(group)
        names = list(dict.fromkeys(topics)) or self._offsets.topics_of(group)
        return await self._stats(group, names, self._pacer())

    def _pacer(self) -> Pacer:
        return Pacer(self._clock, COST_A_TURN)

    async def of_all_groups(
        self, session: ClientSession, ordered_only: bool, without_times: bool
    ) -> AsyncIterator[tuple[str, AsyncIterator[ConsumeStats]]]:
        """Each group, with each topic that it reads."""
        session.require_admin()
        pacer = self._pacer()

        async def topics_of(group: str) -> AsyncIterator[ConsumeStats]:
            for name in self._offsets.topics_of(group):
                await pacer.spend(_TOPIC_COST)
                if self._queue_count(group, name, ordered_only):
                    yield await self._stats(group, [name], pacer, without_times)

        for group in self._offsets.groups():
            yield group, topics_of(group)

    async def page_of_all_groups(
        self, session: ClientSession, ordered_only: bool, page: int
    ) -> tuple[ProgressPage, int | None]:
        """With the next page, if there is one. The first is 0."""
        session.require_admin()
        found, pacer, cost = ProgressPage(self._config.name, []), self._pacer(), 0
        for pair in self._offsets.pairs(first_slot=page):
            if cost >= PAGE_COST:
                return found, pair.slot
            progress = TopicProgress(pair.group, pair.topic, [], [])
            ledgers = self._term().ledgers_of(pair.group, pair.topic)
            for queue_id in range(self._queue_count(pair.group, pair.topic, ordered_only)):
                if (ledger := ledgers.get(queue_id)) and ledger.in_flight:
                    progress.in_flight[queue_id] = ledger.in_flight, ledger.floor
                read_to = ledger.finished_count if ledger else pair.offsets.get(queue_id, 0)
                progress.committed.append(read_to)
                progress.ends.append(self._lookup.offsets(pair.topic, queue_id).stop)
                await pacer.spend()
            if progress.ends:
                found.topics.append(progress)
            cost += _TOPIC_COST + len(progress.ends)
            await pacer.spend(_TOPIC_COST)
        return found, None

    def _queue_count(self, group: str, name: str, ordered_only: bool = False) -> int:
        """Of the queues to report on."""
        topic = self._topics.by_name.get(name)
        # A topic that the group has given up would show a lag that grows for ever.
        if topic is None or self._members.has_given_up(group, name):
            return 0
        return topic.read_queue_nums if topic.order or not ordered_only else 0

    async def _stats(
        self, group: str, topic_names: list[str], pacer: Pacer, without_times: bool = False
    ) -> ConsumeStats:
        lookup, stats = self._lookup, ConsumeStats({})
        for name in topic_names:
            if queue_count := self._queue_count(group, name):
                stats.consume_tps += self._pulled.per_second((name, group))
            for queue_id in range(queue_count):
                read_to = self._offsets.of(group, name).get(queue_id, 0)
                timed = None if without_times else lookup.queue(name, queue_id)
                last_ms = await lookup.store_time_ms(timed, read_to - 1)
                queue = MessageQueue(self._config.name, queue_id, name)
                end = lookup.offsets(name, queue_id).stop
                progress = stats.offset_table[queue] = QueueProgress(end, read_to, last_ms or 0)
                if ledger := self._term().ledgers_of(group, name).get(queue_id):
                    progress.consumer_offset = ledger.finished_count
                    if ledger.in_flight:
                        progress.pull_offset, progress.oldest_offset = ledger.cursor, ledger.floor
                await pacer.spend(READ_COST if last_ms else 1)
            await pacer.spend(_TOPIC_COST)
        return stats

    async def time_spans(self, session: ClientSession, group: str, topic: str) -> list[TimeSpan]:
        session.require_group(group)
        session.require_topic(topic, SUB)
        spans, pacer = [], self._pacer()
        for queue_id in range(self._topics.require(topic).read_queue_nums):
            spans.append(span := await self._time_span(group, topic, queue_id))
            await pacer.spend(4 if span.max_time_stamp == _NEVER_MS else 4 * READ_COST)
        return spans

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
        self, session: ClientSession, group: str, name: str, reset: Reset
    ) -> dict[MessageQueue, int]:
        """Consumers that pull would overwrite stored offsets, so they are told and do the storing.

        Those that pop keep none, so their group is moved here, and what was in flight is void.
        """
        session.require_group(group)
        session.require_topic(name, SUB)
        stored = self._offsets.of(group, name)
        moves = await self._moves(name, stored, reset)
        online = self._members.consumers.get(group)
        if (
            online is None
            and not stored
            and not (reset.is_stored and group in self._groups.by_name)
        ):
            raise BadRequest(f"group {quoted(group)} has never read topic {name}")
        for channel in self._members.outside_readers(group):
            channel.move_offsets(group, name, reset.timestamp_ms, moves)
        if online is None and not reset.is_stored:
            raise _not_online(group)
        if (term := self._term()).is_popping(group, name) or reset.is_stored:
            for queue, offset in moves.items():
                term.commit_offset(group, (name, queue.queue_id), offset)
            await self._offsets.file.save()
        for channel in list(online.members) if online else ():
            channel.move_offsets(group, name, reset.timestamp_ms, moves)
        return moves

    async def _moves(
        self, name: str, stored: Mapping[int, int], reset: Reset
    ) -> dict[MessageQueue, int]:
        topic = self._topics.by_name.get(name)
        if topic is None:
            raise BadRequest(f"no topic {quoted(name)} on {self._config.name}")
        queue_ids, moves, pacer = range(topic.read_queue_nums), {}, self._pacer()
        if reset.queue_id is not None and reset.queue_id not in queue_ids:
            raise BadRequest(f"topic {name} has no queue {reset.queue_id} on {self._config.name}")
        for queue_id in queue_ids if reset.queue_id is None else [reset.queue_id]:
            offset = await self._target(name, queue_id, reset)
            if not reset.may_skip and reset.offset is None:
                offset = min(offset, stored.get(queue_id, 0))
            moves[MessageQueue(self._config.name, queue_id, name)] = offset
            # A search by time reads one message for each halving of the queue.
            await pacer.spend(
                1 + READ_COST * len(self._lookup.offsets(name, queue_id)).bit_length()
            )
        return moves

    async def _target(self, name: str, queue_id: int, reset: Reset) -> int:
        held = self._lookup.offsets(name, queue_id)
        if reset.offset is None:
            if reset.timestamp_ms == END_OF_QUEUE:
                return held.stop
            return await self._lookup.offset_for_time(name, queue_id, reset.timestamp_ms)
        if not held.start <= reset.offset <= held.stop:
            raise BadRequest(
                f"queue {queue_id} of {name} goes from {held.start} to {held.stop}, "
                f"so a group cannot be moved to {reset.offset}"
            )
        return reset.offset


def _not_online(group: str) -> Refusal:
    return Refusal(
        ResponseCode.CONSUMER_NOT_ONLINE, f"group {quoted(group)} has no consumer online"
    )
