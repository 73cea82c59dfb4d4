"""What the brokers hold, read from their stores, and waiting for that to change."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Final, TypeVar

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from txrocket._errors import InvalidArgument, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.broker.broker import Broker
from txrocket.broker.scheduling.snapshots import TIMER_MESSAGES
from txrocket.broker.write_services import WriteServices
from txrocket.store.derived.queues import QueueKey
from txrocket.testing._journal import Journal
from txrocket.wire import names
from txrocket.wire import properties as p
from txrocket.wire.errors import quoted
from txrocket.wire.records import Record

MAX_WAIT_S: Final = 3600

_T = TypeVar("_T")
_POLL_S: Final = 0.005
_SHOWN_MESSAGES: Final = 10
_SHOWN_REQUESTS: Final = 30
_SHOWN_BYTES: Final = 60


class WaitTimedOut(RocketError, AssertionError):
    """Its text says what was seen instead."""


class Views:
    def __init__(
        self, clock: IReactorTime, brokers: Callable[[], dict[str, Broker]], journal: Journal
    ) -> None:
        self._clock = clock
        self._brokers = brokers
        self._journal = journal

    def _writing(self) -> dict[str, WriteServices]:
        terms = {name: broker.current_term() for name, broker in self._brokers().items()}
        return {name: term.writes() for name, term in terms.items() if term.takes_writes}

    async def messages(self, topic: str) -> list[ReceivedMessage]:
        found = []
        for name, broker in self._brokers().items():
            lookup = broker.core.store.lookup
            for key in [queue.key for queue in lookup.queues() if queue.key[0] == topic]:
                records = await _read(broker, key, lookup.offsets(*key))
                found += [ReceivedMessage(r, topic, Queue(topic, name, key[1])) for r in records]
        return _oldest_first(found)

    async def dead_letters(self, group: str) -> list[ReceivedMessage]:
        return await self.messages(names.DEAD_LETTER_PREFIX + group)

    async def delayed(self) -> list[ReceivedMessage]:
        found = []
        for name, writes in self._writing().items():
            await writes.timers.caught_up()
            timers = [(TIMER_MESSAGES, range(at, at + 1)) for at in writes.timers.pending.offsets()]
            for key, offsets in [*writes.delays.waiting().items(), *timers]:
                for record in await _read(self._brokers()[name], key, offsets):
                    bound_for = record.properties[p.REAL_TOPIC]
                    queue = Queue(bound_for, name, int(record.properties[p.REAL_QID]))
                    topic = record.properties.get(p.RETRY_TOPIC, bound_for)
                    found.append(ReceivedMessage(record, topic, queue))
        return _oldest_first(found)

    def unread(self, group: str, topic: str | None) -> dict[Queue, int] | None:
        """For each queue that the group is behind in. None if nothing says what it reads."""
        unread, is_known = {}, False
        for name, broker in self._brokers().items():
            online = broker.core.members.consumers.get(group)
            known = {
                *broker.core.offsets.topics_of(group),
                *(online.subscriptions if online else ()),
            }
            topics = {topic} if topic else known
            is_known |= bool(topics)
            for queue in broker.core.store.lookup.queues():
                its_topic, queue_id = queue.key
                read_to = broker.core.offsets.of(group, its_topic).get(queue_id, 0)
                if ledger := broker.current_term().ledgers_of(group, its_topic).get(queue_id):
                    read_to = ledger.finished_count
                if its_topic in topics and (count := queue.end - max(read_to, queue.start)) > 0:
                    unread[Queue(its_topic, name, queue_id)] = count
        return unread if is_known else None

    def lag(self, group: str, topic: str | None) -> int:
        unread = self.unread(group, topic)
        if unread is None:
            raise InvalidArgument(f"no broker knows what group {quoted(group)} reads; name a topic")
        return sum(unread.values())

    async def wait_for(
        self,
        look: Callable[[], Awaitable[list[ReceivedMessage]]],
        what: str,
        count: int,
        timeout_s: float,
    ) -> list[ReceivedMessage]:
        found = await self._poll(look, lambda messages: len(messages) >= count, timeout_s)
        if len(found) < count:
            seen = f"there were {len(found)}"
            raise await self._timed_out(f"{count} {what}", timeout_s, seen)
        return found

    async def wait_until_caught_up(self, group: str, topic: str | None, timeout_s: float) -> None:
        async def look() -> dict[Queue, int] | None:
            return self.unread(group, topic)

        unread = await self._poll(look, lambda unread: unread == {}, timeout_s)
        if unread != {}:
            behind = [f"{n} in {q.topic} {q.broker}/{q.id}" for q, n in (unread or {}).items()]
            seen = f"it had not committed {', '.join(behind)}" if unread else "it never joined"
            raise await self._timed_out(f"group {quoted(group)} to catch up", timeout_s, seen)

    async def _poll(
        self, look: Callable[[], Awaitable[_T]], is_enough: Callable[[_T], bool], timeout_s: float
    ) -> _T:
        if not 0 <= timeout_s <= MAX_WAIT_S:
            raise InvalidArgument(f"a time-out is from 0 to {MAX_WAIT_S} seconds")
        deadline_s = self._clock.seconds() + timeout_s
        while True:
            began_s = self._clock.seconds()
            if is_enough(seen := await look()) or began_s >= deadline_s:
                return seen
            # However much there is to look through, the broker gets most of the time.
            await deferLater(self._clock, _POLL_S + 2 * (self._clock.seconds() - began_s))

    async def _timed_out(self, wanted: str, timeout_s: float, seen: str) -> WaitTimedOut:
        return WaitTimedOut(f"waited {timeout_s:g} s for {wanted}, but {seen}\n{await self.held()}")

    async def held(self) -> str:
        brokers = self._brokers().values()
        topics = {queue.key[0] for broker in brokers for queue in broker.core.store.lookup.queues()}
        lines = []
        for topic in sorted(topics - names.INTERNAL_TOPICS):
            lines += _listing(f"Topic {topic}", await self.messages(topic))
        lines += _listing("Delayed", await self.delayed())
        if undecided := sum(len(each.open_transactions.open) for each in self._writing().values()):
            lines.append(f"Open transactions: {undecided}")
        for group in sorted({group for broker in brokers for group in broker.core.groups.by_name}):
            if (unread := self.unread(group, None)) is not None:
                lines.append(f"Group {group}: lag {sum(unread.values())}")
        return "\n".join(lines) or "The brokers hold no messages."

    def asked(self) -> str:
        latest = list(self._journal)[-_SHOWN_REQUESTS:]
        heading = f"Requests, the last {len(latest)} of {len(self._journal)}:"
        return "\n".join([heading, *(f"  {request}" for request in latest)])


async def _read(broker: Broker, key: QueueKey, offsets: range) -> list[Record]:
    records: list[Record] = []
    while offsets:
        taken, offsets = await broker.core.store.lookup.take(key, offsets, 1024)
        records += taken
    return records


def _oldest_first(messages: Iterable[ReceivedMessage]) -> list[ReceivedMessage]:
    return sorted(messages, key=ReceivedMessage._store_order)


def _listing(title: str, messages: list[ReceivedMessage]) -> list[str]:
    lines = [f"{title}: {len(messages)}"] if messages else []
    for message in messages[-_SHOWN_MESSAGES:]:
        queue, body = message.queue, message._record.body
        shown = f"{body[:_SHOWN_BYTES]!r}{'...' * (len(body) > _SHOWN_BYTES)}"
        lines.append(
            f"  {queue.broker}/{queue.id} tag={message.tag!r} keys={message.keys!r} "
            f"retries={message.retry_count} {shown}"
        )
    return lines
