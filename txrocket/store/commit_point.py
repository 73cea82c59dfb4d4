"""How far the log is committed, and telling those who wait for more."""

from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from typing import Final

from txrocket.store.derived.queues import ConsumeQueue

Unsubscribe = Callable[[], None]

NO_LIMIT: Final = 2**63


class CommitPoint:
    """The one owner of `committed_end`, and of each queue's `visible_end`, which follows it.

    Pulls, queries and schedulers see nothing beyond it, and no write is acknowledged before it is
    below it. It follows `durable_end`: what is synced under SYNC_FLUSH, and what is written under
    ASYNC_FLUSH. In an elected replica set it also stops at `agreed_end`, which the members that
    are in sync all hold. Only `Store.truncate` and a start move it back.
    """

    def __init__(self) -> None:
        self.committed_end = self.durable_end = 0
        self.agreed_end = NO_LIMIT
        # For each write that is not yet committed: where the log and its queues then ended.
        self._pending: deque[tuple[int, dict[ConsumeQueue, int]]] = deque()
        self._write_observers: list[Callable[[], None]] = []
        self._durable_observers: list[Callable[[], None]] = []
        self._log_observers: list[Callable[[], None]] = []
        self._queue_observers: list[Callable[[Collection[ConsumeQueue]], None]] = []
        self._topic_observers: dict[str, Callable[[ConsumeQueue], None]] = {}

    def on_write(self, observer: Callable[[], None]) -> Unsubscribe:
        """Have `observer` told when the log has grown. Like all of these, it must not write."""
        self._write_observers.append(observer)
        return partial(self._write_observers.remove, observer)

    def on_durable(self, observer: Callable[[], None]) -> Unsubscribe:
        """Have `observer` told when `durable_end` has moved on."""
        self._durable_observers.append(observer)
        return partial(self._durable_observers.remove, observer)

    def on_advance(self, observer: Callable[[], None]) -> Unsubscribe:
        """Have `observer` told when `committed_end` has moved on."""
        self._log_observers.append(observer)
        return partial(self._log_observers.remove, observer)

    def on_growth(self, observer: Callable[[Collection[ConsumeQueue]], None]) -> Unsubscribe:
        """Have `observer` told of the queues in which more can be read."""
        self._queue_observers.append(observer)
        return partial(self._queue_observers.remove, observer)

    def on_growth_of(self, topic: str, observer: Callable[[ConsumeQueue], None]) -> Unsubscribe:
        """The same for the one observer of a topic, who then costs other topics no call."""
        self._topic_observers[topic] = observer
        return partial(self._topic_observers.__delitem__, topic)

    def begin_at(self, log_end: int) -> None:
        """For a log that has just been opened, and is committed to its end."""
        self.committed_end = self.durable_end = log_end
        self._pending.clear()

    def hold_back(self, committed_end: int, visible_ends: dict[ConsumeQueue, int]) -> None:
        """Right after `begin_at`: the rest of the log, and of these queues, awaits agreement."""
        if committed_end < self.committed_end:
            self._pending.append((self.committed_end, {queue: queue.end for queue in visible_ends}))
            self.committed_end = committed_end
            for queue, end in visible_ends.items():
                queue.visible_end = end
        self.agreed_end = self.committed_end

    def note_written(self, log_end: int, ends: dict[ConsumeQueue, int]) -> None:
        """`ends` has the queues that grew, and is not the caller's any more."""
        self._pending.append((log_end, ends))
        for observer in self._write_observers:
            observer()

    def note_durable(self, log_end: int) -> None:
        if log_end > self.durable_end:
            self.durable_end = log_end
            for observer in self._durable_observers:
                observer()
            self._advance()

    def agree(self, log_end: int) -> None:
        """Commit no further than there. One that is too low takes nothing back."""
        self.agreed_end = log_end
        self._advance()

    def _advance(self) -> None:
        pending = self._pending
        limit = self.durable_end if self.durable_end < self.agreed_end else self.agreed_end
        if not pending or pending[0][0] > limit:
            return
        self.committed_end, ends = pending.popleft()
        while pending and pending[0][0] <= limit:
            self.committed_end, later_ends = pending.popleft()
            ends |= later_ends
        topic_observers, watched = self._topic_observers, []
        for queue, end in ends.items():
            queue.visible_end = end
            if queue.key[0] in topic_observers:
                watched.append(queue)
        for log_observer in self._log_observers[:]:  # first, as a sender may be waiting
            log_observer()
        for observer in self._queue_observers:
            observer(ends)
        for queue in watched:
            if topic_observer := topic_observers.get(queue.key[0]):
                topic_observer(queue)
