"""Queue locks, by which the orderly consumers of a group keep out of each other's queues."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.access.accounts import SUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.tables.lock_table import LockChange, LockKey, LockTable
from txrocket.broker.tables.notebook import Notebook
from txrocket.runtime.chores import Chore, Chores
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import in_slices
from txrocket.runtime.timing import Repeater
from txrocket.store.writer import Commit
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.errors import BadRequest

LEASE_S: Final = 60
MAX_LOCKS: Final = 200_000
LOCKS_A_TURN: Final = 2000
_SWEEP_INTERVAL_S: Final = 15
_LAPSE_COST: Final = 20


class Locks:
    """A lock outlives its connection, as its owner may still be handling messages.

    Its grant, release and lapse are noted for replicas, but not its renewals, so those that are
    taken over from another master get a full lease. `check_master` raises StoreUnavailable while
    another broker might be giving them out.
    """

    def __init__(
        self,
        clock: IReactorTime,
        table: LockTable,
        notebook: Notebook,
        check_master: Callable[[], None],
    ) -> None:
        self._clock = clock
        self._table = table
        self._notebook = notebook
        self._check_master = check_master
        self._renewed_s: dict[LockKey, float] = {}
        self._last_grant: Commit | None = None
        self._sweeps = Chores(clock, LOCKS_A_TURN)
        self._sweeper = Repeater(clock, _SWEEP_INTERVAL_S, lambda: self._sweeps.add(self._sweep()))
        self._refusal: str | None = None

    def start(self) -> None:
        self._started_s = self._clock.seconds()
        self._sweeper.start()

    def stop(self, reason: str) -> None:
        """A request that is half done is refused."""
        self._refusal = reason
        self._sweeper.stop()
        self._sweeps.stop()

    def _owner(self, key: LockKey) -> str | None:
        idle_s = self._clock.seconds() - self._renewed_s.get(key, self._started_s)
        return self._table.owners.get(key) if idle_s <= LEASE_S else None

    async def lock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> list[MessageQueue]:
        """Take or renew those that no other client has, and return them."""
        await self._check_rights(session, group, queues)
        table, new_count = self._table, 0
        async for keys in self._keys(group, queues):
            new_count += sum(key not in table.owners for key in keys)
        self._check_room(new_count)
        granted: list[MessageQueue] = []
        async for keys in self._keys(group, queues):
            self._check_master()
            self._check_room(sum(key not in table.owners for key in keys))  # others have had turns
            free = [key for key in keys if self._owner(key) in (None, client_id)]
            new = [key[1] for key in free if table.owners.get(key) != client_id]
            self._last_grant = self._change(group, client_id, new) or self._last_grant
            self._renewed_s |= dict.fromkeys(free, self._clock.seconds())
            granted += [queue for _, queue in free]
        # A renewal waits too, as it may be the second try of a grant that was not committed.
        if granted and (commit := self._last_grant):
            await wait_for(commit, "the queues are locked")
            self._last_grant = None if self._last_grant is commit else self._last_grant
        return granted

    async def unlock(
        self, session: ClientSession, group: str, client_id: str, queues: list[MessageQueue]
    ) -> None:
        await self._check_rights(session, group, queues)
        commit = None
        async for keys in self._keys(group, queues):
            held = [key[1] for key in keys if self._owner(key) == client_id]
            commit = self._change(group, None, held) or commit
        if commit:
            await wait_for(commit, "the queues are unlocked")

    def _change(self, group: str, owner: str | None, queues: list[MessageQueue]) -> Commit | None:
        is_noted = bool(queues) and self._notebook.is_open
        commit = self._notebook.note_locks(group, owner, queues) if is_noted else None
        self._table.apply(LockChange(group, owner, queues), is_noted)
        for queue in queues if owner is None else ():
            self._renewed_s.pop((group, queue), None)
        return commit

    async def _check_rights(
        self, session: ClientSession, group: str, queues: list[MessageQueue]
    ) -> None:
        session.require_group(group)
        async for keys in self._keys(group, queues):
            for topic in dict.fromkeys(queue.topic for _, queue in keys):
                session.require_topic(topic, SUB)

    def _check_room(self, new_count: int) -> None:
        if len(self._table.owners) + new_count > MAX_LOCKS:
            raise BadRequest(f"a broker holds at most {MAX_LOCKS} queue locks")

    async def _keys(self, group: str, queues: list[MessageQueue]) -> AsyncIterator[list[LockKey]]:
        async for part in in_slices(self._clock, queues, LOCKS_A_TURN):
            if self._refusal is not None:
                raise StoreUnavailable(self._refusal)
            yield [(group, queue) for queue in part]

    def _sweep(self) -> Chore:
        for key in list(self._table.owners):
            has_lapsed = key in self._table.owners and self._owner(key) is None
            if has_lapsed:
                with suppress(StoreUnavailable):  # the next sweep tries again
                    self._change(key[0], None, [key[1]])
            yield _LAPSE_COST if has_lapsed and self._notebook.is_open else 1
