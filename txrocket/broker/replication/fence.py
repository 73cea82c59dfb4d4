"""Keeps consumers from skipping messages after a promotion."""

from txrocket.broker.replication.role_file import QueueEnds
from txrocket.broker.tables.offsets import Offsets
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire.names import TOOLS_GROUP


class Fence:
    """Where each queue ended at a promotion.

    A consumer may have read further on the dead master, and new messages reuse those offsets. So a
    group is kept at or before the fence until it has taken its place from this broker.
    """

    def __init__(self, lookup: Lookup, offsets: Offsets, saved: QueueEnds | None = None) -> None:
        """With `saved`, it takes up the fence of an earlier start, which is open."""
        self._offsets = offsets
        self._passed: set[tuple[str, QueueKey]] = set()
        self._is_open = saved is not None
        self.ends: QueueEnds = {}
        for queue in lookup.queues():
            topic, queue_id = queue.key
            end = queue.end if saved is None else saved.get(topic, {}).get(queue_id, 0)
            self.ends.setdefault(topic, {})[queue_id] = min(end, queue.end)

    def open(self) -> None:
        """From now on messages are stored beyond it."""
        self._is_open = True

    def limit(self, group: str, key: QueueKey) -> int | None:
        """The furthest that the group can be, or None if it may be anywhere."""
        topic, queue_id = key
        end = self.ends.get(topic, {}).get(queue_id, 0)
        # Only a group that has passed can commit beyond the fence, so that outlives a restart.
        has_passed = (group, key) in self._passed or self._stored(group, key, 0) > end
        return None if self._is_open and (has_passed or group == TOOLS_GROUP) else end

    def let_pass(self, group: str, key: QueueKey) -> None:
        self._passed.add((group, key))

    def correction(self, group: str, key: QueueKey, offset: int) -> int | None:
        """Where to send a pull whose offset is that of a message lost with the former master."""
        if (limit := self.limit(group, key)) is None:
            return None
        if offset <= limit:
            self.let_pass(group, key)
            return None
        # Java drops what it has pulled but not handled, so the fence itself would skip that.
        return self._stored(group, key, limit)

    def _stored(self, group: str, key: QueueKey, default: int) -> int:
        return self._offsets.of(group, key[0]).get(key[1], default)
