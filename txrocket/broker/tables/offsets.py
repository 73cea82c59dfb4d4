"""How far each group has read each queue, and `consumerOffset.json`."""

from collections.abc import Iterator
from typing import Final

from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.broker.config import MAX_QUEUES, BrokerConfig
from txrocket.broker.replication.fence import Fence
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ConsumerOffsets
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.names import LOST_TOPIC, check_group_name, check_topic_name

_log = Logger()

MAX_TOPIC_GROUP_PAIRS: Final = 200_000
# Not a group's: where the log ended when all offsets were found to be lost.
_LOSS_KEY: Final = f"{LOST_TOPIC}@offsets"
# Stands there on a new slave until it has its master's offsets: any message may have been read.
_UNCOPIED: Final = 2**63 - 1
# Longer than clients wait, so they ask again. An error would tell Java that the group is new.
_COPY_PATIENCE_S: Final = 60


class Offsets:
    def __init__(self, machine: Machine, config: BrokerConfig, lookup: Lookup) -> None:
        self._clock = machine.clock
        self._config = config
        self._lookup = lookup
        self.file = StateFile(machine, config.state_folder / "consumerOffset.json", self._encode)
        saved = self.file.load(ConsumerOffsets)
        if saved is None:
            saved = ConsumerOffsets({_LOSS_KEY: {0: _UNCOPIED}})
            self.file.note_change()
        self._lost_at: int  # any group may have been reading what lies below this log offset
        self._load(saved)
        if self._lost_at == _UNCOPIED and not config.is_slave:
            self._lost_at = lookup.log_end
            self.file.note_change()
        self._awaiting_copy = Waiters()
        # On a slave: the group, topic and queue of each offset that its master may not know.
        self.committed_here: set[tuple[str, str, int]] | None = None
        self.fence: Fence | None = None  # for a while after a promotion

    def _load(self, saved: ConsumerOffsets) -> None:
        self._by_topic: dict[str, dict[str, dict[int, int]]] = {}  # then group, then queue id
        self._lost_at = saved.offset_table.pop(_LOSS_KEY, {}).get(0, 0)
        self._pair_count = len(saved.offset_table)
        for key, offsets in saved.offset_table.items():
            topic, _, group = key.partition("@")
            # Apache keeps the -1 that a client commits when it has no offset yet.
            known = {queue_id: offset for queue_id, offset in offsets.items() if offset >= 0}
            self._by_topic.setdefault(topic, {})[group] = known

    def adopt(self, masters: ConsumerOffsets) -> None:
        before, newer = (self._by_topic, self._lost_at), list(self.committed_here or ())
        offsets = [self.of(group, topic).get(queue_id, -1) for group, topic, queue_id in newer]
        was_uncopied = self._lost_at == _UNCOPIED
        self._load(masters)
        for place, offset in zip(newer, offsets, strict=True):
            self.commit(*place, offset)
        if (self._by_topic, self._lost_at) != before:
            self.file.note_change()
        if was_uncopied:  # or a promotion in the next seconds would have every group start over
            self.file.save_quietly()
        self._awaiting_copy.wake_all()

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.QueryOffset, self._query)
        handlers.add(requests.CommitOffset, self._commit)
        handlers.add(requests.GetAllOffsets, self._show_all)

    def _show_all(self, *_: object) -> Command:
        return response(self._encode(), logEnd=self._lookup.written_end)

    def _all(self) -> Iterator[tuple[str, str, dict[int, int]]]:
        for topic, groups in self._by_topic.items():
            for group, offsets in groups.items():
                yield topic, group, offsets

    def _encode(self) -> bytes:
        table = {f"{topic}@{group}": offsets for topic, group, offsets in self._all()}
        if self._lost_at:
            table[_LOSS_KEY] = {0: self._lost_at}
        return fastjson.encode_bare(ConsumerOffsets(table))

    def of(self, group: str, topic: str) -> dict[int, int]:
        """The next offset to read, for each queue that has one."""
        return self._by_topic.get(topic, {}).get(group, {})

    def groups_of(self, topic: str) -> list[str]:
        return list(self._by_topic.get(topic, ()))

    def topics_by_group(self) -> dict[str, list[str]]:
        topics: dict[str, list[str]] = {}
        for topic, group, _ in self._all():
            topics.setdefault(group, []).append(topic)
        return topics

    def topics_of(self, group: str) -> list[str]:
        return [topic for topic, groups in self._by_topic.items() if group in groups]

    def commit(self, group: str, topic: str, queue_id: int, offset: int) -> None:
        offsets = self.of(group, topic)
        # What lies beyond a slave's end may be lost with its master, and its offsets reused.
        if self.committed_here is not None:
            offset = min(offset, self._lookup.offsets(topic, queue_id).stop)
        if self.fence and (limit := self.fence.limit(group, (topic, queue_id))) is not None:
            offset = min(offset, limit)
        if offset < 0 or offsets.get(queue_id) == offset:
            return
        if not offsets:
            check_topic_name(topic)
            check_group_name(group)
            if self._pair_count >= MAX_TOPIC_GROUP_PAIRS:
                raise BadRequest(f"offsets are kept for {MAX_TOPIC_GROUP_PAIRS} subscriptions only")
            self._by_topic.setdefault(topic, {})[group] = offsets
            self._pair_count += 1
        offsets[queue_id] = offset
        if self.committed_here is not None:
            self.committed_here.add((group, topic, queue_id))
        self.file.note_change()

    def correction(self, group: str, topic: str, queue_id: int, offset: int) -> int | None:
        """Where to send a pull whose offset is that of a message lost with the former master."""
        if self.fence is None or (limit := self.fence.limit(group, (topic, queue_id))) is None:
            return None
        if offset <= limit:
            self.fence.let_pass(group, (topic, queue_id))
            return None
        # Java drops what it has pulled but not handled, so the fence itself would skip that.
        return self.of(group, topic).get(queue_id, limit)

    def topic_changed(self, topic: str, is_new: bool) -> None:
        """Consumers go on committing to a deleted topic, which must not count for its successor."""
        if is_new:
            self.forget_topic(topic)

    def forget_topic(self, topic: str) -> None:
        if groups := self._by_topic.pop(topic, None):
            self._pair_count -= len(groups)
            self.file.note_change()

    def forget_group(self, group: str) -> None:
        for topic in self.topics_of(group):
            del self._by_topic[topic][group]
            self._pair_count -= 1
            self.file.note_change()

    def pull_back(self) -> None:
        """After a crash that cost messages, an offset beyond the end would skip new ones."""
        for topic, group, offsets in self._all():
            for queue_id, offset in offsets.items():
                if offset > (end := self._lookup.offsets(topic, queue_id).stop):
                    _log.warn(
                        "Group {group} had read to {offset} of {topic} queue {queue_id}, "
                        "which now ends at {end}; it goes on from there",
                        group=quoted(group),
                        offset=offset,
                        topic=quoted(topic),
                        queue_id=queue_id,
                        end=end,
                    )
                    offsets[queue_id] = end
                    self.file.note_change()
        if not self.file.is_saved:  # before new messages make the old offsets look right
            self.file.save_now()

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        """How many of these messages some group that reads their topic has not got to."""
        unread = 0
        for (topic, queue_id), stretch in stretches.items():
            read_to = [
                offsets.get(queue_id, 0) for offsets in self._by_topic.get(topic, {}).values()
            ]
            unread += len(range(max(min(read_to, default=0), stretch.start), stretch.stop))
        return unread

    def _commit(self, request: requests.CommitOffset, _: Call) -> Command:
        if request.commit_offset < 0 or not 0 <= request.queue_id < MAX_QUEUES:
            raise BadRequest(
                f"there is no offset {request.commit_offset} of queue {request.queue_id}"
            )
        if self._lost_at == _UNCOPIED:
            raise StoreUnavailable("this slave has not yet copied its master's offsets")
        self.commit(request.consumer_group, request.topic, request.queue_id, request.commit_offset)
        return response()

    async def _query(self, request: requests.QueryOffset, _: Call) -> Command:
        if self._lost_at == _UNCOPIED:
            await within(self._clock, _COPY_PATIENCE_S, self._awaiting_copy.wait())
        if self.fence and self._lookup.queue(request.topic, request.queue_id):
            self.fence.let_pass(request.consumer_group, (request.topic, request.queue_id))
        offset = self.of(request.consumer_group, request.topic).get(request.queue_id)
        if offset is not None:
            return response(offset=offset)
        queue = self._lookup.queue(request.topic, request.queue_id)
        if queue is None or await self._must_be_read_whole(queue):
            return response(offset=queue.start if queue else 0)
        raise Refusal(
            ResponseCode.QUERY_NOT_FOUND,
            f"group {quoted(request.consumer_group)} has no offset in this queue yet",
        )

    async def _must_be_read_whole(self, queue: ConsumeQueue) -> bool:
        """Else a group without an offset starts where it likes, usually at the end."""
        first = await self._lookup.entries(queue, queue.start, 1)
        if first and first[0][0] < self._lost_at:
            return True
        # Apache's test for a queue that may have been added while the group ran.
        horizon = self._lookup.log_end - self._config.young_log_bytes
        return queue.start == 0 and (not first or first[0][0] >= horizon)
