"""Waits between retries that grow."""

import math
import random

import attrs

from txrocket._errors import InvalidArgument


@attrs.frozen(kw_only=True)
class Backoff:
    """Waits that grow with each retry, to give to a push consumer as its `backoff`.

    Calling it with the number of retries that a message has had gives the seconds until its next.

    Args:
        first: The seconds before the first retry.
        factor: How many times longer each wait is than the one before.
        longest: The seconds at which the waits stop growing.
        jitter: The largest share of a wait, from 0 to 1, that is taken off at random, so that
            messages that failed together do not all return together.
    """

    first: float = 1
    factor: float = 2
    longest: float = 3600
    jitter: float = 0

    def __attrs_post_init__(self) -> None:
        if not (0 < self.first <= self.longest < math.inf and self.factor >= 1):
            raise InvalidArgument("a Backoff needs 0 < first <= longest, and a factor of 1 or more")
        if not 0 <= self.jitter <= 1:
            raise InvalidArgument(f"jitter is from 0 to 1, not {self.jitter}")

    def __call__(self, retry_count: int) -> float:
        try:
            seconds = min(self.first * math.pow(self.factor, retry_count), self.longest)
        except OverflowError:
            seconds = self.longest
        return seconds * (1 - self.jitter * random.random())
