"""Spreading a group's backlog over more queues, so that more consumers can drain it."""

import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Final

from twisted.internet.defer import DeferredSemaphore

from txrocket._errors import InvalidArgument, RocketError, TopicNotFound
from txrocket._values import Queue
from txrocket.client._deferreds import all_of
from txrocket.ops.forward import Forwarder, copy_of
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.wire.errors import quoted
from txrocket.wire.hashing import java_hash
from txrocket.wire.properties import KEYS
from txrocket.wire.records import Record

# These bound the memory, and what an interruption makes it send twice.
_QUEUES_AT_ONCE: Final = 4
_CHUNK_COUNT: Final = 1024
_CHUNK_BYTES: Final = 4 * 1024 * 1024
# As many as this go to one queue in a row, if that still gives each queue many turns.
_LONGEST_RUN: Final = 128
_TURNS: Final = 20


class Spread:
    """Its only state is the group's offsets and the new topic, so running it again resumes it."""

    def __init__(self, operator: Operator, topic: str, group: str) -> None:
        self._operator = operator
        self._source = topic
        self._group = group
        self.topic = f"{topic}-spread-{group}"
        self.drain_group = f"{group}-drain"
        self.unread: dict[Queue, range] = {}

    async def plan(self) -> int:
        """How many messages there are to forward."""
        operator = self._operator
        operator.coverage.require_all_brokers()
        held = await operator.offsets(self._source)
        await self._require_offline()
        lags = {q: lag for q, lag in (await operator.lag(self._group)).items() if q in held}
        if not lags:
            raise InvalidArgument(f"group {quoted(self._group)} has no offsets in {self._source}")
        self.unread = {
            q: range(max(lag._first_unfinished, held[q].start), lag.end) for q, lag in lags.items()
        }
        return sum(map(len, self.unread.values()))

    async def _require_offline(self) -> None:
        if await self._operator.connections(self._group):
            raise RocketError(
                f"group {self._group} has consumers online, which would overwrite its offsets; "
                "stop them, and run this again"
            )

    async def prepare(self, factor: int) -> list[Queue]:
        """The new topic's queues. Those of an earlier run are kept, so that keys keep theirs."""
        operator, existing = self._operator, []
        with suppress(TopicNotFound):
            existing = await operator.queues(self.topic)
        sources = [queue.broker for queue in self.unread]
        for broker in sorted(set(sources) - {queue.broker for queue in existing}):
            await operator.create_topic(
                self.topic, factor * sources.count(broker), brokers=[broker]
            )
        await operator.wait_for_route(self.topic, set(sources))
        held = await operator.offsets(self.topic)
        if not any(offsets.stop for offsets in held.values()):  # or it might start at the end
            await operator.create_group(self.drain_group)
            await a_few_at_a_time(operator.commit(self.drain_group, queue, 0) for queue in held)
        return list(held)

    async def run(
        self, queues: list[Queue], by_key: bool, on_progress: Callable[[int], None]
    ) -> None:
        forwarder, turns = Forwarder(self._operator), itertools.count()
        total = sum(map(len, self.unread.values()))
        run = min(max(total // (len(queues) * _TURNS), 1), _LONGEST_RUN)

        def lane(number: int, record: Record) -> int:
            if not by_key:
                return next(turns) // run
            # Without a key, a message keeps its order with the others of its queue.
            key = record.properties.get(KEYS, "").partition(" ")[0]
            return java_hash(key) if key else number

        async def forward(number: int, queue: Queue) -> None:
            async with at_once:
                async for records in self._chunks(queue):
                    await forwarder.store(
                        queues, [copy_of(record, lane(number, record)) for record in records]
                    )
                    await self._require_offline()
                    await self._operator.commit(self._group, queue, records[-1].queue_offset + 1)
                    on_progress(len(records))

        at_once = DeferredSemaphore(_QUEUES_AT_ONCE)
        await all_of(itertools.starmap(forward, enumerate(self.unread)))

    async def _chunks(self, queue: Queue) -> AsyncIterator[list[Record]]:
        chunk: list[Record] = []
        size = 0
        async for page in self._operator.pages(queue, self.unread[queue]):
            chunk += page
            size += sum([len(record.body) for record in page])
            if len(chunk) >= _CHUNK_COUNT or size >= _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    async def left_to_drain(self) -> int:
        """By whichever group has got furthest."""
        operator = self._operator
        operator.coverage.require_all_brokers()
        held = sum(map(len, (await operator.offsets(self.topic)).values()))
        lags = [
            await operator.lag(group, self.topic) for group in await operator.readers(self.topic)
        ]
        return min([held, *(sum(lag.unread for lag in its.values()) for its in lags if its)])
