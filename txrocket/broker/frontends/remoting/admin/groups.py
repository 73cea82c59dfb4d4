"""The requests that change groups, show their progress and members, and move their offsets."""

from typing import Final

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.group_progress import Reset
from txrocket.broker.core import Core
from txrocket.broker.frontends.remoting.admin.large_body import LargeBody, table_unless_known
from txrocket.broker.frontends.remoting.long_bodies import decode_short
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.term import CurrentTerm
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupChange, GroupChanges, GroupList, TimeSpans, TopicList
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

_NO_CORRECTION: Final = 2**63 - 1


class GroupRequests:
    def __init__(self, core: Core, term: CurrentTerm) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._progress = core.group_progress
        self._term = term

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.UpdateGroup, self._update)
        routes.add_for_admins(requests.UpdateGroups, self._update_many)
        routes.add(requests.DeleteGroup, self._delete)
        routes.add(requests.GetGroupConfig, self._one)
        routes.add(requests.GetConnections, self._connections)
        routes.add(requests.ListReaders, self._readers)
        routes.add(requests.ListGroupsTopics, self._topics)
        routes.add(requests.GetSubscription, self._subscription)
        routes.add(requests.GetProgress, self._of_group)
        routes.add(requests.GetAllProgress, self._of_all_groups)
        routes.add(requests.GetTimeSpans, self._time_spans)
        routes.add(requests.ResetOffsets, self._reset)
        routes.add(requests.CloneOffsets, self._clone)
        routes.add_for_admins(requests.GetAllGroups, self._all_groups)
        routes.add_for_admins(requests.GetAllOffsets, self._all_offsets)
        routes.add_for_admins(requests.GetCorrections, self._corrections)

    async def _update(self, _: object, session: ClientSession, command: Command) -> Command:
        if not command.body:
            raise BadRequest("a group's settings belong in the body, which is empty")
        return await self._make(session, [decode_short(command.body, GroupChange)])

    async def _update_many(self, _: object, session: ClientSession, command: Command) -> Command:
        return await self._make(session, decode_short(command.body, GroupChanges).groups)

    async def _make(self, session: ClientSession, groups: list[GroupChange]) -> Command:
        if attributes := [key for group in groups for key in group.attributes or ()]:
            raise BadRequest(f"there is no group attribute {quoted(attributes[0])}")
        changes = [(group.settings, group.consume_message_orderly) for group in groups]
        return response(remark=await self._term().table_admin().update_groups(session, changes))

    def _one(self, request: requests.GetGroupConfig, session: ClientSession, _: Command) -> Command:
        """Apache creates the group if first use would. This only says what it would be."""
        session.require_group(request.group)
        return response(fastjson.encode(self._core.groups.require(request.group)))

    async def _delete(
        self, request: requests.DeleteGroup, session: ClientSession, _: Command
    ) -> Command:
        admin, name = self._term().table_admin(), request.group_name
        with_offsets = request.remove_offset or request.clean_offset
        return response(remark=await admin.delete_group(session, name, with_offsets))

    def _connections(
        self, request: requests.GetConnections, session: ClientSession, _: Command
    ) -> Command:
        connections = self._progress.connections(session, request.consumer_group)
        return response(fastjson.encode(connections))

    def _readers(
        self, request: requests.ListReaders, session: ClientSession, _: Command
    ) -> Command:
        groups = self._progress.groups_reading(session, request.topic)
        return response(fastjson.encode(GroupList(groups)))

    def _topics(
        self, request: requests.ListGroupsTopics, session: ClientSession, _: Command
    ) -> Command:
        topics = self._progress.topics_of(session, request.group)
        return response(fastjson.encode(TopicList(topics, self._core.config.address)))

    def _subscription(
        self, request: requests.GetSubscription, session: ClientSession, _: Command
    ) -> Command:
        found = self._progress.subscription(session, request.group, request.topic)
        body = {"group": request.group, "topic": request.topic, "subscriptionData": found}
        return response(fastjson.encode(body))

    async def _of_group(
        self, request: requests.GetProgress, session: ClientSession, _: Command
    ) -> Command:
        named = request.topic_list.split(";") if request.topic_list else [request.topic]
        topics = list(filter(None, named))
        stats = await self._progress.of_group(session, request.consumer_group, topics)
        for progress in stats.offset_table.values():
            # 5.x tools subtract the one from the other, and would show fewer than 0 in flight.
            progress.pull_offset = progress.pull_offset or progress.consumer_offset
        body = LargeBody(self._clock, "the group's progress", "ask about one topic at a time")
        await body.add_queue_table(stats.offset_table, consumeTps=stats.consume_tps)
        return response(body.whole())

    async def _of_all_groups(
        self, request: requests.GetAllProgress, session: ClientSession, _: Command
    ) -> Command:
        if request.page is None:
            return response(await self._encode_all_progress(request, session))
        found, next_page = await self._progress.page_of_all_groups(
            session, request.is_order, request.page
        )
        return response(fastjson.encode(found), page=request.page, nextPage=next_page)

    async def _encode_all_progress(
        self, request: requests.GetAllProgress, session: ClientSession
    ) -> bytes:
        remedy = "use txrocket lag, which asks in pages, or mqadmin consumerProgress -g GROUP"
        body = LargeBody(self._clock, "the progress of all groups", remedy)
        groups = self._progress.of_all_groups(session, request.is_order, request.without_times)
        backlog, before_group = 0, b""
        body.add(b'{"consumeStatsList":[')
        async for group, topics in groups:
            body.add(b"%s{%s:[" % (before_group, fastjson.encode(group)))
            before_group, before_topic = b",", b""
            async for stats in topics:
                body.add(before_topic)
                before_topic, places = b",", stats.offset_table.values()
                await body.add_queue_table(stats.offset_table, consumeTps=stats.consume_tps)
                backlog += sum([place.broker_offset - place.consumer_offset for place in places])
            body.add(b"]}")
        address = fastjson.encode(self._core.config.address)
        body.add(b'],"brokerAddr":%s,"totalDiff":%d}' % (address, backlog))
        return body.whole()

    async def _time_spans(
        self, request: requests.GetTimeSpans, session: ClientSession, _: Command
    ) -> Command:
        spans = await self._progress.time_spans(session, request.group, request.topic)
        return response(fastjson.encode(TimeSpans(spans)))

    async def _reset(
        self, request: requests.ResetOffsets, session: ClientSession, _: Command
    ) -> Command:
        moves = await self._progress.reset(session, request.group, request.topic, _reset(request))
        body = LargeBody(self._clock, "the list of new offsets", "they have been set all the same")
        await body.add_queue_table(moves)
        return response(body.whole())

    async def _clone(
        self, request: requests.CloneOffsets, session: ClientSession, _: Command
    ) -> Command:
        await self._core.group_offsets.clone(
            session, request.src_group, request.dest_group, request.topic, request.offline
        )
        return response()

    def _all_groups(self, request: requests.GetAllGroups, *_: object) -> Command:
        groups = self._core.groups
        return table_unless_known(groups.version, request.unless_version, groups.encode)

    async def _all_offsets(self, request: requests.GetAllOffsets, *_: object) -> Command:
        offsets, lookup = self._core.offsets, self._core.store.lookup
        if request.page is None:
            remedy = "only a slave of this release of txrocket, or a later one, asks in pages"
            body = LargeBody(self._clock, "the offsets of all groups", remedy)
            body.add(*await offsets.encode())
            return response(body.whole(), logEnd=lookup.written_end)
        excerpt = await offsets.excerpt(request.page, request.since or "")
        return response(
            excerpt.body,
            logEnd=lookup.written_end,
            stamp=excerpt.stamp,
            changesOnly=excerpt.has_changes_only,
            nextPage=excerpt.next_page,
        )

    def _corrections(self, request: requests.GetCorrections, *_: object) -> Command:
        """For each queue the offset of its slowest group, unless the compared one is slower."""
        topic, offsets, lowest = request.topic, self._core.offsets, dict[int, int]()
        for group in set(offsets.groups_of(topic)) - set(request.filter_groups.split(",")):
            for queue_id, offset in offsets.of(group, topic).items():
                if offset >= self._core.store.lookup.offsets(topic, queue_id).start:
                    lowest[queue_id] = min(offset, lowest.get(queue_id, offset))
        for queue_id, offset in offsets.of(request.compare_group, topic).items():
            if lowest.get(queue_id, offset) > offset:
                lowest[queue_id] = _NO_CORRECTION
        return response(fastjson.encode_bare({"correctionOffsets": lowest}))


def _reset(request: requests.ResetOffsets) -> Reset:
    queue_id = None if request.queue_id is None or request.queue_id < 0 else request.queue_id
    offset = None if request.offset == -1 else request.offset
    if queue_id is None and offset is not None:
        raise BadRequest("an offset to move to needs a queueId")
    is_of_5 = request.queue_id is not None
    return Reset(request.timestamp, request.is_force, queue_id, offset, is_stored=is_of_5)
