"""Logs what the reactor was doing when it kept everyone waiting."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath
from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.timing import Repeater

_log = Logger()

BEAT_S: Final = 0.1
LONG_STALL_S: Final = 0.25
_FRAMES_SHOWN: Final = 6


class Stalls:
    """The reactor calls `beat`, and another thread `look`, each every `BEAT_S`."""

    def __init__(
        self,
        warnings: RepeatedWarnings,
        place: Callable[[], str],
        seconds: Callable[[], float] = time.monotonic,
        cpu_seconds: Callable[[], float] = time.thread_time,
    ) -> None:
        self._warnings = warnings
        self._place = place
        self._seconds = seconds
        self._cpu_seconds = cpu_seconds
        self._beat_s, self._beat_cpu_s = seconds(), cpu_seconds()
        self._places: Counter[str] = Counter()

    def look(self) -> None:
        if self._seconds() - self._beat_s > 1.5 * BEAT_S:
            self._places[self._place()] += 1

    def beat(self) -> None:
        now_s, cpu_s = self._seconds(), self._cpu_seconds()
        late_s, busy_s = now_s - self._beat_s - BEAT_S, cpu_s - self._beat_cpu_s
        self._beat_s, self._beat_cpu_s = now_s, cpu_s
        if not self._places and late_s < LONG_STALL_S:
            return
        places, self._places = self._places.copy(), Counter()
        # A process that was stopped or suspended used no CPU, and its other thread slept too.
        watched_s = (places.total() - 1) * BEAT_S
        if late_s >= LONG_STALL_S and max(busy_s, watched_s) >= late_s / 3:
            self._warnings.warn(
                "No client was served for {late_s:.2f} s, with {busy_s:.2f} s of CPU, in {place}",
                late_s=late_s,
                busy_s=min(busy_s, late_s),
                place=places.most_common(1)[0][0] if places else "a place that was not seen",
            )


class Watchdog:
    """For a process that we own. Create it in the reactor's thread, once the start is over."""

    def __init__(self, reactor: IReactorTime) -> None:
        reactor_thread = threading.get_ident()
        self._warnings = RepeatedWarnings(reactor, _log)
        self._stalls = Stalls(self._warnings, lambda: place_of(reactor_thread))
        self._beats = Repeater(reactor, BEAT_S, self._stalls.beat)
        self._stopped = threading.Event()

    def start(self) -> None:
        self._beats.start()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._beats.stop()
        self._warnings.flush()

    def _watch(self) -> None:
        while not self._stopped.wait(BEAT_S):
            self._stalls.look()


def place_of(thread: int) -> str:
    """Its innermost calls. No source file is read, as the disk may be what is slow."""
    frame = sys._current_frames().get(thread)
    calls: list[str] = []
    while frame and len(calls) < _FRAMES_SHOWN:
        file = "/".join(PurePath(frame.f_code.co_filename).parts[-2:])
        calls.append(f"{frame.f_code.co_name} ({file}:{frame.f_lineno})")
        frame = frame.f_back
    return " from ".join(calls)
