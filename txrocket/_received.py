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
    """`topic` is the one it was sent to, even when `queue` is of a retry topic."""

    __slots__ = ("_body", "_receipt", "_record", "queue", "topic")
    _receipt: object  # only on one that was popped

    def __init__(self, record: Record, topic: str, queue: Queue) -> None:
        self._record = record
        self._body: bytes | None = None
        self.topic = topic
        self.queue = queue

    @property
    def body(self) -> bytes:
        """Raises UndecodableBody if it was sent compressed and is damaged."""
        if self._body is None:
            self._body = decompress(self._record.body, self._record.sys_flag)
        return self._body

    def decode(self, kind: type[_T]) -> _T:
        """Its JSON body as a msgspec, attrs, dataclass or pydantic type. Raises UndecodableBody."""
        return _typed.decode(self.body, kind)

    @property
    def tag(self) -> str | None:
        return self._record.properties.get(p.TAGS)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(filter(None, self._record.properties.get(p.KEYS, "").split(" ")))

    @property
    def properties(self) -> dict[str, str]:
        """The sender's own, without those that RocketMQ uses."""
        return {k: v for k, v in self._record.properties.items() if k not in p.SYSTEM_PROPERTIES}

    @property
    def message_id(self) -> str:
        """The same through resends and retries, so it serves to spot a duplicate."""
        return self._record.properties.get(p.UNIQ_KEY) or self.offset_message_id

    @property
    def offset_message_id(self) -> str:
        return offset_message_id(self._record.store_host, self._record.log_offset)

    @property
    def queue_offset(self) -> int:
        return self._record.queue_offset

    @property
    def retry_count(self) -> int:
        return self._record.reconsume_times

    @property
    def sent_at(self) -> datetime:
        return datetime.fromtimestamp(self._record.born_timestamp_ms / 1000, timezone.utc)

    @property
    def stored_at(self) -> datetime:
        return datetime.fromtimestamp(self._record.store_timestamp_ms / 1000, timezone.utc)

    def _store_order(self) -> tuple[int, int]:
        return self._record.store_timestamp_ms, self._record.log_offset

    def __repr__(self) -> str:
        return f"<ReceivedMessage {self.message_id!r} at {self.queue_offset} of {self.queue}>"
