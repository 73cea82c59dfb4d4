"""One budget for the memory that a process spends on its clients, whatever their protocol."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.pace import BYTES_A_TURN, Pace
from txrocket.runtime.timing import Alarm

# How long a peer may hold memory without progress while others wait for it.
PATIENCE_S: Final = 2
# Up to this size a need goes ahead of larger ones, and may use the last of the budget.
SMALL_BYTES: Final = 64 * 1024

_GRANTS_A_TURN: Final = 64
_BURST_BYTES: Final = 32 * 1024 * 1024
_QUIET_S: Final = 1

_Line = OrderedDict[Deferred[bool], int]


class Budget:
    """Memory is asked for before it is spent, and whoever cannot have it waits in turn.

    - Ask `fits`, or else `wait`; then `charge` at once, and give it back with a negative charge.
    - Large needs leave the last eighth alone, so small ones go on beside any number of them.
    - Those who hold some and wait for the rest could fill it between them. So when nothing else
      can be done, they are served from half of that eighth.
    - Nobody is closed unless someone waits, and then only a peer that `watch` finds stuck.

    `after_burst` is called when much has been in use and it is quiet again.
    """

    def __init__(
        self,
        clock: IReactorTime,
        limit: int = sys.maxsize,
        after_burst: Callable[[], object] = lambda: None,
    ) -> None:
        self._clock = clock
        self.pace = Pace(clock)
        self._limit = limit
        self._large_limit = limit - limit // 8
        self._finishing_limit = limit - limit // 16
        self.used = self.most_used = 0
        self._small: _Line = OrderedDict()
        self._large: _Line = OrderedDict()
        self._unfinished: _Line = OrderedDict()  # those of the two lines who hold some
        self._shared: dict[int, int] = {}  # how many hold each object, by its id
        self._watched: OrderedDict[Hashable, tuple[float, Callable[[], object]]] = OrderedDict()
        self._moved_s = 0.0
        self._turn = Alarm(clock, self._grant_some)
        self._after_burst = after_burst
        self._burst_bytes = min(_BURST_BYTES, limit // 2)
        self._quiet = Alarm(clock, self._end_burst)
        self._is_in_burst = False

    @property
    def waiting(self) -> int:
        return len(self._small) + len(self._large)

    @property
    def is_roomy(self) -> bool:
        """Whether there is memory to spare for what only makes things faster."""
        return self.used < self._limit // 2

    @property
    def is_tight(self) -> bool:
        """Whether to stop taking on what cannot wait for its memory, such as more requests."""
        return self.used >= self._limit - self._limit // 4

    def fits(self, size: int) -> bool:
        """Whether that much may be charged now, ahead of nobody."""
        if size <= SMALL_BYTES:
            return not self._small and self.used + size <= self._limit
        return not self._large and self.used + size <= self._large_limit

    def charge(self, size: int) -> None:
        self.used += size
        if size < 0:
            if self._large or self._small:
                self._turn.set_by(0)
            if self._is_in_burst and self.used < self._burst_bytes // 2:
                self._quiet.set_by(_QUIET_S)
        elif self.used > self.most_used or self.used > self._burst_bytes:
            self.most_used = max(self.most_used, self.used)
            self._is_in_burst |= self.used > self._burst_bytes

    def _end_burst(self) -> None:
        if self.used < self._burst_bytes // 2:
            self._is_in_burst = False
            self._after_burst()

    def hold(self, data: bytes) -> None:
        """Charge for an object once, however many hold it, until the last calls `let_go`."""
        holders = self._shared[id(data)] = self._shared.get(id(data), 0) + 1
        if holders == 1:
            self.charge(len(data))

    def let_go(self, data: bytes) -> None:
        if holders := self._shared.pop(id(data)) - 1:
            self._shared[id(data)] = holders
        else:
            self.charge(-len(data))

    def wait(self, size: int, holds_some: bool = False) -> Deferred[bool]:
        """Fire in a later turn, when `size` may be charged: with True if that is as a last resort.

        Cancelling leaves the line.
        """
        turn: Deferred[bool] = Deferred(self._leave)
        if not self.waiting:
            self._moved_s = self._clock.seconds()
        (self._small if size <= SMALL_BYTES else self._large)[turn] = size
        if holds_some:
            self._unfinished[turn] = size
        self._turn.set_by(0)
        return turn

    def _leave(self, turn: Deferred[bool]) -> None:
        for line in (self._small, self._large, self._unfinished):
            line.pop(turn, None)
        if self.waiting:
            self._turn.set_by(0)
        else:
            self._turn.clear()

    def watch(self, holder: Hashable, close: Callable[[], object]) -> None:
        """From now it holds memory until its peer acts. Calling this again says that it has.

        `close` must give the memory back before it returns.
        """
        self._watched.pop(holder, None)
        self._watched[holder] = self._clock.seconds(), close

    def unwatch(self, holder: Hashable) -> None:
        self._watched.pop(holder, None)

    def _grant_some(self) -> None:
        granted_bytes = 0
        for _ in range(_GRANTS_A_TURN):
            if not self.waiting or granted_bytes >= BYTES_A_TURN:
                break
            if (size := self._grant_next()) is None:
                self._turn.set_by(self._next_look_s() - self._clock.seconds())
                return
            granted_bytes += size
        if self.waiting:
            self._turn.set_by(0)

    def _grant_next(self) -> int | None:
        """Take one step for those who wait, and return the bytes given, or None if none can be."""
        now_s = self._clock.seconds()
        for line, limit in ((self._small, self._limit), (self._large, self._large_limit)):
            if line and self.used + _first_need(line) <= limit:
                return self._grant(line)
        if self._watched and self._stuck_at_s() <= now_s:
            self._watched.popitem(last=False)[1][1]()
            return 0
        if self._unfinished and self.used + _first_need(self._unfinished) <= self._finishing_limit:
            return self._grant(self._unfinished)
        # With nobody to close and nothing coming back, the limit must not stop all for good.
        if not self._watched and now_s >= self._moved_s + PATIENCE_S:
            return self._grant(self._unfinished or self._small or self._large)
        return None

    def _stuck_at_s(self) -> float:
        return next(iter(self._watched.values()))[0] + PATIENCE_S

    def _next_look_s(self) -> float:
        return self._stuck_at_s() if self._watched else self._moved_s + PATIENCE_S

    def _grant(self, line: _Line) -> int:
        turn, size = next(iter(line.items()))
        self._leave(turn)
        self._moved_s = self._clock.seconds()
        turn.callback(line is self._unfinished)
        return size


def _first_need(line: _Line) -> int:
    return next(iter(line.values()))
