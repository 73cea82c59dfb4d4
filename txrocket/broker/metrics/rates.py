"""Counts that are cheap to add to, kept for the last minute, hour and day."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Final

import msgspec

SLOT_S: Final = 10
MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400


class Tally(msgspec.Struct, gc=False):
    messages: int = 0
    size: int = 0
    times: int = 0

    def add(self, other: "Tally") -> None:
        self.messages += other.messages
        self.size += other.size
        self.times += other.times


Slot = defaultdict[Hashable, Tally]


class _Window:
    """The newest slots, each of which gathers `span_s`."""

    def __init__(self, span_s: int, count: int) -> None:
        self._span_s = span_s
        self._slots: deque[Slot] = deque(maxlen=count)
        self._newest_s = span_s

    def add(self, closed: Slot) -> None:
        if self._newest_s == self._span_s:
            self._slots.appendleft(defaultdict(Tally))
            self._newest_s = 0
        self._newest_s += SLOT_S
        for key, tally in closed.items():
            self._slots[0][key].add(tally)

    def total(self, key: Hashable, slot_count: int | None = None) -> tuple[Tally, int]:
        """With the seconds that it covers."""
        slots = list(islice(self._slots, slot_count))
        covered_s = max(len(slots) - 1, 0) * self._span_s + self._newest_s
        return sum_of(slot[key] for slot in slots if key in slot), covered_s


def sum_of(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total


class Rates:
    """Figures are of whole slots, so they trail by up to one. The key None has the totals."""

    def __init__(self) -> None:
        self.current: Slot = defaultdict(Tally)
        self._windows = {
            MINUTE_S: _Window(SLOT_S, 6),
            HOUR_S: _Window(600, 6),
            DAY_S: _Window(HOUR_S, 24),
        }
        self._totals = _Window(SLOT_S, 60)
        self._ever = Tally()

    def close_slot(self) -> None:
        closed, self.current = self.current, defaultdict(Tally)
        total = closed[None] = sum_of(closed.values())
        for window in self._windows.values():
            window.add(closed)
        self._ever.add(total)
        self._totals.add(defaultdict(Tally, {None: total}))

    def over(self, window_s: int, key: Hashable) -> tuple[Tally, int]:
        return self._windows[window_s].total(key)

    def knows(self, key: Hashable) -> bool:
        return key in self.current or self.over(DAY_S, key)[0] != Tally()

    def per_second(self, key: Hashable) -> float:
        tally, covered_s = self.over(MINUTE_S, key)
        return tally.messages / covered_s

    def recently(self, seconds: int) -> tuple[Tally, int]:
        """Of all keys together, over up to ten minutes."""
        return self._totals.total(None, seconds // SLOT_S)

    @property
    def ever(self) -> Tally:
        return sum_of([self._ever, *self.current.values()])
