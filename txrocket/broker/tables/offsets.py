"""How far each group has read each queue, and `consumerOffset.json`."""

from collections.abc import Iterator
from typing import Final

from twisted.logger import Logger

from txrocket.broker.config import BrokerConfig
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson
from txrocket.wire.bodies import ConsumerOffsets
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import LOST_TOPIC, check_group_name, check_topic_name

_log = Logger()

MAX_TOPIC_GROUP_PAIRS: Final = 200_000
# Not a group's: where the log ended when all offsets were found to be lost.
_LOSS_KEY: Final = f"{LOST_TOPIC}@offsets"
# Stands there while it is open whether a master will supply them: any message may have been read.
_UNKNOWN: Final = 2**63 - 1


class Offsets:
    """The table alone. What a client may commit to it is for the current term to say."""

    def __init__(self, machine: Machine, config: BrokerConfig, lookup: Lookup) -> None:
        self._lookup = lookup
        self.file = StateFile(machine, config.state_folder / "consumerOffset.json", self.encode)
        saved = self.file.load(ConsumerOffsets)
        if saved is None:
            saved = ConsumerOffsets({_LOSS_KEY: {0: _UNKNOWN}})
            self.file.note_change()
        self.lost_at: int  # any group may have been reading what lies below this log offset
        self._load(saved)

    @property
    def are_unknown(self) -> bool:
        """Whether there was no file, and nothing has been adopted or given up since."""
        return self.lost_at == _UNKNOWN

    def give_up_unknown(self) -> None:
        """Nobody will supply the old offsets, so keep new ones from here on."""
        if self.are_unknown:
            self.lost_at = self._lookup.committed_end
            self.file.note_change()

    def _load(self, saved: ConsumerOffsets) -> None:
        self._by_topic: dict[str, dict[str, dict[int, int]]] = {}  # then group, then queue id
        self.lost_at = saved.offset_table.pop(_LOSS_KEY, {}).get(0, 0)
        self._pair_count = len(saved.offset_table)
        for key, offsets in saved.offset_table.items():
            topic, _, group = key.partition("@")
            # Apache keeps the -1 that a client commits when it has no offset yet.
            known = {queue_id: offset for queue_id, offset in offsets.items() if offset >= 0}
            self._by_topic.setdefault(topic, {})[group] = known

    def adopt(self, masters: ConsumerOffsets) -> None:
        before = self._by_topic, self.lost_at
        self._load(masters)
        if (self._by_topic, self.lost_at) != before:
            self.file.note_change()

    def _all(self) -> Iterator[tuple[str, str, dict[int, int]]]:
        for topic, groups in self._by_topic.items():
            for group, offsets in groups.items():
                yield topic, group, offsets

    def encode(self) -> bytes:
        table = {f"{topic}@{group}": offsets for topic, group, offsets in self._all()}
        if self.lost_at:
            table[_LOSS_KEY] = {0: self.lost_at}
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

    def commit(self, group: str, key: QueueKey, offset: int) -> None:
        topic, queue_id = key
        offsets = self.of(group, topic)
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
        self.file.note_change()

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
        """Where the log has lost messages, an offset beyond the end would skip new ones."""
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

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        """How many of these messages some group that reads their topic has not got to."""
        unread = 0
        for (topic, queue_id), stretch in stretches.items():
            read_to = [
                offsets.get(queue_id, 0) for offsets in self._by_topic.get(topic, {}).values()
            ]
            unread += len(range(max(min(read_to, default=0), stretch.start), stretch.stop))
        return unread
