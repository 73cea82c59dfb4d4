"""Committing a group's offsets, and telling a consumer where to start."""

from txrocket._errors import Refusal
from txrocket.access.accounts import SUB
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.config import MAX_QUEUES, BrokerConfig
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.term import CurrentTerm
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted


class GroupOffsets:
    def __init__(
        self,
        config: BrokerConfig,
        lookup: Lookup,
        members: Members,
        offsets: Offsets,
        term: CurrentTerm,
    ) -> None:
        self._config = config
        self._lookup = lookup
        self._members = members
        self._offsets = offsets
        self._term = term

    def commit(
        self,
        session: ClientSession,
        group: str,
        key: QueueKey,
        offset: int,
        known_at: int | None = None,
    ) -> None:
        """It is in force at once, and is saved within `flushConsumerOffsetInterval`.

        `known_at` is a log offset at which the consumer knows `offset` to have been good.
        """
        session.require_group(group)
        session.require_topic(key[0], SUB)
        if offset < 0 or not 0 <= key[1] < MAX_QUEUES:
            raise BadRequest(f"there is no offset {offset} of queue {key[1]}")
        if known_at is not None and self._lookup.was_deleted_after(key[0], known_at):
            remark = f"offset {offset} is of a topic {quoted(key[0])} that has been deleted since"
            raise Refusal(ResponseCode.PULL_OFFSET_MOVED, remark)
        self._term().commit_offset(group, key, offset)

    async def start_offset(
        self, session: ClientSession, group: str, key: QueueKey, stored_only: bool = False
    ) -> int:
        """Refused if the group is new to the queue, and may choose for itself where to start."""
        topic, queue_id = key
        session.require_group(group)
        session.require_topic(topic, SUB)
        await self._term().before_telling_offset(group, key)
        if (offset := self._offsets.of(group, topic).get(queue_id)) is not None:
            return offset
        queue = self._lookup.queue(topic, queue_id)
        if not stored_only and (queue is None or await self._must_be_read_whole(queue)):
            return queue.start if queue else 0
        raise Refusal(
            ResponseCode.QUERY_NOT_FOUND, f"group {quoted(group)} has no offset in this queue yet"
        )

    async def latest_start(self, key: QueueKey) -> int:
        """Where a new group starts that wants only what is sent from now on."""
        queue = self._lookup.queue(*key)
        if queue is None:
            return 0
        return queue.start if await self._must_be_read_whole(queue) else queue.visible_end

    async def _must_be_read_whole(self, queue: ConsumeQueue) -> bool:
        first = await self._lookup.entries(queue, queue.start, 1)
        if first and first[0][0] < self._offsets.lost_at:
            return True
        # Apache's test for a queue that may have been added while the group ran.
        horizon = self._lookup.committed_end - self._config.young_log_bytes
        return queue.start == 0 and (not first or first[0][0] >= horizon)

    async def clone(
        self, session: ClientSession, source: str, target: str, topic: str, with_given_up: bool
    ) -> None:
        """Give `target` the offsets of `source` in one topic or, if that is empty, in all."""
        session.require_admin()
        offsets, term = self._offsets, self._term()
        for name in [topic] if topic else offsets.topics_of(source):
            if with_given_up or not self._members.has_given_up(source, name):
                for queue_id, offset in list(offsets.of(source, name).items()):
                    term.commit_offset(target, (name, queue_id), offset)
        await offsets.file.save()
