"""Pops, peeks and notifications."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Final

import msgspec

from txrocket._errors import Refusal
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.popping.gate import Gate, check_invisible_time
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers, Readership
from txrocket.broker.popping.reads import Reading, Share, claim_on
from txrocket.broker.popping.returns import Returns
from txrocket.broker.popping.starts import Starts
from txrocket.broker.popping.waits import Interest
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.lookup import EVERYTHING, MAX_SCANNED_ENTRIES, Selection
from txrocket.wire.codes import ALL_QUEUES, MAX_POP_COUNT, PopCode
from txrocket.wire.pop import POP_CK, Flight
from txrocket.wire.records import with_more_reconsumes, without_property

if TYPE_CHECKING:
    from txrocket.broker.core import Core

_SCANNED_A_TURN: Final = 2 * MAX_SCANNED_ENTRIES


class Pop(msgspec.Struct, gc=False):
    group: str
    topic: str
    queue_id: int = ALL_QUEUES
    max_count: int = MAX_POP_COUNT
    invisible_ms: int = 60_000
    wait_ms: int = 0
    from_oldest: bool = False  # where a group that is new to the topic starts
    expression_type: str | None = None
    expression: str | None = None
    is_orderly: bool = False
    attempt_id: str | None = None
    max_retries: int | None = None  # if not the group's

    @property
    def interest(self) -> Interest:
        return Interest(self.group, (self.topic, self.queue_id), self.is_orderly)


class Popped(msgspec.Struct, gc=False):
    """A message's handle is its queue, its offset and `stamp`."""

    stamp: int  # the time of the pop, unless an earlier handle has that
    records: bytes = b""
    offsets: dict[int, Sequence[int]] = {}  # by queue id, in the order of the records
    returns: dict[tuple[int, int], int] = {}  # of those that had any, by queue id and offset
    rest: int = 0  # how many more could be popped


class Pops:
    """Hands out a queue's returned messages first, and then its unread ones. Queues take turns."""

    def __init__(
        self, core: "Core", gate: Gate, ledgers: Ledgers, starts: Starts, returns: Returns
    ) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._gate = gate
        self._ledgers = ledgers
        self._waits = ledgers.waits
        self._starts = starts
        self._returns = returns

    async def pop(self, session: ClientSession, pop: Pop) -> Popped:
        """One for no messages only fixes where a new group starts."""
        await self._enter(session, pop)
        check_invisible_time(pop.invisible_ms, least_ms=1)
        take = partial(self._take, session.channel, pop)
        popped = await take()
        if not popped.records and pop.wait_ms > 0 and pop.max_count:
            popped = await self._wait(session.channel, pop, take) or Popped(now_ms(self._clock))
        count = sum(map(len, popped.offsets.values()))
        self._core.statistics.note_pull(pop.topic, pop.group, count, len(popped.records))
        popped.rest = self._count_poppable(pop)
        if popped.rest and self._waits.count(pop.interest):
            self._waits.nudge_line(pop.interest)
        return popped

    async def peek(self, session: ClientSession, pop: Pop) -> Popped:
        """What a pop would get, without hiding it."""
        await self._enter(session, pop)
        queue_ids, reading = self._queue_ids(pop), self._reading(session.channel, pop)
        try:
            await self._read(reading, pop, queue_ids, EVERYTHING, pop.max_count)
        finally:
            reading.release()
        records = [data for share in reading.shares for data in _records_in(share)]
        return Popped(now_ms(self._clock), b"".join(records), rest=self._count_poppable(pop))

    async def await_messages(self, session: ClientSession, pop: Pop) -> bool:
        """Whether there is something to pop, whatever its tags. It may wait for that."""

        async def look() -> Popped:
            self._gate.check()
            return Popped(0, rest=self._count_poppable(pop))

        await self._enter(session, pop)
        self._queue_ids(pop)
        if self._count_poppable(pop):
            return True
        if pop.wait_ms <= 0 or not await self._wait(session.channel, pop, look, only_looks=True):
            return False
        self._waits.nudge_line_later(pop.interest)
        return True

    def count_waiting(self, session: ClientSession, pop: Pop) -> int:
        session.require_reader(pop.group, pop.topic)
        self._queue_ids(pop)
        interest = pop.interest
        return sum(self._waits.count(interest._replace(is_orderly=each)) for each in (False, True))

    async def flight_of(
        self, session: ClientSession, group: str, key: QueueKey, offset: int
    ) -> Flight | None:
        """None if the group does not pop that queue."""
        session.require_reader(group, key[0])
        await self._gate.opened()
        if (ledger := self._ledgers.of(group, key[0]).get(key[1])) is None:
            return None
        if entry := ledger.hidden.get(offset):
            return Flight("hidden", max(entry[3], 0), entry[1])
        if entry := ledger.returned.get(offset) or ledger.spent.get(offset):
            return Flight("returned", entry[3])
        return Flight("finished" if offset < ledger.cursor else "unread")

    async def _enter(self, session: ClientSession, pop: Pop) -> None:
        session.require_reader(pop.group, pop.topic)
        if not 0 <= pop.max_count <= MAX_POP_COUNT:
            remark = f"a pop takes up to {MAX_POP_COUNT} messages, not {pop.max_count}"
            raise Refusal(PopCode.INVALID_PARAMETER, remark)
        if not self._gate.is_open:
            await self._gate.opened()

    def _queue_ids(self, pop: Pop) -> range:
        """With the checks that a pull gets."""
        count = self._core.read_checks.admit(pop.group, pop.topic)[1].read_queue_nums
        if pop.queue_id == ALL_QUEUES:
            return range(count)
        if not 0 <= pop.queue_id < count:
            remark = f"topic {pop.topic} has {count} read queues here, so no queue {pop.queue_id}"
            raise Refusal(PopCode.INVALID_PARAMETER, remark)
        return range(pop.queue_id, pop.queue_id + 1)

    async def _wait(
        self,
        channel: Channel,
        pop: Pop,
        attempt: Callable[[], Awaitable[Popped]],
        only_looks: bool = False,
    ) -> Popped | None:
        config, interest = self._core.config, pop.interest
        wait_ms = pop.wait_ms if config.long_polling else min(pop.wait_ms, config.short_poll_ms)
        self._gate.check()
        hold = self._waits.join(channel, interest, wait_ms / 1000)
        try:
            while True:
                if self._count_poppable(pop):  # a filter has passed over some, or more have come
                    self._waits.nudge_line(interest)
                if not await self._waits.turn(hold, interest):
                    return None
                outcome = await attempt()
                if outcome.rest if only_looks else outcome.records:
                    return outcome
        except Exception:
            self._waits.nudge_line(interest)
            raise
        finally:
            self._waits.leave(hold, interest)

    def _count_poppable(self, pop: Pop) -> int:
        if (topic := self._core.topics.by_name.get(pop.topic)) is None:
            return 0
        ledgers, returned, unread = self._ledgers.of(pop.group, pop.topic), 0, 0
        is_all = pop.queue_id == ALL_QUEUES
        for queue_id in range(topic.read_queue_nums) if is_all else (pop.queue_id,):
            ledger, queue = ledgers.get(queue_id), self._lookup.queue(pop.topic, queue_id)
            if queue and not (ledger and pop.is_orderly and ledger.hidden.count):
                unread += max(queue.visible_end - self._cursor(pop, queue, ledger), 0)
                returned += ledger.returned.count if ledger else 0
        return returned + (unread if self._ledgers.room(pop.group) > 0 else 0)

    def _cursor(self, pop: Pop, queue: ConsumeQueue, ledger: Ledger | None) -> int:
        if ledger:
            return max(ledger.cursor, queue.start)
        stored = self._core.offsets.of(pop.group, pop.topic).get(queue.key[1], 0)
        return min(max(stored, queue.start), queue.end)

    def _reading(self, channel: Channel, pop: Pop) -> Reading:
        # Another in the line may have the room for them that this client has not.
        pass_on = partial(self._waits.nudge_line, pop.interest)
        size = self._core.config.max_pull_bytes
        return Reading(self._lookup, channel.allowance, pop.max_count, size, pass_on)

    async def _take(self, channel: Channel, pop: Pop) -> Popped:
        while (popped := await self._try_to_take(channel, pop)) is None:
            await self._gate.released()
        return popped

    async def _try_to_take(self, channel: Channel, pop: Pop) -> Popped | None:
        """None if what it has read has gone to another pop, or may be about to expire."""
        queue_ids = self._queue_ids(pop)
        selection = self._core.filters.compile(pop.expression_type, pop.expression)
        readership = self._ledgers.readership(pop.group, pop.topic)
        if not self._starts.are_fixed(readership, queue_ids):
            await self._starts.fix(readership, pop.from_oldest)
        first = readership.next_queue % (len(queue_ids) or 1)
        in_turn, reading = [*queue_ids[first:], *queue_ids[:first]], self._reading(channel, pop)
        try:
            await self._read(reading, pop, in_turn, selection, self._ledgers.room(pop.group))
            if selection.test:
                channel.yield_turn()
            self._gate.check()
            if self._ledgers.find(pop.group, pop.topic) is not readership:  # deleted meanwhile
                return Popped(now_ms(self._clock))
            read = [share for share in reading.shares if share.again or share.unread]
            shares = [share for share in read if self._still_stands(pop, readership, share)]
            return self._hand_out(pop, readership, shares) if shares or not read else None
        finally:
            reading.release()

    async def _read(
        self, reading: Reading, pop: Pop, queue_ids: Sequence[int], selection: Selection, room: int
    ) -> None:
        ledgers, pacer = self._ledgers.of(pop.group, pop.topic), Pacer(self._clock, _SCANNED_A_TURN)
        for queue_id in queue_ids:
            if not reading.count_left:
                return
            if (queue := self._lookup.queue(pop.topic, queue_id)) is None:
                continue
            cursor = self._cursor(pop, queue, ledger := ledgers.get(queue_id))
            if cursor < queue.visible_end or (ledger and ledger.in_flight):
                claim = claim_on(ledger, cursor, reading.count_left, pop.is_orderly, pop.attempt_id)
                share = await reading.add(queue, claim, selection, room)
                if share.unread:
                    room -= share.unread.count
                    await pacer.spend(share.unread.next_offset - cursor)

    def _hand_out(self, pop: Pop, readership: Readership, shares: list[Share]) -> Popped:
        now = now_ms(self._clock)
        popped, records = Popped(now), list[bytes]()
        for share in shares:
            for offset in share.again:
                entry = readership.ledgers[share.queue.key[1]].as_noted(offset)
                popped.stamp = max(popped.stamp, entry[2] + 1 if entry else 0)
        for share in shares:
            if share.unread and share.unread.count > self._ledgers.room(pop.group):
                share.unread = None
            records += self._hide(pop, self._ledger(readership, share), share, popped, now)
            readership.next_queue = share.queue.key[1] + 1
        # Java would take a handle that a sender has passed on with a message for the new one.
        popped.records = without_property(b"".join(records), POP_CK)
        return popped

    def _still_stands(self, pop: Pop, readership: Readership, share: Share) -> bool:
        queue = share.queue
        if self._lookup.queue(*queue.key) is not queue:
            return False
        if self._gate.held_below and share.has_unread_below(self._gate.held_below):
            return False
        ledger = readership.ledgers.get(queue.key[1])
        cursor = self._cursor(pop, queue, ledger)
        claim = claim_on(ledger, cursor, share.asked_count, pop.is_orderly, pop.attempt_id)
        return claim == share.claim

    def _ledger(self, readership: Readership, share: Share) -> Ledger:
        if (ledger := readership.ledgers.get(share.queue.key[1])) is None:
            ledger = Ledger(readership.group, share.queue.key, share.claim.cursor or 0)
            self._ledgers.adopt(ledger)
        return ledger

    def _hide(
        self, pop: Pop, ledger: Ledger, share: Share, popped: Popped, now: int
    ) -> list[bytes]:
        queue_id, due_ms = ledger.key[1], now + pop.invisible_ms
        records, again = [], []
        for offset, data in share.again.items():
            entry = ledger.returned.get(offset) or ledger.hidden.get(offset)
            if data is None or entry is None:
                self._returns.give_up_unreadable(ledger, offset)
                continue
            returns = popped.returns[queue_id, offset] = max(entry[3], 0)
            ledger.hide(offset, due_ms, popped.stamp, returns)
            records.append(with_more_reconsumes(data, returns))
            again.append(offset)
        unread = share.unread_offsets
        if share.unread:
            ledger.hand_out(unread, share.unread.next_offset, due_ms, popped.stamp)
            records.append(share.unread.data)
        if again or unread:
            popped.offsets[queue_id] = [*again, *unread] if again else unread
            ledger.max_retries, ledger.attempt_id = pop.max_retries, pop.attempt_id
            self._returns.watch(ledger, due_ms)
        self._ledgers.note_change(ledger, len(unread))
        return records


def _records_in(share: Share) -> list[bytes]:
    return [*filter(None, share.again.values()), share.unread.data if share.unread else b""]
