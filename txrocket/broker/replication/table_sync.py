"""What a slave copies beside the log: topics, groups, offsets and the progress of delays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred, DeferredLock
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.masters_offsets import MastersOffsets, fetch_offsets
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import Alarm, within
from txrocket.runtime.waiters import Waiters
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion, DelayOffsets, GroupTable, TopicTable

_log = Logger()

INTERVAL_S: Final = 5
_SOON_S: Final = 0.5
# Longer than clients wait, so they ask again. An error would tell Java that the group is new.
_COPY_PATIENCE_S: Final = 60
ADOPTION_COST_A_TURN: Final = 10_000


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
    """Asks the master for its tables every few seconds, and keeps the offsets committed here.

    Progress counts work whose results are in the log, so it is taken up only once the log has
    been copied that far. An Apache master does not say how far that is, and gets one round.

    While nothing changes a table here, only the master's changes of it are asked for.
    """

    def __init__(self, core: Core, master: MasterClient) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._offsets = core.offsets
        self._master = master
        self._rounds = Coalesced(lambda: Deferred.fromCoroutine(self._round()))
        self._alarm = Alarm(self._clock, self._rounds.run)
        self._pending: _Progress | None = None
        # Queue ids by group and topic, of the offsets that the master may not know.
        self._committed_here: dict[tuple[str, str], set[int]] = {}
        self._adoptions = DeferredLock()
        self._adopted_stamp, self._adopted_at_change = "", 0
        self._topics_copied = self._groups_copied = _Copied()
        self._awaiting_offsets = Waiters()
        self._is_running = self._is_failing = self._is_stopped = False
        self._subscriptions = (
            core.store.commit_point.on_growth(self._queue_grew),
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
            self._is_running = False

    def stop(self) -> None:
        self._is_stopped = True
        self._alarm.clear()
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        if self._offsets.are_unknown:
            raise StoreUnavailable("this slave has not yet copied its master's offsets")
        # What lies beyond a slave's end may be lost with its master, and its offsets reused.
        offset = min(offset, self._lookup.offsets(*key).stop)
        if offset != self._stored(group, key):
            self._offsets.commit(group, key, offset)
            self._committed_here.setdefault((group, key[0]), set()).add(key[1])

    def _stored(self, group: str, key: QueueKey) -> int:
        return self._offsets.of(group, key[0]).get(key[1], -1)

    async def offsets_copied(self) -> None:
        if self._offsets.are_unknown:
            await within(self._clock, _COPY_PATIENCE_S, self._awaiting_offsets.wait())

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        """A message may be wanted from here before its topic's settings have come."""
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
        reply = await self._master.ask(requests.GetDelayOffsets())
        delays = fastjson.decode(reply.body, DelayOffsets)
        change_count = self._offsets.own_change_count
        is_in_step = change_count == self._adopted_at_change and not self._committed_here
        since = self._adopted_stamp if is_in_step else ""
        offsets = await fetch_offsets(self._clock, self._master, since)
        if offsets.is_whole:
            await self._hand_back(offsets.table)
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
            for cost in offsets.adopt(masters.table, masters.is_whole, self._queues_committed_here):
                await pacer.spend(cost)
                if self._is_stopped:  # the table may now be a master's own
                    return
            self._adopted_stamp, self._adopted_at_change = masters.stamp, progress.own_change_count
            if were_unknown:  # or a promotion in the next seconds would have every group start over
                offsets.file.save_quietly()
            self._core.snapshots.delays.replace(progress.delays)
            self._awaiting_offsets.wake_all()

    def _queues_committed_here(self, group: str, topic: str) -> Iterable[int]:
        return self._committed_here.get((group, topic), ())

    async def _hand_back(self, masters: dict[str, dict[int, int]]) -> None:
        """Tell the master how far groups read here while it was away."""
        pacer = Pacer(self._clock, ADOPTION_COST_A_TURN)
        for (group, topic), queue_ids in list(self._committed_here.items()):
            theirs = masters.setdefault(f"{topic}@{group}", {})
            for queue_id in list(queue_ids):
                offset = self._stored(group, (topic, queue_id))
                if offset > theirs.get(queue_id, 0):
                    await self._master.ask(requests.CommitOffset(topic, queue_id, group, offset))
                    theirs[queue_id] = offset
                if offset == self._stored(group, (topic, queue_id)):
                    queue_ids.discard(queue_id)
                await pacer.spend(2)
            if not queue_ids:
                del self._committed_here[group, topic]
