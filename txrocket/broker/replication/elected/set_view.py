"""The one value that a replica set keeps in etcd, as one member last saw it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, TypeVar

import msgspec
from msgspec.structs import replace
from twisted.internet.defer import DeferredLock
from twisted.logger import Logger

from txrocket.broker.replication.electors.elector import ElectorUnavailable, IElector, Reading
from txrocket.broker.replication.membership import Membership
from txrocket.wire import fastjson
from txrocket.wire.errors import Malformed

_log = Logger()
_T = TypeVar("_T")

_CAUSES_AN_OUTAGE: Final = 8


class Seat(msgspec.Struct, frozen=True):
    address: str
    number: int  # its brokerId while it is a replica


class SetValue(msgspec.Struct, rename="camel", frozen=True):
    """Every member in `in_sync` holds all that is committed, and only those may be elected."""

    set_id: str
    epoch: int
    tag: str  # of that epoch
    master: str
    in_sync: tuple[str, ...]
    members: dict[str, Seat]  # by id, in sync or not
    lease: int
    swap_count: int = 0
    committed_end: int = 0  # as of this swap
    forced_epoch: int = 0  # the latest
    began_ms: int = 0

    def __post_init__(self) -> None:
        if not {self.master, *self.in_sync} <= self.members.keys():
            raise ValueError("it names a member that it does not list")

    @property
    def master_address(self) -> str:
        return self.members[self.master].address

    def addresses(self, member_ids: list[str]) -> str:
        return ", ".join(self.members[member_id].address for member_id in member_ids)


def seated(members: dict[str, Seat], member_id: str, address: str) -> dict[str, Seat]:
    """With that member at that address, under its own number or else the lowest that is free."""
    taken = {seat.number for seat in members.values()}
    free = min(set(range(1, len(taken) + 2)) - taken)
    number = members[member_id].number if member_id in members else free
    return members | {member_id: Seat(address, number)}


class SetView:
    """Its reads and swaps go one at a time, so each shows a later state than the last.

    `value` is None until one has been read, and while there is a `conflict`: then etcd has no
    value that this member may act on, and an operator has to step in.
    """

    def __init__(self, elector: IElector, membership: Membership, broker_name: str) -> None:
        self.elector = elector
        self._membership = membership
        self._broker_name = broker_name
        self._turns = DeferredLock()
        self.reading: Reading | None = None
        self.stored: SetValue | None = None  # whether or not it is in conflict
        self.conflict: str | None = None
        self.complaint: str | None = None  # while the elector fails
        self._logged: set[str] = set()
        self.elections_seen = 0
        self._is_closed = False

    @property
    def value(self) -> SetValue | None:
        return None if self.conflict else self.stored

    async def ask(self, question: Awaitable[_T]) -> _T:
        """The answer to a call of the elector. Its failing, and working again, are logged."""
        try:
            answer = await question
        except ElectorUnavailable as error:
            is_news = str(error) not in self._logged and len(self._logged) < _CAUSES_AN_OUTAGE
            if is_news and not self._is_closed:
                self._logged.add(str(error))
                _log.warn("{error}", error=error)
            self.complaint = str(error)
            raise
        if self.complaint:
            _log.info("etcd answers again")
        self.complaint = None
        self._logged.clear()
        return answer

    async def refresh(self) -> None:
        """What was last seen stays if that fails."""
        with suppress(ElectorUnavailable):
            await self._turns.run(self._take, self.elector.read)

    async def swap(self, expected: Reading, value: SetValue) -> None:
        """See `value` for the outcome. After ElectorUnavailable it may land at any later time."""
        data = fastjson.encode(replace(value, swap_count=value.swap_count + 1))
        await self._turns.run(self._take, lambda: self.elector.swap(expected, data))

    async def _take(self, call: Callable[[], Awaitable[Reading]]) -> None:
        # Only what was known before the call began can show that etcd has gone back.
        known, before = self._membership.now, self.stored
        self.reading = reading = await self.ask(call())
        self.stored = conflict = None
        try:
            self.stored = fastjson.decode(reading.value, SetValue) if reading.value else None
        except Malformed:
            conflict = "etcd holds something else under this set's key"
        if (value := self.stored) is None:
            conflict = conflict or (known.set_id and "etcd has lost this set's value")
        elif known.set_id and known.set_id != value.set_id:
            conflict = "etcd names another replica set than this store belongs to"
        elif known.set_id and (value.epoch, value.swap_count) < (known.epoch, known.swap_count):
            conflict = f"etcd has an older value than this set had in epoch {known.epoch}"
        elif known.set_id:
            self._membership.hear_of(value.epoch, value.swap_count)
        self.elections_seen += bool(value and before and value.tag != before.tag)
        self._note_conflict(conflict or None)

    def _note_conflict(self, conflict: str | None) -> None:
        advice = conflict and (
            f"{conflict}, so this broker takes no part. If the conf is right and this store is "
            f"wanted, run `txrocket switchover {self._broker_name} --force`"
        )
        if advice and advice != self.conflict:
            _log.error("{advice}", advice=advice)
        self.conflict = advice

    async def close(self) -> None:
        self._is_closed = True
        await self.elector.close()
