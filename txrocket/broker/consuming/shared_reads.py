"""Large records that many consumers want at once are read, and kept in memory, once."""

from typing import Final

from twisted.internet.defer import DeferredSemaphore
from twisted.internet.interfaces import IReactorTime

from txrocket.broker.clients.read_allowance import SHARED_BYTES, ReadAllowance
from txrocket.runtime.slices import next_turn
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters
from txrocket.store.lookup import Lookup, ReadPlan, Slice

_MAX_KEPT_BYTES: Final = 16 * 1024 * 1024
_KEPT_S: Final = 2
# A read is in memory twice until it has been checked, and those that end together share a turn.
_READS_AT_ONCE: Final = 3

_Key = tuple[object, bytes]


class SharedReads:
    """Gives the same `bytes` object to all who ask for the same records at about the same time."""

    def __init__(self, clock: IReactorTime, lookup: Lookup) -> None:
        self._clock = clock
        self._lookup = lookup
        self._readers = DeferredSemaphore(_READS_AT_ONCE)
        self._recent: dict[_Key, Slice] = {}  # oldest first
        self._under_way: dict[_Key, Waiters] = {}
        self._forgetting = Alarm(clock, self._recent.clear)

    async def load(self, allowance: ReadAllowance, plan: ReadPlan) -> Slice:
        key, has_waited = (plan.log, plan.places), False
        while True:
            if key in self._under_way:
                await self._under_way[key].wait()
                has_waited = True  # with any number of others, who must not all go on at once
                continue
            size = SHARED_BYTES if key in self._recent else plan.size
            if has_waited or not allowance.try_reserve(size):
                await allowance.reserve_in_turn(size)
            try:
                if found := self._recent.get(key):
                    return Slice(found.data, found.count, plan.next_offset)
                if size == plan.size and key not in self._under_way:
                    return await self._read(key, plan)
            finally:
                allowance.release(size)

    async def _read(self, key: _Key, plan: ReadPlan) -> Slice:
        self._under_way[key] = Waiters()
        try:
            has_to_wait = not self._readers.tokens
            async with self._readers:
                if has_to_wait:
                    await next_turn(self._clock)
                found = await self._lookup.load(plan)
            self._keep(key, found)
            return found
        finally:
            self._under_way.pop(key).wake_all()

    def _keep(self, key: _Key, found: Slice) -> None:
        recent, room = self._recent, _MAX_KEPT_BYTES - len(found.data)
        while recent and sum(len(each.data) for each in recent.values()) > room:
            del recent[next(iter(recent))]
        recent[key] = found
        self._forgetting.set(_KEPT_S)
