"""Counts that are cheap to add to, and their rates over the last minute."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket._timing import Repeater

_SLOT_S: Final = 10
_SLOTS: Final = 6


class Rates:
    def __init__(self, clock: IReactorTime) -> None:
        self.current: Counter[Hashable] = Counter()
        self._past: deque[Counter[Hashable]] = deque(maxlen=_SLOTS)
        self.sampler = Repeater(clock, _SLOT_S, self._close_slot)

    def _close_slot(self) -> None:
        self._past.append(self.current)
        self.current = Counter()

    def per_second(self, key: Hashable) -> float:
        return sum(slot[key] for slot in self._past) / (_SLOT_S * max(len(self._past), 1))
