"""A broker's time as a slave."""

from contextlib import suppress
from typing import Any, Final

from twisted.internet.defer import Deferred

from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar, Standing
from txrocket.broker.replication.follower import Follower, State
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.role_file import RoleFile
from txrocket.broker.replication.slave_offsets import SlaveOffsets
from txrocket.broker.replication.table_sync import INTERVAL_S
from txrocket.broker.term import Term
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Repeater, within
from txrocket.runtime.waiters import Waiters
from txrocket.store.derived.queues import QueueKey

# Longer than clients wait, so they ask again. An error would tell Java that the group is new.
_COPY_PATIENCE_S: Final = 60


class CopyingTerm(Term):
    """It has no `Writer`, so it changes nothing of its own. It serves reads from what it copies."""

    def __init__(self, core: Core, role_file: RoleFile, refusal: str) -> None:
        super().__init__(refusal)
        self._core = core
        self._role_file = role_file
        self._awaiting_offsets = Waiters()
        self._delay_readings = Coalesced(lambda: Deferred.fromCoroutine(self._follow_delays()))
        self._delay_reader = Repeater(core.machine.clock, INTERVAL_S, self._delay_readings.run)

    def start(self) -> None:
        self._delay_reader.start()

    async def stop(self, reason: str) -> None:
        """For when copying has ended."""
        self._delay_reader.stop()
        await self._delay_readings.run()

    async def _follow_delays(self) -> None:
        with suppress(StoreUnavailable):  # the store has said why
            await self._core.snapshots.follow_delay_notes()

    async def before_telling_offset(self, group: str, key: QueueKey) -> None:
        if self._core.offsets.are_unknown:
            await within(self._core.machine.clock, _COPY_PATIENCE_S, self._awaiting_offsets.wait())

    def check_readable(self) -> None:
        # Its offsets may hold other messages than the master's.
        if divergence := self._role_file.history.divergence:
            raise StoreUnavailable(f"this slave's log is not its master's: {divergence}")

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        return self._core.offsets.count_unread(stretches)


class ReplicaTerm(CopyingTerm):
    """A static slave's. It takes offsets while its master is away, and hands them back."""

    def __init__(
        self,
        core: Core,
        registrar: Registrar,
        role_file: RoleFile,
        membership: Membership,
        network: Any,
        broker_id: int,
    ) -> None:
        refusal = f"this broker is a slave of {core.config.name}; only its master does that"
        super().__init__(core, role_file, refusal)
        self._registrar = registrar
        self._standing = Standing(broker_id, False, membership.now.epoch)
        self._master = master = MasterClient(network, core.config, core.access, registrar)
        self._own_offsets = SlaveOffsets(core, master)
        self._follower = Follower(
            core, master, role_file, membership, self._own_offsets, self._awaiting_offsets.wake_all
        )

    def start(self) -> None:
        self._registrar.announce(self._standing, self._follower.registered)
        self._follower.start()
        super().start()

    async def stop(self, reason: str) -> None:
        await self._follower.stop(reason)
        await self._master.close()
        await super().stop(reason)

    @property
    def master_address(self) -> str | None:
        return self._master.address

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        self._own_offsets.commit(group, key, offset)

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        """The master keeps a file while a delay, a timer or a transaction waits in it."""
        if not await self._core.changes.may_delete(stretch.stop):
            return False
        if not is_expired:
            return True
        is_following = self._follower.state is State.FOLLOWING
        return is_following and await self._master.has_deleted(stretch.start)

    @property
    def unreadiness(self) -> str | None:
        """It may well be without its master, as it is then that consumers need it."""
        if divergence := self._role_file.history.divergence:
            return f"this slave's log is not its master's: {divergence}"
        if self._core.offsets.are_unknown:
            return self._follower.shortfall or "this slave has never had its master's offsets"
        return self._follower.shortfall

    @property
    def complaint(self) -> str | None:
        is_following = self._follower.state is State.FOLLOWING
        return None if is_following else "this slave is not copying from its master"
