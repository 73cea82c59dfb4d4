"""Keeps a push consumer's messages hidden for as long as it lives, as it never renews them."""

from contextlib import suppress
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.popping.acks import Handle
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.chores import Chore
from txrocket.runtime.errors import StoreUnavailable

# Short, as after a crash a FIFO queue stands still this long if the last ack was lost.
HIDDEN_MS: Final = 20_000
ROUND_S: Final = 5
_RENEW_AFTER_S: Final = 9
LONGEST_HOLD_S: Final = 3 * 3600
# For the last acks of a consumer that has gone, which may come on a new connection.
GRACE_MS: Final = 1000


class Renewals:
    """A renewal keeps the message's handle, so that also works after a restart or a failover,
    until the last renewal runs out.
    """

    def __init__(self, clock: IReactorTime, term: CurrentTerm) -> None:
        self._clock = clock
        self._term = term
        self._held: dict[Handle, tuple[float, float]] = {}  # when each was taken, and last renewed

    def add(self, handles: list[Handle]) -> None:
        self._held |= dict.fromkeys(handles, (now_s := self._clock.seconds(), now_s))

    def discard(self, handle: Handle) -> None:
        self._held.pop(handle, None)

    def renew(self) -> Chore:
        for handle in list(self._held):
            now_s = self._clock.seconds()
            taken_s, renewed_s = self._held.get(handle, (now_s, now_s))
            if now_s > renewed_s + _RENEW_AFTER_S:
                if now_s < taken_s + LONGEST_HOLD_S and self._keep_hidden(handle, HIDDEN_MS):
                    self._held[handle] = taken_s, now_s
                else:
                    del self._held[handle]
            yield 1

    def let_go(self, said_goodbye: bool) -> Chore:
        """One that closes in good order has not tried what it leaves. One that dies may have."""
        while self._held:
            self._keep_hidden(self._held.popitem()[0], GRACE_MS, was_tried=not said_goodbye)
            yield 1

    def _keep_hidden(self, handle: Handle, ms: int, was_tried: bool = True) -> bool:
        with suppress(StoreUnavailable):  # another member has the role, or is about to
            return self._term().writes().popping.acks.keep_hidden(handle, ms, was_tried)
        return False
