"""A topic's newest messages."""

from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.ops import overview
from txrocket.ops.operator import Operator, a_few_at_a_time


async def newest(operator: Operator, topic: str, count: int) -> list[ReceivedMessage]:
    """Newest first. Of a topic with many queues, only those last written to are read."""

    async def read(row: overview.QueueRow) -> list[ReceivedMessage]:
        queue = Queue(topic, row.broker, row.queue_id)
        pages = operator.pages(queue, range(row.first, row.end)[-count:])
        return [ReceivedMessage(record, topic, queue) async for page in pages for record in page]

    rows = [
        row for row in await overview.queues(operator, topic) if row.messages and row.last_stored_at
    ]
    rows = sorted(rows, key=lambda row: row.last_stored_at or 0, reverse=True)[:count]
    found = [message for page in await a_few_at_a_time(map(read, rows)) for message in page]
    return sorted(found, key=ReceivedMessage._store_order, reverse=True)[:count]
