"""A broker's time as the master that its conf says it is."""

from typing import Final

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.fence import Fence
from txrocket.broker.replication.master_term import MasterTerm
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.replication.streams import Stream
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import QueueKey
from txrocket.store.writer import Writer

_log = Logger()

# The fence expires, because it would also undo a consumer's own seek forward. Only the time since
# the latest start counts, as no consumer can come while the broker is down.
FENCE_S: Final = 15 * 60
_RETRY_S: Final = 1


class StaticMasterTerm(MasterTerm):
    """After a promotion it stores no message for `promotionReadOnlyTime`, so that consumers who had
    read further on the dead master are sent back before their offsets are reused. A `Fence`
    catches those who come later. It and the new epoch are on the disk before a message is stored.
    """

    def __init__(
        self,
        core: Core,
        registrar: Registrar,
        role_file: RoleFile,
        membership: Membership,
        waits_for_slave: bool,
    ) -> None:
        clock, config = core.machine.clock, core.config
        self._waits_for_slave = waits_for_slave
        refusal = (
            f"{config.name} has just been promoted, and only serves reads for its first "
            f"{config.promotion_wait_ms} ms (promotionReadOnlyTime in broker.conf)"
        )
        super().__init__(
            core, registrar, refusal, config.ha_heartbeat_ms / 1000, config.ha_silence_ms / 1000
        )
        self._role_file = role_file
        self._membership = membership
        self._fence: Fence | None = None
        self._openings = Coalesced(lambda: Deferred.fromCoroutine(self._end_promotion()))
        self._opener = Alarm(clock, self._openings.run)
        self._fence_expiry = Alarm(clock, self._drop_fence)

    def _open_writer(self) -> Writer:
        return self._core.store.open_writer(self.feeds.copied if self._waits_for_slave else None)

    @property
    def has_whole_log(self) -> bool:
        return True

    def start(self) -> None:
        super().start()
        core, history = self._core, self._role_file.history
        self.epoch = self._membership.now.epoch + history.was_slave
        if history.was_slave:
            _log.warn("{refusal}", refusal=self._refusal)
            core.offsets.pull_back()
            self._fence = Fence(core.store.lookup, core.offsets)
            self._announce(takes_sends=False)
            self._opener.set(core.config.promotion_wait_ms / 1000)
        else:
            core.lock_table.replace(())  # as on Apache, a restart frees them
            if history.fence is not None:
                self._fence = Fence(core.store.lookup, core.offsets, history.fence)
            self._begin_writing()

    async def _end_promotion(self) -> None:
        if (fence := self._fence) is None or not self._log.writer.is_open:
            return
        try:
            await self._core.offsets.file.save()
            self._membership.hear_of(self.epoch)
            await self._membership.file.save()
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
        self._start_writes()
        self.takes_writes = True
        if self._fence:
            self._fence_expiry.set(FENCE_S)
        self._announce(takes_sends=True)

    def _drop_fence(self) -> None:
        self._fence = None
        self._role_file.note(RoleHistory())
        self._role_file.file.save_quietly()

    async def stop(self, reason: str) -> None:
        self._notebook.gather()
        await super().stop(reason)
        await self._openings.idle()
        self._opener.clear()
        self._fence_expiry.clear()

    def stream_closed(self, stream: Stream) -> None:
        if stream.progress.has_matched and self._log.writer.is_open:
            _log.warn("The slave at {ip} is gone", ip=stream.connection.peer_ip)
        if not self.streams.by_connection:
            self._notebook.close()

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        if self._fence and (limit := self._fence.limit(group, key)) is not None:
            offset = min(offset, limit)
        super().commit_offset(group, key, offset)

    async def before_telling_offset(self, group: str, key: QueueKey) -> None:
        if self._fence and self._log.lookup.queue(*key):
            self._fence.let_pass(group, key)

    def admit_pull(self, group: str, key: QueueKey, offset: int, commit: int | None) -> int | None:
        if commit is not None:
            self.commit_offset(group, key, commit)
        return self._fence.correction(group, key, offset) if self._fence else None
