"""Whether a reader's offset is still one of the topic that the broker has."""

import math
from typing import Final

from txrocket._errors import Refusal
from txrocket._values import Queue
from txrocket.client._session import Session
from txrocket.wire.frames import Command
from txrocket.wire.requests import GetEarliestTime

_UNKNOWN: Final = -1
_LEAST_GAP_S: Final = 0.1


class Footing:
    """A topic that is deleted and made anew uses the old one's offsets again.

    txrocket's broker is told a place in its log at which the offset was good, and compares that
    with the topic's last deletion. Any other broker is asked when the queue's first message was
    stored, for as long as the queue has its first message.
    """

    def __init__(self, session: Session, queue: Queue) -> None:
        self._session = session
        self._request = GetEarliestTime(session.on_wire(queue.topic), queue.id)
        self.known_at: int | None = None
        self._first_ms: int | None = None
        self._asked_s = -math.inf

    def note_place(self, log_offset: int) -> None:
        self.known_at = log_offset

    def forget(self) -> None:
        self.known_at = self._first_ms = None

    @property
    def is_unknown(self) -> bool:
        return self._first_ms is None

    async def note_first(self, address: str) -> None:
        self._first_ms = await self._ask(address)

    async def has_other_first(self, address: str, reply: Command) -> bool:
        """A pull that comes too soon after a check is left to the next, which still finds out."""
        if self._first_ms in (None, _UNKNOWN) or reply.fields.get("minOffset") != "0":
            return False
        if 0 <= self._session.clock.seconds() - self._asked_s < _LEAST_GAP_S:
            return False
        return await self._ask(address) not in (self._first_ms, _UNKNOWN)

    async def _ask(self, address: str) -> int:
        self._asked_s = self._session.clock.seconds()
        try:
            fields = (await self._session.call(address, self._request)).fields
        except Refusal:
            return _UNKNOWN
        return int(fields.get("timestamp", 0)) or _UNKNOWN
