"""Which timers are pending, at one bit each, and roughly where the next to fall due is.

Due times stay in the timer queue's entries. Here its offsets are grouped in blocks, of which
only the earliest due time is kept; finding the timer itself takes a look at that block's entries.
A look at a block that is due lines up its next timers, so that it serves many of them even when
the blocks take turns.
"""

import heapq
from array import array
from collections.abc import Iterator
from typing import Final

BLOCK_SIZE: Final = 256
LINE_LENGTH: Final = 64

# An item of a line is a due time, followed by a place in the block or by `_LOOK_AGAIN`.
_PLACE_BITS: Final = 9
_PLACE_MASK: Final = (1 << _PLACE_BITS) - 1
_LOOK_AGAIN: Final = BLOCK_SIZE
_LATEST_MS: Final = 2**53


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
        self._lines: dict[int, array[int]] = {}  # by block, with the earliest last

    def __contains__(self, offset: int) -> bool:
        block, bit = divmod(offset, BLOCK_SIZE)
        return bool(self.masks.get(block, 0) >> bit & 1)

    def __len__(self) -> int:
        return sum(mask.bit_count() for mask in self.masks.values())

    def add(self, offset: int, due_ms: int) -> None:
        block, bit = divmod(offset, BLOCK_SIZE)
        self.masks[block] = self.masks.get(block, 0) | 1 << bit
        self._lines.pop(block, None)
        if due_ms < self._earliest.get(block, due_ms + 1):
            self.set_earliest(block, due_ms)

    def discard(self, offset: int) -> None:
        block, bit = divmod(offset, BLOCK_SIZE)
        if mask := self.masks.get(block, 0) & ~(1 << bit):
            self.masks[block] = mask
        else:
            self.masks.pop(block, None)
            self._lines.pop(block, None)
            self._earliest.pop(block, None)

    def set_earliest(self, block: int, due_ms: int | None) -> None:
        """None takes the block out of the running until it is given a time again."""
        self._lines.pop(block, None)
        self._rank(block, due_ms)

    def line_up(self, block: int, timers: list[tuple[int, int]], now_ms: int) -> None:
        """Take the result of a look: the due time and offset of each of the block's timers."""
        timers = sorted(timers)
        self.set_earliest(block, timers[0][0] if timers else None)
        if block in self._earliest and timers[0][0] <= now_ms:
            line = [_item(due_ms, offset % BLOCK_SIZE) for due_ms, offset in timers[:LINE_LENGTH]]
            if len(timers) > LINE_LENGTH:
                line.append(_item(timers[LINE_LENGTH][0], _LOOK_AGAIN))
            self._lines[block] = array("q", reversed(line))

    def take_next(self, block: int) -> int | None:
        """The offset of its earliest timer, or None if that needs a look.

        It may have been cancelled since. If not, it stays pending until it is discarded.
        """
        line = self._lines.get(block)
        if not line or (place := line.pop() & _PLACE_MASK) == _LOOK_AGAIN:
            return None
        due_ms = line[-1] >> _PLACE_BITS if line else None
        if due_ms != self._earliest.get(block):
            self._rank(block, due_ms)
        return block * BLOCK_SIZE + place

    def _rank(self, block: int, due_ms: int | None) -> None:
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

    def blocks_by_time(self) -> list[tuple[int, int]]:
        """Each block, after a time before which none of its timers is due."""
        return sorted((self._earliest.get(block, 0), block) for block in self.masks)

    def offsets(self, start: int = 0) -> Iterator[int]:
        """In order. Timers may come and go while this is being read."""
        for block in sorted(block for block in self.masks if block >= start // BLOCK_SIZE):
            offsets = range(max(block * BLOCK_SIZE, start), (block + 1) * BLOCK_SIZE)
            yield from (offset for offset in offsets if offset in self)


def _item(due_ms: int, place: int) -> int:
    return min(max(due_ms, 0), _LATEST_MS) << _PLACE_BITS | place
