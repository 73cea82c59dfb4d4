"""Replication between two txrocket brokers, which goes over an ordinary connection to the master.

The replica sends `Follow` and gets a `Greeting`. From then on both send one-way frames: the master
its `News` with more of the log, and the replica its `Progress`.
"""

import struct
from typing import Final, NamedTuple

import msgspec

from txrocket.wire.bodies import Body
from txrocket.wire.errors import Malformed

# In a broker's runtime table, as Apache's brokers may leave an unknown request unanswered.
FEATURE: Final = "logStream"

_NEWS: Final = struct.Struct(">qqqqq???")
_PROGRESS: Final = struct.Struct(">qqq???")


class Epoch(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """A stretch of log that one master wrote. It ends where the next begins."""

    number: int
    tag: str  # random, so that even an etcd that has lost its data cannot make two alike
    start: int
    is_forced: bool = False  # its master may have lacked what was committed before
    is_foreign: bool = False  # it was written outside the set, by Apache or under static roles


class Greeting(Body):
    log_file_bytes: int
    log_start: int
    log_end: int
    committed_end: int
    notes_end: int  # how many notes the master's tables reflect
    epoch: int
    # By topic and queue id, where those queues end of which no record is left to show that.
    expired_queues: dict[str, dict[int, int]]
    # The rest is for members of an elected set.
    set_id: str = ""
    history: list[Epoch] = msgspec.field(default_factory=list)
    # Tables of one lineage are alike at the same place in the log, so they need no snapshot.
    lineage: str = ""
    has_twin: bool = False  # another broker has the replica's id


class News(NamedTuple):
    log_offset: int  # of the bytes that follow, if any do
    committed_end: int
    log_start: int
    sent_ms: int
    swap_count: int = 0
    is_in_sync: bool = False  # of this replica
    is_serving: bool = False
    gives_up: bool = False  # another member would make a better master

    def encode(self, data: bytes | memoryview) -> bytes:
        return _NEWS.pack(*self) + data


def decode_news(body: bytes) -> tuple[News, bytes]:
    if len(body) < _NEWS.size:
        raise Malformed(f"the master's news has only {len(body)} bytes")
    return News._make(_NEWS.unpack_from(body)), body[_NEWS.size :]


class Progress(NamedTuple):
    durable_end: int = 0
    received_end: int = 0
    heard_ms: int = 0  # the `sent_ms` of the latest news
    has_matched: bool = False  # its log is a part of the master's, so the two ends count
    is_ready: bool = False  # it has the tables, and the log as far as it went at the greeting
    is_leaving: bool = False

    def encode(self, heard_ms: int = 0) -> bytes:
        return _PROGRESS.pack(self.durable_end, self.received_end, heard_ms, *self[3:])


def decode_progress(body: bytes) -> Progress:
    if len(body) < _PROGRESS.size:
        raise Malformed(f"the replica's progress has only {len(body)} bytes")
    return Progress._make(_PROGRESS.unpack_from(body))
