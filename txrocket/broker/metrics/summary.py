"""txrocket's own requests for its console: all of a broker's figures at once, and what is open."""

from itertools import islice
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.members import Members
from txrocket.broker.metrics.rates import MINUTE_S, Rates
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.scheduling.open_transactions import OpenTransactions
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import BrokerSummary, GroupSummary, Reading, TopicSummary
from txrocket.wire.frames import Command, response

_BYTES_A_PAGE: Final = 4 * 1024 * 1024


class Summary:
    def __init__(
        self,
        clock: IReactorTime,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
        statistics: Statistics,
        ledger: OpenTransactions,
    ) -> None:
        self._clock = clock
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets
        self._statistics = statistics
        self._ledger = ledger

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.GetSummary, self._summary)
        handlers.add(requests.ListTransactions, self._transactions)

    async def _summary(self, *_: object) -> Command:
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
        return response(fastjson.encode(BrokerSummary(topics, readings, online)))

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

    async def _transactions(self, request: requests.ListTransactions, _: Call) -> Command:
        await self._ledger.caught_up()
        page = bytearray()
        for transaction in list(islice(self._ledger.open.values(), request.max_num)):
            page += await self._lookup.at_log_offset(transaction.log_offset) or b""
            if len(page) > _BYTES_A_PAGE:
                break
        return response(bytes(page), openCount=len(self._ledger.open))


def _rates(rates: Rates, key: object) -> tuple[float, float]:
    tally, covered_s = rates.over(MINUTE_S, key)
    return tally.messages / covered_s, tally.size / covered_s
