"""The requests that create, delete and describe topics."""

from typing import Final

from msgspec import UNSET
from msgspec.structs import replace
from twisted.internet.interfaces import IReactorTime

from txrocket.access.accounts import PUB, SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.queries import Queries
from txrocket.broker.frontends.remoting.admin.large_body import LargeBody, table_unless_known
from txrocket.broker.frontends.remoting.long_bodies import decode_short
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.slices import Pacer
from txrocket.wire import attributes, fastjson, requests
from txrocket.wire.bodies import TopicChanges, TopicConfig, TopicList
from txrocket.wire.frames import Command, response

RANGES_A_TURN: Final = 400  # each may take the read of a message


class TopicRequests:
    def __init__(
        self,
        clock: IReactorTime,
        topics: Topics,
        queries: Queries,
        statistics: Statistics,
        term: CurrentTerm,
    ) -> None:
        self._clock = clock
        self._topics = topics
        self._queries = queries
        self._statistics = statistics
        self._term = term

    def serve(self, routes: Routes) -> None:
        routes.add(requests.UpdateTopic, self._update)
        routes.add_for_admins(requests.UpdateTopics, self._update_many)
        routes.add(requests.DeleteTopic, self._delete)
        routes.add(requests.GetTopicConfig, self._one)
        routes.add(requests.GetTopicStats, self._stats)
        routes.add(requests.ListSystemTopics, self._list_system_topics)
        routes.add_for_admins(requests.GetAllTopics, self._all)

    def _all(self, request: requests.GetAllTopics, *_: object) -> Command:
        return table_unless_known(self._topics.version, request.unless_version, self._topics.encode)

    def _one(self, request: requests.GetTopicConfig, session: ClientSession, _: Command) -> Command:
        session.require_topic(request.topic, PUB | SUB)
        return response(fastjson.encode(self._topics.require(request.topic)))

    async def _update(
        self, request: requests.UpdateTopic, session: ClientSession, _: Command
    ) -> Command:
        topic = TopicConfig(
            request.topic,
            request.read_queue_nums,
            request.write_queue_nums,
            request.perm,
            request.topic_filter_type,
            request.topic_sys_flag,
            request.order,
        )
        admin, edits = self._term().table_admin(), request.attributes or ""
        return response(remark=await admin.update_topic(session, topic, edits))

    async def _update_many(self, _: object, session: ClientSession, command: Command) -> Command:
        changes = [
            (replace(topic, attributes=UNSET), attributes.joined(topic.attributes or {}))
            for topic in decode_short(command.body, TopicChanges).topics
        ]
        return response(remark=await self._term().table_admin().update_topics(session, changes))

    async def _delete(
        self, request: requests.DeleteTopic, session: ClientSession, _: Command
    ) -> Command:
        admin = self._term().table_admin()
        return response(remark=await admin.delete_topic(session, request.topic))

    async def _stats(
        self, request: requests.GetTopicStats, session: ClientSession, _: Command
    ) -> Command:
        pacer = Pacer(self._clock, RANGES_A_TURN)
        ranges = await self._queries.queue_ranges(session, request.topic, pacer)
        body = LargeBody(self._clock, "the topic's queues", "ask for each queue's offsets instead")
        await self._statistics.catch_up_in_slices()
        per_s = self._statistics.stored.per_second(request.topic)
        await body.add_queue_table(ranges, topicPutTps=per_s)
        return response(body.whole())

    def _list_system_topics(self, *_: object) -> Command:
        return response(fastjson.encode(TopicList(sorted(self._topics.system_names))))
