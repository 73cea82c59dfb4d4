"""How far the log is committed, and telling those who wait for more."""

from collections import deque
from collections.abc import Callable
from functools import partial

from txrocket.store.derived.queues import ConsumeQueue

Unsubscribe = Callable[[], None]


class CommitPoint:
    """The one owner of `committed_end`, and of each queue's `visible_end`, which follows it.

    Pulls, queries, schedulers and slaves see nothing beyond it, and no write is acknowledged
    before it is below it. It lies at the end of what is synced under SYNC_FLUSH, and of what is
    written under ASYNC_FLUSH. Only `Store.truncate` moves it back.
    """

    def __init__(self) -> None:
        self.committed_end = 0
        # For each write that is not yet committed: where the log and its queues then ended.
        self._pending: deque[tuple[int, dict[ConsumeQueue, int]]] = deque()
        self._log_observers: list[Callable[[], None]] = []
        self._queue_observers: list[Callable[[ConsumeQueue], None]] = []
        self._topic_observers: dict[str, Callable[[ConsumeQueue], None]] = {}

    def on_advance(self, observer: Callable[[], None]) -> Unsubscribe:
        """Have `observer` told when `committed_end` has moved on. It must not write."""
        self._log_observers.append(observer)
        return partial(self._log_observers.remove, observer)

    def on_growth(self, observer: Callable[[ConsumeQueue], None]) -> Unsubscribe:
        """Have `observer` told of each queue in which more can be read. It must not write."""
        self._queue_observers.append(observer)
        return partial(self._queue_observers.remove, observer)

    def on_growth_of(self, topic: str, observer: Callable[[ConsumeQueue], None]) -> Unsubscribe:
        """The same for the one observer of a topic, who then costs other topics no call."""
        self._topic_observers[topic] = observer
        return partial(self._topic_observers.__delitem__, topic)

    def begin_at(self, log_end: int) -> None:
        """For a log that has just been opened, and is committed to its end."""
        self.committed_end = log_end
        self._pending.clear()

    def note_written(self, log_end: int, ends: dict[ConsumeQueue, int]) -> None:
        """`ends` has the queues that grew, and is not the caller's any more."""
        self._pending.append((log_end, ends))

    def advance(self, durable_end: int) -> None:
        """Commit the writes that end there or before."""
        pending = self._pending
        if not pending or pending[0][0] > durable_end:
            return
        self.committed_end, ends = pending.popleft()
        while pending and pending[0][0] <= durable_end:
            self.committed_end, later_ends = pending.popleft()
            ends |= later_ends
        for queue, end in ends.items():
            queue.visible_end = end
        for log_observer in self._log_observers:  # first, as a sender may be waiting for a slave
            log_observer()
        for observer in self._queue_observers:
            for queue in ends:
                observer(queue)
        topic_observers = self._topic_observers
        for queue in ends:
            if queue.key[0] in topic_observers:
                topic_observers[queue.key[0]](queue)
