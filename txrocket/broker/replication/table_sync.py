"""What a slave copies beside the log: topics, groups, offsets and the progress of delays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.replication.master_client import MasterClient
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm, within
from txrocket.runtime.waiters import Waiters
from txrocket.store.derived.queues import ConsumeQueue, QueueKey
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ConsumerOffsets, DelayOffsets, GroupTable, TopicTable

_log = Logger()

INTERVAL_S: Final = 5
_SOON_S: Final = 0.5
# Longer than clients wait, so they ask again. An error would tell Java that the group is new.
_COPY_PATIENCE_S: Final = 60


class _Progress(NamedTuple):
    offsets: ConsumerOffsets
    delays: DelayOffsets
    log_end: int | None  # the master's at the time, unless it is Apache


class TableSync:
    """Asks the master for its tables every few seconds, and keeps the offsets committed here.

    Progress counts work whose results are in the log, so it is taken up only once the log has
    been copied that far. An Apache master does not say how far that is, and gets one round.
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
        self._committed_here: set[tuple[str, QueueKey]] = set()  # which the master may not know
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
            self._committed_here.add((group, key))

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
        topics = fastjson.decode((await ask(requests.GetAllTopics())).body, TopicTable)
        groups = fastjson.decode((await ask(requests.GetAllGroups())).body, GroupTable)
        if self._is_stopped:
            return
        if core.changes.applied_end != notes_end:  # the log has brought what may be newer
            self._alarm.set_by(_SOON_S)
            return
        core.topics.adopt(topics, [queue.key for queue in self._lookup.queues()])
        core.groups.adopt(groups)

    async def _copy_progress(self) -> None:
        ask = self._master.ask
        if self._pending and self._pending.log_end is None:
            self._adopt(self._pending)
        delays = fastjson.decode((await ask(requests.GetDelayOffsets())).body, DelayOffsets)
        reply = await ask(requests.GetAllOffsets())
        offsets = fastjson.decode(reply.body, ConsumerOffsets)
        log_end = int(text) if (text := reply.fields.get("logEnd", "")).isdecimal() else None
        await self._hand_back(offsets)
        progress = _Progress(offsets, delays, log_end)
        if self._has_log_of(progress):
            self._adopt(progress)
        elif self._pending is None:
            self._pending = progress

    def _has_log_of(self, progress: _Progress) -> bool:
        return progress.log_end is not None and progress.log_end <= self._lookup.committed_end

    def _log_grew(self) -> None:
        """At once, or a new slave that has just caught up would have every group start over."""
        if self._pending and self._has_log_of(self._pending):
            self._adopt(self._pending)

    def _adopt(self, progress: _Progress) -> None:
        self._pending, offsets = None, self._offsets
        if self._is_stopped:
            return
        newer = [(group, key, self._stored(group, key)) for group, key in self._committed_here]
        were_unknown = offsets.are_unknown
        offsets.adopt(progress.offsets)
        for group, key, offset in newer:
            offsets.commit(group, key, offset)
        if were_unknown:  # or a promotion in the next seconds would have every group start over
            offsets.file.save_quietly()
        self._core.snapshots.delays.replace(progress.delays)
        self._awaiting_offsets.wake_all()

    async def _hand_back(self, masters: ConsumerOffsets) -> None:
        """Tell the master how far groups read here while it was away."""
        for group, key in list(self._committed_here):
            (topic, queue_id), offset = key, self._stored(group, key)
            theirs = masters.offset_table.setdefault(f"{topic}@{group}", {})
            if offset > theirs.get(queue_id, 0):
                await self._master.ask(requests.CommitOffset(topic, queue_id, group, offset))
                theirs[queue_id] = offset
            if offset == self._stored(group, key):
                self._committed_here.discard((group, key))
