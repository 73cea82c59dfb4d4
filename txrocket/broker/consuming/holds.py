"""Long polling: pulls that found nothing wait here for their queue to grow."""

from typing import Final

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.broker.clients.session import Channel
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire.codes import ResponseCode

MAX_HOLDS: Final = 100_000


class Hold:
    """One pull's wait. It lasts through any number of messages that the pull does not want."""

    __slots__ = ("_has_grown", "_is_over", "_waiting", "alarm", "channel", "key")

    def __init__(
        self, clock: IReactorTime, channel: Channel, key: QueueKey, timeout_s: float
    ) -> None:
        self.channel = channel
        self.key = key
        self._waiting: Deferred[bool] | None = None
        self._has_grown = self._is_over = False
        self.alarm = Alarm(clock, self.end)
        self.alarm.set(timeout_s)

    def growth(self) -> Deferred[bool]:
        """Fire True when the queue has grown since last asked, or False when the hold is over."""
        if self._has_grown or self._is_over:
            self._has_grown = False
            return succeed(not self._is_over)
        self._waiting = Deferred()
        return self._waiting

    def wake(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting is None:
            self._has_grown = True
        else:
            waiting.callback(not self._is_over)

    def end(self) -> None:
        self._is_over = True
        self.wake()


class Holds:
    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        # Dicts serve as ordered sets, so that the longest waiter is woken first.
        self._by_queue: dict[QueueKey, dict[Hold, None]] = {}
        self._by_channel: dict[Channel, set[Hold]] = {}
        self.count = 0

    def open(self, channel: Channel, key: QueueKey, timeout_s: float) -> Hold:
        """The caller must `close` it."""
        if self.count >= MAX_HOLDS:
            raise Refusal(ResponseCode.SYSTEM_BUSY, f"{MAX_HOLDS} pulls are waiting already")
        hold = Hold(self._clock, channel, key, timeout_s)
        self._by_queue.setdefault(key, {})[hold] = None
        self._by_channel.setdefault(channel, set()).add(hold)
        self.count += 1
        return hold

    def close(self, hold: Hold) -> None:
        hold.alarm.clear()
        self.count -= 1
        del self._by_queue[hold.key][hold]
        if not self._by_queue[hold.key]:
            del self._by_queue[hold.key]
        self._by_channel[hold.channel].remove(hold)
        if not self._by_channel[hold.channel]:
            del self._by_channel[hold.channel]

    def queue_grew(self, queue: ConsumeQueue) -> None:
        if holds := self._by_queue.get(queue.key):
            for hold in list(holds):
                hold.wake()

    def disconnected(self, channel: Channel) -> None:
        for hold in list(self._by_channel.get(channel, ())):
            hold.end()
