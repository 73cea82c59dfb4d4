"""Answers that may be large: encoded in slices, or not at all if the asker has them."""

from collections.abc import Callable, Mapping
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.runtime.slices import Pacer, in_slices
from txrocket.wire import fastjson
from txrocket.wire.bodies import DataVersion, MessageQueue
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import MAX_FRAME_BYTES, Command, response

MAX_BODY_BYTES: Final = MAX_FRAME_BYTES - 1024  # the rest is for the header
QUEUES_A_TURN: Final = 4000


class LargeBody:
    """It refuses, with `remedy`, as soon as no frame could hold it."""

    def __init__(self, clock: IReactorTime, subject: str, remedy: str) -> None:
        self._clock = clock
        self._pacer = Pacer(clock, QUEUES_A_TURN)
        self._subject = subject
        self._remedy = remedy
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, *pieces: bytes) -> None:
        self._size += sum(map(len, pieces))
        if self._size > MAX_BODY_BYTES:
            raise BadRequest(
                f"{self._subject} would take more than the {MAX_FRAME_BYTES >> 20} MiB that one "
                f"answer can have; {self._remedy}"
            )
        self._pieces += pieces

    async def add_queue_table(self, table: Mapping[MessageQueue, object], **more: float) -> None:
        """An object with `table` as its offsetTable, whose keys are bare, and `more` fields."""
        encode, comma = fastjson.encode, b""
        self.add(fastjson.TABLE_START)
        async for entries in in_slices(self._clock, table.items(), QUEUES_A_TURN):
            self.add(comma, b",".join([encode(key) + b":" + encode(its) for key, its in entries]))
            comma = b","
        self.add(b"}", *[b",%s:%s" % (encode(name), encode(more[name])) for name in more], b"}")
        await self._pacer.spend(len(table))

    def whole(self) -> bytes:
        return b"".join(self._pieces)


def table_unless_known(
    version: DataVersion, known: str | None, encode: Callable[[], bytes]
) -> Command:
    """Slaves ask again and again for tables that seldom change."""
    current = f"{version.counter}@{version.timestamp}"
    return response(b"" if known == current else encode(), version=current)
