"""Where each queue ended at a promotion. A consumer's offset beyond that is the dead master's."""

from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire.names import TOOLS_GROUP


class Fence:
    def __init__(self, lookup: Lookup) -> None:
        self._ends = {queue.key: queue.end for queue in lookup.queues()}
        self._passed: set[tuple[str, QueueKey]] = set()
        self.is_open = False  # whether messages are being stored beyond it

    def limit(self, group: str, key: QueueKey) -> int | None:
        """The furthest that the group can be, or None if it may be anywhere."""
        if self.is_open and (group == TOOLS_GROUP or (group, key) in self._passed):
            return None
        return self._ends.get(key, 0)

    def let_pass(self, group: str, key: QueueKey) -> None:
        """The group has taken its place from this broker, or is seen to be short of the fence."""
        self._passed.add((group, key))
