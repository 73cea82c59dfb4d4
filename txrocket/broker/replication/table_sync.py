"""What a slave copies beside the log: topics, groups, offsets and the progress of delays."""

from typing import Final, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.replication.follower import Follower
from txrocket.broker.scheduling.delays import Delays
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Alarm
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.store import Store
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ConsumerOffsets, DelayOffsets, GroupTable, TopicTable

_log = Logger()

INTERVAL_S: Final = 5
_SOON_S: Final = 0.5


class _Progress(NamedTuple):
    offsets: ConsumerOffsets
    delays: DelayOffsets
    log_end: int | None  # the master's at the time, unless it is Apache


class Tables:
    """Progress counts work whose results are in the log, so it is taken up only once the log has
    been copied that far. An Apache master does not say how far that is, and gets one round.
    """

    def __init__(
        self,
        clock: IReactorTime,
        store: Store,
        follower: Follower,
        topics: Topics,
        groups: Groups,
        offsets: Offsets,
        delays: Delays,
    ) -> None:
        self._lookup = store.lookup
        self._follower = follower
        self._topics = topics
        self._groups = groups
        self._offsets = offsets
        self._delays = delays
        self._rounds = Coalesced(lambda: Deferred.fromCoroutine(self._round()))
        self._alarm = Alarm(clock, self._rounds.run)
        self._pending: _Progress | None = None
        self._is_failing = self._is_stopped = False
        offsets.committed_here = set()
        follower.on_following = self._begin
        store.on_growth(self._queue_grew)
        store.on_log_growth(self._log_grew)

    def _begin(self) -> None:
        self._pending = None
        self._alarm.set(0)

    def _queue_grew(self, queue: ConsumeQueue) -> None:
        """A message may be wanted from here before its topic's settings have come."""
        if self._topics.cover(queue.key) and not self._is_stopped:
            self._alarm.set_by(_SOON_S)

    def stop(self) -> None:
        self._is_stopped = True
        self._alarm.clear()

    async def _round(self) -> None:
        if self._is_stopped or not self._follower.is_linked:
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
        ask = self._follower.ask
        topics = fastjson.decode((await ask(requests.GetAllTopics())).body, TopicTable)
        groups = fastjson.decode((await ask(requests.GetAllGroups())).body, GroupTable)
        if not self._is_stopped:
            self._topics.adopt(topics, [queue.key for queue in self._lookup.queues()])
            self._groups.adopt(groups)

    async def _copy_progress(self) -> None:
        ask = self._follower.ask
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
        return progress.log_end is not None and progress.log_end <= self._lookup.log_end

    def _log_grew(self) -> None:
        """At once, or a new slave that has just caught up would have every group start over."""
        if self._pending and self._has_log_of(self._pending):
            self._adopt(self._pending)

    def _adopt(self, progress: _Progress) -> None:
        self._pending = None
        if not self._is_stopped:
            self._offsets.adopt(progress.offsets)
            self._delays.adopt(progress.delays)

    async def _hand_back(self, masters: ConsumerOffsets) -> None:
        """Tell the master how far groups read here while it was away."""
        committed = self._offsets.committed_here or set()
        for group, topic, queue_id in list(committed):
            offset = self._offsets.of(group, topic).get(queue_id, 0)
            theirs = masters.offset_table.setdefault(f"{topic}@{group}", {})
            if offset > theirs.get(queue_id, 0):
                await self._follower.ask(requests.CommitOffset(topic, queue_id, group, offset))
                theirs[queue_id] = offset
            if offset == self._offsets.of(group, topic).get(queue_id, 0):
                committed.discard((group, topic, queue_id))
