"""Where a message waits before it reaches its topic, and how it gets there afterwards."""

import re
import uuid
from typing import Final

from msgspec.structs import replace
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Refusal
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.topics import Topics, queues_to_restore
from txrocket.runtime.timing import now_ms
from txrocket.store.lookup import Lookup
from txrocket.wire import names
from txrocket.wire import properties as p
from txrocket.wire.codes import MessageFlag, Perm, ResponseCode
from txrocket.wire.errors import IllegalMessage, quoted
from txrocket.wire.records import MAX_PROPERTIES_BYTES, Record

MAX_TIMER_DAYS: Final = 366
# For what the broker adds on the way: the real topic, a count of checks, and the like.
_SPARE_BYTES: Final = 512
_RECORD_FRAME_BYTES: Final = 256

# In their order of precedence: the milliseconds in a unit, and whether it counts from now.
_TIMER_PROPERTIES: Final = {
    p.TIMER_DELAY_SEC: (1000, True),
    p.TIMER_DELAY_MS: (1, True),
    p.TIMER_DELIVER_MS: (1, False),
    p.START_DELIVER_TIME: (1, False),
}
# A message without any of these goes straight to its queue.
PARKING_PROPERTIES: Final = frozenset(
    {p.DELAY, p.TRAN_MSG, p.TIMER_DEL_UNIQKEY, *_TIMER_PROPERTIES}
)


class Parking:
    """A message that has to wait is stored in a system topic, with its real topic and queue in its
    properties. When its wait is over, a copy of it is stored there.
    """

    def __init__(
        self, clock: IReactorTime, config: BrokerConfig, topics: Topics, lookup: Lookup
    ) -> None:
        self._clock = clock
        self._config = config
        self._topics = topics
        self._lookup = lookup

    def divert(self, record: Record, producer_group: str) -> None:
        """Send a new message to the topic in which its properties ask it to wait, if any."""
        properties = record.properties
        if p.TIMER_DEL_UNIQKEY in properties:
            raise IllegalMessage(f"{p.TIMER_DEL_UNIQKEY} is not supported; use recallMessage")
        # A retry keeps the properties with which it first waited.
        is_retry = record.topic.startswith(names.RETRY_PREFIX)
        if properties.get(p.TRAN_MSG, "").lower() == "true" and not is_retry:
            self._hold_for_decision(record, producer_group)
        elif (level := _number(properties, p.DELAY)) > 0:
            self.delay(record, level)
        elif not is_retry and (due_ms := self._due_ms(properties)):
            _set_timer(properties, due_ms)
            self._topics.ensure(names.TIMER_TOPIC, queues=2, perm=Perm.READ)
            self._park(record, names.TIMER_TOPIC, 0)

    def delay(self, record: Record, level: int) -> None:
        level = min(level, len(self._config.delay_levels_ms))
        record.properties[p.DELAY] = str(level)
        for name in _TIMER_PROPERTIES:
            record.properties.pop(name, None)
        self._park(record, names.SCHEDULE_TOPIC, level - 1)

    def delay_for(self, record: Record, wait_ms: int) -> None:
        """For a retry, which may have waited in another way before."""
        for name in (p.DELAY, p.TIMER_OUT_MS, *_TIMER_PROPERTIES):
            record.properties.pop(name, None)
        if wait_ms:
            due_ms = now_ms(self._clock) + min(wait_ms, MAX_TIMER_DAYS * 86_400_000)
            record.properties[p.TIMER_OUT_MS] = str(due_ms)
            self._topics.ensure(names.TIMER_TOPIC, queues=2, perm=Perm.READ)
            self._park(record, names.TIMER_TOPIC, 0)

    def _hold_for_decision(self, record: Record, producer_group: str) -> None:
        if self._config.reject_transactions:
            raise Refusal(
                ResponseCode.NO_PERMISSION,
                "transactions are switched off (rejectTransactionMessage in broker.conf)",
            )
        _number(record.properties, p.CHECK_IMMUNITY)
        if self._due_ms_of_half(record):  # not for its sender to set, as it has passed no check
            del record.properties[p.TIMER_OUT_MS]
        if due_ms := self._due_ms(record.properties):
            _set_timer(record.properties, due_ms)
        record.properties.pop(p.DELAY, None)  # as on Apache, a commit does not wait for a level
        record.properties.setdefault(p.PGROUP, producer_group)
        record.sys_flag &= ~MessageFlag.TRANSACTION
        self._park(record, names.HALF_TOPIC, 0)

    def _due_ms(self, properties: dict[str, str]) -> int | None:
        """None if the message is due already, or has been through a timer before."""
        name = next((name for name in _TIMER_PROPERTIES if name in properties), None)
        if name is None or p.TIMER_OUT_MS in properties:
            return None
        unit_ms, is_relative = _TIMER_PROPERTIES[name]
        now = now_ms(self._clock)
        due_ms = _number(properties, name) * unit_ms + (now if is_relative else 0)
        if due_ms > now + MAX_TIMER_DAYS * 86_400_000:
            raise IllegalMessage(f"{name} is more than {MAX_TIMER_DAYS} days ahead")
        return due_ms if due_ms > now else None

    def _park(self, record: Record, topic: str, queue_id: int) -> None:
        # Refused now, as nobody would hear of it later.
        properties_bytes = len(p.format_properties(record.properties).encode()) + _SPARE_BYTES
        if properties_bytes > MAX_PROPERTIES_BYTES:
            raise IllegalMessage(
                "the properties of a message that has to wait may take at most "
                f"{MAX_PROPERTIES_BYTES - _SPARE_BYTES} bytes"
            )
        if len(record.body) + properties_bytes + _RECORD_FRAME_BYTES > self._config.log_file_bytes:
            raise IllegalMessage("the message does not fit in a log file (mappedFileSizeCommitLog)")
        record.properties |= {p.REAL_TOPIC: record.topic, p.REAL_QID: str(record.queue_id)}
        record.topic, record.queue_id = topic, queue_id

    def is_orphan(self, parked: Record) -> bool:
        """Whether a waiting message has nowhere to go, as its topic was deleted meanwhile."""
        name = parked.properties.get(p.REAL_TOPIC, "")
        return (
            not names.is_topic_name(name)
            or name in names.INTERNAL_TOPICS
            or self._topics.is_being_deleted(name)
            or self._lookup.was_deleted_after(name, parked.log_offset)
        )

    def _due_ms_of_half(self, half: Record, aged_ms: int = 0) -> int | None:
        text = half.properties.get(p.TIMER_OUT_MS, "")
        due_ms = int(text) - aged_ms if re.fullmatch("[0-9]{1,18}", text) else 0
        return due_ms if due_ms > now_ms(self._clock) else None

    def commit(self, half: Record, aged_ms: int) -> list[Record]:
        """As `release`, but one whose time is still to come goes on to wait among the timers."""
        due_ms = self._due_ms_of_half(half, aged_ms)
        if due_ms is None or self.is_orphan(half):
            return self.release(half)
        self._topics.ensure(names.TIMER_TOPIC, queues=2, perm=Perm.READ)
        _set_timer(half.properties, due_ms)
        return [replace(half, topic=names.TIMER_TOPIC, queue_id=0)]

    def release(self, parked: Record) -> list[Record]:
        """The copy of a waiting message to store in its real queue; none for an orphan."""
        if self.is_orphan(parked):
            return []
        text = parked.properties.get(p.REAL_QID, "")
        queue_id = int(text) if re.fullmatch("[0-9]{1,5}", text) else 0
        name = parked.properties[p.REAL_TOPIC]
        topic = self._topics.ensure(name, queues_to_restore(name, queue_id))
        if queue_id >= max(topic.read_queue_nums, topic.write_queue_nums):  # it has shrunk
            queue_id %= max(topic.write_queue_nums, 1)
        return [replace(parked, topic=topic.topic_name, queue_id=queue_id)]


def _set_timer(properties: dict[str, str], due_ms: int) -> None:
    properties[p.TIMER_OUT_MS] = str(due_ms)
    properties.setdefault(p.UNIQ_KEY, uuid.uuid4().hex.upper())  # to be cancelled by


def asks_to_wait(properties: dict[str, str]) -> bool:
    return (
        properties.get(p.TRAN_MSG, "").lower() == "true"
        or _number(properties, p.DELAY) > 0
        or not properties.keys().isdisjoint({p.TIMER_DEL_UNIQKEY, *_TIMER_PROPERTIES})
    )


def _number(properties: dict[str, str], name: str) -> int:
    text = properties.get(name, "0").strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text):
        raise IllegalMessage(f"the property {name} is {quoted(text)}, not a whole number")
    return int(text)
