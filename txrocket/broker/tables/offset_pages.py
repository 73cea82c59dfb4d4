"""The offsets in pages, each of which keeps its JSON until something on it changes."""

import uuid
from collections.abc import Iterator
from typing import Final

import msgspec

from txrocket.wire import fastjson
from txrocket.wire.names import DECISION_TOPIC, HALF_TOPIC, SYSTEM_GROUP_PREFIX

PAIRS_A_PAGE: Final = 64
# The offsets of transactions only make sense together, so one page must show both at one moment.
_FIXED_SLOTS: Final = {HALF_TOPIC: 0, DECISION_TOPIC: 1}


class Pair(msgspec.Struct, gc=False):
    """A group's offsets in a topic. It keeps its slot for life, so a slot can mark a place."""

    topic: str
    group: str
    slot: int
    offsets: dict[int, int]  # by queue id

    @property
    def key(self) -> str:
        return f"{self.topic}@{self.group}"


class _Page(msgspec.Struct, gc=False):
    encoded: bytes | None = None
    changed_at: int = 0


class OffsetPages:
    """A `stamp` names one state of them, by which a reader can later ask what has changed."""

    def __init__(self) -> None:
        self._slots: list[Pair | None] = [None] * len(_FIXED_SLOTS)
        self._free_slots: list[int] = []
        self._pages = [_Page()]
        self._lifetime = uuid.uuid4().hex  # as another process numbers its changes afresh
        self._change_count = self._last_removal = 0
        self.pair_count = 0

    def __len__(self) -> int:
        return len(self._pages)

    def pairs(self, first_slot: int = 0) -> Iterator[Pair]:
        """Pairs may come and go meanwhile. Each one that stays is met once."""
        slot = first_slot
        while slot < len(self._slots):
            if pair := self._slots[slot]:
                yield pair
            slot += 1

    def add(self, topic: str, group: str) -> Pair:
        slot = _FIXED_SLOTS.get(topic) if group.startswith(SYSTEM_GROUP_PREFIX) else None
        if slot is None or self._slots[slot]:
            slot = self._free_slots.pop() if self._free_slots else self._new_slot()
        pair = self._slots[slot] = Pair(topic, group, slot, {})
        self.pair_count += 1
        self.note_change(pair)
        return pair

    def _new_slot(self) -> int:
        if len(self._slots) % PAIRS_A_PAGE == 0:
            self._pages.append(_Page())
        self._slots.append(None)
        return len(self._slots) - 1

    def remove(self, pair: Pair) -> None:
        self._slots[pair.slot] = None
        if pair.slot >= len(_FIXED_SLOTS):
            self._free_slots.append(pair.slot)
        self.pair_count -= 1
        self.note_change(pair)
        self._last_removal = self._change_count

    def note_change(self, pair: Pair) -> None:
        page = self._pages[pair.slot // PAIRS_A_PAGE]
        page.encoded = None
        page.changed_at = self._change_count = self._change_count + 1

    @property
    def stamp(self) -> str:
        return f"{self._lifetime}:{self._change_count}"

    def changed_since(self, stamp: str) -> list[int] | None:
        """The numbers of those pages, or None if they would not tell all: pairs may have gone."""
        lifetime, _, text = stamp.partition(":")
        if lifetime != self._lifetime or not (text.isdecimal() and len(text) < 20):
            return None
        if (count := int(text)) < self._last_removal:
            return None
        return [number for number, page in enumerate(self._pages) if page.changed_at > count]

    def is_encoded(self, number: int) -> bool:
        return self._pages[number].encoded is not None

    def encoded(self, number: int) -> bytes:
        """The page's entries, with commas between them."""
        page = self._pages[number]
        if page.encoded is None:
            pairs = self._slots[number * PAIRS_A_PAGE : (number + 1) * PAIRS_A_PAGE]
            page.encoded = b",".join([encode_entry(p.key, p.offsets) for p in pairs if p])
        return page.encoded


def encode_entry(key: str, offsets: dict[int, int]) -> bytes:
    """Queue ids are bare, as Apache writes them."""
    return fastjson.encode(key) + b":" + fastjson.encode(offsets).replace(b'"', b"")
