"""Keeps a push consumer's messages hidden for as long as it lives, as it never renews them."""

from contextlib import suppress
from typing import Final

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.popping.acks import Handle
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.chores import Chore
from txrocket.runtime.errors import StoreUnavailable

HIDDEN_MS: Final = 60_000
RENEW_EVERY_S: Final = 20
LONGEST_HOLD_S: Final = 3 * 3600
# For the last acks of a consumer that has gone, which may come on a new connection.
GRACE_MS: Final = 1000


class Renewals:
    """A renewal keeps the message's handle, so that also works after a restart or a failover,
    for what is left of the last minute.
    """

    def __init__(self, clock: IReactorTime, term: CurrentTerm) -> None:
        self._clock = clock
        self._term = term
        self.taken_s: dict[Handle, float] = {}

    def renew(self) -> Chore:
        for handle, taken_s in list(self.taken_s.items()):
            held_s = self._clock.seconds() - taken_s
            if held_s > LONGEST_HOLD_S or (
                held_s > RENEW_EVERY_S / 2
                and handle in self.taken_s
                and not self._keep_hidden(handle, HIDDEN_MS)
            ):
                self.taken_s.pop(handle, None)
            yield 1

    def let_go(self, said_goodbye: bool) -> Chore:
        """One that closes in good order has not tried what it leaves. One that dies may have."""
        while self.taken_s:
            self._keep_hidden(self.taken_s.popitem()[0], GRACE_MS, was_tried=not said_goodbye)
            yield 1

    def _keep_hidden(self, handle: Handle, ms: int, was_tried: bool = True) -> bool:
        with suppress(StoreUnavailable):  # another member has the role, or is about to
            return self._term().writes().popping.acks.keep_hidden(handle, ms, was_tried)
        return False
