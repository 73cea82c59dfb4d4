"""How much of large messages all connections together may move in one turn of the reactor."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.timing import Alarm

BYTES_A_TURN: Final = 2 * 1024 * 1024


class Pace:
    """Whoever begins within a turn's bytes may go beyond them, so nothing is too large to move."""

    def __init__(self, clock: IReactorTime) -> None:
        self._spent = 0
        self._line: OrderedDict[Callable[[], None], int] = OrderedDict()
        self._next_turn = Alarm(clock, self._take_turn)

    def try_spend(self, size: int) -> bool:
        if self._line or self._spent >= BYTES_A_TURN:
            return False
        self._spent += size
        self._next_turn.set_by(0)
        return True

    def line_up(self, action: Callable[[], None], size: int) -> None:
        """Call it in a later turn. One that is in line already keeps its place."""
        self._line[action] = size
        self._next_turn.set_by(0)

    def leave(self, action: Callable[[], None]) -> None:
        self._line.pop(action, None)

    def _take_turn(self) -> None:
        self._spent = 0
        for _ in range(len(self._line)):
            if not self._line or self._spent >= BYTES_A_TURN:
                break
            action, size = self._line.popitem(last=False)
            self._spent += size
            self._next_turn.set_by(0)
            action()
