"""Counts that are cheap to add to, kept for the last minute, hour and day."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import islice
from operator import attrgetter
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

    def advance(self) -> Slot:
        """Cover SLOT_S more. Returns the slot to which the counts of that time are to be added."""
        if self._newest_s == self._span_s:
            self._slots.appendleft(defaultdict(Tally))
            self._newest_s = 0
        self._newest_s += SLOT_S
        return self._slots[0]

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


def _sum_of_many(tallies: Collection[Tally]) -> Tally:
    return Tally(*(sum(map(attrgetter(name), tallies)) for name in Tally.__struct_fields__))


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
        self._closing: Slot = defaultdict(Tally)
        self._ever = Tally()

    def close_slot(self) -> Iterator[None]:
        """Begin a new slot. The old one's keys go into the windows, one for each step taken."""
        self._closing, self.current = self.current, defaultdict(Tally)
        return self._empty_closing()

    def _empty_closing(self) -> Iterator[None]:
        slots, total = [window.advance() for window in self._windows.values()], Tally()
        while self._closing:
            key, tally = self._closing.popitem()
            for into in (total, self._ever, *[slot[key] for slot in slots]):
                into.add(tally)
            yield
        for slot in (*slots, self._totals.advance()):
            slot[None].add(total)

    def over(self, window_s: int, key: Hashable) -> tuple[Tally, int]:
        return self._windows[window_s].total(key)

    def knows(self, key: Hashable) -> bool:
        return key in self.current or key in self._closing or self.over(DAY_S, key)[0] != Tally()

    def per_second(self, key: Hashable) -> float:
        tally, covered_s = self.over(MINUTE_S, key)
        return tally.messages / covered_s

    def recently(self, seconds: int) -> tuple[Tally, int]:
        """Of all keys together, over up to ten minutes."""
        return self._totals.total(None, seconds // SLOT_S)

    @property
    def ever(self) -> Tally:
        return _sum_of_many([self._ever, *self._closing.values(), *self.current.values()])
