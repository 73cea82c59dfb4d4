"""Sends that travel in one request, and still end each for itself."""

import math
from collections.abc import Collection
from typing import Any, Final, Protocol

import msgspec
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import Unanswered
from txrocket._values import Queue
from txrocket.client.producing.delivery import Delivery
from txrocket.client.producing.outgoing import Outgoing, joined
from txrocket.client.producing.sender import Choose, Sender
from txrocket.runtime.timing import Alarm

# A send whose time is up this close to its request's is left to that, which knows the cause.
_GRACE_S: Final = 0.05


class Send(msgspec.Struct, eq=False):
    """One call of a program's. The last three fields are for one that is gathered."""

    parts: list[Outgoing]
    choose: Choose | None
    timeout_s: float
    asked_s: float
    is_single: bool = False
    oneway: bool = False
    deadline_s: float = math.inf
    done: Any = None
    batch: "Batch | None" = None

    def cancel(self, _: object) -> None:
        if self.batch:
            self.batch.withdraw(self)


class Landings(Protocol):
    def landed(self, send: Send, parts_sent: int) -> None: ...

    def all_sent(self, singles: Collection[Send]) -> None: ...


class Batch:
    """Each attempt carries only the sends that have neither been cancelled nor run out of time.

    One that has no `room` holds a single send of any kind, which goes as it would without us.
    """

    def __init__(self, sender: Sender, flow: Landings, room: int, queues: list[Queue]) -> None:
        self._sender = sender
        self._clock = sender.clock
        self._flow = flow
        self.room = room  # in bytes
        self._is_alone = not room
        self.queues = queues  # the route by which they were placed
        self.sends: dict[Send, None] = {}
        self.is_ready = self._is_alone
        self.earliest_s = math.inf
        self._expiry = Alarm(self._clock, self._expire)
        self._delivery: Delivery | None = None
        self._aboard: list[Send] = []

    def watch(self, send: Send) -> None:
        """For one whose deadline is before `earliest_s`."""
        self.earliest_s = send.deadline_s
        self._expiry.set(send.deadline_s - self._clock.seconds())

    def start(self, choose: Choose | None) -> Deferred[Any]:
        """Give what it fires with to `settle`, unless its sends are to be taken back."""
        self.room, first = 0, next(iter(self.sends))
        if self._is_alone:
            self._expiry.clear()
            self._aboard = [first]
            plan = first.parts, choose, first.timeout_s, first.oneway, first.is_single
            self._delivery = Delivery(self._sender, *plan, deadline_s=first.deadline_s)
        else:
            last = max(self.sends, key=_deadline_of)
            plan = first.parts, choose, last.timeout_s, False, False
            self._delivery = Delivery(
                self._sender, *plan, deadline_s=last.deadline_s, renew=self._load
            )
        return self._delivery.done

    def _load(self) -> Outgoing:
        self._aboard = list(self.sends)
        return joined([send.parts[0] for send in self._aboard])

    @property
    def was_shared(self) -> bool:
        return len(self._aboard) > 1

    def take_back(self) -> list[Send]:
        self._expiry.clear()
        sends, self.sends = list(self.sends), {}
        return sends

    def settle(self, outcome: Any) -> None:
        self._expiry.clear()
        if isinstance(outcome, Failure):
            for send in list(self.sends):
                self._fail(send, outcome)
            self._let_go()
            return
        waiting = self._note_sent()
        for result in [outcome] if self._is_alone else outcome:
            done = waiting.pop()
            if done and not done.called:  # the end of another may have led to its being cancelled
                done.callback(result)

    def _note_sent(self) -> list[Deferred[Any] | None]:
        """Returns who waits for each that was aboard, the last first."""
        sends, self.sends = self.sends, {}
        waiting = [send.done for send in reversed(self._aboard)]
        self._let_go()
        for send in sends:
            send.done = send.batch = None
        if not self._is_alone:
            self._flow.all_sent(sends)
        else:
            for send in sends:
                self._flow.landed(send, len(send.parts))
        return waiting

    def _let_go(self) -> None:
        """Left to the cycle collector, ended sends would make it a third of all the work."""
        self._aboard, self._delivery = [], None

    def withdraw(self, send: Send) -> None:
        del self.sends[send]
        send.done = send.batch = None
        delivery = self._delivery
        self._flow.landed(send, delivery.parts_sent if delivery and self._is_alone else 0)
        if not self.sends:
            self._expiry.clear()
            self.room = 0
            if delivery:
                delivery.done.cancel()

    def _fail(self, send: Send, error: Failure | Exception) -> None:
        if send in self.sends:
            done = send.done
            self.withdraw(send)
            if not done.called:
                done.errback(error)

    def _expire(self) -> None:
        now_s, self.earliest_s = max(self._clock.seconds(), self.earliest_s), math.inf
        last_s = self._delivery.deadline_s - _GRACE_S if self._delivery else math.inf
        for send in [each for each in self.sends if each.deadline_s <= min(now_s, last_s)]:
            fate = "it may have been stored" if self._aboard else "it was not sent"
            self._fail(
                send, Unanswered(f"the message had no receipt in {send.timeout_s:g} s; {fate}")
            )
        first = min(self.sends, key=_deadline_of, default=None)
        if first and first.deadline_s <= last_s:
            self.watch(first)


def _deadline_of(send: Send) -> float:
    return send.deadline_s
