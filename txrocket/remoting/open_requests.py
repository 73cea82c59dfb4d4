"""The requests of one connection that await a response, with one timer for all their deadlines."""

from collections.abc import Callable, Container
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket._errors import RocketError
from txrocket.runtime.timing import Alarm
from txrocket.wire.frames import Command

Listener = Callable[[Command | RocketError], object]

# A sweep visits every request, so a run of time-outs shares one.
_LEAST_SWEEP_GAP_S: Final = 0.01


class OpenRequests:
    def __init__(self, clock: IReactorTime, overdue: Callable[[int, int, float], None]) -> None:
        """`overdue` is given a request's number, code and time-out."""
        self._clock = clock
        self._overdue = overdue
        self.by_opaque: dict[int, tuple[Listener, float, int, float]] = {}
        self._alarm = Alarm(clock, self._sweep)
        self._sweep_s = float("inf")

    def add(self, command: Command, timeout_s: float, listener: Listener) -> None:
        deadline_s = self._clock.seconds() + timeout_s
        self.by_opaque[command.opaque] = listener, deadline_s, command.code, timeout_s
        if deadline_s < self._sweep_s:
            self._sweep_s = deadline_s
            self._alarm.set(timeout_s)

    def oldest_s(self, ignoring: Container[int]) -> float | None:
        """When the first was made of those whose codes are not ignored."""
        for _, deadline_s, code, timeout_s in self.by_opaque.values():
            if code not in ignoring:
                return deadline_s - timeout_s
        return None

    def stop(self) -> None:
        self._alarm.clear()

    def _sweep(self) -> None:
        now_s = max(self._clock.seconds(), self._sweep_s)
        self._sweep_s = float("inf")
        for opaque, (_, deadline_s, code, timeout_s) in list(self.by_opaque.items()):
            if deadline_s <= now_s:
                self._overdue(opaque, code, timeout_s)
        if self.by_opaque:
            next_s = min(entry[1] for entry in self.by_opaque.values())
            self._sweep_s = max(next_s, now_s + _LEAST_SWEEP_GAP_S)
            self._alarm.set(self._sweep_s - self._clock.seconds())
