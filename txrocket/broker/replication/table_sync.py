"""What a slave copies beside the log from a master that has no log streams, such as Apache."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred, DeferredLock
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.masters_offsets import MastersOffsets, fetch_offsets
from txrocket.broker.replication.slave_offsets import SlaveOffsets
from txrocket.broker.replication.table_snapshot import ADOPTION_COST_A_TURN, fetch_delays
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion, DelayOffsets, GroupTable, TopicTable

_log = Logger()

INTERVAL_S: Final = 5
_SOON_S: Final = 0.5


class _Progress(NamedTuple):
    offsets: MastersOffsets
    delays: DelayOffsets
    own_change_count: int  # of our offsets, when the master was asked


class _Copied(NamedTuple):
    """Which version of a master's table was taken, and which version of ours that made."""

    masters: str | None = None
    ours: DataVersion | None = None

    def masters_if_still(self, ours: DataVersion) -> str | None:
        return self.masters if ours == self.ours else None


class TableSync:
    """Asks the master for its tables every few seconds.

    Progress counts work whose results are in the log, so it is taken up only once the log has
    been copied that far. An Apache master does not say how far that is, and gets one round.

    While nothing changes a table here, only the master's changes of it are asked for.
    """

    def __init__(
        self,
        core: Core,
        master: MasterClient,
        own_offsets: SlaveOffsets,
        on_offsets: Callable[[], None],
    ) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._offsets = core.offsets
        self._master = master
        self._rounds = Coalesced(lambda: Deferred.fromCoroutine(self._round()))
        self._alarm = Alarm(self._clock, self._rounds.run)
        self._pending: _Progress | None = None
        self._own_offsets = own_offsets
        self._on_offsets = on_offsets
        self._adoptions = DeferredLock()
        self._adopted_stamp, self._adopted_at_change = "", 0
        self._topics_copied = self._groups_copied = _Copied()
        self._is_running = self._is_failing = self._is_stopped = False
        self._subscriptions = (
            core.store.commit_point.on_growth(self._queues_grew),
            core.store.commit_point.on_advance(self._log_grew),
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """For as long as the log is being copied from the same master."""
        self._pending, self._is_running = None, True
        self._alarm.set(0)
        try:
            yield
        finally:
            self._pending, self._is_running = None, False

    def stop(self) -> None:
        self._is_stopped = True
        self._alarm.clear()
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def _queues_grew(self, queues: Collection[ConsumeQueue]) -> None:
        """A message may be wanted from here before its topic's settings have come."""
        for queue in queues:
            if self._core.topics.cover(queue.key):
                self._alarm.set_by(_SOON_S)

    async def _round(self) -> None:
        if self._is_stopped or not self._is_running:
            return
        try:
            await self._copy_progress()
            await self._copy_settings()
            self._is_failing = False
        except RocketError as error:
            if not (self._is_failing or self._is_stopped):
                _log.warn("Cannot copy the master's topics and offsets: {error}", error=error)
            self._is_failing = True
        if not self._is_stopped:
            self._alarm.set_by(INTERVAL_S)

    async def _copy_settings(self) -> None:
        core, ask = self._core, self._master.ask
        notes_end = core.changes.applied_end
        known_topics = self._topics_copied.masters_if_still(core.topics.version)
        topics = await ask(requests.GetAllTopics(known_topics))
        if not self._may_adopt_settings(notes_end):
            return
        if topics.body:
            table = fastjson.decode(topics.body, TopicTable)
            core.topics.adopt(table, [queue.key for queue in self._lookup.queues()])
            self._topics_copied = _Copied(topics.fields.get("version"), core.topics.version)

        known_groups = self._groups_copied.masters_if_still(core.groups.version)
        groups = await ask(requests.GetAllGroups(known_groups))
        if self._may_adopt_settings(notes_end) and groups.body:
            core.groups.adopt(fastjson.decode(groups.body, GroupTable))
            self._groups_copied = _Copied(groups.fields.get("version"), core.groups.version)

    def _may_adopt_settings(self, notes_end: int) -> bool:
        if self._is_stopped:
            return False
        if self._core.changes.applied_end != notes_end:  # the log has brought what may be newer
            self._alarm.set_by(_SOON_S)
            return False
        return True

    async def _copy_progress(self) -> None:
        if self._pending and self._pending.offsets.log_end is None:
            await self._adopt(self._pending)
        delays = await fetch_delays(self._master)
        change_count = self._offsets.own_change_count
        is_in_step = change_count == self._adopted_at_change and not self._own_offsets
        since = self._adopted_stamp if is_in_step else ""
        offsets = await fetch_offsets(self._clock, self._master, since)
        if offsets.is_whole:
            await self._own_offsets.hand_back(offsets.table)
        progress = _Progress(offsets, delays, change_count)
        if self._has_log_of(progress):
            await self._adopt(progress)
        elif self._pending is None:
            self._pending = progress

    def _has_log_of(self, progress: _Progress) -> bool:
        log_end = progress.offsets.log_end
        return log_end is not None and log_end <= self._lookup.committed_end

    def _log_grew(self) -> None:
        """At once, or a new slave that has just caught up would have every group start over."""
        if self._pending and self._has_log_of(self._pending):
            Deferred.fromCoroutine(self._adopt(self._pending))

    async def _adopt(self, progress: _Progress) -> None:
        self._pending, offsets, masters = None, self._offsets, progress.offsets
        async with self._adoptions:
            if self._is_stopped:
                return
            were_unknown, pacer = offsets.are_unknown, Pacer(self._clock, ADOPTION_COST_A_TURN)
            for cost in offsets.adopt(masters.table, masters.is_whole, self._own_offsets.queues):
                await pacer.spend(cost)
                if self._is_stopped:  # the table may now be a master's own
                    return
            self._adopted_stamp, self._adopted_at_change = masters.stamp, progress.own_change_count
            if were_unknown:  # or a promotion in the next seconds would have every group start over
                offsets.file.save_quietly()
            self._core.snapshots.delays.replace(progress.delays)
            self._on_offsets()
