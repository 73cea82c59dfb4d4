"""Finding messages by id, by key and by time."""

from datetime import datetime, time, timedelta
from typing import Final, NamedTuple

from txrocket._errors import InvalidArgument
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client._admin import MOST_A_QUERY
from txrocket.ops import paging
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.runtime.timing import epoch_ms
from txrocket.wire import names
from txrocket.wire import properties as p
from txrocket.wire.addresses import spellings

# In the order in which a message passes through them.
WAITING_TOPICS: Final = (
    names.HALF_TOPIC,
    names.UNDECIDED_TOPIC,
    names.SCHEDULE_TOPIC,
    names.TIMER_TOPIC,
)
ANY_TIME: Final = range(2**63)
# Of one key, in one topic of one broker.
MOST_WITH_A_KEY: Final = 1000
_MOST_BYTES_WITH_A_KEY: Final = 64 * 1024 * 1024
_INDEX_STEP_MS: Final = 1000  # Apache's key index knows times only to the second
CUT_SHORT: Final = "More messages may have that key than a search can list. These are the newest"


class Found(NamedTuple):
    messages: list[ReceivedMessage]  # oldest first
    is_cut_short: bool = False


class Lives(NamedTuple):
    copies: list[list[ReceivedMessage]]  # of each message, oldest first
    is_cut_short: bool


def span_ms(since: datetime | None, until: datetime | None) -> range:
    """The same date at both ends stands for that whole day."""
    if until and until == since and until.astimezone().time() == time():
        next_day = until.astimezone().replace(tzinfo=None) + timedelta(days=1)
        until = next_day.astimezone() - timedelta(milliseconds=1)
    times_ms = range(epoch_ms(since) if since else 0, epoch_ms(until) + 1 if until else 2**63)
    if times_ms.stop <= times_ms.start:
        raise InvalidArgument("the span of time ends before it begins")
    return times_ms


async def with_key(
    operator: Operator, broker: str, topic: str, key: str, times_ms: range = ANY_TIME
) -> Found:
    """A broker gives only its newest few, so this asks again for those before them."""
    found: dict[int, ReceivedMessage] = {}  # by log offset
    since_ms, until_ms = max(times_ms.start - _INDEX_STEP_MS, 0), times_ms.stop - 1
    size, is_cut_short = 0, False
    while until_ms >= times_ms.start:
        before = min(found, default=None)
        page = await operator.stored_with_key(broker, topic, key, (since_ms, until_ms), before)
        new = {m._record.log_offset: m for m in page if m._record.log_offset not in found}
        if new and (len(found) >= MOST_WITH_A_KEY or size >= _MOST_BYTES_WITH_A_KEY):
            is_cut_short = True
            break
        if new:
            found |= new
            size += sum(len(message._record.body) for message in new.values())
            until_ms = min(until_ms, *(m._record.store_timestamp_ms for m in new.values()))
        elif len(page) >= MOST_A_QUERY:  # from Apache, which cannot page within one second
            is_cut_short, until_ms = True, until_ms - _INDEX_STEP_MS
        else:
            break
    timely = (m for m in found.values() if m._record.store_timestamp_ms in times_ms)
    return Found(sorted(timely, key=ReceivedMessage._store_order), is_cut_short)


async def find_copies(
    operator: Operator, id_or_key: str, topic: str | None = None, times_ms: range = ANY_TIME
) -> Lives:
    """For each message with that id or key, its copies wherever they have been stored."""
    addresses = await operator.addresses()
    if viewed := await operator.by_offset_id(addresses, id_or_key):
        topic = first_topic(viewed)
    places = [
        (name, broker) for name, on in (await operator.topic_settings()).items() for broker in on
    ]
    places += [(name, broker) for broker in addresses for name in WAITING_TOPICS]
    of_groups = names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX
    answers = await a_few_at_a_time(
        with_key(operator, broker, name, key, times_ms)
        for name, broker in dict.fromkeys(places)
        if topic in (None, name) or name in WAITING_TOPICS or name.startswith(of_groups)
        if name != names.TRACE_TOPIC  # whose messages carry the keys of those that they trace
        for key in ([viewed.message_id] if viewed else spellings(id_or_key))
    )
    if viewed and viewed._record.store_timestamp_ms in times_ms:
        answers.append(Found([viewed]))
    copies = {copy.offset_message_id: copy for found in answers for copy in found.messages}
    by_id: dict[str, list[ReceivedMessage]] = {}
    for copy in sorted(copies.values(), key=ReceivedMessage._store_order):
        by_id.setdefault(copy.message_id, []).append(copy)
    return Lives(
        [
            its
            for its in by_id.values()
            if topic in (None, first_topic(its[0]), its[-1].queue.topic)
        ],
        any(found.is_cut_short for found in answers),
    )


async def by_id_or_key(
    operator: Operator, id_or_key: str, topic: str | None, times_ms: range
) -> Found:
    """One copy of each: the first that consumers can see, if there is one."""
    lives = await find_copies(operator, id_or_key, topic, times_ms)
    chosen = [
        next((copy for copy in copies if copy.queue.topic not in names.INTERNAL_TOPICS), copies[0])
        for copies in lives.copies
    ]
    return Found(chosen, lives.is_cut_short)


async def by_time(
    operator: Operator, topic: str, times_ms: range, after: paging.Position | None, count: int
) -> paging.Listing:
    async def in_queue(queue: Queue, held: range) -> paging.Source:
        since_ms = max(times_ms.start, after.at_ms if after else 0)
        async for record in paging.records_from(operator, queue, held, since_ms):
            if record.store_timestamp_ms >= times_ms.stop:
                return
            message = operator.received(record, queue)
            yield paging.Entry(paging.stored_position(message), message)

    held = await operator.offsets(topic)
    return await paging.first_of((in_queue(*each) for each in held.items()), after, count)


def bound_for(copy: ReceivedMessage) -> str:
    is_waiting = copy.queue.topic in WAITING_TOPICS
    return copy._record.properties.get(p.REAL_TOPIC, "") if is_waiting else copy.queue.topic


def first_topic(copy: ReceivedMessage) -> str:
    return copy._record.properties.get(p.RETRY_TOPIC) or bound_for(copy)
