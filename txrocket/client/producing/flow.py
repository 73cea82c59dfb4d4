"""Lets a producer's sends go, no more at once than its bound, and counts them."""

from collections.abc import Collection
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket.client.producing.batch import Send
from txrocket.client.producing.delivery import Delivery, Tried
from txrocket.client.producing.gatherer import Gatherer
from txrocket.client.producing.sender import Sender
from txrocket.runtime.waiters import Waiters


class Flow:
    def __init__(
        self, sender: Sender, max_in_flight: int, linger_s: float | None, max_bytes: int
    ) -> None:
        self._sender = sender
        self._clock = sender.clock
        self._tally = sender.tally
        self.max_in_flight = max_in_flight
        self._in_flight = 0
        self._awaiting_turn, self._awaiting_idle = Waiters(), Waiters()
        self._is_limited = False  # whether anyone may be waiting, which is cheaper to ask
        self.gatherer = None if linger_s is None else Gatherer(sender, linger_s, max_bytes, self)

    def send(self, send: Send) -> Deferred[Any]:
        self._tally.note_given(send.parts)
        if self._in_flight >= self.max_in_flight or (self._is_limited and self._awaiting_turn):
            self._is_limited = True
            return self._awaiting_turn.wait().addCallbacks(
                lambda _: self._launch(send), partial(self._withdrawn, send)
            )
        if self.gatherer:
            self._in_flight += 1
            return self.gatherer.take(send, send.asked_s)
        return self._launch(send)

    def lend_a_place(self) -> None:
        """For good, to whoever makes first attempts elsewhere."""
        self.max_in_flight -= 1

    def take_over(self, send: Send, tried: Tried) -> Deferred[Any]:
        """Of one that was in flight already, and has been counted as given."""
        return self._launch(send, tried)

    def _launch(self, send: Send, tried: Tried | None = None) -> Deferred[Any]:
        self._in_flight += 1
        if self.gatherer:
            return self.gatherer.take(send, self._clock.seconds())
        plan = send.parts, send.choose, send.timeout_s, send.oneway, send.is_single
        return Delivery(self._sender, *plan, partial(self.landed, send), tried=tried).done

    def _withdrawn(self, send: Send, failure: Failure) -> Failure:
        self._tally.note_end(send.parts, 0, self._clock.seconds() - send.asked_s)
        return failure

    def landed(self, send: Send, parts_sent: int) -> None:
        self._tally.note_end(send.parts, parts_sent, self._clock.seconds() - send.asked_s)
        self._make_room(1)

    def all_sent(self, singles: Collection[Send]) -> None:
        now_s = self._clock.seconds()
        seconds = sum([now_s - send.asked_s for send in singles])
        self._tally.note_sent([send.parts[0] for send in singles], seconds)
        self._make_room(len(singles))

    def _make_room(self, count: int) -> None:
        self._in_flight -= count
        if self._is_limited:
            self._awaiting_turn.wake_while(lambda: self._in_flight < self.max_in_flight)
            self._is_limited = bool(self._awaiting_turn)
        if not self._in_flight:
            self._awaiting_idle.wake_while(lambda: not (self._in_flight or self._awaiting_turn))

    async def drain(self) -> None:
        if self.gatherer:
            self.gatherer.hurry()
        if self._in_flight:
            await self._awaiting_idle.wait()
