"""A group's dead letters, and giving them to that group again."""

from collections.abc import AsyncIterator
from typing import Final

from txrocket._errors import InvalidArgument, TopicNotFound
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.ops.forward import Forwarder, copy_of
from txrocket.ops.operator import Operator
from txrocket.wire.errors import quoted
from txrocket.wire.names import DEAD_LETTER_PREFIX, RETRY_PREFIX
from txrocket.wire.properties import RETRY_TOPIC

# Its offsets in each dead-letter topic say how far that has been resent.
RESEND_GROUP: Final = "CID_RMQ_SYS_TXROCKET_RESEND"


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
                    self._offsets[queue] = range(max(held.start, lag.committed), held.stop)
        return sum(map(len, self._offsets.values()))

    async def pages(self) -> AsyncIterator[list[ReceivedMessage]]:
        """Each has the topic that it was first sent to."""
        for queue, offsets in self._offsets.items():
            async for records in self._operator.pages(queue, offsets):
                yield [
                    ReceivedMessage(record, record.properties.get(RETRY_TOPIC, queue.topic), queue)
                    for record in records
                ]

    async def resend(self, messages: list[ReceivedMessage]) -> None:
        """Through the retry topic, so that no other group gets them, with their retries anew."""
        copies = [copy_of(message._record, lane=0) for message in messages]
        for copy, message in zip(copies, messages, strict=True):
            copy.entry.properties[RETRY_TOPIC] = message.topic
        queues = await self._operator.writable_queues(RETRY_PREFIX + self._group)
        await Forwarder(self._operator, queues).store(copies)

    async def note_resent(self, last: ReceivedMessage) -> None:
        await self._operator.commit(RESEND_GROUP, last.queue, last.queue_offset + 1)
