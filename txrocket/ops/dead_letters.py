"""A group's dead letters, and giving them to that group again."""

from collections.abc import AsyncIterator, Callable

from txrocket._errors import InvalidArgument, TopicNotFound
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.ops import browse
from txrocket.ops.forward import Forwarder, copy_of
from txrocket.ops.operator import Operator
from txrocket.wire.errors import quoted
from txrocket.wire.names import DEAD_LETTER_PREFIX, RESEND_GROUP, RETRY_PREFIX
from txrocket.wire.properties import RETRY_TOPIC
from txrocket.wire.records import Record


class DeadLetters:
    def __init__(self, operator: Operator, group: str) -> None:
        self._operator = operator
        self._group = group
        self._offsets: dict[Queue, range] = {}

    async def find(self, with_resent: bool = False) -> int:
        operator, topic = self._operator, DEAD_LETTER_PREFIX + self._group
        try:
            self._offsets = await operator.offsets(topic)
        except TopicNotFound:
            if self._group not in await operator.groups():
                raise InvalidArgument(f"there is no group {quoted(self._group)}") from None
            return 0
        if not with_resent:
            for queue, lag in (await operator.lag(RESEND_GROUP, topic)).items():
                if held := self._offsets.get(queue):
                    self._offsets[queue] = range(max(held.start, lag._first_unfinished), held.stop)
        return sum(map(len, self._offsets.values()))

    async def pages(self) -> AsyncIterator[list[ReceivedMessage]]:
        """Each has the topic that it was first sent to."""
        for queue, offsets in self._offsets.items():
            async for records in self._operator.pages(queue, offsets):
                yield [_as_first_sent(record, queue) for record in records]

    async def page(self, rows: range) -> list[ReceivedMessage]:
        found = await browse.page_of(self._operator, self._offsets, rows)
        return [_as_first_sent(message._record, message.queue) for message in found]

    async def by_offset_id(self, offset_id: str) -> ReceivedMessage | None:
        found = await self._operator.by_offset_id(await self._operator.addresses(), offset_id)
        is_ours = found and found.queue.topic == DEAD_LETTER_PREFIX + self._group
        return _as_first_sent(found._record, found.queue) if found and is_ours else None

    async def resend(self, messages: list[ReceivedMessage]) -> None:
        """Through the retry topic, so that no other group gets them, with their retries anew."""
        copies = [copy_of(message._record, lane=0) for message in messages]
        for copy, message in zip(copies, messages, strict=True):
            copy.entry.properties[RETRY_TOPIC] = message.topic
        queues = await self._operator.writable_queues(RETRY_PREFIX + self._group)
        await Forwarder(self._operator).store(queues, copies)

    async def resend_all(self, on_progress: Callable[[int], None]) -> None:
        async for page in self.pages():
            await self.resend(page)
            await self._operator.commit(RESEND_GROUP, page[-1].queue, page[-1].queue_offset + 1)
            on_progress(len(page))


def _as_first_sent(record: Record, queue: Queue) -> ReceivedMessage:
    return ReceivedMessage(record, record.properties.get(RETRY_TOPIC, queue.topic), queue)
