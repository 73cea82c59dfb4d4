"""Timers on an injected clock. Twisted's LoopingCall would install the global reactor."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.logger import Logger

_log = Logger()
_T = TypeVar("_T")


def now_ms(clock: IReactorTime) -> int:
    return int(clock.seconds() * 1000)


def epoch_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def from_epoch_ms(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, timezone.utc)


class Alarm:
    """One call that can be set, moved and cleared, whatever state it is in."""

    def __init__(self, clock: IReactorTime, action: Callable[[], object]) -> None:
        self._clock = clock
        self._action = action
        self._call: IDelayedCall | None = None

    def set(self, delay_s: float) -> None:
        self.clear()
        self._call = self._clock.callLater(max(delay_s, 0), self._ring)

    def set_by(self, delay_s: float) -> None:
        """Ring after `delay_s`, unless already set to ring sooner."""
        if self._call is None or self._call.getTime() > self._clock.seconds() + delay_s:
            self.set(delay_s)

    def clear(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def _ring(self) -> None:
        self._call = None
        self._action()


class Repeater:
    """Calls `action` every `interval_s`. A failure is logged and does not end the series."""

    def __init__(self, clock: IReactorTime, interval_s: float, action: Callable[[], Any]) -> None:
        self._interval_s = interval_s
        self._action = action
        self._alarm = Alarm(clock, self._repeat)

    def start(self) -> None:
        self._alarm.set(self._interval_s)

    def stop(self) -> None:
        self._alarm.clear()

    def _repeat(self) -> None:
        self.start()
        with _log.failuresHandled("A periodic task failed"):
            self._action()


def within(clock: IReactorTime, timeout_s: float, waiting: "Deferred[_T]") -> "Deferred[_T | None]":
    """Cancel `waiting` after `timeout_s` and fire with None instead."""
    return waiting.addTimeout(timeout_s, clock, onTimeoutCancel=lambda *_: None)
