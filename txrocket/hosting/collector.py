"""Decides when to look through every object for cyclic garbage.

CPython does so whenever the heap has grown by a quarter. That is in the middle of a burst, when it
takes longest and finds nothing. Young objects are still collected as usual.
"""

import gc
import sys
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.platforms import SYSTEM
from txrocket.runtime.timing import Repeater

CHECK_S: Final = 1
# A block is about one object. Looking through this many takes some 10 ms.
CHEAP_BLOCKS: Final = 150_000
CHEAP_INTERVAL_S: Final = 30
# A burst is usually over by then, and its objects have gone without a collection.
PATIENCE_S: Final = 120
# About 500 MiB of growth, which is not waited out.
URGENT_BLOCKS: Final = 6_000_000
_NEVER: Final = 2**31 - 1


class Heap:
    """The interpreter's own. Creating one turns CPython's full collections off for good."""

    def __init__(self) -> None:
        young, middle, _ = gc.get_threshold()
        gc.set_threshold(young, middle, _NEVER)
        self._frozen_blocks = sys.getallocatedblocks()

    def blocks(self) -> int:
        """Beyond those that the imports took."""
        return max(sys.getallocatedblocks() - self._frozen_blocks, 0)

    def peak_size(self) -> int:
        """Of the whole process, in the system's unit."""
        return SYSTEM.peak_size()

    def collect(self) -> None:
        gc.collect()


class Collector:
    """Collects a small heap often, and a large one only when it has doubled and stays so."""

    def __init__(self, clock: IReactorTime, heap: Heap) -> None:
        self._clock = clock
        self._heap = heap
        self.checker = Repeater(clock, CHECK_S, self._check)
        self._note_clean()

    def _note_clean(self) -> None:
        self._collected_s = self._undoubled_s = self._clock.seconds()
        self._fewest_blocks = self._most_blocks = self._heap.blocks()
        self._clean_peak_size = self._heap.peak_size()

    def _check(self) -> None:
        now_s, blocks = self._clock.seconds(), self._heap.blocks()
        self._fewest_blocks = min(self._fewest_blocks, blocks)
        self._most_blocks = max(self._most_blocks, blocks)
        growth = blocks - self._fewest_blocks
        # The size counts too, as a few blocks of garbage can hold large buffers.
        if growth < self._fewest_blocks and self._heap.peak_size() < 2 * self._clean_peak_size:
            self._undoubled_s = now_s
        if blocks <= CHEAP_BLOCKS:
            is_due = growth >= CHEAP_BLOCKS // 3 or now_s - self._collected_s >= CHEAP_INTERVAL_S
            # After a burst the free lists, which a collection empties, pin most of its memory.
            is_due |= self._most_blocks > 2 * CHEAP_BLOCKS
        else:
            is_urgent = growth >= max(URGENT_BLOCKS, self._fewest_blocks)
            is_due = is_urgent or now_s - self._undoubled_s >= PATIENCE_S
        if is_due:
            self._heap.collect()
            self._note_clean()
