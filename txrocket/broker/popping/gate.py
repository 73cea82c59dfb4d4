"""What pops and acknowledgements both have to pass."""

from typing import Final

from txrocket._errors import Refusal
from txrocket.broker.scheduling.journal import Journal
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.waiters import Waiters
from txrocket.wire.codes import PopCode

MAX_INVISIBLE_MS: Final = 7 * 24 * 3_600_000


class Gate:
    """Open once the ledgers are loaded, and for as long as the log will hear of their changes."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._refusal: str | None = None
        self.held_below = 0
        self._held = Waiters()

    def shut(self, reason: str) -> None:
        self._refusal = reason
        self._held.wake_all()

    def reopen(self) -> None:
        self._refusal = None

    @property
    def is_open(self) -> bool:
        return self._refusal is None and self._journal.is_loaded

    async def opened(self) -> None:
        self.check()
        await self._journal.loaded()
        self.check()

    def hold_below(self, log_offset: int) -> None:
        """Retention is deciding about the log below there, so none of it may go into flight."""
        self.held_below = log_offset
        if not log_offset:
            self._held.wake_all()

    async def released(self) -> None:
        if self.held_below and not self._refusal:
            await self._held.wait()
        self.check()

    def check(self) -> None:
        if self._refusal:
            raise StoreUnavailable(self._refusal)


def check_invisible_time(ms: int, least_ms: int) -> None:
    if not least_ms <= ms <= MAX_INVISIBLE_MS:
        raise Refusal(
            PopCode.INVALID_PARAMETER,
            f"a message can be hidden for {least_ms} ms to 7 days, not for {ms} ms",
        )
