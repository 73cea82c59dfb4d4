"""A member's time as a replica of an elected master, or while there is none."""

from collections.abc import Callable
from typing import Any

from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.elected.follower import ElectedFollower
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.replica_term import CopyingTerm
from txrocket.broker.replication.role_file import RoleFile


class ElectedReplicaTerm(CopyingTerm):
    """It takes no offsets of its own, so that its tables stay those that its log gives."""

    def __init__(
        self,
        core: Core,
        registrar: Registrar,
        role_file: RoleFile,
        membership: Membership,
        network: Any,
        on_change: Callable[[], None],
    ) -> None:
        refusal = f"{core.config.address} is not the master of {core.config.name} at present"
        super().__init__(core, role_file, refusal)
        self._on_change = on_change
        self._client = MasterClient(network, core.config, core.access, registrar)
        self.follower = ElectedFollower(core, self._client, membership, role_file, self._changed)

    def start(self) -> None:
        self.follower.start()
        super().start()

    async def stop(self, reason: str) -> None:
        await self.follower.stop()
        await self._client.close()
        await super().stop(reason)
        self._awaiting_offsets.wake_all()

    def _changed(self) -> None:
        if not self._core.offsets.are_unknown:
            self._awaiting_offsets.wake_all()
        self._on_change()

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        """Not even for want of room before the master has, as a delay, a timer or a transaction
        may wait in it.
        """
        news = self.follower.news if self.follower.is_copying else None
        committed_end = self._core.store.lookup.committed_end
        if news is None or stretch.stop > min(news.log_start, committed_end):
            return False
        return await self._core.changes.may_delete(stretch.stop)

    @property
    def unreadiness(self) -> str | None:
        return self.complaint

    @property
    def complaint(self) -> str | None:
        follower = self.follower
        if news := follower.news if follower.is_copying else None:
            return None if news.is_in_sync else "this replica is not yet in sync"
        return follower.halt or f"this replica has no master: {follower.setback or 'none is known'}"
