"""Warnings that clients can cause without end, which must not fill the log."""

from typing import Any, Final

import attrs
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.runtime.timing import Alarm

PERIOD_S: Final = 60
LINES_A_PERIOD: Final = 10


@attrs.define
class _Tally:
    began_s: float
    count: int = 0
    latest_fields: dict[str, Any] = attrs.Factory(dict)


class RepeatedWarnings:
    """Logs the first few warnings of each kind in a period, and at its end how many more came.

    A warning's kind is its format, so that must be a constant. The owner calls `flush` as it stops.
    """

    def __init__(self, clock: IReactorTime, log: Logger) -> None:
        self._clock = clock
        self._log = log
        self._tallies: dict[str, _Tally] = {}
        self._alarm = Alarm(clock, self.flush)

    def warn(self, text: str, /, **fields: Any) -> None:
        now_s, tally = self._clock.seconds(), self._tallies.get(text)
        if tally is None or (tally.count <= LINES_A_PERIOD and now_s >= tally.began_s + PERIOD_S):
            tally = self._tallies[text] = _Tally(now_s)
        tally.count += 1
        if tally.count <= LINES_A_PERIOD:
            self._log.warn(text, **fields)
        else:
            tally.latest_fields = fields
            self._alarm.set_by(tally.began_s + PERIOD_S - now_s)

    def flush(self) -> None:
        """Log the counts now. This leaves no call on the clock."""
        self._alarm.clear()
        for text, tally in list(self._tallies.items()):
            if tally.count > LINES_A_PERIOD:
                del self._tallies[text]
                self._log.warn(
                    "{unlogged_count} more warnings of one kind were counted. The last: " + text,
                    unlogged_count=tally.count - LINES_A_PERIOD,
                    **tally.latest_fields,
                )
