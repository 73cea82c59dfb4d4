"""Long polling: pulls that found nothing wait here for their queue to grow."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.broker.clients.session import Channel
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire.codes import ResponseCode

MAX_HOLDS: Final = 100_000
WAKES_A_TURN: Final = 64


class Hold:
    """One pull's wait. It lasts through any number of messages that the pull does not want."""

    __slots__ = ("_has_grown", "_is_over", "_waiting", "channel", "key", "timeout_s")

    def __init__(self, channel: Channel, key: Hashable, timeout_s: float) -> None:
        self.channel = channel
        self.key = key
        self.timeout_s = timeout_s
        self._waiting: Deferred[bool] | None = None
        self._has_grown = self._is_over = False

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


_Round = Iterator[Callable[[], None]]


class Holds:
    """Wakes and ends holds a few to a turn of the reactor, however many are due at once.

    Each cause, such as one queue's growth, is a round. Rounds take turns, so a crowd on one queue
    does not delay the consumer of another.
    """

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        # Dicts serve as ordered sets, so that the longest waiter is woken first.
        self._by_queue: dict[Hashable, dict[Hold, None]] = {}
        self._by_channel: dict[Channel, set[Hold]] = {}
        # Those with one time-out end in the order in which they came, and so share an alarm.
        self._by_timeout: dict[float, tuple[OrderedDict[Hold, float], Alarm]] = {}
        self._rounds: OrderedDict[Hashable, _Round] = OrderedDict()
        self._grown_again: set[QueueKey] = set()
        self._wakes_left = WAKES_A_TURN
        self._next_turn = Alarm(clock, self._take_turn)
        self._is_waking = False
        self.count = 0

    def open(self, channel: Channel, key: Hashable, timeout_s: float) -> Hold:
        """The caller must `close` it, and also wake it unless `key` is a queue's."""
        if self.count >= MAX_HOLDS:
            raise Refusal(ResponseCode.SYSTEM_BUSY, f"{MAX_HOLDS} pulls are waiting already")
        hold = Hold(channel, key, timeout_s)
        self._by_queue.setdefault(key, {})[hold] = None
        self._by_channel.setdefault(channel, set()).add(hold)
        if timeout_s not in self._by_timeout:
            alarm = Alarm(self._clock, partial(self._time_is_up, timeout_s))
            alarm.set(timeout_s)
            self._by_timeout[timeout_s] = OrderedDict(), alarm
        self._by_timeout[timeout_s][0][hold] = self._clock.seconds() + timeout_s
        self.count += 1
        return hold

    def close(self, hold: Hold) -> None:
        self.count -= 1
        del self._by_queue[hold.key][hold]
        if not self._by_queue[hold.key]:
            del self._by_queue[hold.key]
        self._by_channel[hold.channel].remove(hold)
        if not self._by_channel[hold.channel]:
            del self._by_channel[hold.channel]
        if timed := self._by_timeout.get(hold.timeout_s):
            timed[0].pop(hold, None)
            if not timed[0]:
                self._by_timeout.pop(hold.timeout_s)[1].clear()

    def queues_grew(self, queues: Collection[ConsumeQueue]) -> None:
        if awaited := self._by_queue:
            for queue in queues:
                if queue.key in awaited:
                    self._queue_grew(queue)

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        if (key := queue.key) in self._rounds:
            self._grown_again.add(key)
        elif holds := self._by_queue.get(key):
            if len(holds) == 1 and self._wakes_left > 1:  # the usual case
                self._wakes_left -= 1
                next(iter(holds)).wake()
            else:
                self._begin(key, self._waking(key))

    def _waking(self, key: QueueKey) -> _Round:
        while True:
            self._grown_again.discard(key)
            for hold in list(self._by_queue.get(key, ())):
                yield hold.wake
            if key not in self._grown_again:
                return

    def _time_is_up(self, timeout_s: float) -> None:
        self._begin(object(), self._timing_out(timeout_s))

    def _timing_out(self, timeout_s: float) -> _Round:
        while (timed := self._by_timeout.get(timeout_s)) and timed[0]:
            deadlines, alarm = timed
            if (left_s := next(iter(deadlines.values())) - self._clock.seconds()) > 0:
                alarm.set(left_s)
                return
            yield deadlines.popitem(last=False)[0].end
        if timed:
            self._by_timeout.pop(timeout_s)[1].clear()

    def disconnected(self, channel: Channel) -> None:
        self.end(list(self._by_channel.get(channel, ())))

    def end(self, holds: list[Hold]) -> None:
        if holds:
            self._begin(object(), (hold.end for hold in holds))

    def _begin(self, cause: Hashable, wakes: _Round) -> None:
        self._rounds[cause] = wakes
        self._wake_some()

    def _take_turn(self) -> None:
        self._wakes_left = WAKES_A_TURN
        self._wake_some()

    def _wake_some(self) -> None:
        if self._is_waking:
            return
        self._is_waking = True
        try:
            while self._rounds and self._wakes_left:
                self._rounds.move_to_end(cause := next(iter(self._rounds)))
                if wake := next(self._rounds[cause], None):
                    self._wakes_left -= 1
                    wake()
                else:
                    del self._rounds[cause]
        finally:
            self._is_waking = False
            if not self._wakes_left:
                self._next_turn.set_by(0)
