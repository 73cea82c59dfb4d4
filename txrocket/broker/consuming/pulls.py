"""Pulls: stored bytes go out as they lie."""

from typing import Final

import msgspec
from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.consuming.holds import Holds
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.errors import QueueFileMissing, StoreUnavailable
from txrocket.store.lookup import Selection
from txrocket.store.store import Store
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import Perm, PullFlag, ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import MAX_FRAME_BYTES, Command
from txrocket.wire.names import RETRY_PREFIX
from txrocket.wire.records import log_offset_of
from txrocket.wire.requests import LitePull, Pull

_log = Logger()

PULLS: Final = [Pull, LitePull]

_FOUND: Final = ResponseCode.SUCCESS.value
_NOTHING_YET: Final = ResponseCode.PULL_NOT_FOUND.value
_ASK_AGAIN: Final = ResponseCode.PULL_RETRY_IMMEDIATELY.value
_MOVED: Final = ResponseCode.PULL_OFFSET_MOVED.value


class _Result(msgspec.Struct, gc=False):
    code: int
    status: str
    next_offset: int
    body: bytes = b""
    count: int = 0


class Pulls:
    def __init__(
        self,
        config: BrokerConfig,
        store: Store,
        topics: Topics,
        groups: Groups,
        members: Members,
        offsets: Offsets,
        holds: Holds,
        filters: Filters,
        statistics: Statistics,
    ) -> None:
        self._config = config
        self._store = store
        self._lookup = store.lookup
        self._topics = topics
        self._groups = groups
        self._members = members
        self._offsets = offsets
        self._holds = holds
        self._filters = filters
        self._statistics = statistics

    def serve(self, handlers: Handlers) -> None:
        for kind in PULLS:
            handlers.add(kind, self._pull)
        handlers.on_disconnect(self._holds.disconnected)

    async def _pull(self, pull: Pull, call: Call) -> Command:
        selection = self._admit(pull)
        if pull.sys_flag & PullFlag.COMMIT_OFFSET and not self._config.is_slave:
            self._offsets.commit(pull.consumer_group, pull.topic, pull.queue_id, pull.commit_offset)
        place = pull.consumer_group, pull.topic, pull.queue_id, pull.queue_offset
        if self._offsets.fence and (corrected := self._offsets.correction(*place)) is not None:
            result = _Result(_MOVED, "OFFSET_OVERFLOW_BADLY", corrected)
        else:
            began_s = self._statistics.clock.seconds()
            result = await self._read(pull, pull.queue_offset, selection)
            self._statistics.note_read(began_s)
        if result.code == _NOTHING_YET and pull.sys_flag & PullFlag.MAY_HOLD:
            result = await self._hold(pull, call.connection)
        self._statistics.note_pull(pull.topic, pull.consumer_group, result.count, len(result.body))
        if selection.test:
            call.connection.yield_turn()
        if result.code == _MOVED:
            _log.warn(
                "Group {pull.consumer_group} asked for offset {pull.queue_offset} of {pull.topic} "
                "queue {pull.queue_id}, which is not there, and is sent to {offset}",
                pull=pull,
                offset=result.next_offset,
            )
        offsets = self._lookup.offsets(pull.topic, pull.queue_id)
        fields = {
            "nextBeginOffset": str(result.next_offset),
            "minOffset": str(offsets.start),
            "maxOffset": str(offsets.stop),
            "suggestWhichBrokerId": self._suggest(pull, result)
            if self._config.slave_reads
            else "0",
        }
        return Command(result.code, fields, result.body, result.status)

    def _suggest(self, pull: Pull, result: _Result) -> str:
        """A reader of what is no longer in memory goes to a slave, to spare the master's disk."""
        group = self._groups.require(pull.consumer_group)
        behind = self._lookup.log_end - log_offset_of(result.body) if result.body else 0
        is_slow = behind > self._config.young_log_bytes
        return str(group.which_broker_when_consume_slowly if is_slow else group.broker_id)

    def _admit(self, pull: Pull) -> Selection:
        """Make Apache's checks, in its order, and return what the pull selects."""
        if self._store.read_ban:
            raise StoreUnavailable(self._store.read_ban)
        if not self._config.permission & Perm.READ:
            raise _forbidden(f"{self._config.name} may not be read from (brokerPermission)")
        group = self._groups.require(pull.consumer_group)
        if not group.consume_enable:
            raise _forbidden(f"consuming is switched off for group {group.group_name}")
        topic = self._topics.require(pull.topic)
        if not topic.perm & Perm.READ:
            raise _forbidden(f"topic {pull.topic} may not be read from (its perm is {topic.perm})")
        if not 0 <= pull.queue_id < topic.read_queue_nums:
            raise BadRequest(
                f"topic {pull.topic} has {topic.read_queue_nums} read queues here, "
                f"so no queue {pull.queue_id}"
            )
        if pull.sys_flag & PullFlag.CLASS_FILTER:
            raise BadRequest("this broker has no class filters; use tags or SQL92")
        if pull.sys_flag & PullFlag.HAS_SUBSCRIPTION:
            return self._filters.compile(pull.expression_type, pull.subscription)
        return self._registered_selection(pull, group)

    def _registered_selection(self, pull: Pull, settings: GroupConfig) -> Selection:
        group = self._members.consumers.get(pull.consumer_group)
        if group and not settings.consume_broadcast_enable and group.latest.broadcasts:
            raise _forbidden(f"broadcasting is switched off for group {pull.consumer_group}")
        subscription = group.subscriptions.get(pull.topic) if group else None
        if group is None or subscription is None:
            raise Refusal(
                ResponseCode.SUBSCRIPTION_NOT_EXIST,
                f"group {pull.consumer_group} has not subscribed to {quoted(pull.topic)}; either "
                "its heartbeat is still to come, or its members subscribe to different topics",
            )
        if subscription.sub_version < pull.sub_version:
            raise Refusal(
                ResponseCode.SUBSCRIPTION_NOT_LATEST,
                "the pull's subscription is newer than the last heartbeat's",
            )
        if pull.topic.startswith(RETRY_PREFIX) and self._config.filter_retries:
            return self._filters.for_retries(group.subscriptions)
        return self._filters.compile(subscription.expression_type, subscription.sub_string)

    async def _read(self, pull: Pull, offset: int, selection: Selection) -> _Result:
        queue = self._lookup.queue(pull.topic, pull.queue_id)
        if queue is None or (queue.visible_end == 0 and not 0 < offset <= queue.end):
            if offset:
                return self._beyond_the_end(offset, 0, "NO_MESSAGE_IN_QUEUE")
            return _Result(_NOTHING_YET, "NO_MESSAGE_IN_QUEUE", 0)
        if offset < queue.start:
            if self._config.is_slave:  # the master may have it
                return _Result(_ASK_AGAIN, "OFFSET_TOO_SMALL", offset)
            return _Result(_MOVED, "OFFSET_TOO_SMALL", queue.start)
        if offset > queue.end:
            return self._beyond_the_end(offset, queue.visible_end, "OFFSET_OVERFLOW_BADLY")
        if offset >= queue.visible_end:  # includes what is written but not yet synced
            return _Result(_NOTHING_YET, "OFFSET_OVERFLOW_ONE", offset)
        config = self._config
        max_count = max(min(pull.max_msg_nums, config.max_pull_count), 1)
        max_bytes = min(config.max_pull_bytes, MAX_FRAME_BYTES // 2)
        max_bytes = min(max_bytes, pull.max_msg_bytes or max_bytes)
        try:
            found = await self._lookup.read(queue, offset, max_count, max_bytes, selection)
        except QueueFileMissing:
            return _Result(_NOTHING_YET, "OFFSET_FOUND_NULL", offset)
        if found.count:
            return _Result(_FOUND, "FOUND", found.next_offset, found.data, found.count)
        if offset < queue.start:
            return _Result(_ASK_AGAIN, "MESSAGE_WAS_REMOVING", max(found.next_offset, queue.start))
        return _Result(_ASK_AGAIN, "NO_MATCHED_MESSAGE", found.next_offset)

    def _beyond_the_end(self, offset: int, end: int, status: str) -> _Result:
        if self._config.is_slave:  # it may only be behind its master
            return _Result(_NOTHING_YET, status, offset)
        return _Result(_MOVED, status, end)

    async def _hold(self, pull: Pull, connection: Connection) -> _Result:
        """Wait for a message that the pull selects, stepping over the others as they come."""
        config = self._config
        timeout_ms = pull.suspend_timeout_millis if config.long_polling else config.short_poll_ms
        offset = pull.queue_offset
        hold = self._holds.open(connection, (pull.topic, pull.queue_id), timeout_ms / 1000)
        try:
            while True:
                has_grown = await hold.growth()
                if not (connection.is_open and connection.has_room):
                    await connection.room()
                # Admitted anew, as the subscription or a permission may have changed.
                result = await self._read(pull, offset, self._admit(pull))
                end = self._lookup.offsets(pull.topic, pull.queue_id).stop
                is_caught_up = result.code == _ASK_AGAIN and result.next_offset == end
                if not (has_grown and (is_caught_up or result.code == _NOTHING_YET)):
                    break
                offset = result.next_offset
        finally:
            self._holds.close(hold)
        if result.code == _NOTHING_YET and offset != pull.queue_offset:
            return _Result(_ASK_AGAIN, "NO_MATCHED_MESSAGE", offset)
        return result


def _forbidden(remark: str) -> Refusal:
    return Refusal(ResponseCode.NO_PERMISSION, remark)
