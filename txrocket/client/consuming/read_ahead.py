"""The bound on what one consumer reads ahead, over all its queues."""

from collections import Counter, OrderedDict
from typing import Final, Protocol

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from txrocket._values import Queue
from txrocket.runtime.timing import Alarm

DEFAULT_TOTAL_BYTES: Final = 256 * 1024 * 1024


class Borrower(Protocol):
    queue: Queue


class ReadAhead:
    """Half of the limit is divided equally among the queues, and the other half is lent.

    A reader asks for no more than fits in its share, so it needs nobody's leave, and one that is
    idle or stuck costs the others nothing. A broker sends at least one message though, so a reader
    whose next may exceed its share waits in turn for a loan.
    """

    def __init__(self, clock: IReactorTime, limit_bytes: int) -> None:
        self._half_bytes = self.share_bytes = max(limit_bytes // 2, 1)
        self._loans: dict[Borrower, int] = {}
        self._lent_bytes = 0
        self._loans_by_broker: Counter[str] = Counter()
        # By broker, in the order of their turns.
        self._lines: dict[str, OrderedDict[Borrower, tuple[int, Deferred[None]]]] = {}
        # Lending waits for the next turn, so that when many readers are paused or stopped together
        # the loans of the first do not start pulls by the rest.
        self._lender = Alarm(clock, self._lend)

    def divide_among(self, queue_count: int) -> None:
        self.share_bytes = max(self._half_bytes // max(queue_count, 1), 1)

    def borrow(self, reader: Borrower, size: int) -> Deferred[None]:
        """Fire once it has the loan. Cancelling gives up its place."""
        granted: Deferred[None] = Deferred(lambda _: self._give_up_place(reader))
        self._lines.setdefault(reader.queue.broker, OrderedDict())[reader] = size, granted
        self._lender.set_by(0)
        return granted

    def set_loan(self, reader: Borrower, size: int) -> None:
        """Note what a reader really holds, without waiting. Zero ends its loan."""
        if size or reader in self._loans:
            self._note(reader, size)
            if self._lines:
                self._lender.set_by(0)

    def _note(self, reader: Borrower, size: int) -> None:
        before = self._loans.pop(reader, 0)
        if size:
            self._loans[reader] = size
        self._lent_bytes += size - before
        self._loans_by_broker[reader.queue.broker] += bool(size) - bool(before)

    def _give_up_place(self, reader: Borrower) -> None:
        self._lender.set_by(0)  # the next may need less
        self._leave_line(reader)

    def _leave_line(self, reader: Borrower) -> None:
        """Its broker goes to the back."""
        line = self._lines.pop(reader.queue.broker)
        del line[reader]
        if line:
            self._lines[reader.queue.broker] = line
        elif not self._lines:
            self._lender.clear()

    def _next_in_turn(self) -> Borrower | None:
        for place, (broker, line) in enumerate(self._lines.items()):
            reader, (size, _) = next(iter(line.items()))
            fits = place == 0 and self._lent_bytes + size <= self._half_bytes
            # Each broker may always have one, or a frozen broker's loans would stop the rest.
            if fits or not self._loans_by_broker[broker]:
                return reader
        return None

    def _lend(self) -> None:
        while reader := self._next_in_turn():
            size, granted = self._lines[reader.queue.broker][reader]
            self._leave_line(reader)
            self._note(reader, size)
            granted.callback(None)
