"""Checks a message and makes it ready for the wire, before the network is touched."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from typing import Final

import attrs
import msgspec

from txrocket._errors import InvalidArgument
from txrocket._values import Message
from txrocket.runtime.timing import epoch_ms
from txrocket.wire import names
from txrocket.wire import properties as p
from txrocket.wire.compression import CODEC_FLAGS, Codec, compress
from txrocket.wire.errors import quoted
from txrocket.wire.records import MAX_BATCH_ENTRIES, BatchEntry, encode_batch, pack_batch

COMPRESS_FROM_BYTES: Final = 4096
# Less than the broker's limit, which must leave room for what it adds.
MAX_PROPERTIES_BYTES: Final = 32_000
# What a broker adds to each message of a batch, which Apache counts against the limit.
_STORED_OVERHEAD_BYTES: Final = 300
_HEX: Final = tuple(f"{byte:02X}" for byte in range(256))
_SOLITARY: Final = frozenset({p.DELAY, p.TIMER_DELIVER_MS, p.TRAN_MSG, p.REPLY_TO_CLIENT})


class Outgoing(msgspec.Struct, gc=False):
    """One request's worth: a message, or part of a batch."""

    messages: Sequence[Message]
    message_ids: list[str]
    properties: dict[str, str]
    properties_text: str
    body: bytes
    sys_flag: int = 0
    is_batch: bool = False
    flag: int = 0  # the application's own, which only a forwarded message has

    def bodies_size(self) -> int:
        return sum([len(message.body) for message in self.messages])

    def size_in_batch(self) -> int | None:
        """None for one that cannot be in a batch, whose messages share their flags."""
        if self.sys_flag or not _SOLITARY.isdisjoint(self.properties):
            return None
        text = self.properties_text
        text_size = len(text) if text.isascii() else len(text.encode())
        return len(self.body) + text_size + _STORED_OVERHEAD_BYTES


def joined(singles: list[Outgoing]) -> Outgoing:
    if len(singles) == 1:
        return singles[0]
    body = pack_batch([(0, each.body, each.properties_text) for each in singles])
    ids = [each.message_ids[0] for each in singles]
    return Outgoing([each.messages[0] for each in singles], ids, {}, "", body, is_batch=True)


class MessageIds:
    """In Java's layout, as look-up by id reads the time out of one: 10 bytes that tell the
    producer, 4 of milliseconds since the local month began, and 2 of a counter.
    """

    def __init__(self) -> None:
        self._counter = itertools.count()
        self._prefix = self._stem = ""  # the stem is all but the counter
        self._stamped_ms = -1
        self._month_s = range(0)

    def next(self, now_s: float) -> str:
        count = next(self._counter) & 0xFFFF
        if count == 0:
            self._prefix = os.urandom(10).hex().upper()
        if (now_ms := int(now_s * 1000)) != self._stamped_ms or count == 0:
            self._stamp(now_s, now_ms)
        return self._stem + _HEX[count >> 8] + _HEX[count & 0xFF]

    def _stamp(self, now_s: float, now_ms: int) -> None:
        if int(now_s) not in self._month_s:
            year, month = time.localtime(now_s)[:2]
            starts = (int(time.mktime((year, month + n, 1, 0, 0, 0, 0, 0, -1))) for n in (0, 1))
            self._month_s = range(*starts)
        self._stamped_ms = now_ms
        self._stem = f"{self._prefix}{now_ms - self._month_s.start * 1000:08X}"


@attrs.define
class Encoder:
    compression: Codec | None
    max_bytes: int
    ids: MessageIds = attrs.Factory(MessageIds)

    def __attrs_post_init__(self) -> None:
        if self.compression is not None and self.compression not in CODEC_FLAGS:
            raise InvalidArgument(f"compression is one of {', '.join(CODEC_FLAGS)}, or None")

    def single(self, message: Message, now_s: float, **system: str) -> Outgoing:
        properties = self._properties(message, now_s)
        if system:
            properties |= system
        text = _checked_text(properties)
        body, sys_flag = message.body, 0
        if self.compression and len(body) >= COMPRESS_FROM_BYTES:
            body, sys_flag = compress(body, self.compression)
        if len(body) > self.max_bytes:
            raise self._too_large(len(body))
        return Outgoing((message,), [properties[p.UNIQ_KEY]], properties, text, body, sys_flag)

    def batches(self, messages: Sequence[Message], now_s: float) -> list[Outgoing]:
        if len({message.topic for message in messages}) > 1:
            raise InvalidArgument("the messages of a batch must have one topic")
        if any(message.delay_level or message.deliver_at for message in messages):
            raise InvalidArgument("a delayed message cannot be in a batch; send it alone")
        entries = [BatchEntry(0, m.body, self._properties(m, now_s)) for m in messages]
        return [
            Outgoing(
                messages[part],
                [entry.properties[p.UNIQ_KEY] for entry in entries[part]],
                {},
                "",
                encode_batch(entries[part]),
                is_batch=True,
            )
            for part in self._split(entries)
        ]

    def _split(self, entries: list[BatchEntry]) -> Iterator[slice]:
        first = total = 0
        for number, entry in enumerate(entries):
            properties_bytes = len(_checked_text(entry.properties).encode())
            size = len(entry.body) + properties_bytes + _STORED_OVERHEAD_BYTES
            if size > self.max_bytes:
                raise self._too_large(size)
            if total + size > self.max_bytes or number - first == MAX_BATCH_ENTRIES:
                yield slice(first, number)
                first, total = number, 0
            total += size
        if entries:
            yield slice(first, len(entries))

    def _too_large(self, size: int) -> InvalidArgument:
        return InvalidArgument(
            f"a message takes {size} bytes; the limit is {self.max_bytes}, which "
            "max_message_bytes and the broker's maxMessageSize can raise"
        )

    def _properties(self, message: Message, now_s: float) -> dict[str, str]:
        if message.topic in names.INTERNAL_TOPICS:
            raise InvalidArgument(f"only a broker writes to {message.topic}")
        if not message.body:
            raise InvalidArgument("the body is empty, which Java consumers would get as null")
        if message.properties and (
            reserved := p.SYSTEM_PROPERTIES.intersection(message.properties)
        ):
            raise InvalidArgument(f"the property {min(reserved)} is RocketMQ's own")
        properties = {**message.properties}
        if message.tag is not None:
            if "||" in message.tag or message.tag != message.tag.strip():
                raise InvalidArgument(f"no subscription could select the tag {quoted(message.tag)}")
            properties[p.TAGS] = message.tag
        if message.keys:
            for key in message.keys:
                if not key or " " in key:
                    raise InvalidArgument("a key cannot be empty or hold a space")
            properties[p.KEYS] = " ".join(message.keys)
        if message.delay_level or message.deliver_at:
            properties |= _delay(message)
        properties[p.UNIQ_KEY] = self.ids.next(now_s)
        return properties


def _delay(message: Message) -> dict[str, str]:
    if message.deliver_at is None and message.delay_level > 0:
        return {p.DELAY: str(message.delay_level)}
    if message.deliver_at is None or message.delay_level:
        raise InvalidArgument("give either a delay_level above 0, or deliver_at")
    return {p.TIMER_DELIVER_MS: str(epoch_ms(message.deliver_at))}


def _checked_text(properties: dict[str, str]) -> str:
    """The format has no escapes, and drops what is empty."""
    try:
        text = p.format_properties(properties)
        size = len(text) if text.isascii() else len(text.encode())
    except (TypeError, UnicodeError):
        raise InvalidArgument("tags, keys and properties must be valid text") from None
    if text.count("\x01") + text.count("\x02") != 2 * len(properties) - 1:
        raise InvalidArgument(r"tags, keys and properties cannot hold \x01 or \x02")
    if "" in properties or "" in properties.values():
        raise InvalidArgument("a tag, or a property's name or value, cannot be empty")
    if size > MAX_PROPERTIES_BYTES:
        raise InvalidArgument(f"the properties take {size} bytes, over {MAX_PROPERTIES_BYTES}")
    return text
