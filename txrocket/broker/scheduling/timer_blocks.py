"""Which timers are pending, at one bit each, and roughly where the next to fall due is.

Due times stay in the timer queue's entries. Here its offsets are grouped in blocks, of which
only the earliest due time is kept; finding the timer itself takes a look at that block's entries.
"""

import heapq
from collections.abc import Iterator
from typing import Final

BLOCK_SIZE: Final = 256


class TimerBlocks:
    def __init__(self, masks: dict[int, int], further: range = range(0)) -> None:
        """The offsets in `further` are pending too, at times that are not yet known."""
        for block in range(further.start // BLOCK_SIZE, -(-further.stop // BLOCK_SIZE)):
            base = block * BLOCK_SIZE
            low, high = max(further.start - base, 0), min(further.stop - base, BLOCK_SIZE)
            if low < high:
                masks[block] = masks.get(block, 0) | (1 << high) - (1 << low)
        self.masks = masks  # by block number; bit n stands for the block's nth offset
        # Never later than the truth. Zero makes a block be looked at straight away.
        self._earliest = dict.fromkeys(masks, 0)
        self._heap = sorted((0, block) for block in masks)  # with outdated pairs among them

    def __contains__(self, offset: int) -> bool:
        block, bit = divmod(offset, BLOCK_SIZE)
        return bool(self.masks.get(block, 0) >> bit & 1)

    def __len__(self) -> int:
        return sum(mask.bit_count() for mask in self.masks.values())

    def add(self, offset: int, due_ms: int) -> None:
        block, bit = divmod(offset, BLOCK_SIZE)
        self.masks[block] = self.masks.get(block, 0) | 1 << bit
        if due_ms < self._earliest.get(block, due_ms + 1):
            self.set_earliest(block, due_ms)

    def discard(self, offset: int) -> None:
        block, bit = divmod(offset, BLOCK_SIZE)
        if mask := self.masks.get(block, 0) & ~(1 << bit):
            self.masks[block] = mask
        else:
            self.masks.pop(block, None)
            self._earliest.pop(block, None)

    def set_earliest(self, block: int, due_ms: int | None) -> None:
        """None takes the block out of the running until it is given a time again."""
        if due_ms is None or block not in self.masks:
            self._earliest.pop(block, None)
            return
        self._earliest[block] = due_ms
        heapq.heappush(self._heap, (due_ms, block))
        if len(self._heap) > 2 * len(self._earliest) + BLOCK_SIZE:
            self._heap = sorted((due, block) for block, due in self._earliest.items())

    def earliest(self) -> tuple[int, int] | None:
        """A time, and the block in which a timer may fall due then."""
        while self._heap and self._earliest.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0] if self._heap else None

    def offsets(self, start: int = 0) -> Iterator[int]:
        """In order. Timers may come and go while this is being read."""
        for block in sorted(block for block in self.masks if block >= start // BLOCK_SIZE):
            offsets = range(max(block * BLOCK_SIZE, start), (block + 1) * BLOCK_SIZE)
            yield from (offset for offset in offsets if offset in self)
