"""How a master sees each other member: how far it has confirmed, and whether it keeps up."""

from collections import deque
from typing import Final

from txrocket.broker.replication.streams import Stream

BEAT_S: Final = 0.25
# Counted in beats rather than seconds, so that a master that was itself paused blames nobody.
PATIENCE_BEATS: Final = 8
_FORGOTTEN_AFTER_BEATS: Final = int(24 * 3600 / BEAT_S)


class Replica:
    """One that has not yet connected in this epoch is given `PATIENCE_BEATS` to do so."""

    def __init__(self, log_ends: deque[int]) -> None:
        self._log_ends = log_ends  # the master's, at its last beats
        self.stream: Stream | None = None
        self.confirmed_end = 0
        self._absent_beats = 0

    def connect(self, stream: Stream) -> None:
        """What it confirmed before counts no more, as it may have lost that."""
        self.stream, self.confirmed_end = stream, 0

    def disconnect(self) -> None:
        self.stream, self._absent_beats = None, PATIENCE_BEATS

    def note_progress(self, stream: Stream) -> None:
        if stream is self.stream and stream.progress.has_matched:
            self.confirmed_end = stream.progress.durable_end

    def beat(self) -> None:
        self._absent_beats += 1

    @property
    def keeps_up(self) -> bool:
        if self.stream is None:
            return self._absent_beats < PATIENCE_BEATS
        is_behind = len(self._log_ends) > PATIENCE_BEATS and self.confirmed_end < self._log_ends[0]
        return not is_behind and self.stream.silent_beats <= PATIENCE_BEATS

    @property
    def is_near(self) -> bool:
        """Whether commits may begin to wait for it. Under load it would never draw level."""
        is_ready = self.stream is not None and self.stream.progress.is_ready
        recent_end = self._log_ends[-2] if len(self._log_ends) > 1 else 0
        return is_ready and self.confirmed_end >= recent_end

    @property
    def is_leaving(self) -> bool:
        return self.stream is not None and self.stream.progress.is_leaving

    @property
    def is_long_gone(self) -> bool:
        return self.stream is None and self._absent_beats > _FORGOTTEN_AFTER_BEATS
