"""The requests that compare groups and copy their offsets, and that list who is connected."""

from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConnections, GroupList, MessageQueue, TimeSpan, TimeSpans
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

_NEVER_MS: Final = -1
_NO_CORRECTION: Final = 2**63 - 1


class Readership:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        lookup: Lookup,
        topics: Topics,
        members: Members,
        offsets: Offsets,
    ) -> None:
        self._clock = clock
        self._config = config
        self._lookup = lookup
        self._topics = topics
        self._members = members
        self._offsets = offsets

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.ListReaders, self._readers)
        handlers.add(requests.GetTimeSpans, self._time_spans)
        handlers.add(requests.GetCorrections, self._corrections)
        handlers.add(requests.CloneOffsets, self._clone)
        handlers.add(requests.GetProducers, self._producers)
        handlers.add(requests.GetAllProducers, self._all_producers)

    def _readers(self, request: requests.ListReaders, _: Call) -> Command:
        online = self._members.consumers.items()
        names = {name for name, group in online if request.topic in group.subscriptions}
        names.update(self._offsets.groups_of(request.topic))
        return response(fastjson.encode(GroupList(sorted(names))))

    async def _time_spans(self, request: requests.GetTimeSpans, _: Call) -> Command:
        topic = self._topics.require(request.topic)
        spans = [await self._time_span(request, n) for n in range(topic.read_queue_nums)]
        return response(fastjson.encode(TimeSpans(spans)))

    async def _time_span(self, request: requests.GetTimeSpans, queue_id: int) -> TimeSpan:
        queue = self._lookup.queue(request.topic, queue_id)
        offsets = self._lookup.offsets(request.topic, queue_id)
        read_to = max(
            self._offsets.of(request.group, request.topic).get(queue_id, 0), offsets.start
        )
        first_ms, last_ms, read_ms, unread_ms = [
            await self._lookup.store_time_ms(queue, offset) or _NEVER_MS
            for offset in (
                offsets.start,
                offsets.stop - 1,
                max(read_to - 1, offsets.start),
                read_to,
            )
        ]
        wait_ms = 0 if unread_ms == _NEVER_MS else now_ms(self._clock) - unread_ms
        place = MessageQueue(self._config.name, queue_id, request.topic)
        return TimeSpan(place, first_ms, last_ms, read_ms, wait_ms)

    def _corrections(self, request: requests.GetCorrections, _: Call) -> Command:
        """For each queue the offset of its slowest group, unless the compared one is slower."""
        topic, lowest = request.topic, dict[int, int]()
        for group in set(self._offsets.groups_of(topic)) - set(request.filter_groups.split(",")):
            for queue_id, offset in self._offsets.of(group, topic).items():
                if offset >= self._lookup.offsets(topic, queue_id).start:
                    lowest[queue_id] = min(offset, lowest.get(queue_id, offset))
        for queue_id, offset in self._offsets.of(request.compare_group, topic).items():
            if lowest.get(queue_id, offset) > offset:
                lowest[queue_id] = _NO_CORRECTION
        return response(fastjson.encode_bare({"correctionOffsets": lowest}))

    async def _clone(self, request: requests.CloneOffsets, _: Call) -> Command:
        source, offsets = request.src_group, self._offsets
        for topic in [request.topic] if request.topic else offsets.topics_of(source):
            if request.offline or not self._members.has_given_up(source, topic):
                for queue_id, offset in list(offsets.of(source, topic).items()):
                    offsets.commit(request.dest_group, topic, queue_id, offset)
        await offsets.file.save()
        return response()

    def _producers(self, request: requests.GetProducers, _: Call) -> Command:
        members = self._members.producers.get(request.producer_group)
        if not members:
            raise BadRequest(f"group {quoted(request.producer_group)} has no producer connected")
        return response(fastjson.encode(GroupConnections([m.describe() for m in members.values()])))

    def _all_producers(self, *_: object) -> Command:
        table = {
            name: [
                {
                    "clientId": member.client_id,
                    "remoteIP": f"/{member.connection.peer}",
                    "language": member.language,
                    "version": member.version,
                    "lastUpdateTimestamp": int(member.seen_s * 1000),
                }
                for member in members.values()
            ]
            for name, members in self._members.producers.items()
        }
        return response(fastjson.encode({"data": table}))
