"""The sends that wait while one broker is away, or is changing its master."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Final, Protocol

from twisted.internet.interfaces import IReactorTime

from txrocket.remoting.connection import Connection
from txrocket.runtime.timing import Alarm

_DRAIN_LOOK_S: Final = 0.01
# Longer than a silent former master keeps its connection.
_LONGEST_DRAIN_S: Final = 1.5
# With less time left, a further attempt would only hide why the earlier ones failed.
_LEAST_ATTEMPT_S: Final = 0.02


class Waiting(Protocol):
    number: int  # in the order in which the program asked
    deadline_s: float

    def resume(self) -> None: ...

    def expire(self) -> None: ...


class Outage:
    """New sends to the broker join those that have failed, and all go on in their first order.

    They do so after a pause, and only once the sends that were in flight have ended too. One of
    those might fail later, or still be on its way from a former master to the new one.
    """

    def __init__(self, clock: IReactorTime, pause_s: float, on_end: Callable[[], object]) -> None:
        self._clock = clock
        self._on_end = on_end
        self._waiting: dict[Waiting, None] = {}
        self._draining: dict[Connection, float] = {}  # and until when to wait for each
        self._retry_s = clock.seconds() + pause_s
        self._alarm = Alarm(clock, self._review)
        self._alarm.set(pause_s)

    def add(self, send: Waiting) -> None:
        self._waiting[send] = None
        self._alarm.set_by(send.deadline_s - self._clock.seconds())

    def remove(self, send: Waiting) -> None:
        self._waiting.pop(send, None)

    def wait_for(self, connection: Connection) -> None:
        self._draining.setdefault(connection, self._clock.seconds() + _LONGEST_DRAIN_S)

    def cut_pause(self) -> None:
        self._retry_s = self._clock.seconds()
        self._alarm.set(0)

    def stop(self) -> None:
        self._alarm.clear()

    def _review(self) -> None:
        now_s = self._clock.seconds() + 1e-4  # as a timer may ring a hair early
        is_draining = any(
            now_s < until_s and connection.awaits_answers()
            for connection, until_s in self._draining.items()
        )
        for send in self._take(lambda send: send.deadline_s <= now_s + _LEAST_ATTEMPT_S):
            send.expire()
        if now_s >= self._retry_s and not is_draining:
            self._alarm.clear()
            self._on_end()
            for send in self._take(lambda _: True):
                send.resume()
        else:
            next_s = max(self._retry_s, now_s + _DRAIN_LOOK_S)
            next_s = min([next_s, *(send.deadline_s for send in self._waiting)])
            self._alarm.set_by(next_s - self._clock.seconds())

    def _take(self, is_wanted: Callable[[Waiting], bool]) -> Iterator[Waiting]:
        for send in sorted(filter(is_wanted, self._waiting), key=attrgetter("number")):
            if send in self._waiting:  # unless the end of another has led to its being cancelled
                del self._waiting[send]
                yield send
