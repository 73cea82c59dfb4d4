"""A line of Deferreds that wait for something to change."""

from collections import deque
from collections.abc import Callable

from twisted.internet.defer import Deferred


class Waiters:
    """Those who wait for a change, in the order in which they came."""

    def __init__(self) -> None:
        self._waiting: deque[Deferred[None]] = deque()
        self._is_waking = False

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def wait(self) -> Deferred[None]:
        self._waiting.append(waiting := Deferred[None](self._waiting.remove))
        return waiting

    def wake_all(self) -> None:
        for waiting in list(self._waiting):
            if not waiting.called:
                self._waiting.remove(waiting)
                waiting.callback(None)

    def wake_while(self, may_go: Callable[[], object]) -> None:
        """In a loop rather than by recursion, however many finish without waiting again."""
        if self._is_waking:
            return
        self._is_waking = True
        try:
            while self._waiting and may_go():
                self._waiting.popleft().callback(None)
        finally:
            self._is_waking = False
