"""All of a broker's figures at once, for the console."""

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.metrics.rates import MINUTE_S, Rates
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire.bodies import BrokerSummary, GroupSummary, Reading, TopicSummary


class Summary:
    def __init__(
        self,
        clock: IReactorTime,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
        statistics: Statistics,
    ) -> None:
        self._clock = clock
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets
        self._statistics = statistics

    async def summarize(self, session: ClientSession) -> BrokerSummary:
        session.require_admin()
        stored = self._statistics.stored
        topics = {
            name: TopicSummary(
                its.read_queue_nums, its.write_queue_nums, its.perm, *_rates(stored, name)
            )
            for name, its in self._topics.by_name.items()
        }
        for queue in self._lookup.queues():
            if topic := topics.get(queue.key[0]):
                topic.end += queue.visible_end
                topic.held += queue.visible_end - queue.start
        readings = [
            await self._reading(group, name, topics[name].read_queues)
            for group, names in self._offsets.topics_by_group().items()
            for name in names
            if name in topics and not self._members.has_given_up(group, name)
        ]
        online = {
            name: GroupSummary(len(group.members), group.latest.broadcasts)
            for name, group in self._members.consumers.items()
        }
        return BrokerSummary(topics, readings, online)

    async def _reading(self, group: str, topic: str, queue_count: int) -> Reading:
        reading = Reading(group, topic, *_rates(self._statistics.pulled, (topic, group)))
        committed = self._offsets.of(group, topic)
        for queue_id in range(queue_count):
            offsets, read_to = self._lookup.offsets(topic, queue_id), committed.get(queue_id, 0)
            reading.committed += read_to
            if read_to < offsets.stop:
                reading.backlog += offsets.stop - read_to
                queue = self._lookup.queue(topic, queue_id)
                if stored_ms := await self._lookup.store_time_ms(
                    queue, max(read_to, offsets.start)
                ):
                    reading.oldest_ms = max(reading.oldest_ms, now_ms(self._clock) - stored_ms)
        return reading


def _rates(rates: Rates, key: object) -> tuple[float, float]:
    tally, covered_s = rates.over(MINUTE_S, key)
    return tally.messages / covered_s, tally.size / covered_s
