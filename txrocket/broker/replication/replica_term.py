"""A broker's time as a slave."""

from typing import Any

from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar, Standing
from txrocket.broker.replication.follower import Follower, State
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.role_file import RoleFile
from txrocket.broker.replication.table_sync import TableSync
from txrocket.broker.term import Term
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.derived.queues import QueueKey


class ReplicaTerm(Term):
    """Owns the store's one `Copier`. It has no `Writer`, so it changes nothing of its own.

    The exception is consumers' offsets, which it takes while its master is away and hands back.
    """

    def __init__(
        self, core: Core, registrar: Registrar, role_file: RoleFile, network: Any, broker_id: int
    ) -> None:
        super().__init__(f"this broker is a slave of {core.config.name}; only its master does that")
        self._core = core
        self._registrar = registrar
        self._role_file = role_file
        self._broker_id = broker_id
        self._master = MasterClient(network, core.config, core.access, registrar)
        self._tables = TableSync(core, self._master)
        self._follower = Follower(core, self._master, role_file, self._tables)

    def start(self) -> None:
        self._registrar.announce(Standing(self._broker_id, False), self._follower.registered)
        self._follower.start()

    async def stop(self, reason: str) -> None:
        self._tables.stop()
        await self._follower.stop(reason)
        await self._master.close()

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        self._tables.commit_offset(group, key, offset)

    async def before_telling_offset(self, group: str, key: QueueKey) -> None:
        await self._tables.offsets_copied()

    def check_readable(self) -> None:
        # Its offsets may hold other messages than the master's.
        if divergence := self._role_file.history.divergence:
            raise StoreUnavailable(f"this slave's log is not its master's: {divergence}")

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        """The master keeps a file while a delay, a timer or a transaction waits in it."""
        if not is_expired:
            return True
        is_following = self._follower.state is State.FOLLOWING
        return is_following and await self._master.has_deleted(stretch.start)

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        return self._core.offsets.count_unread(stretches)

    @property
    def complaint(self) -> str | None:
        is_following = self._follower.state is State.FOLLOWING
        return None if is_following else "this slave is not copying from its master"
