"""The requests that list and cancel pending timers."""

from itertools import islice
from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.timers import MESSAGES, Timers
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.store.store import Store
from txrocket.wire import requests
from txrocket.wire.addresses import log_offset_of_id
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.properties import REAL_TOPIC, UNIQ_KEY
from txrocket.wire.recall import message_id_in_handle
from txrocket.wire.records import Record, decode_record, encode_record

_SCANNED_A_PAGE: Final = 800
_BYTES_A_PAGE: Final = 1024 * 1024
_ANY_TIME: Final = range(2**63)


class TimerAdmin:
    def __init__(self, store: Store, timers: Timers, parking: Parking) -> None:
        self._store = store
        self._lookup = store.lookup
        self._timers = timers
        self._parking = parking

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.ListTimers, self._list)
        handlers.add(requests.CancelTimer, lambda r, _: self._cancel(r.topic, r.msg_id))
        handlers.add(
            requests.RecallMessage,
            lambda r, _: self._cancel(r.topic, message_id_in_handle(r.recall_handle)),
        )

    async def _list(self, request: requests.ListTimers, _: Call) -> Command:
        await self._timers.caught_up()
        pending, queue = self._timers.pending, self._lookup.queue(*MESSAGES)
        offsets = pending.offsets(request.offset)
        page: list[bytes] = []
        room = _BYTES_A_PAGE
        for offset in islice(offsets, _SCANNED_A_PAGE):
            record = await self._lookup.record(queue, offset) if queue else None
            if record is None or not self._is_for(record, request.topic):
                continue
            data = encode_record(record)
            room -= len(data)
            if page and (room < 0 or len(page) >= request.max_num):
                return response(b"".join(page), nextOffset=offset, pendingCount=len(pending))
            page.append(data)
        return response(b"".join(page), nextOffset=next(offsets, None), pendingCount=len(pending))

    def _is_for(self, record: Record, topic: str | None) -> bool:
        is_alive = record.topic == TIMER_TOPIC and not self._parking.is_orphan(record)
        return is_alive and topic in (None, record.properties[REAL_TOPIC])

    async def _cancel(self, topic: str, message_id: str) -> Command:
        """Either id of a message will do. A send that was retried may have set several timers."""
        await self._timers.caught_up()
        offsets = {
            record.queue_offset
            for record in await self._find(message_id)
            if self._is_for(record, topic) and record.queue_offset in self._timers.pending
        }
        if not offsets:
            raise Refusal(
                ResponseCode.QUERY_NOT_FOUND,
                f"no message {quoted(message_id)} waits for its time in topic {quoted(topic)}; "
                "it may have been delivered or cancelled",
            )
        self._timers.cancel(sorted(offsets))
        await self._store.synced()
        return response(msgId=message_id)

    async def _find(self, message_id: str) -> list[Record]:
        log_offset = log_offset_of_id(message_id)
        data = None if log_offset is None else await self._lookup.at_log_offset(log_offset)
        by_offset = [decode_record(data)] if data else []
        key = by_offset[0].properties.get(UNIQ_KEY, message_id) if by_offset else message_id
        found = await self._lookup.by_key(TIMER_TOPIC, key, _ANY_TIME, 64, 2**26)
        return by_offset + [
            r for r in map(decode_record, found) if r.properties.get(UNIQ_KEY) == key
        ]
