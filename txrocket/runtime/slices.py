"""Long work in slices, so that the reactor serves others in between.

Slices are counted in items rather than timed, which makes them the same under a fake clock.
"""

from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

_T = TypeVar("_T")


def next_turn(clock: IReactorTime) -> Deferred[None]:
    """Fire once the reactor has polled its sockets again."""
    return deferLater(clock, 0)


async def in_slices(clock: IReactorTime, items: Iterable[_T], size: int) -> AsyncIterator[list[_T]]:
    """Lists of up to `size` items, with a turn of the reactor between one and the next.

    The first comes at once, so short work never waits. `items` must bear what others do meanwhile.
    """
    remaining = iter(items)
    part = list(islice(remaining, size))
    while part:
        yield part
        if part := list(islice(remaining, size)):
            await next_turn(clock)


class Pacer:
    """For work whose steps differ in cost, or lie in nested loops."""

    def __init__(self, clock: IReactorTime, cost_a_turn: int) -> None:
        self._clock = clock
        self._cost_a_turn = cost_a_turn
        self._spent = 0

    async def spend(self, cost: int = 1) -> None:
        """Count work that has been done, and let others have a turn once that is enough."""
        self._spent += cost
        if self._spent >= self._cost_a_turn:
            self._spent = 0
            await next_turn(self._clock)
