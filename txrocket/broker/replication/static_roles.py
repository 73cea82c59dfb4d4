"""Roles as `brokerRole` gives them, with nothing elected."""

from typing import Any, Final

from twisted.internet.defer import DeferredLock

from txrocket._errors import NotRunning
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.master_term import MasterTerm
from txrocket.broker.replication.replica_term import ReplicaTerm
from txrocket.broker.replication.roles import CHANGING, Roles
from txrocket.broker.replication.static_master_term import StaticMasterTerm
from txrocket.broker.term import Term
from txrocket.wire.errors import BadRequest
from txrocket.wire.replica_status import MemberStatus, ReplicaStatus

_NOT_ELECTED: Final = (
    "this broker's role is static: set etcdEndpoints, or promote a slave with brokerRole"
)


class StaticRoles(Roles):
    def __init__(self, core: Core, registrar: Registrar, network: Any) -> None:
        super().__init__(core, registrar, network)
        self._changes = DeferredLock()
        self._is_stopped = False
        if core.config.role == "SLAVE":
            self._note_slave()
            if not self._role_file.file.is_saved:
                self._role_file.file.save_now()

    def start(self) -> None:
        config = self._core.config
        if config.role == "SLAVE":
            self._begin(self._replica_term(config.broker_id))
        else:
            self._begin(self._master_term(waits_for_slave=config.role == "SYNC_MASTER"))

    async def become_master(self, waits_for_slave: bool) -> None:
        async with self._changes:
            await self._end_term(CHANGING)
            self._begin(self._master_term(waits_for_slave))

    async def become_replica(self, broker_id: int, truncate_to: int | None = None) -> None:
        """With `truncate_to`, first cut the log back to there. After an error it has no role."""
        async with self._changes:
            await self._end_term(CHANGING)
            self._note_slave()
            await self._role_file.file.save()
            if truncate_to is not None:
                await self._core.truncate(truncate_to)
            self._begin(self._replica_term(broker_id))

    async def stop(self) -> None:
        async with self._changes:
            await super().stop()
            self._is_stopped = True

    async def _end_term(self, reason: str) -> None:
        if self._is_stopped:
            raise NotRunning("the broker has stopped")
        await super()._end_term(reason)

    def _master_term(self, waits_for_slave: bool) -> Term:
        return StaticMasterTerm(
            self._core, self._registrar, self._role_file, self._membership, waits_for_slave
        )

    def _replica_term(self, broker_id: int) -> Term:
        return ReplicaTerm(
            self._core, self._registrar, self._role_file, self._membership, self._network, broker_id
        )

    def status(self) -> ReplicaStatus:
        config, lookup, term = self._core.config, self._core.store.lookup, self.term
        status = ReplicaStatus(
            config.name,
            config.address,
            role="none",
            is_elected=False,
            is_serving=self.is_serving,
            epoch=self._membership.now.epoch,
            log_end=lookup.written_end,
            committed_end=lookup.committed_end,
            complaint=term.complaint or self._core.store.trouble,
        )
        if isinstance(term, MasterTerm):
            status.role, status.master, status.epoch = "master", config.address, term.epoch
            status.members = [
                MemberStatus(address, lag < config.max_slave_lag_bytes, lag)
                for address, lag in ({config.address: 0} | term.replica_lags()).items()
            ]
        elif isinstance(term, ReplicaTerm):
            status.role, status.master = "replica", term.master_address
            status.members = [MemberStatus(config.address, term.complaint is None)]
        return status

    async def find_master(self) -> str | None:
        self.term.writes()
        return None

    async def hand_over(self, address: str | None) -> str:
        raise BadRequest(_NOT_ELECTED)

    async def take_over(self, force: bool) -> None:
        raise BadRequest(_NOT_ELECTED)

    async def retire(self) -> bool:
        return False
