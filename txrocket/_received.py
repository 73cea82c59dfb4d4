"""A message as a consumer gets it."""

from datetime import datetime, timezone
from typing import TypeVar

from txrocket import _typed
from txrocket._values import Queue
from txrocket.wire import properties as p
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.compression import decompress
from txrocket.wire.records import Record

_T = TypeVar("_T")


class ReceivedMessage:
    """A message as a consumer or a look-up gives it. Programs do not construct it.

    Args:
        topic: The topic that it was sent to, even when it comes as a retry.
        queue: The queue that it was read from, which for a retry is one of the retry topic.
    """

    __slots__ = ("_body", "_receipt", "_record", "queue", "topic")
    _receipt: object  # only on one that was popped

    def __init__(self, record: Record, topic: str, queue: Queue) -> None:
        self._record = record
        self._body: bytes | None = None
        self.topic = topic
        self.queue = queue

    @property
    def body(self) -> bytes:
        """The body, decompressed. It raises UndecodableBody if a compressed body is damaged."""
        if self._body is None:
            self._body = decompress(self._record.body, self._record.sys_flag)
        return self._body

    def decode(self, kind: type[_T]) -> _T:
        """Read the body as JSON of a type. It raises UndecodableBody if the body does not fit.

        Args:
            kind: A msgspec, attrs, dataclass or pydantic type.
        """
        return _typed.decode(self.body, kind)

    @property
    def tag(self) -> str | None:
        """The tag that subscriptions select by, if it has one."""
        return self._record.properties.get(p.TAGS)

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys that it can be looked up by."""
        return tuple(filter(None, self._record.properties.get(p.KEYS, "").split(" ")))

    @property
    def properties(self) -> dict[str, str]:
        """The sender's own properties, without those that RocketMQ uses."""
        return {k: v for k, v in self._record.properties.items() if k not in p.SYSTEM_PROPERTIES}

    @property
    def message_id(self) -> str:
        """An id that stays the same through resends and retries, and so shows a duplicate."""
        return self._record.properties.get(p.UNIQ_KEY) or self.offset_message_id

    @property
    def offset_message_id(self) -> str:
        """An id of this stored copy, made of its broker's address and its place in the log."""
        return offset_message_id(self._record.store_host, self._record.log_offset)

    @property
    def queue_offset(self) -> int:
        """Its number in its queue."""
        return self._record.queue_offset

    @property
    def retry_count(self) -> int:
        """How many attempts at it have failed before this one."""
        return self._record.reconsume_times

    @property
    def failure(self) -> str | None:
        """Why it became a dead letter: the reason given, or the handler's last exception.

        It is one line of at most 1,024 bytes. It is None for any other message, and for a dead
        letter whose consumer gave no reason.
        """
        return self._record.properties.get(p.FAILURE)

    @property
    def sent_at(self) -> datetime:
        """When it was first sent, by the producer's clock and in UTC."""
        return datetime.fromtimestamp(self._record.born_timestamp_ms / 1000, timezone.utc)

    @property
    def stored_at(self) -> datetime:
        """When this copy was stored, by the broker's clock and in UTC."""
        return datetime.fromtimestamp(self._record.store_timestamp_ms / 1000, timezone.utc)

    def _store_order(self) -> tuple[int, int]:
        return self._record.store_timestamp_ms, self._record.log_offset

    def __repr__(self) -> str:
        return f"<ReceivedMessage {self.message_id!r} at {self.queue_offset} of {self.queue}>"
