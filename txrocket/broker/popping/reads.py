"""Reads what a pop is to get, before anything is hidden."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import msgspec

from txrocket.broker.clients.read_allowance import ReadAllowance
from txrocket.broker.popping.ledger import Ledger
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.lookup import EVERYTHING, Lookup, Selection, Slice
from txrocket.wire.records import log_offset_of, split_records

# An answer's offsets in a queue lie this close together, as a batch ack has a bit for each between.
MAX_SPAN: Final = 32_768


class Claim(NamedTuple):
    """What a queue has for a pop. Two pops may read the same, and the first to finish gets it."""

    again: list[int]  # offsets that are in flight
    cursor: int | None  # where unread messages follow, if they may


def claim_on(
    ledger: Ledger | None, cursor: int, count: int, is_orderly: bool, attempt_id: str | None
) -> Claim:
    if ledger and is_orderly and ledger.hidden.count:
        is_repeated = attempt_id and attempt_id == ledger.attempt_id  # its answer was lost
        return Claim(ledger.hidden.lowest(count) if is_repeated else [], None)
    if ledger is None or not ledger.returned.count:
        return Claim([], cursor)
    limit = ledger.returned.first + MAX_SPAN
    again = [offset for offset in ledger.returned.lowest(count) if offset < limit]
    return Claim(again, cursor if len(again) == ledger.returned.count and cursor < limit else None)


class Share(msgspec.Struct, gc=False):
    """What has been read of one claim."""

    queue: ConsumeQueue
    claim: Claim
    asked_count: int
    again: dict[int, bytes | None]  # None for one that cannot be read
    unread: Slice | None = None

    def has_unread_below(self, log_offset: int) -> bool:
        return bool(
            self.unread and self.unread.data and log_offset_of(self.unread.data) < log_offset
        )

    @property
    def unread_offsets(self) -> Sequence[int]:
        if not (unread := self.unread) or not unread.count:
            return ()
        if self.claim.cursor == unread.next_offset - unread.count:
            return range(unread.next_offset - unread.count, unread.next_offset)
        return list(split_records(unread.data))


class Reading:
    """One answer's records, with their memory reserved until `release`.

    Only the first read may wait for memory, and it calls `before_waiting` if it does.
    """

    __slots__ = (
        *("_allowance", "_before_waiting", "_bytes_left", "_lookup", "_reserved"),
        *("count_left", "shares"),
    )

    def __init__(
        self,
        lookup: Lookup,
        allowance: ReadAllowance,
        count: int,
        size: int,
        before_waiting: Callable[[], None],
    ) -> None:
        self._lookup = lookup
        self._allowance = allowance
        self._bytes_left = size
        self._before_waiting = before_waiting
        self._reserved = 0
        self.count_left = count
        self.shares: list[Share] = []

    async def add(
        self, queue: ConsumeQueue, claim: Claim, selection: Selection, most_unread: int
    ) -> Share:
        self.shares.append(share := Share(queue, claim, self.count_left, {}))
        for offset in claim.again:
            if offset < queue.start:
                share.again[offset] = None
            elif self.count_left and (found := await self._read(queue, offset, 1, EVERYTHING)):
                share.again[offset] = found.data or None
            else:
                return share
        count = min(self.count_left, most_unread)
        if claim.cursor is not None and claim.cursor < queue.visible_end and count > 0:
            share.unread = await self._read(queue, claim.cursor, count, selection)
        return share

    async def _read(
        self, queue: ConsumeQueue, offset: int, count: int, selection: Selection
    ) -> Slice | None:
        """None if the answer is full without it."""
        plan = await self._lookup.plan(queue, offset, count, self._bytes_left, selection)
        if not self._allowance.try_reserve(plan.size):
            if self._reserved:
                self.count_left = 0
                return None
            self._before_waiting()
            await self._allowance.reserve_in_turn(plan.size)
        kept = 0
        try:
            found = await self._lookup.load(plan)
            if self._reserved and len(found.data) > self._bytes_left:
                self.count_left = 0
                return None
            kept = len(found.data)
        finally:
            self._allowance.release(plan.size - kept)
        self._reserved += kept
        self._bytes_left -= kept
        self.count_left = self.count_left - found.count if self._bytes_left > 0 else 0
        return found

    def release(self) -> None:
        self._allowance.release(self._reserved)
