"""One client's share of the memory budget, for the records that are being read for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Final

from twisted.internet.defer import DeferredLock
from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.budget import SMALL_BYTES, Budget
from txrocket.runtime.slices import next_turn
from txrocket.runtime.waiters import Waiters

if TYPE_CHECKING:
    from txrocket.broker.clients.session import Channel

# Of reads under way at once. A larger one goes alone.
MAX_READING_BYTES: Final = 1024 * 1024
# Above this a read is shared. It is also what a connection needs of its own to send one.
SHARED_BYTES: Final = 256 * 1024


class ReadAllowance:
    """A read begins only when its client has taken its earlier answers and the budget has room.

    Reads that have to wait do so in their order, and only the first stands in the budget's line,
    so a client with many does not crowd out others. The answer must be written in the turn in
    which its memory is released, as the channel then takes over the charge.
    """

    def __init__(self, clock: IReactorTime, budget: Budget, channel: "Channel") -> None:
        self._clock = clock
        self._budget = budget
        self._channel = channel
        self._reserved = 0
        self._line = DeferredLock()
        self._releases = Waiters()

    def _has_room_for(self, size: int) -> bool:
        return not self._reserved or self._reserved + size <= MAX_READING_BYTES

    def may_read_now(self, size: int) -> bool:
        """For a read that is answered in this turn, and so needs no reservation."""
        return size <= SHARED_BYTES and self._is_its_turn(size)

    def _is_its_turn(self, size: int) -> bool:
        return (
            not self._line.locked
            and self._channel.has_room
            and (not self._reserved or self._has_room_for(size))
            and self._budget.fits(size)
            and (size <= SMALL_BYTES or self._budget.pace.try_spend(size))
        )

    def try_reserve(self, size: int) -> bool:
        if not self._is_its_turn(size):
            return False
        self._reserved += size
        self._budget.charge(size)
        return True

    async def reserve_in_turn(self, size: int) -> None:
        """Raises `Unanswered` if the channel closes first."""
        async with self._line:
            while True:
                await next_turn(self._clock)  # for the answer before it to be written
                if not self._channel.has_room:
                    await self._channel.room()
                elif self._has_room_for(size):
                    break
                else:
                    await self._releases.wait()
            await self._budget.wait(size)
            self._reserved += size
            self._budget.charge(size)

    def release(self, size: int) -> None:
        self._reserved -= size
        self._budget.charge(-size)
        if self._releases:
            self._releases.wake_all()

    @asynccontextmanager
    async def reading(self, size: int) -> AsyncIterator[None]:
        if not self.try_reserve(size):
            await self.reserve_in_turn(size)
        try:
            yield
        finally:
            self.release(size)
