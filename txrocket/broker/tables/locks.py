"""Queue locks, by which the orderly consumers of a group keep out of each other's queues."""

from collections.abc import AsyncIterator
from typing import Final, NamedTuple

from twisted.internet.interfaces import IReactorTime

from txrocket.access.accounts import SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import in_slices
from txrocket.runtime.timing import Repeater
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.errors import BadRequest

LEASE_S: Final = 60
MAX_LOCKS: Final = 200_000
LOCKS_A_TURN: Final = 2000

_Key = tuple[str, MessageQueue]  # a group and a queue


class _Lock(NamedTuple):
    client_id: str
    renewed_s: float


class Locks:
    """A lock outlives its connection, as its owner may still be handling messages."""

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        self._locks: dict[_Key, _Lock] = {}
        self._sweeps = Chores(clock, LOCKS_A_TURN)
        self._sweeper = Repeater(clock, LEASE_S, lambda: self._sweeps.add(self._sweep()))
        self._refusal: str | None = None

    def start(self) -> None:
        self._sweeper.start()

    def stop(self, reason: str) -> None:
        """A request that is half done is refused, as the next term knows none of its locks."""
        self._refusal = reason
        self._sweeper.stop()
        self._sweeps.stop()

    def _owner(self, key: _Key) -> str | None:
        lock = self._locks.get(key)
        return (
            lock.client_id if lock and self._clock.seconds() - lock.renewed_s <= LEASE_S else None
        )

    async def lock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> list[MessageQueue]:
        """Take or renew those that no other client has, and return them."""
        await self._check_rights(session, group, queues)
        new_count = 0
        async for keys in self._keys(group, queues):
            new_count += sum(key not in self._locks for key in keys)
        self._check_room(new_count)
        granted: list[MessageQueue] = []
        async for keys in self._keys(group, queues):
            self._check_room(sum(key not in self._locks for key in keys))  # others have had turns
            free = [key for key in keys if self._owner(key) in (None, client_id)]
            self._locks |= dict.fromkeys(free, _Lock(client_id, self._clock.seconds()))
            granted += [queue for _, queue in free]
        return granted

    async def unlock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> None:
        await self._check_rights(session, group, queues)
        async for keys in self._keys(group, queues):
            for key in keys:
                if self._owner(key) == client_id:
                    del self._locks[key]

    async def _check_rights(
        self, session: ClientSession, group: str, queues: list[MessageQueue]
    ) -> None:
        session.require_group(group)
        async for keys in self._keys(group, queues):
            for topic in dict.fromkeys(queue.topic for _, queue in keys):
                session.require_topic(topic, SUB)

    def _check_room(self, new_count: int) -> None:
        if len(self._locks) + new_count > MAX_LOCKS:
            raise BadRequest(f"a broker holds at most {MAX_LOCKS} queue locks")

    async def _keys(self, group: str, queues: list[MessageQueue]) -> AsyncIterator[list[_Key]]:
        async for part in in_slices(self._clock, queues, LOCKS_A_TURN):
            if self._refusal is not None:
                raise StoreUnavailable(self._refusal)
            yield [(group, queue) for queue in part]

    def _sweep(self) -> Chore:
        for key in list(self._locks):
            if self._owner(key) is None:
                self._locks.pop(key, None)
            yield 1
