"""All of a broker's figures at once, for the console."""

from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.metrics.rates import MINUTE_S, Rates
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire.bodies import BrokerSummary, GroupSummary, Reading, TopicSummary

# A queue costs 1 to look at.
COST_A_TURN: Final = 5000
_RATES_COST: Final = 4
_READ_COST: Final = 20
READINGS_A_PAGE: Final = 4000


class Summary:
    def __init__(
        self,
        clock: IReactorTime,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
        statistics: Statistics,
        term: CurrentTerm,
    ) -> None:
        self._clock = clock
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets
        self._statistics = statistics
        self._term = term

    async def page(self, session: ClientSession, page: int) -> tuple[BrokerSummary, int | None]:
        """With the next page, if there is one. The first is 0, and the rest have only readings."""
        session.require_admin()
        summary, pacer = BrokerSummary({}, [], {}), Pacer(self._clock, COST_A_TURN)
        if page == 0:
            summary.topics = await self._all_topics(pacer)
            for name in list(self._members.consumers):
                if group := self._members.consumers.get(name):
                    summary.online[name] = GroupSummary(len(group.members), group.latest.broadcasts)
                await pacer.spend()
        for pair in self._offsets.pairs(first_slot=page):
            if len(summary.readings) >= READINGS_A_PAGE:
                return summary, pair.slot
            topic = self._topics.by_name.get(pair.topic)
            if topic and not self._members.has_given_up(pair.group, pair.topic):
                reading = await self._reading(pair.group, pair.topic, topic.read_queue_nums, pacer)
                summary.readings.append(reading)
            await pacer.spend(_RATES_COST)
        return summary, None

    async def _all_topics(self, pacer: Pacer) -> dict[str, TopicSummary]:
        topics = {}
        for name, its in self._topics.by_name.copy().items():
            rates = _rates(self._statistics.stored, name)
            topics[name] = TopicSummary(its.read_queue_nums, its.write_queue_nums, its.perm, *rates)
            await pacer.spend(_RATES_COST)
        for queue in list(self._lookup.queues()):
            if topic := topics.get(queue.key[0]):
                topic.end += queue.visible_end
                if queue.key[1] < max(topic.read_queues, topic.write_queues):  # else it is hidden
                    topic.held += queue.visible_end - queue.start
            await pacer.spend()
        return topics

    async def _reading(self, group: str, topic: str, queue_count: int, pacer: Pacer) -> Reading:
        reading = Reading(group, topic, *_rates(self._statistics.pulled, (topic, group)))
        committed, ledgers = self._offsets.of(group, topic), self._term().ledgers_of(group, topic)
        for queue_id in range(queue_count):
            offsets, read_to = self._lookup.offsets(topic, queue_id), committed.get(queue_id, 0)
            ledger = ledgers.get(queue_id)
            finished = ledger.finished_count if ledger else read_to
            reading.committed += finished
            reading.in_flight += ledger.in_flight if ledger else 0
            if finished < offsets.stop:
                reading.backlog += offsets.stop - finished
                queue = self._lookup.queue(topic, queue_id)
                if stored_ms := await self._lookup.store_time_ms(
                    queue, max(read_to, offsets.start)
                ):
                    reading.oldest_ms = max(reading.oldest_ms, now_ms(self._clock) - stored_ms)
            await pacer.spend(_READ_COST if read_to < offsets.stop else 1)
        return reading


def _rates(rates: Rates, key: object) -> tuple[float, float]:
    tally, covered_s = rates.over(MINUTE_S, key)
    return tally.messages / covered_s, tally.size / covered_s
