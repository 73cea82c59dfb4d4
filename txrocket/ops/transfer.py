"""Messages out of a topic and back in: export, import and replay."""

import codecs
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime
from typing import Final

from txrocket._errors import InvalidArgument, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client.producing.outgoing import Encoder
from txrocket.display.message_json import read_message
from txrocket.ops import search
from txrocket.ops.forward import Copy, copy_of
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire import properties as p
from txrocket.wire.errors import quoted
from txrocket.wire.frames import MAX_FRAME_BYTES
from txrocket.wire.hashing import java_hash
from txrocket.wire.names import check_topic_name
from txrocket.wire.records import BatchEntry

# Of a body at its largest, with each byte escaped.
MAX_LINE_BYTES: Final = 6 * MAX_FRAME_BYTES


class Span:
    """What a topic held, when `find` was called, of the time from `since` to `until`."""

    def __init__(
        self, operator: Operator, topic: str, since: datetime | None, until: datetime | None
    ) -> None:
        self._operator = operator
        self._topic = topic
        self._times_ms = search.span_ms(since, until)
        self._offsets: dict[Queue, range] = {}

    async def find(self) -> int:
        """Roughly how many messages it has."""
        held = await self._operator.offsets(self._topic)
        narrowed = await a_few_at_a_time(self._narrow(*item) for item in held.items())
        self._offsets = dict(zip(held, narrowed, strict=True))
        return sum(map(len, narrowed))

    async def _narrow(self, queue: Queue, held: range) -> range:
        """Apache gives the nearest offset, on either side of a time and of its millisecond."""
        start, end = held.start, held.stop
        times_ms = self._times_ms
        if held and times_ms.start:
            start = await self._operator.offset_at(queue, from_epoch_ms(times_ms.start - 1))
        if held and times_ms.stop != search.ANY_TIME.stop:
            end = min(await self._operator.offset_at(queue, from_epoch_ms(times_ms.stop)) + 1, end)
        return range(start, end)

    async def with_keys(self, keys: Iterable[str]) -> list[ReceivedMessage]:
        """Oldest first."""
        operator, found = self._operator, dict[str, ReceivedMessage]()
        for broker in {queue.broker for queue in await operator.queues(self._topic)}:
            for key in keys:
                its = await search.with_key(operator, broker, self._topic, key, self._times_ms)
                if its.is_cut_short:
                    raise InvalidArgument(
                        f"more messages may have the key {quoted(key)} than a search can list; "
                        "narrow the span of time, or replay that without a key"
                    )
                found |= {message.offset_message_id: message for message in its.messages}
        return sorted(found.values(), key=ReceivedMessage._store_order)

    async def pages(self) -> AsyncIterator[list[ReceivedMessage]]:
        """Queue after queue, each in its order."""
        for queue, offsets in self._offsets.items():
            async for records in self._operator.pages(queue, offsets):
                timely = (
                    record for record in records if record.store_timestamp_ms in self._times_ms
                )
                yield [ReceivedMessage(record, queue.topic, queue) for record in timely]


def lane_of(broker: str, queue_id: int) -> int:
    """Messages that shared a queue share one again."""
    return java_hash(broker) + queue_id


def copies_of(messages: Iterable[ReceivedMessage]) -> list[Copy]:
    return [copy_of(m._record, lane_of(m.queue.broker, m.queue.id)) for m in messages]


def read_lines(
    lines: Iterable[bytes], topic: str | None, max_bytes: int
) -> Iterator[tuple[str, Copy]]:
    """Each line's topic, unless one is given, and its message. InvalidArgument names a bad line."""
    encoder, now_s = Encoder("zlib", max_bytes), time.time()
    for number, line in enumerate(lines, 1):
        if not (text := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            if len(line) > MAX_LINE_BYTES:
                raise InvalidArgument(f"it is over {MAX_LINE_BYTES} bytes long")
            message, origin = read_message(text, topic)
            check_topic_name(message.topic)
            kept = {p.UNIQ_KEY: origin.message_id} if origin.message_id else {}
            outgoing = encoder.single(message, now_s, **kept)
        except RocketError as error:
            raise InvalidArgument(f"line {number}: {error}") from None
        lane = 0 if origin.queue_id is None else lane_of(origin.broker or "", origin.queue_id)
        entry = BatchEntry(0, outgoing.body, outgoing.properties)
        yield message.topic, Copy(lane, entry, outgoing.sys_flag)
