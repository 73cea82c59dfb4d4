"""A group's dead letters, and giving them to that group again.

What has been resent is kept in offsets, so it is replicated and backed up as they are, on Apache's
brokers too. `RESEND_GROUP` stands in each queue at the first letter that has not been resent. A
letter that was resent ahead of its turn has a mark: an offset of a group that is named after it.
"""

import re
import zlib
from collections.abc import AsyncIterator, Callable

from txrocket._errors import InvalidArgument, RocketError, TopicNotFound
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.display.text import counted, listed
from txrocket.ops import paging
from txrocket.ops.forward import Forwarder, copy_of
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.ops.reach import PartlyDone
from txrocket.wire import requests
from txrocket.wire.bodies import GroupList
from txrocket.wire.errors import quoted
from txrocket.wire.names import DEAD_LETTER_PREFIX, RESEND_GROUP, RETRY_PREFIX
from txrocket.wire.properties import RETRY_TOPIC
from txrocket.wire.records import Record


class DeadLetters:
    """Those that there were when `find` was called."""

    def __init__(self, operator: Operator, group: str) -> None:
        self._operator = operator
        self.group = group
        self._topic = DEAD_LETTER_PREFIX + group
        self._mark_prefix = f"{RESEND_GROUP}_{zlib.crc32(group.encode()):08X}_"
        self._held: dict[Queue, range] = {}
        self._with_resent = False
        self._resent_to: dict[Queue, int] = {}
        self._marks: dict[Queue, set[int]] = {}

    async def find(self, with_resent: bool = False) -> int:
        self._with_resent = with_resent
        try:
            self._held = await self._operator.offsets(self._topic)
        except TopicNotFound:
            await self.require_group()
            return 0
        await self._read_progress()
        return sum(map(self._count_in, self._held))

    async def require_group(self) -> None:
        if self.group not in await self._operator.groups():
            caveat = self._operator.coverage.caveat
            raise InvalidArgument(f"there is no group {quoted(self.group)}{caveat}")

    async def _read_progress(self) -> None:
        operator, self._marks = self._operator, {queue: set() for queue in self._held}
        lags = await operator.lag(RESEND_GROUP, self._topic)
        self._resent_to = {
            queue: max(held.start, lags[queue]._first_unfinished if queue in lags else 0)
            for queue, held in self._held.items()
        }
        readers = await operator.ask_each(requests.ListReaders(self._topic), GroupList)
        for broker, answer in readers.items():
            for name in answer.group_list:
                if mark := re.fullmatch(self._mark_prefix + r"([0-9]+)_([0-9]+)", name):
                    queue = Queue(self._topic, broker, int(mark[1]))
                    self._marks.get(queue, set()).add(int(mark[2]))

    def _offsets_in(self, queue: Queue) -> range:
        held = self._held[queue]
        return held if self._with_resent else range(self._resent_to[queue], held.stop)

    def _count_in(self, queue: Queue) -> int:
        offsets = self._offsets_in(queue)
        marks = () if self._with_resent else self._marks[queue]
        return len(offsets) - sum(offset in offsets for offset in marks)

    def is_resent(self, letter: ReceivedMessage) -> bool:
        queue, offset = letter.queue, letter.queue_offset
        return offset < self._resent_to.get(queue, 0) or offset in self._marks.get(queue, ())

    def _is_listed(self, letter: ReceivedMessage) -> bool:
        return self._with_resent or not self.is_resent(letter)

    async def pages(self) -> AsyncIterator[list[ReceivedMessage]]:
        """Each has the topic that it was first sent to."""
        for queue in self._held:
            async for records in self._operator.pages(queue, self._offsets_in(queue)):
                yield list(filter(self._is_listed, (_as_first_sent(r, queue) for r in records)))

    async def listing(self, after: paging.Position | None, count: int) -> paging.Listing:
        async def in_queue(queue: Queue) -> paging.Source:
            offsets, since_ms = self._offsets_in(queue), after.at_ms if after else 0
            async for record in paging.records_from(self._operator, queue, offsets, since_ms):
                position = paging.stored_position(letter := _as_first_sent(record, queue))
                yield paging.Entry(position, letter) if self._is_listed(letter) else position

        listing = await paging.first_of(map(in_queue, self._held), after, count)
        return listing._replace(total=sum(map(self._count_in, self._held)))

    async def by_offset_id(self, offset_id: str) -> ReceivedMessage | None:
        found = await self._operator.by_offset_id(await self._operator.addresses(), offset_id)
        is_ours = found and found.queue.topic == self._topic
        return _as_first_sent(found._record, found.queue) if found and is_ours else None

    async def resend(self, letters: list[ReceivedMessage]) -> None:
        """Whether or not they have been resent before."""
        await self.require_group()
        if masterless := {each.queue.broker for each in letters} - set(
            await self._operator.masters()
        ):
            raise RocketError(
                f"{min(masterless)} has no master to note a resending; nothing was sent"
            )
        await self._store_copies(letters)
        for letter in sorted(letters, key=lambda each: each.queue_offset):
            queue, offset = letter.queue, letter.queue_offset
            if offset == self._resent_to.get(queue):
                await self._move_on(queue, offset + 1)
            elif not self.is_resent(letter):
                await self._operator.commit(self._mark_of(queue, offset), queue, offset + 1)
                self._marks.setdefault(queue, set()).add(offset)

    async def resend_all(self, on_progress: Callable[[int], None]) -> int:
        """Those that nobody has resent meanwhile. Returns how many."""
        await self.require_group()
        if self._held:
            await self._read_progress()
        operator, count, masters = self._operator, 0, await self._operator.masters()
        try:
            for queue in (queue for queue in self._held if queue.broker in masters):
                async for records in operator.pages(queue, self._offsets_in(queue)):
                    letters = [_as_first_sent(record, queue) for record in records]
                    await self._store_copies(letters := list(filter(self._is_listed, letters)))
                    count += len(letters)
                    await self._move_on(queue, records[-1].queue_offset + 1)
                    on_progress(len(letters))
        except RocketError as error:
            if not count:
                raise
            raise PartlyDone(f"{self.sentence(count)} Then it failed: {error}") from None
        if left_out := {*operator.coverage.unasked, *(q.broker for q in self._held)} - set(masters):
            raise PartlyDone(
                f"{self.sentence(count)} Any on {listed(sorted(left_out))} were not reached. "
                "Repeat it once that is mended."
            )
        return count

    def sentence(self, count: int) -> str:
        what = counted(count, "dead letter") if count else "nothing"
        return f"Resent {what} to group {self.group}."

    async def _store_copies(self, letters: list[ReceivedMessage]) -> None:
        """Through the retry topic, so that no other group gets them, with their retries anew."""
        copies = [copy_of(letter._record, lane=0) for letter in letters]
        for copy, letter in zip(copies, letters, strict=True):
            copy.entry.properties[RETRY_TOPIC] = letter.topic
        queues = await self._operator.writable_queues(RETRY_PREFIX + self.group)
        await Forwarder(self._operator).store(queues, copies)

    def _mark_of(self, queue: Queue, offset: int) -> str:
        return f"{self._mark_prefix}{queue.id}_{offset}"

    async def _move_on(self, queue: Queue, offset: int) -> None:
        """All before `offset` have been resent, so their marks can go."""
        marks = self._marks[queue]
        while offset in marks:
            offset += 1
        await self._operator.commit(RESEND_GROUP, queue, offset)
        self._resent_to[queue] = offset
        marks -= (passed := {each for each in marks if each < offset})
        removals = (requests.DeleteGroup(self._mark_of(queue, each), True, True) for each in passed)
        await a_few_at_a_time(self._operator.ask_master(queue.broker, each) for each in removals)


def _as_first_sent(record: Record, queue: Queue) -> ReceivedMessage:
    return ReceivedMessage(record, record.properties.get(RETRY_TOPIC, queue.topic), queue)
