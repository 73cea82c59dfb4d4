"""Looking up offsets and messages, outside any group."""

from txrocket._errors import Refusal
from txrocket.access.accounts import PUB, SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.topics import Topics
from txrocket.runtime.slices import Pacer
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire.bodies import MessageQueue, QueueRange
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.records import decode_record


class Queries:
    def __init__(self, config: BrokerConfig, lookup: Lookup, topics: Topics) -> None:
        self._config = config
        self._lookup = lookup
        self._topics = topics

    def offsets(self, session: ClientSession, key: QueueKey) -> range:
        session.require_topic(key[0], PUB | SUB)
        return self._lookup.offsets(*key)

    async def offset_for_time(self, session: ClientSession, key: QueueKey, at_ms: int) -> int:
        session.require_topic(key[0], PUB | SUB)
        return await self._lookup.offset_for_time(*key, at_ms)

    async def last_offset_by(self, session: ClientSession, key: QueueKey, at_ms: int) -> int:
        """Of the last message stored at or before that time, else the queue's start."""
        later = await self.offset_for_time(session, key, at_ms + 1)
        return max(later - 1, self._lookup.offsets(*key).start)

    async def earliest_time_ms(self, session: ClientSession, key: QueueKey) -> int | None:
        start = self.offsets(session, key).start
        return await self._lookup.store_time_ms(self._lookup.queue(*key), start)

    async def queue_ranges(
        self, session: ClientSession, name: str, pacer: Pacer
    ) -> dict[MessageQueue, QueueRange]:
        """Each queue costs `pacer` 1."""
        session.require_topic(name, PUB | SUB)
        topic, lookup, ranges = self._topics.require(name), self._lookup, {}
        for queue_id in range(max(topic.read_queue_nums, topic.write_queue_nums)):
            offsets = lookup.offsets(name, queue_id)
            last_ms = await lookup.store_time_ms(lookup.queue(name, queue_id), offsets.stop - 1)
            queue = MessageQueue(self._config.name, queue_id, name)
            ranges[queue] = QueueRange(last_ms or 0, offsets.stop, offsets.start)
            await pacer.spend()
        return ranges

    async def message_at(self, session: ClientSession, log_offset: int) -> memoryview:
        async with session.channel.allowance.reading(await self._lookup.size_at(log_offset)):
            data = self._found(await self._lookup.at_log_offset(log_offset), log_offset)
        session.require_message(decode_record(data), SUB)
        return data

    async def record_at(self, session: ClientSession, log_offset: int) -> memoryview:
        """Even one that no queue has any more, for a slave to compare with its own."""
        session.require_admin()
        async with session.channel.allowance.reading(await self._lookup.size_at(log_offset)):
            return self._found(await self._lookup.stored_at(log_offset), log_offset)

    def _found(self, data: memoryview | None, log_offset: int) -> memoryview:
        if data is None:
            # Slaves of every release know this answer by its first words.
            raise BadRequest(
                f"no message begins at offset {log_offset} of the commit log, "
                f"which goes from {self._lookup.log_start} to {self._lookup.committed_end}"
            )
        return data

    async def by_key(
        self,
        session: ClientSession,
        topic: str,
        key: str,
        times_ms: range,
        max_count: int | None,
        max_bytes: int,
        before: int | None,
    ) -> list[memoryview]:
        """The newest that have it. Without `max_count` it is a unique key, with its own limit."""
        session.require_topic(topic, SUB)
        config = self._config
        if not config.index_enabled:
            raise BadRequest("this broker keeps no keys (messageIndexEnable in broker.conf)")
        count = config.unique_query_count if max_count is None else max_count
        count = max(min(count, config.max_query_count), 1)
        async with session.channel.allowance.reading(max_bytes):
            found = await self._lookup.by_key(topic, key, times_ms, count, max_bytes, before)
        if found:
            return found
        raise Refusal(
            ResponseCode.QUERY_NOT_FOUND,
            f"topic {quoted(topic)} has no message with key {quoted(key)} in that span of time",
        )
