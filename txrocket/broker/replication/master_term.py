"""A broker's time as master."""

from typing import Final

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar, Registration, Standing
from txrocket.broker.replication.feeds import Feeds
from txrocket.broker.replication.fence import Fence
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.tables.admin import TableAdmin
from txrocket.broker.tables.locks import Locks
from txrocket.broker.term import Term
from txrocket.broker.term_log import TermLog
from txrocket.broker.write_services import WriteServices
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import QueueKey
from txrocket.wire.addresses import LOOPBACK, pack_host
from txrocket.wire.names import MASTER_ID

_log = Logger()

# The fence expires, because it would also undo a consumer's own seek forward. Only the time since
# the latest start counts, as no consumer can come while the broker is down.
FENCE_S: Final = 15 * 60
_RETRY_S: Final = 1


class MasterTerm(Term):
    """Owns the store's one `Writer`, and all that uses it. It also gives locks and feeds slaves.

    After a promotion it stores no message for `promotionReadOnlyTime`, so that consumers who had
    read further on the dead master are sent back before their offsets are reused. A `Fence`
    catches those who come later. It is on the disk before the first message is stored.
    """

    has_whole_log = True

    def __init__(
        self, core: Core, registrar: Registrar, role_file: RoleFile, waits_for_slave: bool
    ):
        machine, config, store = core.machine, core.config, core.store
        super().__init__(
            f"{config.name} has just been promoted, and only serves reads for its first "
            f"{config.promotion_wait_ms} ms (promotionReadOnlyTime in broker.conf)"
        )
        self._core = core
        self._registrar = registrar
        self._role_file = role_file
        self.feeds = Feeds(machine.clock, config, store, core.access.may_replicate)
        writer = store.open_writer(self.feeds.copied if waits_for_slave else None)
        own_host = pack_host(LOOPBACK, config.port)
        self._log = TermLog(
            machine.clock, machine.aging, store.lookup, store.commit_point, writer, own_host
        )
        self._table_admin = TableAdmin(
            self._log, core.topics, core.groups, core.changes, registrar.caught_up
        )
        self._locks = Locks(machine.clock)
        self._writes: WriteServices | None = None
        self._fence: Fence | None = None
        self._openings = Coalesced(lambda: Deferred.fromCoroutine(self._end_promotion()))
        self._opener = Alarm(machine.clock, self._openings.run)
        self._fence_expiry = Alarm(machine.clock, self._drop_fence)

    def start(self) -> None:
        core, history = self._core, self._role_file.history
        core.offsets.give_up_unknown()
        self._locks.start()
        if history.was_slave:
            _log.warn("{refusal}", refusal=self._refusal)
            core.offsets.pull_back()
            self._fence = Fence(core.store.lookup, core.offsets)
            self._announce()
            self._opener.set(core.config.promotion_wait_ms / 1000)
        else:
            if history.fence is not None:
                self._fence = Fence(core.store.lookup, core.offsets, history.fence)
            self._begin_writing()

    async def _end_promotion(self) -> None:
        if (fence := self._fence) is None or not self._log.writer.is_open:
            return
        try:
            await self._core.offsets.file.save()
            self._role_file.note(RoleHistory(fence=fence.ends))
            await self._role_file.file.save()
        except StoreUnavailable:  # it has been logged
            self._opener.set(_RETRY_S)
            return
        if self._log.writer.is_open:
            _log.info("The promotion is over; taking sends")
            fence.open()
            self._begin_writing()

    def _begin_writing(self) -> None:
        self._writes = WriteServices(self._core, self._log)
        self.takes_writes = True
        self._writes.start()
        if self._fence:
            self._fence_expiry.set(FENCE_S)
        self._announce()

    def _drop_fence(self) -> None:
        self._fence = None
        self._role_file.note(RoleHistory())
        self._role_file.file.save_quietly()

    def _announce(self) -> None:
        self._registrar.announce(Standing(MASTER_ID, self.takes_writes), self._registered)

    def _registered(self, registration: Registration) -> None:
        if registration.ordered_topics is not None and self._log.writer.is_open:
            self._core.topics.mark_ordered(registration.ordered_topics)

    async def stop(self, reason: str) -> None:
        self._log.writer.close(reason)
        self._locks.stop(reason)
        await self._openings.idle()
        self._opener.clear()
        self._fence_expiry.clear()
        await self._table_admin.idle()
        if self._writes:
            await self._writes.stop()
        await self._log.writer.drain()
        await self.feeds.stop()

    def writes(self) -> WriteServices:
        return self._writes or super().writes()

    def table_admin(self) -> TableAdmin:
        return self._table_admin

    def locks(self) -> Locks:
        return self._locks

    def provide_group(self, name: str) -> None:
        self._core.groups.provide(name)

    def provide_topic(self, name: str, queues: int, sys_flag: int = 0) -> None:
        self._core.topics.ensure(name, queues, sys_flag)

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        if self._fence and (limit := self._fence.limit(group, key)) is not None:
            offset = min(offset, limit)
        self._core.offsets.commit(group, key, offset)

    async def before_telling_offset(self, group: str, key: QueueKey) -> None:
        if self._fence and self._log.lookup.queue(*key):
            self._fence.let_pass(group, key)

    def admit_pull(self, group: str, key: QueueKey, offset: int, commit: int | None) -> int | None:
        if commit is not None:
            self.commit_offset(group, key, commit)
        return self._fence.correction(group, key, offset) if self._fence else None

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        return self._writes is not None and await self._writes.may_delete(stretch.stop)

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        return self._core.offsets.count_unread(stretches)

    def replica_lags(self) -> dict[str, int]:
        return self.feeds.lags()
