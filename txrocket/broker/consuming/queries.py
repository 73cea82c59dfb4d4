"""Requests that look something up in the store."""

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.lookup import Lookup
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, response


class Queries:
    def __init__(self, config: BrokerConfig, lookup: Lookup) -> None:
        self._config = config
        self._lookup = lookup

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.GetMinOffset, self._min_offset)
        handlers.add(requests.GetMaxOffset, self._max_offset)
        handlers.add(requests.SearchOffset, self._offset_for_time)
        handlers.add(requests.GetEarliestTime, self._earliest_time)
        handlers.add(requests.ViewMessage, self._view)
        handlers.add(requests.QueryByKey, self._by_key)

    def _min_offset(self, request: requests.GetMinOffset, _: Call) -> Command:
        return response(offset=self._lookup.offsets(request.topic, request.queue_id).start)

    def _max_offset(self, request: requests.GetMaxOffset, _: Call) -> Command:
        return response(offset=self._lookup.offsets(request.topic, request.queue_id).stop)

    async def _offset_for_time(self, request: requests.SearchOffset, _: Call) -> Command:
        lookup = self._lookup
        offset = await lookup.offset_for_time(request.topic, request.queue_id, request.timestamp)
        return response(offset=offset)

    async def _earliest_time(self, request: requests.GetEarliestTime, _: Call) -> Command:
        queue = self._lookup.queue(request.topic, request.queue_id)
        stored_ms = await self._lookup.store_time_ms(queue, queue.start if queue else 0)
        return response(timestamp=-1 if stored_ms is None else stored_ms)

    async def _view(self, request: requests.ViewMessage, _: Call) -> Command:
        lookup = self._lookup
        data = await (lookup.stored_at if request.as_stored else lookup.at_log_offset)(
            request.offset
        )
        if data is None:
            raise BadRequest(
                f"no message begins at offset {request.offset} of the commit log, "
                f"which goes from {lookup.log_start} to {lookup.log_end}"
            )
        return response(bytes(data))

    async def _by_key(self, request: requests.QueryByKey, _: Call) -> Command:
        config = self._config
        if not config.index_enabled:
            raise BadRequest("this broker keeps no keys (messageIndexEnable in broker.conf)")
        count = config.unique_query_count if request.is_unique_key else request.max_num
        found = await self._lookup.by_key(
            request.topic,
            request.key,
            range(request.begin_timestamp, request.end_timestamp + 1),
            max(min(count, config.max_query_count), 1),
            MAX_FRAME_BYTES // 2,
        )
        if not found:
            raise Refusal(
                ResponseCode.QUERY_NOT_FOUND,
                f"topic {quoted(request.topic)} has no message with key {quoted(request.key)} "
                "in that span of time",
            )
        last_ms, last_offset = self._lookup.last_indexed
        return response(
            b"".join(found), indexLastUpdateTimestamp=last_ms, indexLastUpdatePhyoffset=last_offset
        )
