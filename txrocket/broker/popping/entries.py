"""A table of messages by queue offset, compact enough to hold millions."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

NEVER: Final = 2**63 - 1
CHUNK_ENTRIES: Final = 256

# A queue offset, when the message is due back, its handle's stamp, and how often it has come back.
Entry = tuple[int, int, int, int]


class _Chunk:
    __slots__ = ("columns", "earliest_ms", "offsets")

    def __init__(self) -> None:
        self.offsets = array("q")
        self.columns = self.offsets, array("q"), array("q"), array("i")
        self.earliest_ms = NEVER  # no entry is due sooner, though none may be due then

    def take_from(self, other: "_Chunk", start: int) -> None:
        for column, others in zip(self.columns, other.columns, strict=True):
            column.extend(others[start:])
            del others[start:]
        self.earliest_ms = min(self.earliest_ms, other.earliest_ms)


class Entries:
    """Sorted chunks of arrays: 28 bytes an entry, and two binary searches to find one.

    No chunk is empty, and sparse neighbours are joined, so stragglers cost little more.
    """

    __slots__ = ("_bounds", "_chunks", "count")

    def __init__(self) -> None:
        self._chunks: list[_Chunk] = []
        self._bounds: list[int] = []  # where each chunk but the first takes over
        self.count = 0

    @property
    def first(self) -> int:
        """NEVER if there is none."""
        return self._chunks[0].offsets[0] if self._chunks else NEVER

    def get(self, offset: int) -> Entry | None:
        if not self._chunks:
            return None
        offsets, dues, stamps, returns = self._chunks[bisect_right(self._bounds, offset)].columns
        at = bisect_left(offsets, offset)
        if at == len(offsets) or offsets[at] != offset:
            return None
        return offset, dues[at], stamps[at], returns[at]

    def add(self, new: Sequence[int], due_ms: int, stamp: int, returns: int) -> None:
        """Offsets in rising order, which are alike in all else. They replace any that are here."""
        for start in range(0, len(new), CHUNK_ENTRIES):
            self._add_some(array("q", new[start : start + CHUNK_ENTRIES]), due_ms, stamp, returns)

    def _add_some(self, new: "array[int]", due_ms: int, stamp: int, returns: int) -> None:
        chunks, bounds, count = self._chunks, self._bounds, len(new)
        last = chunks[-1].offsets if chunks else None
        if last is None or (new[0] > last[-1] and len(last) + count > CHUNK_ENTRIES):
            bounds += new[:1] if chunks else ()
            chunks.append(_Chunk())
        chunk = chunks[place := bisect_right(bounds, new[0])]
        offsets, dues, stamps, counts = chunk.columns
        at, stop = bisect_left(offsets, new[0]), bisect_right(offsets, new[-1])
        if (at < stop and offsets[at:stop] != new) or place != bisect_right(bounds, new[-1]):
            self._add_some(new[: count // 2], due_ms, stamp, returns)  # they lie among others
            self._add_some(new[count // 2 :], due_ms, stamp, returns)
            return
        offsets[at:stop] = new
        dues[at:stop] = array("q", (due_ms,)) * count
        stamps[at:stop] = array("q", (stamp,)) * count
        counts[at:stop] = array("i", (returns,)) * count
        chunk.earliest_ms = min(chunk.earliest_ms, due_ms)
        self.count += count - (stop - at)
        if len(offsets) > CHUNK_ENTRIES:
            chunks.insert(place + 1, upper := _Chunk())
            upper.take_from(chunk, len(offsets) // 2)
            bounds.insert(place, upper.offsets[0])

    def remove(self, offset: int) -> bool:
        """Whether it was here."""
        if not self._chunks:
            return False
        offsets = self._chunks[place := bisect_right(self._bounds, offset)].offsets
        at = bisect_left(offsets, offset)
        if at == len(offsets) or offsets[at] != offset:
            return False
        self._cut(place, at, at + 1)
        return True

    def remove_stamped(self, wanted: list[int], stamp: int, now_ms: int) -> list[int]:
        """Remove those that have that stamp and are not yet due, and return the others."""
        if not (self._chunks and wanted):
            return wanted
        place, count = bisect_right(self._bounds, wanted[0]), len(wanted)
        offsets, dues, stamps, _ = self._chunks[place].columns
        stop = (at := bisect_left(offsets, wanted[0])) + count
        if (
            offsets[at:stop].tolist() == wanted
            and stamps[at:stop].count(stamp) == count
            and min(dues[at:stop]) > now_ms
        ):
            self._cut(place, at, stop)
            return []
        if count == 1:
            return wanted
        lower = self.remove_stamped(wanted[: count // 2], stamp, now_ms)
        return lower + self.remove_stamped(wanted[count // 2 :], stamp, now_ms)

    def _cut(self, place: int, at: int, stop: int) -> None:
        offsets, dues, stamps, returns = self._chunks[place].columns
        del offsets[at:stop], dues[at:stop], stamps[at:stop], returns[at:stop]
        self.count -= stop - at
        if not offsets:
            del self._chunks[place]
            del self._bounds[max(place - 1, 0) : max(place, 1)]
        elif self._bounds and len(offsets) < CHUNK_ENTRIES // 4:
            self._join_if_sparse(place + 1)
            self._join_if_sparse(place)

    def _join_if_sparse(self, place: int) -> None:
        """The chunk there to the one before."""
        if 0 < place < len(self._chunks):
            lower, upper = self._chunks[place - 1 : place + 1]
            if len(lower.offsets) + len(upper.offsets) <= CHUNK_ENTRIES // 2:
                lower.take_from(upper, 0)
                del self._chunks[place], self._bounds[place - 1]

    def beginning_at(self, offset: int) -> Iterator[Entry]:
        """In order. The table must not change meanwhile."""
        for place in range(bisect_right(self._bounds, offset), len(self._chunks)):
            chunk = self._chunks[place]
            entries = zip(*chunk.columns, strict=True)
            yield from islice(entries, bisect_left(chunk.offsets, offset), None)

    def lowest(self, count: int) -> list[int]:
        return [entry[0] for entry in islice(self.beginning_at(0), count)]

    def due(self, now_ms: int, most_chunks: int) -> tuple[list[Entry], int]:
        """Some that are due, which the caller must remove, and when to ask again."""
        found: list[Entry] = []
        for chunk in islice((c for c in self._chunks if c.earliest_ms <= now_ms), most_chunks):
            found += [entry for entry in zip(*chunk.columns, strict=True) if entry[1] <= now_ms]
            chunk.earliest_ms = min((ms for ms in chunk.columns[1] if ms > now_ms), default=NEVER)
        return found, min([chunk.earliest_ms for chunk in self._chunks], default=NEVER)
