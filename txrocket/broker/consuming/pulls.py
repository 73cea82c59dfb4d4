"""Pulls: stored bytes go out as they lie."""

from collections.abc import Coroutine
from typing import Any, Final

import msgspec
from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.access.accounts import SUB
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.read_allowance import SHARED_BYTES
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.consuming.holds import Holds
from txrocket.broker.consuming.read_checks import ReadChecks, forbidden
from txrocket.broker.consuming.shared_reads import SharedReads
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.tables.groups import Groups
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.errors import QueueFileMissing
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.lookup import Lookup, Selection, Slice
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import RETRY_PREFIX, TOOLS_GROUP
from txrocket.wire.records import log_offset_of

_log = Logger()

_FOUND: Final = ResponseCode.SUCCESS.value
_NOTHING_YET: Final = ResponseCode.PULL_NOT_FOUND.value
_ASK_AGAIN: Final = ResponseCode.PULL_RETRY_IMMEDIATELY.value
_MOVED: Final = ResponseCode.PULL_OFFSET_MOVED.value
TOPIC_IS_NEW: Final = "TOPIC_IS_NEW"  # as a status


class Pull(msgspec.Struct, gc=False):
    group: str
    topic: str
    queue_id: int
    offset: int
    max_count: int = 32
    max_bytes: int = 4 * 1024 * 1024
    hold_ms: int | None = None  # how long it may wait for a message
    commit_offset: int | None = None
    expression: str | None = None  # if None, the one in the group's heartbeats
    expression_type: str = "TAG"
    subscription_version: int = 0
    known_at: int | None = None  # a log offset at which `offset` was good


class PullResult(msgspec.Struct, gc=False):
    code: int  # found, nothing yet, ask again or moved, as a ResponseCode
    status: str  # Apache's word for why
    next_offset: int
    records: bytes = b""
    count: int = 0
    suggested_broker_id: int = 0


_Later = Coroutine[Any, Any, PullResult]


class Pulls:
    """Reads a queue for a group, up to the commit point, and holds a pull that finds nothing."""

    def __init__(
        self,
        config: BrokerConfig,
        lookup: Lookup,
        checks: ReadChecks,
        groups: Groups,
        members: Members,
        holds: Holds,
        filters: Filters,
        statistics: Statistics,
        term: CurrentTerm,
    ) -> None:
        self._config = config
        self._lookup = lookup
        self._checks = checks
        self._groups = groups
        self._members = members
        self._holds = holds
        self._shared_reads = SharedReads(statistics.clock, lookup)
        self._filters = filters
        self._statistics = statistics
        self._term = term
        self.warnings = RepeatedWarnings(statistics.clock, _log)

    def pull(self, session: ClientSession, pull: Pull) -> PullResult | _Later:
        """The result, or a coroutine for one that may have to wait for a disk or a message."""
        if session.account:
            session.require_group(pull.group)
            session.require_topic(pull.topic, SUB)
        selection, channel = self._admit(pull), session.channel
        key = pull.topic, pull.queue_id
        corrected = self._term().admit_pull(pull.group, key, pull.offset, pull.commit_offset)
        if corrected is not None:
            return self._conclude(pull, PullResult(_MOVED, "OFFSET_OVERFLOW_BADLY", corrected))
        result = self._read(channel, pull, pull.offset, selection)
        if isinstance(result, PullResult) and (result.code != _NOTHING_YET or pull.hold_ms is None):
            return self._conclude(pull, result)
        return self._wait(channel, pull, result)

    async def _wait(self, channel: Channel, pull: Pull, first: PullResult | _Later) -> PullResult:
        result = first if isinstance(first, PullResult) else await first
        if result.code == _NOTHING_YET and pull.hold_ms is not None:
            result = await self._hold(pull, pull.hold_ms, channel)
        return self._conclude(pull, result)

    def _conclude(self, pull: Pull, result: PullResult) -> PullResult:
        # A slave serves any number of unknown groups, and a tool's look is no delivery.
        if pull.group in self._groups.by_name and pull.group != TOOLS_GROUP:
            self._statistics.note_pull(pull.topic, pull.group, result.count, len(result.records))
        if result.code == _MOVED:
            self.warnings.warn(
                "Group {pull.group} asked for offset {pull.offset} of {pull.topic} "
                "queue {pull.queue_id}, which is not there, and is sent to {offset}",
                pull=pull,
                offset=result.next_offset,
            )
        if self._config.slave_reads:
            result.suggested_broker_id = self._suggest(pull, result.records)
        return result

    def _suggest(self, pull: Pull, records: bytes) -> int:
        """A reader of what is no longer in memory goes to a slave, to spare the master's disk."""
        group = self._groups.require(pull.group)
        behind = self._lookup.committed_end - log_offset_of(records) if records else 0
        is_slow = behind > self._config.young_log_bytes
        return group.which_broker_when_consume_slowly if is_slow else group.broker_id

    def _admit(self, pull: Pull) -> Selection:
        """Returns what the pull selects."""
        group, topic = self._checks.admit(pull.group, pull.topic)
        if not 0 <= pull.queue_id < topic.read_queue_nums:
            raise BadRequest(
                f"topic {pull.topic} has {topic.read_queue_nums} read queues here, "
                f"so no queue {pull.queue_id}"
            )
        if pull.expression is not None:
            return self._filters.compile(pull.expression_type, pull.expression)
        return self._registered_selection(pull, group)

    def _registered_selection(self, pull: Pull, settings: GroupConfig) -> Selection:
        group = self._members.consumers.get(pull.group)
        if group and not settings.consume_broadcast_enable and group.latest.broadcasts:
            raise forbidden(f"broadcasting is switched off for group {pull.group}")
        subscription = group.subscriptions.get(pull.topic) if group else None
        is_known = subscription and subscription.sub_version >= pull.subscription_version
        is_retry = pull.topic.startswith(RETRY_PREFIX) and self._config.filter_retries
        if (
            not (is_known or is_retry)
            and pull.expression_type == "TAG"
            and self._members.is_settling
        ):
            # Its heartbeat may be 30 s away, and every client checks the tags again itself.
            return self._filters.compile("TAG", "*")
        if group is None or subscription is None:
            raise Refusal(
                ResponseCode.SUBSCRIPTION_NOT_EXIST,
                f"group {pull.group} has not subscribed to {quoted(pull.topic)}; either "
                "its heartbeat is still to come, or its members subscribe to different topics",
            )
        if not is_known:
            raise Refusal(
                ResponseCode.SUBSCRIPTION_NOT_LATEST,
                "the pull's subscription is newer than the last heartbeat's",
            )
        if is_retry:
            return self._filters.for_retries(group.subscriptions)
        return self._filters.compile(subscription.expression_type, subscription.sub_string)

    def _read(
        self, channel: Channel, pull: Pull, offset: int, selection: Selection
    ) -> PullResult | _Later:
        queue = self._lookup.queue(pull.topic, pull.queue_id)
        if pull.known_at is not None and self._lookup.was_deleted_after(pull.topic, pull.known_at):
            return PullResult(_MOVED, TOPIC_IS_NEW, queue.start if queue else 0)
        if queue is None or (queue.visible_end == 0 and not 0 < offset <= queue.end):
            if offset:
                return self._beyond_the_end(offset, 0, "NO_MESSAGE_IN_QUEUE")
            return PullResult(_NOTHING_YET, "NO_MESSAGE_IN_QUEUE", 0)
        if offset < queue.start:
            if not self._term().has_whole_log:
                return PullResult(_ASK_AGAIN, "OFFSET_TOO_SMALL", offset)
            return PullResult(_MOVED, "OFFSET_TOO_SMALL", queue.start)
        if offset > queue.end:
            return self._beyond_the_end(offset, queue.visible_end, "OFFSET_OVERFLOW_BADLY")
        if offset >= queue.visible_end:  # includes what is written but not yet committed
            return PullResult(_NOTHING_YET, "OFFSET_OVERFLOW_ONE", offset)
        max_count = max(min(pull.max_count, self._config.max_pull_count), 1)
        max_bytes = min(pull.max_bytes, self._config.max_pull_bytes)
        found = self._lookup.read_cached(
            queue, offset, max_count, max_bytes, selection, channel.allowance.may_read_now
        )
        if found is None:
            return self._read_in_turn(channel, queue, offset, max_count, max_bytes, selection)
        return _result_of(found, queue, offset)

    async def _read_in_turn(
        self,
        channel: Channel,
        queue: ConsumeQueue,
        offset: int,
        max_count: int,
        max_bytes: int,
        selection: Selection,
    ) -> PullResult:
        began_s = self._statistics.clock.seconds()
        try:
            plan = await self._lookup.plan(queue, offset, max_count, max_bytes, selection)
        except QueueFileMissing:
            return PullResult(_NOTHING_YET, "OFFSET_FOUND_NULL", offset)
        allowance, size = channel.allowance, plan.size
        if size > SHARED_BYTES and plan.test is None:
            found = await self._shared_reads.load(allowance, plan)
        else:
            if not allowance.try_reserve(size):
                await allowance.reserve_in_turn(size)
            try:
                found = await self._lookup.load(plan)
            finally:
                allowance.release(size)
        self._statistics.note_read(began_s)
        if selection.test:
            channel.yield_turn()
        return _result_of(found, queue, offset)

    def _beyond_the_end(self, offset: int, end: int, status: str) -> PullResult:
        if self._term().has_whole_log:
            return PullResult(_MOVED, status, end)
        return PullResult(_NOTHING_YET, status, offset)

    async def _hold(self, pull: Pull, hold_ms: int, channel: Channel) -> PullResult:
        """Wait for a message that the pull selects, stepping over the others as they come."""
        config, key, offset = self._config, (pull.topic, pull.queue_id), pull.offset
        timeout_ms = hold_ms if config.long_polling else config.short_poll_ms
        term, hold = self._term(), self._holds.open(channel, key, timeout_ms / 1000)
        try:
            while True:
                has_grown = await hold.growth()
                if self._term() is not term:  # the new one has not seen this offset
                    return PullResult(_ASK_AGAIN, "OFFSET_FOUND_NULL", pull.offset)
                # Admitted anew, as the subscription or a permission may have changed.
                read = self._read(channel, pull, offset, self._admit(pull))
                result = read if isinstance(read, PullResult) else await read
                end = self._lookup.offsets(*key).stop
                is_caught_up = result.code == _ASK_AGAIN and result.next_offset == end
                if not (has_grown and (is_caught_up or result.code == _NOTHING_YET)):
                    break
                offset = result.next_offset
        finally:
            self._holds.close(hold)
        if result.code == _NOTHING_YET and offset != pull.offset:
            return PullResult(_ASK_AGAIN, "NO_MATCHED_MESSAGE", offset)
        return result


def _result_of(found: Slice, queue: ConsumeQueue, offset: int) -> PullResult:
    if found.count:
        return PullResult(_FOUND, "FOUND", found.next_offset, found.data, found.count)
    if offset < queue.start:
        return PullResult(_ASK_AGAIN, "MESSAGE_WAS_REMOVING", max(found.next_offset, queue.start))
    return PullResult(_ASK_AGAIN, "NO_MATCHED_MESSAGE", found.next_offset)
