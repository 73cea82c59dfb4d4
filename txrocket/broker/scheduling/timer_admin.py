"""Listing and cancelling pending timers."""

from collections.abc import Iterator
from itertools import islice
from typing import Final, NamedTuple

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import insist_on
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.snapshots import TIMER_MESSAGES
from txrocket.broker.scheduling.timers import Timers
from txrocket.broker.term_log import TermLog
from txrocket.wire.addresses import spellings
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import TIMER_TOPIC
from txrocket.wire.properties import REAL_TOPIC, TIMER_OUT_MS, UNIQ_KEY
from txrocket.wire.records import Record, decode_record, encode_record

_SCANNED_A_PAGE: Final = 800
_BYTES_A_PAGE: Final = 1024 * 1024
_MOST_WITH_A_KEY: Final = 10_000
_ANY_TIME: Final = range(2**63)


class TimerPage(NamedTuple):
    records: list[bytes]
    next_offset: int | None  # None after the last page
    pending_count: int  # of all topics


class TimerAdmin:
    def __init__(self, log: TermLog, timers: Timers, parking: Parking) -> None:
        self._writer = log.writer
        self._lookup = log.lookup
        self._timers = timers
        self._parking = parking

    async def page(
        self, session: ClientSession, topic: str | None, start: int, max_count: int
    ) -> TimerPage:
        """In the order in which they were stored."""
        await self._admit(session, topic)
        return await self._fill(self._timers.pending.offsets(start), topic, max_count)

    async def page_by_due_time(
        self,
        session: ClientSession,
        topic: str | None,
        key: str | None,
        start: tuple[int, int],
        max_count: int,
    ) -> tuple[TimerPage, int | None]:
        """From a due time and an offset on. It comes with the due time of the page's next."""
        await self._admit(session, topic)
        if key is None:
            timers = await self._timers.soonest(start, _SCANNED_A_PAGE + 1)
        else:
            timers = [timer for timer in await self._with_key(key) if timer >= start]
        dues_ms = {offset: due_ms for due_ms, offset in timers}
        page = await self._fill(iter(dues_ms), topic, max_count)
        return page, None if page.next_offset is None else dues_ms[page.next_offset]

    async def _admit(self, session: ClientSession, topic: str | None) -> None:
        if topic is None:
            session.require_admin()
        else:
            session.require_topic(topic, SUB)
        await self._timers.caught_up()

    async def _fill(self, offsets: Iterator[int], topic: str | None, max_count: int) -> TimerPage:
        pending, queue = self._timers.pending, self._lookup.queue(*TIMER_MESSAGES)
        page: list[bytes] = []
        room = _BYTES_A_PAGE
        for offset in islice(offsets, _SCANNED_A_PAGE):
            record = await self._lookup.record(queue, offset) if queue else None
            if record is None or not self._is_for(record, topic):
                continue
            data = encode_record(record)
            room -= len(data)
            if page and (room < 0 or len(page) >= max_count):
                return TimerPage(page, offset, len(pending))
            page.append(data)
        return TimerPage(page, next(offsets, None), len(pending))

    async def _with_key(self, key: str) -> list[tuple[int, int]]:
        """The due time and offset of each pending timer with that key or id, soonest first."""
        by_offset = await self._lookup.message_with_id(key)
        records = [by_offset] if by_offset and by_offset.topic == TIMER_TOPIC else []
        for spelling in spellings(key):
            found = await self._lookup.by_key(
                TIMER_TOPIC, spelling, _ANY_TIME, _MOST_WITH_A_KEY, 2**26
            )
            if len(found) == _MOST_WITH_A_KEY:
                raise BadRequest(
                    f"{_MOST_WITH_A_KEY:,} or more timers have had that key; give an id"
                )
            records += map(decode_record, found)
        return sorted(
            (int(record.properties[TIMER_OUT_MS]), record.queue_offset)
            for record in records
            if record.queue_id == TIMER_MESSAGES[1] and record.queue_offset in self._timers.pending
        )

    def _is_for(self, record: Record, topic: str | None) -> bool:
        is_alive = record.topic == TIMER_TOPIC and not self._parking.is_orphan(record)
        return is_alive and topic in (None, record.properties[REAL_TOPIC])

    async def cancel(self, session: ClientSession, topic: str, message_id: str) -> None:
        """Either id of a message will do. A send that was retried may have set several timers."""
        session.require_topic(topic, PUB)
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
        commit = self._timers.cancel(sorted(offsets))
        await self._writer.synced()  # under ASYNC_FLUSH too, as nobody would cancel it again
        await insist_on(commit, "the timer is cancelled here")

    async def _find(self, message_id: str) -> list[Record]:
        by_offset = await self._lookup.message_with_id(message_id)
        key = by_offset.properties.get(UNIQ_KEY, message_id) if by_offset else message_id
        found = map(
            decode_record, await self._lookup.by_key(TIMER_TOPIC, key, _ANY_TIME, 64, 2**26)
        )
        by_key = [record for record in found if record.properties.get(UNIQ_KEY) == key]
        return [by_offset, *by_key] if by_offset else by_key
