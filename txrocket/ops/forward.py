"""Stores copies of messages in a topic, with their ids, and with their bodies as they lie."""

from collections.abc import Iterable, Iterator
from typing import Final

import msgspec

from txrocket._errors import RocketError
from txrocket._values import Message, Queue, SendStatus
from txrocket.client.producing.delivery import Delivery
from txrocket.client.producing.outgoing import Outgoing
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.wire import properties as p
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.codes import MessageFlag
from txrocket.wire.names import RETRY_PREFIX
from txrocket.wire.records import BatchEntry, Record, encode_batch

# Well under any maxMessageSize that is met with, which Apache also applies to a whole batch.
_BATCH_BYTES: Final = 512 * 1024
_ENTRY_OVERHEAD_BYTES: Final = 512
_TIMEOUT_S: Final = 30
_DROPPED: Final = (p.SYSTEM_PROPERTIES | {p.RETRY_TOPIC, p.ORIGIN_MESSAGE_ID}) - {
    p.TAGS,
    p.KEYS,
    p.UNIQ_KEY,
}
_BODY_FLAGS: Final = ~(MessageFlag.TRANSACTION | MessageFlag.HOSTS_V6)


class Copy(msgspec.Struct, gc=False):
    lane: int  # those of one lane go to one queue, in order
    entry: BatchEntry
    sys_flag: int


def copy_of(record: Record, lane: int) -> Copy:
    """Without what made it wait, or tied it to a request or a retry."""
    properties = {name: text for name, text in record.properties.items() if name not in _DROPPED}
    if p.UNIQ_KEY not in properties:
        properties[p.UNIQ_KEY] = offset_message_id(record.store_host, record.log_offset)
    return Copy(
        lane, BatchEntry(record.flag, record.body, properties), record.sys_flag & _BODY_FLAGS
    )


class Forwarder:
    def __init__(self, operator: Operator, per_s: float | None = None) -> None:
        self._operator = operator
        self._sender = operator.sender()
        self._per_s = per_s
        self._began_s = operator.now_s
        self.count = 0

    async def store(self, queues: list[Queue], copies: list[Copy]) -> None:
        """Return when every one is safe. After an error, some may have been stored."""
        step = max(int(self._per_s / 10), 1) if self._per_s else max(len(copies), 1)
        for at in range(0, len(copies), step):
            if self._per_s:
                await self._operator.sleep(
                    self._began_s + self.count / self._per_s - self._operator.now_s
                )
            by_queue: dict[Queue, list[Copy]] = {}
            for copy in (some := copies[at : at + step]):
                by_queue.setdefault(queues[copy.lane % len(queues)], []).append(copy)
            await a_few_at_a_time(self._store_in(queue, its) for queue, its in by_queue.items())
            self.count += len(some)

    async def _store_in(self, queue: Queue, copies: list[Copy]) -> None:
        # Apache takes no batch for a retry topic.
        room = 0 if queue.topic.startswith(RETRY_PREFIX) else _BATCH_BYTES
        parts = [_outgoing(queue.topic, batch) for batch in _batches(copies, room)]
        results = await Delivery(self._sender, parts, lambda _: queue, _TIMEOUT_S).done
        if unsafe := {
            result.status.name for result in results if result.status is not SendStatus.OK
        }:
            raise RocketError(f"{queue.broker} answered {min(unsafe)}, so its copies are not safe")


def _batches(copies: Iterable[Copy], room: int) -> Iterator[list[Copy]]:
    """The flags that say how a body is compressed are those of its whole batch."""
    batch: list[Copy] = []
    size = 0
    for copy in copies:
        its_size = (
            len(copy.entry.body)
            + sum(map(len, copy.entry.properties.values()))
            + _ENTRY_OVERHEAD_BYTES
        )
        if batch and (size + its_size > room or copy.sys_flag != batch[0].sys_flag):
            yield batch
            batch, size = [], 0
        batch.append(copy)
        size += its_size
    yield batch


def _outgoing(topic: str, batch: list[Copy]) -> Outgoing:
    entries, about = [copy.entry for copy in batch], [Message(topic, b"")]
    ids = [entry.properties[p.UNIQ_KEY] for entry in entries]
    if len(batch) > 1:
        return Outgoing(about, ids, {}, "", encode_batch(entries), batch[0].sys_flag, is_batch=True)
    text = p.format_properties(entries[0].properties)
    return Outgoing(about, ids, {}, text, entries[0].body, batch[0].sys_flag, flag=entries[0].flag)
