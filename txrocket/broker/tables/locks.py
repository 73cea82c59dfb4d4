"""Queue locks, by which the orderly consumers of a group keep out of each other's queues."""

from typing import Final, NamedTuple

from twisted.internet.interfaces import IReactorTime

from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.timing import Repeater
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import LockedQueues, MessageQueue, QueuesToLock
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response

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

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.LockQueues, self._lock)
        handlers.add(requests.UnlockQueues, self._unlock)

    def _owner(self, key: tuple[str, MessageQueue]) -> str | None:
        lock = self._locks.get(key)
        return (
            lock.client_id if lock and self._clock.seconds() - lock.renewed_s <= LEASE_S else None
        )

    def _lock(self, _: requests.LockQueues, call: Call) -> Command:
        wanted = fastjson.decode(call.command.body, QueuesToLock)
        keys = [(wanted.consumer_group, queue) for queue in wanted.mq_set]
        if len(self._locks) + sum(key not in self._locks for key in keys) > MAX_LOCKS:
            raise BadRequest(f"a broker holds at most {MAX_LOCKS} queue locks")
        granted = [key for key in keys if self._owner(key) in (None, wanted.client_id)]
        self._locks |= dict.fromkeys(granted, _Lock(wanted.client_id, self._clock.seconds()))
        return response(fastjson.encode(LockedQueues([queue for _, queue in granted])))

    def _unlock(self, _: requests.UnlockQueues, call: Call) -> Command:
        held = fastjson.decode(call.command.body, QueuesToLock)
        for queue in held.mq_set:
            if self._owner(key := (held.consumer_group, queue)) == held.client_id:
                del self._locks[key]
        return response()

    def _sweep(self) -> None:
        self._locks = {key: lock for key, lock in self._locks.items() if self._owner(key)}
