"""How ledgers are written down. A note states outcomes, so reading an older one does no harm."""

from collections.abc import Iterable, Iterator
from typing import Final

import msgspec

from txrocket.broker.popping.entries import Entry
from txrocket.broker.popping.ledger import Ledger
from txrocket.wire.names import POP_NOTES_TOPIC

NOTES: Final = POP_NOTES_TOPIC, 0
# A property of each note: the offset of the note from which all that still holds is stated.
FIRST_NEEDED: Final = "FROM"

# The most that the JSON of each takes, apart from names.
_RUN_BYTES: Final = 80
_ITEM_BYTES: Final = 80
_NAMES_BYTES: Final = 400


class _Item(msgspec.Struct, array_like=True, gc=False):
    group: str
    topic: str


class Dropped(_Item, tag="dropped"):
    queue_id: int


class Mode(_Item, tag="mode"):
    sharing: int | None


class Progress(_Item, tag="progress"):
    """Each leaves the ledger whole, as the log may end after any."""

    queue_id: int
    cursor: int
    max_retries: int | None
    hidden: list[list[int]]  # runs: the first offset, a count, and the rest of their `Entry`
    finished: list[list[int]]  # runs: the first offset and a count


Item = Dropped | Mode | Progress

decode: Final = msgspec.json.Decoder(list[Item]).decode


def cost_of(item: Item) -> int:
    """Its runs, and one."""
    return 1 + (len(item.hidden) + len(item.finished) if isinstance(item, Progress) else 0)


class Wording:
    """Puts ledgers into items, and items into notes of up to `note_bytes`."""

    def __init__(self, note_bytes: int) -> None:
        self._note_bytes = note_bytes
        self._most_runs = max((note_bytes - _ITEM_BYTES - _NAMES_BYTES) // _RUN_BYTES, 1)

    def changes(self, ledger: Ledger) -> Iterator[Progress]:
        """All that the log lacks."""
        changed = {offset: ledger.as_noted(offset) for offset in sorted(ledger.changed)}
        yield from self.finished(ledger, [at for at, entry in changed.items() if entry is None])
        yield from self.hidden(ledger, filter(None, changed.values()))
        runs = _runs(ledger.all_as_noted(ledger.noted_cursor))
        for start in range(0, len(runs) or 1, self._most_runs):
            stop = start + self._most_runs
            cursor = runs[stop][0] if stop < len(runs) else ledger.cursor
            yield _progress(ledger, cursor, runs[start:stop], [])

    def hidden(self, ledger: Ledger, entries: Iterable[Entry]) -> Iterator[Progress]:
        for runs in self._in_parts(_runs(entries)):
            yield _progress(ledger, ledger.noted_cursor, runs, [])

    def finished(self, ledger: Ledger, offsets: list[int]) -> Iterator[Progress]:
        for runs in self._in_parts(_runs((offset, 0, 0, 0) for offset in offsets)):
            yield _progress(ledger, ledger.noted_cursor, [], [run[:2] for run in runs])

    def _in_parts(self, runs: list[list[int]]) -> Iterator[list[list[int]]]:
        return (runs[at : at + self._most_runs] for at in range(0, len(runs), self._most_runs))

    def bodies(self, items: Iterable[Item]) -> list[bytes]:
        """At least one."""
        notes: list[list[bytes]] = [[]]
        size = 0
        for encoded in map(msgspec.json.encode, items):
            if (size := size + len(encoded) + 2) > self._note_bytes and notes[-1]:
                notes.append([])
                size = len(encoded) + 2
            notes[-1].append(encoded)
        return [b"[%s]" % b",".join(note) for note in notes]


def bare(ledger: Ledger) -> Progress:
    return _progress(ledger, ledger.noted_cursor, [], [])


def _progress(
    ledger: Ledger, cursor: int, hidden: list[list[int]], finished: list[list[int]]
) -> Progress:
    return Progress(ledger.group, *ledger.key, cursor, ledger.max_retries, hidden, finished)


def _runs(entries: Iterable[Entry]) -> list[list[int]]:
    runs: list[list[int]] = []
    awaited = None
    for entry in entries:
        offset, due_ms, stamp, returns = entry
        if entry == awaited:
            runs[-1][1] += 1
        else:
            runs.append([offset, 1, due_ms, stamp, returns])
        awaited = offset + 1, due_ms, stamp, returns
    return runs
