"""What a connection has yet to give to its socket."""

from collections import deque
from collections.abc import Callable
from typing import Final

from twisted.internet import tcp

from txrocket.remoting.direct_writer import DirectWriter
from txrocket.runtime.budget import Budget

PIECE_BYTES: Final = 256 * 1024


class SendQueue:
    """Gives the socket a piece a turn, and keeps the rest as the objects that it was given.

    So connections that send the same bytes share them, where Twisted's buffer would copy them for
    each, and every piece that is taken shows that the peer is reading. All that waits is charged
    to the budget. `on_empty` is called when it is no longer busy.
    """

    def __init__(
        self,
        transport: tcp.Connection,
        budget: Budget,
        on_empty: Callable[[], None],
        on_stuck: Callable[[], None],
    ) -> None:
        self._writer = DirectWriter(transport)
        self._budget = budget
        self._on_empty = on_empty
        self._on_stuck = on_stuck
        self._parts: deque[bytes] = deque()
        self._given_bytes = 0  # of the first part
        self._is_blocked = self._is_closed = False
        self.is_busy = False

    def write(self, data: bytes) -> None:
        if self._is_closed:
            return
        if self.is_busy or len(data) > PIECE_BYTES:
            self._become_busy()
            self._budget.hold(data)
            self._parts.append(data)
            if not self._is_blocked:
                self._line_up()
        elif self._writer.write(data):
            self.note_blocked()

    def _become_busy(self) -> None:
        if not self.is_busy:
            self.is_busy = True
            self._budget.charge(PIECE_BYTES)  # for what the transport may keep

    def note_blocked(self) -> None:
        if not (self._is_blocked or self._is_closed):
            self._is_blocked = True
            self._become_busy()
            self._budget.watch(self, self._on_stuck)

    def note_drained(self) -> None:
        self._writer.note_drained()
        self._is_blocked = False
        self._budget.unwatch(self)
        if not self._parts or self._budget.pace.try_spend(PIECE_BYTES):
            self._go_on()
        else:
            self._line_up()

    def _line_up(self) -> None:
        self._budget.pace.line_up(self._go_on, PIECE_BYTES)

    def _go_on(self) -> None:
        if self._is_blocked or not self.is_busy:
            return
        if self._parts and self._writer.write(self._next_piece()):
            self.note_blocked()
        if self._is_blocked or self._is_closed:
            return
        if self._parts:
            self._line_up()
        else:
            self.is_busy = False
            self._budget.charge(-PIECE_BYTES)
            self._on_empty()

    def _next_piece(self) -> bytes:
        views, room = [], PIECE_BYTES
        while self._parts and room:
            part = self._parts[0]
            views.append(view := memoryview(part)[self._given_bytes : self._given_bytes + room])
            room -= len(view)
            self._given_bytes += len(view)
            if self._given_bytes == len(part):
                self._budget.let_go(self._parts.popleft())
                self._given_bytes = 0
        return b"".join(views)

    def close(self) -> None:
        """Drop what waits."""
        self._is_closed = True
        self._budget.pace.leave(self._go_on)
        self._budget.unwatch(self)
        while self._parts:
            self._budget.let_go(self._parts.pop())
        if self.is_busy:
            self.is_busy = False
            self._budget.charge(-PIECE_BYTES)
