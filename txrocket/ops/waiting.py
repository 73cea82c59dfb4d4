"""Pages of the messages that wait: for a time, at a delay level, or for a transaction's end."""

from typing import Final, NamedTuple

from txrocket._errors import Refusal
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client.consuming.send_back import levels_in
from txrocket.loops import loops
from txrocket.ops import paging
from txrocket.ops.operator import Operator, queue_of
from txrocket.ops.paging import Entry, Listing, Position
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.addresses import spellings
from txrocket.wire.bodies import DelayOffsets, ReadRanges
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.names import SCHEDULE_TOPIC
from txrocket.wire.records import Record

_TIMER_REQUESTS_A_PAGE: Final = 25  # a broker looks through 800 timers for each
_MOST_TRANSACTIONS: Final = 1000  # that a broker lists


class Wanted(NamedTuple):
    topic: str | None = None
    id_or_key: str | None = None

    @property
    def is_all(self) -> bool:
        return not (self.topic or self.id_or_key)

    def fits(self, message: ReceivedMessage) -> bool:
        keys = {*p.lookup_keys(message._record.properties), message.offset_message_id}
        has_key = not self.id_or_key or not keys.isdisjoint(spellings(self.id_or_key))
        return has_key and self.topic in (None, message.topic)


def _waiting(record: Record, broker: str) -> ReceivedMessage:
    bound_for = record.properties.get(p.REAL_TOPIC, record.topic)
    return ReceivedMessage(record, bound_for, Queue(record.topic, broker, record.queue_id))


def _with_total(listing: Listing, after: Position | None, wanted: Wanted, total: int) -> Listing:
    """`total` is the brokers' count, which includes what was bound for topics now deleted."""
    if not (after or listing.next):
        return listing._replace(total=len(listing.entries))
    return listing._replace(total=total if wanted.is_all else None)


async def _ask(operator: Operator, broker: str, request: requests.Request) -> Command | None:
    """None if the broker has no such list."""
    try:
        return await operator.ask_master(broker, request)
    except Refusal as error:
        if error.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
            return None
        raise


async def timers(
    operator: Operator, wanted: Wanted, after: Position | None, count: int
) -> tuple[Listing, list[str]]:
    """The soonest due first, and the brokers that cannot list theirs in that order."""
    totals: dict[str, int] = {}
    others: list[str] = []

    async def at(broker: str) -> paging.Source:
        due_ms, offset = 0, 0
        if after:
            due_ms = after.at_ms + (broker < after.broker)
            offset = after.offset if broker == after.broker else 0
        while True:
            request = requests.ListTimers(wanted.topic, offset, count + 2, due_ms, wanted.id_or_key)
            reply = await _ask(operator, broker, request)
            if reply is None or "byDueTime" not in reply.fields:  # as from an earlier release
                others.append(broker)
                return
            totals[broker] = int(reply.fields["pendingCount"])
            for record in loops.decode_records(reply.body):
                position = Position(
                    int(record.properties[p.TIMER_OUT_MS]), broker, record.queue_offset
                )
                yield Entry(position, _waiting(record, broker))
            if "nextOffset" not in reply.fields:
                return
            due_ms, offset = int(reply.fields["nextDueMs"]), int(reply.fields["nextOffset"])
            if offset:  # all before the next have been looked at
                yield Position(due_ms, broker, offset - 1)

    sources = map(at, await operator.masters())
    listing = await paging.first_of(sources, after, count, _TIMER_REQUESTS_A_PAGE)
    return _with_total(listing, after, wanted, sum(totals.values())), sorted(others)


async def delayed(
    operator: Operator, wanted: Wanted, after: Position | None, count: int
) -> Listing:
    """The soonest due first. Each one's level is one above the id of its queue."""

    async def at_level(queue: Queue, offsets: range, delay_ms: int) -> paging.Source:
        since_ms = after.at_ms - delay_ms if after else 0
        async for record in paging.records_from(operator, queue, offsets, since_ms):
            message = _waiting(record, queue.broker)
            position = Position(
                record.store_timestamp_ms + delay_ms, queue.broker, record.log_offset
            )
            has_topic = queue.broker in topics.get(message.topic, ())
            yield Entry(position, message) if has_topic and wanted.fits(message) else position

    topics, sources, total = await operator.topic_settings(), [], 0
    for address in (await operator.addresses()).values():
        progress = await operator.ask(address, requests.GetDelayOffsets(), DelayOffsets)
        ranges = await operator.ask(address, requests.GetTopicStats(SCHEDULE_TOPIC), ReadRanges)
        levels_s = levels_in((await operator.settings(address)).get("messageDelayLevel", ""))
        for key, its in ranges.offset_table.items():
            queue = queue_of(key)
            delivered = progress.offset_table.get(queue.id + 1, 0)
            offsets = range(max(delivered, its.min_offset), its.max_offset)
            delay_ms = levels_s[min(queue.id, len(levels_s) - 1)] * 1000
            sources.append(at_level(queue, offsets, delay_ms))
            total += len(offsets)
    return _with_total(await paging.first_of(sources, after, count), after, wanted, total)


class Transactions(NamedTuple):
    listing: Listing
    unlisted_count: int  # beyond the oldest, which are all that a broker lists
    unsupported: list[str]  # Apache's brokers


async def open_transactions(
    operator: Operator, wanted: Wanted, after: Position | None, count: int
) -> Transactions:
    """The oldest first."""
    messages, total, unsupported = [], 0, []
    for broker in await operator.masters():
        reply = await _ask(operator, broker, requests.ListTransactions(_MOST_TRANSACTIONS))
        if reply is None:
            unsupported.append(broker)
            continue
        messages += [_waiting(record, broker) for record in loops.decode_records(reply.body)]
        total += int(reply.fields["openCount"])
    entries = [Entry(paging.stored_position(m), m) for m in messages if wanted.fits(m)]
    listing = paging.page_of(entries, after, count)._replace(total=len(entries))
    return Transactions(listing, total - len(messages), unsupported)
