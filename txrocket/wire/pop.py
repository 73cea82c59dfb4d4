"""Pop's handles and bodies."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Annotated, Final, Literal, NamedTuple

import msgspec
from msgspec import field

from txrocket._values import Queue
from txrocket.wire.bodies import Body, MessageQueue
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.names import RETRY_PREFIX
from txrocket.wire.requests import Int32, Int64, Name

# The property in which clients keep a message's handle. Apache's broker sets it on its retries.
POP_CK: Final = "POP_CK"
FIRST_POP_TIME: Final = "1ST_POP_TIME"
ORDERLY_REVIVE_QUEUE: Final = 999
MAX_BATCH_ACKS: Final = 10_000

_RETRY_JOINTS: Final = {"1": "_", "2": "+"}


def marker_of(topic: str) -> str:
    return "1" if topic.startswith(RETRY_PREFIX) else "0"


class ExtraInfo(NamedTuple):
    """A message's handle. Of these, txrocket's broker needs only `pop_time`."""

    start_offset: int
    pop_time: int
    invisible_ms: int
    revive_queue: int
    marker: str
    broker: str
    queue_id: int
    offset: int

    def encode(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def decode(cls, text: str) -> "ExtraInfo":
        """Old clients leave out the offset."""
        try:
            start, time, ms, revive, marker, broker, queue_id, *offset = text.split(" ", 7)
            numbers = int(start), int(time), int(ms), int(revive)
            return cls(*numbers, marker, broker, int(queue_id), int(offset[0] if offset else start))
        except ValueError:
            raise Malformed(f"{quoted(text)} is not the handle of a popped message") from None

    def real_topic(self, topic: str, group: str) -> str:
        """Where Apache has stored a message that was popped from `topic`."""
        joint = None if topic.startswith(RETRY_PREFIX) else _RETRY_JOINTS.get(self.marker)
        return f"{RETRY_PREFIX}{group}{joint}{topic}" if joint else topic


def offset_fields(topic: str, offsets: Mapping[int, Sequence[int]]) -> dict[str, str]:
    """The part of a pop's answer from which clients make the handles. It goes by queue id."""
    marker, queues = marker_of(topic), offsets.items()
    return {
        "startOffsetInfo": ";".join([f"{marker} {queue} {its[0]}" for queue, its in queues]),
        "msgOffsetInfo": ";".join(
            [f"{marker} {queue} {','.join(map(str, its))}" for queue, its in queues]
        ),
    }


def order_counts(topic: str, returns: Mapping[tuple[int, int], int]) -> str:
    marker = marker_of(topic)
    return ";".join(f"{marker} qo{queue}%{at} {count}" for (queue, at), count in returns.items())


def read_start_offsets(text: str) -> dict[tuple[str, int], int]:
    """By marker and queue id."""
    try:
        entries = (entry.split(" ") for entry in text.split(";") if entry)
        return {(marker, int(queue)): int(start) for marker, queue, start in entries}
    except ValueError:
        raise Malformed(f"{quoted(text)} is not a startOffsetInfo") from None


class AckedRun(msgspec.Struct, gc=False):
    """Messages of one pop in one queue."""

    group: Name = field(name="c")
    topic: Name = field(name="t")
    start_offset: Int64 = field(name="so")
    queue_id: Int32 = field(name="q")
    pop_time: Int64 = field(name="pt")
    bits: bytes = field(name="b")  # little-endian, counted from `start_offset`
    revive_queue: Int32 = field(name="rq", default=0)
    invisible_ms: Int64 = field(name="it", default=0)
    marker: str = field(name="r", default="0")

    @property
    def count(self) -> int:
        return int.from_bytes(self.bits, "little").bit_count()

    def offsets(self) -> list[int]:
        digits, start = f"{int.from_bytes(self.bits, 'little'):b}"[::-1], self.start_offset
        runs = (range(start + run.start(), start + run.end()) for run in re.finditer("1+", digits))
        return list(chain.from_iterable(runs))


def as_bits(start_offset: int, offsets: Iterable[int]) -> bytes:
    bits = sum({1 << offset - start_offset for offset in offsets})
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


class BatchAckBody(Body):
    acks: list[AckedRun]
    broker_name: str | None = None


class RefusedAcks(Body):
    """txrocket's own, with code 208: the offsets that it did not take, for each of the `acks`."""

    refused: list[list[int]]


class RequestMode(Body):
    topic: Name
    consumer_group: Name
    mode: Literal["PULL", "POP"] = "PULL"
    pop_share_queue_num: Int32 = 0


class AssignmentQuery(Body):
    topic: Name
    consumer_group: Name
    client_id: Name
    strategy_name: Annotated[str, msgspec.Meta(max_length=255)] = "AVG"
    message_model: str | int | None = "CLUSTERING"


class Assignment(Body):
    message_queue: MessageQueue
    mode: str

    @classmethod
    def of(cls, queue: Queue, pops: bool) -> "Assignment":
        return cls(MessageQueue(queue.broker, queue.id, queue.topic), "POP" if pops else "PULL")


class AssignmentList(Body, omit_defaults=True):
    message_queue_assignments: list[Assignment] | None = None


class Flight(Body, omit_defaults=True):
    """txrocket's own: one message in a group that pops."""

    state: Literal["unread", "hidden", "returned", "finished"]
    returns: int = 0
    due_ms: int = 0  # while it is hidden
