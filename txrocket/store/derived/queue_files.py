"""Work on the files of many queues at once, with no sync and little Python for each. It blocks."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Final

from txrocket.runtime.disk import IDisk
from txrocket.runtime.many_files import PartToRead
from txrocket.store.config import QUEUE_ENTRY_BYTES, StoreConfig
from txrocket.store.derived.queues import ConsumeQueue, points_from
from txrocket.wire.entries import QUEUE_ENTRY

# Up to this many are synced one by one, as a file system's sync also waits for what others wrote.
MAX_SYNCED_SINGLY: Final = 16
# What is prepared in one go, during which the reactor has to share the GIL.
_PARTS_A_CALL: Final = 512
_ENTRIES_A_PROBE: Final = 128

Stretch = tuple[ConsumeQueue, int, int]  # with the queue offsets at which it starts and ends


class QueueFiles:
    def __init__(self, disk: IDisk, config: StoreConfig) -> None:
        self._disk = disk
        self._folder = config.queue_folder
        self._file_bytes = config.queue_file_bytes

    def save(self, ends: Mapping[ConsumeQueue, int]) -> None:
        """Make each queue's entries up to that end outlive a power cut."""
        if len(ends) <= MAX_SYNCED_SINGLY or not self._save_together(ends):
            for queue, end in ends.items():
                queue.save(end)

    def _save_together(self, ends: Mapping[ConsumeQueue, int]) -> bool:
        if (tree := self._disk.open_tree(self._folder)) is None:
            return False
        parts = (part for queue, end in ends.items() for part in queue.unsaved_parts(end))
        while some := list(islice(parts, _PARTS_A_CALL)):
            if not tree.write(some, self._file_bytes):
                return False
        tree.sync()
        return True

    def incomplete(self, stretches: Sequence[Stretch]) -> set[ConsumeQueue]:
        """The queues that lack a file or their last entry, or have a file of the wrong size."""
        queues, parts = [], []
        for queue, start, end in stretches:
            last = (end - 1) * QUEUE_ENTRY_BYTES
            for base in range(queue.first_base(start, end), last + 1, self._file_bytes):
                is_last = last < base + self._file_bytes
                queues.append(queue)
                parts.append(
                    (queue.file_name(base), last - base, QUEUE_ENTRY_BYTES)
                    if is_last
                    else (queue.file_name(base), 0, 0)
                )
        return {
            queue
            for queue, (size, entry) in zip(queues, self._read(parts), strict=True)
            if size != self._file_bytes or (entry and QUEUE_ENTRY.unpack(entry)[1] <= 0)
        }

    def find(self, log_offset: int, stretches: Sequence[Stretch]) -> dict[ConsumeQueue, int]:
        """What `ConsumeQueue.find_saved` gives for each, by searches that move in step."""
        found = {queue: start for queue, start, _ in stretches}
        # The answer is usually near the start, so that is tried first.
        searches = [(queue, start, start, end) for queue, start, end in stretches if start < end]
        while searches:
            parts = [self._probe(queue, at, end) for queue, _, at, end in searches]
            unfinished = []
            for search, part, (_, data) in zip(searches, parts, self._read(parts), strict=True):
                queue, start, at, end = search
                count = part[2] // QUEUE_ENTRY_BYTES
                is_beyond = partial(_is_beyond, log_offset, data.ljust(part[2], b"\0"))
                before = bisect_left(range(count), True, key=is_beyond)
                if before:
                    found[queue] = start = at + before
                if before < count:
                    end = at + before
                if start < end:
                    unfinished.append((queue, start, (start + end) // 2, end))
            searches = unfinished
        return found

    def _probe(self, queue: ConsumeQueue, offset: int, end: int) -> PartToRead:
        position = offset * QUEUE_ENTRY_BYTES
        within = position % self._file_bytes
        size = min(end - offset, _ENTRIES_A_PROBE) * QUEUE_ENTRY_BYTES
        return queue.file_name(position - within), within, min(size, self._file_bytes - within)

    def _read(self, parts: list[PartToRead]) -> Iterator[tuple[int, bytes]]:
        for first in range(0, len(parts), _PARTS_A_CALL):
            yield from self._disk.read_parts(self._folder, parts[first : first + _PARTS_A_CALL])


def _is_beyond(log_offset: int, entries: bytes, number: int) -> bool:
    return points_from(log_offset, QUEUE_ENTRY.unpack_from(entries, number * QUEUE_ENTRY_BYTES))
