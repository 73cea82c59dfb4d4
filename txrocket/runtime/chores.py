"""Long work that nobody waits for."""

from collections import deque
from collections.abc import Iterator

from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.timing import Alarm

# It does a step of its work each time that it is advanced, and yields what that cost.
Chore = Iterator[int]


class Chores:
    """Shares one allowance for each turn of the reactor among any number of chores.

    A chore begins at once if some of the allowance is left, so short work does not wait.
    """

    def __init__(self, clock: IReactorTime, cost_a_turn: int) -> None:
        self._cost_a_turn = cost_a_turn
        self._spent = 0
        self._waiting: deque[Chore] = deque()
        self._alarm = Alarm(clock, self._begin_turn)
        self._is_stopped = False

    def add(self, chore: Chore) -> None:
        if not self._is_stopped:
            self._advance(chore)

    def stop(self) -> None:
        """Drop what is left, and whatever comes later."""
        self._is_stopped = True
        self._alarm.clear()
        self._waiting.clear()

    def _begin_turn(self) -> None:
        self._spent = 0
        while self._waiting and self._spent < self._cost_a_turn:
            self._advance(self._waiting.popleft())

    def _advance(self, chore: Chore) -> None:
        self._alarm.set_by(0)
        while self._spent < self._cost_a_turn:
            if (cost := next(chore, None)) is None:
                return
            self._spent += cost
        self._waiting.append(chore)
