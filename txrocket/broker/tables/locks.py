"""Queue locks, by which the orderly consumers of a group keep out of each other's queues."""

from typing import Final, NamedTuple

from twisted.internet.interfaces import IReactorTime

from txrocket.access.accounts import SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.runtime.timing import Repeater
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.errors import BadRequest

LEASE_S: Final = 60
MAX_LOCKS: Final = 200_000


class _Lock(NamedTuple):
    client_id: str
    renewed_s: float


class Locks:
    """A lock outlives its connection, as its owner may still be handling messages."""

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        self._locks: dict[tuple[str, MessageQueue], _Lock] = {}
        self.sweeper = Repeater(clock, LEASE_S, self._sweep)

    def _owner(self, key: tuple[str, MessageQueue]) -> str | None:
        lock = self._locks.get(key)
        return (
            lock.client_id if lock and self._clock.seconds() - lock.renewed_s <= LEASE_S else None
        )

    def lock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> list[MessageQueue]:
        """Take or renew those that no other client has, and return them."""
        keys = _keys(session, group, queues)
        if len(self._locks) + sum(key not in self._locks for key in keys) > MAX_LOCKS:
            raise BadRequest(f"a broker holds at most {MAX_LOCKS} queue locks")
        granted = [key for key in keys if self._owner(key) in (None, client_id)]
        self._locks |= dict.fromkeys(granted, _Lock(client_id, self._clock.seconds()))
        return [queue for _, queue in granted]

    def unlock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> None:
        for key in _keys(session, group, queues):
            if self._owner(key) == client_id:
                del self._locks[key]

    def _sweep(self) -> None:
        self._locks = {key: lock for key, lock in self._locks.items() if self._owner(key)}


def _keys(
    session: ClientSession, group: str, queues: list[MessageQueue]
) -> list[tuple[str, MessageQueue]]:
    session.require_group(group)
    for queue in queues:
        session.require_topic(queue.topic, SUB)
    return [(group, queue) for queue in queues]
