"""Looking at messages without a key: a topic's newest, and those that wait."""

from txrocket._errors import Refusal
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.loops import loops
from txrocket.ops import overview
from txrocket.ops.operator import Operator, a_few_at_a_time, queue_of
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.bodies import DelayOffsets, ReadRanges
from txrocket.wire.codes import ResponseCode
from txrocket.wire.names import SCHEDULE_TOPIC
from txrocket.wire.records import Record


async def read(operator: Operator, queue: Queue, offsets: range) -> list[Record]:
    return [record async for page in operator.pages(queue, offsets) for record in page]


async def newest(operator: Operator, topic: str, count: int) -> list[ReceivedMessage]:
    """Newest first. Of a topic with many queues, only those last written to are read."""
    rows = [
        row for row in await overview.queues(operator, topic) if row.messages and row.last_stored_at
    ]
    rows = sorted(rows, key=lambda row: row.last_stored_at or 0, reverse=True)[:count]
    places = {
        Queue(topic, row.broker, row.queue_id): range(row.first, row.end)[-count:] for row in rows
    }
    pages = await a_few_at_a_time(read(operator, *place) for place in places.items())
    found = [
        ReceivedMessage(r, topic, queue)
        for queue, page in zip(places, pages, strict=True)
        for r in page
    ]
    return sorted(found, key=ReceivedMessage._store_order, reverse=True)[:count]


def _waiting(record: Record, broker: str) -> ReceivedMessage:
    bound_for = record.properties.get(p.REAL_TOPIC, record.topic)
    return ReceivedMessage(record, bound_for, Queue(record.topic, broker, record.queue_id))


async def delayed(operator: Operator) -> dict[Queue, range]:
    """The offsets that wait at each delay level, whose number is one above its queue's."""
    progress = await operator.ask_each(requests.GetDelayOffsets(), DelayOffsets)
    waiting = {}
    for broker, address in (await operator.addresses()).items():
        ranges = await operator.ask(address, requests.GetTopicStats(SCHEDULE_TOPIC), ReadRanges)
        for key, its in ranges.offset_table.items():
            queue = queue_of(key)
            delivered = progress[broker].offset_table.get(queue.id + 1, 0)
            if offsets := range(max(delivered, its.min_offset), its.max_offset):
                waiting[queue] = offsets
    return dict(sorted(waiting.items()))


async def page_of(
    operator: Operator, places: dict[Queue, range], rows: range
) -> list[ReceivedMessage]:
    """These rows of all the places laid end to end."""
    found, start = [], 0
    for queue, offsets in places.items():
        wanted = offsets[max(rows.start - start, 0) : max(rows.stop - start, 0)]
        found += [_waiting(record, queue.broker) for record in await read(operator, queue, wanted)]
        start += len(offsets)
    return found


async def open_transactions(
    operator: Operator, count: int
) -> tuple[list[ReceivedMessage], int] | None:
    """The oldest, and how many there are. None if the brokers cannot say, as Apache's cannot."""
    found, total = [], 0
    for broker, address in (await operator.addresses()).items():
        try:
            reply = await operator.call(address, requests.ListTransactions(count))
        except Refusal as error:
            if error.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
                return None
            raise
        found += [_waiting(record, broker) for record in loops.decode_records(reply.body)]
        total += int(reply.fields["openCount"])
    return sorted(found, key=ReceivedMessage._store_order)[:count], total
