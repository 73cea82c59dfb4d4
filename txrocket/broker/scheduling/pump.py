"""Background work that goes a step at a time, so that requests are served in between."""

from collections.abc import Awaitable, Callable
from typing import Final

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm, now_ms
from txrocket.store.writer import Writer

_log = Logger()

AT_ONCE: Final = 0
RETRY_S: Final = 1

Step = Callable[[], Awaitable[int | None]]


class Pump:
    """`step` does a little, and returns the time in ms at which to go on, or None to await `wake`.

    A step that fails is tried again, so it must change nothing that it has not stored.
    """

    def __init__(self, clock: IReactorTime, writer: Writer, step: Step) -> None:
        self._clock = clock
        self._writer = writer
        self._step = step
        self._steps = Coalesced(lambda: Deferred.fromCoroutine(self._take_step()))
        self._alarm = Alarm(clock, self._steps.run)
        self._awaiting_step: list[Deferred[bool]] = []
        self._is_stopped = self._is_dry = False

    def wake(self, delay_s: float = 0) -> None:
        if not self._is_stopped:
            self._alarm.set_by(delay_s)

    async def until(self, is_done: Callable[[], bool]) -> None:
        """Take steps now until `is_done()`. Raises StoreUnavailable if one fails."""
        while not is_done():
            stepped: Deferred[bool] = Deferred()
            self._awaiting_step.append(stepped)
            self._alarm.set_by(0)
            if not await stepped:
                raise StoreUnavailable(
                    "the broker cannot read its store, or has stopped writing to it"
                )

    async def run_dry(self) -> None:
        """Take steps until one that began after this call leaves nothing to do at once."""
        await self._steps.idle()
        self._is_dry = False
        await self.until(lambda: self._is_dry)

    def stop(self) -> Deferred[None]:
        self._is_stopped = True
        self._alarm.clear()
        return self._steps.run()  # which only tells those who wait

    async def _take_step(self) -> None:
        if self._writer.is_congested and not self._is_stopped:
            await self._writer.room()
        succeeded = not self._is_stopped and await self._try_step()
        waiting, self._awaiting_step = self._awaiting_step, []
        for stepped in waiting:
            stepped.callback(succeeded)

    async def _try_step(self) -> bool:
        try:
            next_ms = await self._step()
        except StoreUnavailable:
            pass  # the store has said why
        except Exception:
            _log.failure("Background work failed, and will be tried again")
        else:
            self._is_dry = next_ms is None or next_ms > now_ms(self._clock)
            if next_ms is not None:
                # Aiming past the millisecond's start keeps rounding from waking us too soon.
                self.wake((next_ms + 0.1) / 1000 - self._clock.seconds())
            return True
        self.wake(RETRY_S)
        return False
