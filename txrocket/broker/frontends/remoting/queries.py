"""Requests that look up an offset or a message."""

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.consuming.queries import Queries
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.store.lookup import Lookup
from txrocket.wire import requests
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, response


class QueryRequests:
    def __init__(self, queries: Queries, lookup: Lookup) -> None:
        self._queries = queries
        self._lookup = lookup

    def serve(self, routes: Routes) -> None:
        routes.add(requests.GetMinOffset, self._min_offset)
        routes.add(requests.GetMaxOffset, self._max_offset)
        routes.add(requests.SearchOffset, self._offset_for_time)
        routes.add(requests.GetEarliestTime, self._earliest_time)
        routes.add(requests.ViewMessage, self._view)
        routes.add(requests.QueryByKey, self._by_key)

    def _min_offset(
        self, request: requests.GetMinOffset, session: ClientSession, _: Command
    ) -> Command:
        return response(offset=self._queries.offsets(session, request.key).start)

    def _max_offset(
        self, request: requests.GetMaxOffset, session: ClientSession, _: Command
    ) -> Command:
        return response(offset=self._queries.offsets(session, request.key).stop)

    async def _offset_for_time(
        self, request: requests.SearchOffset, session: ClientSession, _: Command
    ) -> Command:
        is_upper = request.boundary_type in ("UPPER", "upper")
        search = self._queries.last_offset_by if is_upper else self._queries.offset_for_time
        return response(offset=await search(session, request.key, request.timestamp))

    async def _earliest_time(
        self, request: requests.GetEarliestTime, session: ClientSession, _: Command
    ) -> Command:
        stored_ms = await self._queries.earliest_time_ms(session, request.key)
        return response(timestamp=-1 if stored_ms is None else stored_ms)

    async def _view(
        self, request: requests.ViewMessage, session: ClientSession, _: Command
    ) -> Command:
        read = self._queries.record_at if request.as_stored else self._queries.message_at
        return response(bytes(await read(session, request.offset)))

    async def _by_key(
        self, request: requests.QueryByKey, session: ClientSession, _: Command
    ) -> Command:
        found = await self._queries.by_key(
            session,
            request.topic,
            request.key,
            range(request.begin_timestamp, request.end_timestamp + 1),
            None if request.is_unique_key else request.max_num,
            MAX_FRAME_BYTES // 2,
            request.before,
        )
        last_ms, last_offset = self._lookup.last_indexed
        return response(
            b"".join(found), indexLastUpdateTimestamp=last_ms, indexLastUpdatePhyoffset=last_offset
        )
