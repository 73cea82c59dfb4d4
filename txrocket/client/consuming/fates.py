"""What becomes of a message whose handler has failed."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple, TypeAlias

from txrocket._errors import GiveUp, InvalidArgument, Retry
from txrocket._received import ReceivedMessage
from txrocket.client._deferreds import log
from txrocket.wire.failures import failure_text

BackoffPolicy: TypeAlias = Sequence[float] | Callable[[int], float]

# The longest that a broker hides a popped message, and so the longest wait in every mode.
LONGEST_WAIT_S: Final = 7 * 24 * 3600


class Again(NamedTuple):
    after_s: float | None  # None if the program has left that open


class Dead(NamedTuple):
    failure: str


class Fates:
    def __init__(self, backoff: BackoffPolicy | None, max_retries: int | None) -> None:
        self.max_retries = max_retries
        self._backoff = backoff if backoff is None or callable(backoff) else _from_list(backoff)

    def of(self, message: ReceivedMessage, error: BaseException) -> Again | Dead:
        count = max(message.retry_count, 0)
        if isinstance(error, GiveUp) or (
            self.max_retries is not None and count >= self.max_retries
        ):
            return Dead(failure_text(_described(error)))
        if isinstance(error, Retry) and error.after is not None:
            return Again(min(error.after, LONGEST_WAIT_S))
        return Again(self._wait_s(count))

    def _wait_s(self, count: int) -> float | None:
        if self._backoff is None:
            return None
        try:
            return min(_checked_wait(self._backoff(count)), LONGEST_WAIT_S)
        except Exception:
            log.exception("The backoff function failed, so the retry has the usual wait")
            return None


def _checked_wait(seconds: object) -> float:
    if not isinstance(seconds, int | float) or math.isnan(seconds) or seconds < 0:
        raise InvalidArgument(f"a wait of backoff is 0 seconds or more, not {seconds!r}")
    return seconds


def _from_list(given: Sequence[float]) -> Callable[[int], float]:
    waits_s = list(map(_checked_wait, given)) if isinstance(given, Iterable) else []
    if not waits_s:
        raise InvalidArgument("backoff is a list of seconds, or a function of the retry count")
    return lambda count: waits_s[min(count, len(waits_s) - 1)]


def _described(error: BaseException) -> str:
    if isinstance(error, Retry):
        if (cause := error.__cause__ or error.__context__) is None:
            return "the handler asked for a retry, and none was left"
        error = cause
    try:
        text = str(error.reason if isinstance(error, GiveUp) else error).strip()
    except Exception:  # the message must be disposed of all the same
        text = ""
    if isinstance(error, GiveUp) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
