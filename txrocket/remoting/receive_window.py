"""How much a server reads of a connection at a time, and whether it may read on."""

from collections.abc import Callable
from typing import Final

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime, ITransport

from txrocket.runtime import twisted_internals
from txrocket.runtime.budget import SMALL_BYTES, Budget
from txrocket.runtime.timing import Alarm

# Every connection has this for a read, and as much again for the start of a frame.
NARROW_BYTES: Final = 4096
WIDE_BYTES: Final = 256 * 1024
TICK_S: Final = 0.1
# A peer that sends less than this while the budget's patience lasts makes no progress.
_PROGRESS_BYTES: Final = 16 * 1024


class ReceiveWindow:
    """Pays the budget for wide reads, and for all of a frame, before they are taken.

    A busy connection keeps a wide window while memory is to spare. A frame that does not come in
    one piece is claimed whole, so that frames cannot fill the budget between them with none
    complete. `is_open` is false while it waits for that or for its turn, and then `on_open`
    is called.

    A slow sender would hold its claim for long. So while others wait, it gives back the part that
    it has not used, and claims that again when it sends more.
    """

    def __init__(
        self,
        clock: IReactorTime,
        transport: ITransport,
        budget: Budget,
        on_open: Callable[[], None],
        on_stuck: Callable[[], None],
    ) -> None:
        self._transport = transport
        self._budget = budget
        self._on_open = on_open
        self._on_stuck = on_stuck
        self._is_wide = False
        self._claimed = self._received = self._watched_from = 0  # of the frame under way
        self._read_in_tick = 0
        self._least_a_tick = SMALL_BYTES
        self._is_reading = True
        self._ticks = Alarm(clock, self._tick)
        self._turn: Deferred[bool] | None = None
        self.is_open = True
        twisted_internals.set_read_size(transport, NARROW_BYTES)

    def note_read(self, size: int, received: int, frame_size: int, has_ended_frame: bool) -> None:
        """After a read of `size` bytes, which leaves `received` of a frame of `frame_size`."""
        self._read_in_tick += size
        if self._claimed and has_ended_frame:
            self._budget.unwatch(self)
            self._watched_from = 0
            self._pay(0, self._is_wide)
        if received >= NARROW_BYTES:
            self._received = received
            if self._claimed < frame_size and self.is_open:
                self._claim(frame_size)
            if received >= self._watched_from:
                self._watch()
            if frame_size > WIDE_BYTES and self.is_open:
                self._pace(frame_size if frame_size - received <= WIDE_BYTES else WIDE_BYTES)
        elif self._is_wide:
            if not self._budget.is_roomy:
                self._pay(0, is_wide=False)
        elif size >= NARROW_BYTES // 2 and self._budget.is_roomy:
            # A large frame gets its wide reads with its claim, and so at the common pace.
            self._pay(0, is_wide=not received or frame_size <= WIDE_BYTES)

    def _pace(self, next_cost: int) -> None:
        """The read that ends a frame costs all of it, as that is then copied and served."""
        if not self._budget.pace.try_spend(next_cost):
            self.is_open = False
            self._budget.pace.line_up(self._open, next_cost)

    def _open(self) -> None:
        self.is_open = True
        self._ticks.set(TICK_S)
        self._on_open()

    def _claim(self, frame_size: int) -> None:
        def go_on(is_last_resort: bool) -> None:
            self._turn = None
            # Such a claim finishes a frame when all are slow, so it lasts while any bytes come.
            self._least_a_tick = 1 if is_last_resort else SMALL_BYTES
            self._pay(frame_size, is_large)
            self._open()

        budget, is_large, had_begun = self._budget, frame_size > SMALL_BYTES, bool(self._claimed)
        need = frame_size - self._claimed + WIDE_BYTES * is_large
        if budget.fits(need):
            self._pay(frame_size, is_large or budget.is_roomy)
            return
        self._pay(self._received, is_wide=False)
        self.is_open = False
        self._turn = budget.wait(need, had_begun)
        self._turn.addCallbacks(go_on, lambda failure: failure.trap(CancelledError))

    def note_reading(self, is_reading: bool) -> None:
        """A peer is not stuck while it is we who do not read."""
        self._is_reading = is_reading
        self._watch()

    def _watch(self) -> None:
        if self._is_reading and self._claimed:
            self._watched_from = self._received + _PROGRESS_BYTES
            self._budget.watch(self, self._on_stuck)
        else:
            self._budget.unwatch(self)

    def _pay(self, claimed: int, is_wide: bool) -> None:
        self._budget.charge(claimed - self._claimed + WIDE_BYTES * (is_wide - self._is_wide))
        self._claimed = claimed
        if is_wide != self._is_wide:
            self._is_wide = is_wide
            twisted_internals.set_read_size(
                self._transport, WIDE_BYTES if is_wide else NARROW_BYTES
            )
            if is_wide:
                self._ticks.set(TICK_S)

    def _tick(self) -> None:
        if not self.is_open:  # it is we who are slow
            return
        read, self._read_in_tick = self._read_in_tick, 0
        if self._claimed:
            is_pressed = not self._budget.is_roomy or self._budget.waiting
            if read < (self._least_a_tick if is_pressed else 1):
                self._pay(self._received, is_wide=False)
        elif read < NARROW_BYTES // 2:
            self._pay(0, is_wide=False)
        if self._is_wide:
            self._ticks.set(TICK_S)

    def close(self) -> None:
        if self._turn:
            self._turn.cancel()
        self._budget.pace.leave(self._open)
        self._ticks.clear()
        self._budget.unwatch(self)
        self._pay(0, is_wide=False)
