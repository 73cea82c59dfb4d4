"""Lists of messages in pages. A page begins after a position, so arrivals cannot shift it."""

import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from datetime import datetime
from typing import Final, NamedTuple

from txrocket._errors import InvalidArgument
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire.records import Record

MOST_PASSED_OVER: Final = 20_000


class Position(NamedTuple):
    at_ms: int
    broker: str
    offset: int

    def __str__(self) -> str:
        return f"{self.at_ms}.{self.offset}.{self.broker}"

    @property
    def at(self) -> datetime:
        return from_epoch_ms(self.at_ms)


def read_position(text: str) -> Position:
    if not (parts := re.fullmatch(r"([0-9]{1,14})\.([0-9]{1,18})\.(.+)", text)):
        raise InvalidArgument("that is no position in a list; begin at its first page")
    return Position(int(parts[1]), parts[3], int(parts[2]))


def stored_position(message: ReceivedMessage) -> Position:
    record = message._record
    return Position(record.store_timestamp_ms, message.queue.broker, record.log_offset)


class Entry(NamedTuple):
    position: Position
    message: ReceivedMessage


# In order of position. A bare position stands for a message that is passed over.
Source = AsyncGenerator[Entry | Position, None]


class Listing(NamedTuple):
    entries: list[Entry]
    next: Position | None = None  # after which the next page begins
    total: int | None = None  # of all pages, if that is known

    @property
    def messages(self) -> list[ReceivedMessage]:
        return [entry.message for entry in self.entries]


async def first_of(
    sources: Iterable[Source],
    after: Position | None,
    count: int,
    most_passed_over: int = MOST_PASSED_OVER,
) -> Listing:
    """A page is short, and has a next, if a source passed over too much to fill it."""

    async def take(source: Source) -> Listing:
        entries, passed_over = [], 0
        async with aclosing(source):
            async for each in source:
                position = each.position if isinstance(each, Entry) else each
                if after and position <= after:
                    continue
                if isinstance(each, Entry):
                    entries.append(each)
                else:
                    passed_over += 1
                if len(entries) > count or passed_over >= most_passed_over:
                    return Listing(entries, position)
        return Listing(entries)

    parts = await a_few_at_a_time(map(take, sources))
    seen_to = min((part.next for part in parts if part.next), default=None)
    entries = [e for part in parts for e in part.entries if not seen_to or e.position <= seen_to]
    return page_of(entries, None, count, seen_to)


def page_of(
    entries: list[Entry], after: Position | None, count: int, seen_to: Position | None = None
) -> Listing:
    later = sorted(
        (e for e in entries if not after or e.position > after), key=lambda e: e.position
    )
    return Listing(later[:count], later[count - 1].position if len(later) > count else seen_to)


async def records_from(
    operator: Operator, queue: Queue, offsets: range, since_ms: int
) -> AsyncGenerator[Record, None]:
    """Those at these offsets that were stored at that time or later."""
    if offsets and since_ms > 1:
        # Apache gives the nearest offset, on either side of a time and of its millisecond.
        just_before = from_epoch_ms(since_ms - 1)
        offsets = range(
            max(await operator.offset_at(queue, just_before), offsets.start), offsets.stop
        )
    async for records in operator.pages(queue, offsets):
        for record in records:
            if record.store_timestamp_ms >= since_ms:
                yield record
