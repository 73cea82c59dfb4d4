"""A push consumer's handler, fed by pops."""

import math
from collections import deque
from typing import Final

import attrs
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import HandleExpired, RocketError
from txrocket._received import ReceivedMessage
from txrocket.client._deferreds import log, quietly
from txrocket.client.consuming.calls import Calls
from txrocket.client.consuming.fates import Dead, Fates
from txrocket.client.consuming.send_back import DEFAULT_LEVELS_S
from txrocket.client.popping.popper import Popper
from txrocket.client.popping.receipts import Receipts
from txrocket.runtime.timing import Alarm, Repeater
from txrocket.runtime.waiters import Waiters

# As with pulls, by the count of retries so far.
RETRY_DELAYS_S: Final = DEFAULT_LEVELS_S[2:]
# It takes ahead what its handlers get through in this long, and gives back what waits far longer.
AHEAD_S: Final = 0.05
STALE_S: Final = 1
_CALLS_A_TURN: Final = 256


@attrs.frozen
class Limits:
    concurrency: int
    batch_size: int
    invisible_ms: int
    max_buffered: int
    max_buffered_bytes: int


class Workers:
    """A message is kept hidden from when it is taken until its call has ended."""

    def __init__(
        self,
        clock: IReactorTime,
        popper: Popper,
        receipts: Receipts,
        calls: Calls,
        fates: Fates,
        limits: Limits,
    ) -> None:
        self._clock = clock
        self.popper = popper
        self._receipts = receipts
        self._calls = calls
        self._fates = fates
        self._limits = limits
        self._buffer: deque[tuple[ReceivedMessage, float]] = deque()  # with when each came
        self._buffered_bytes = 0
        self._held: dict[ReceivedMessage, bool] = {}  # and whether it is being renewed
        self._calls_open = 0
        self._call_s = math.inf  # a moving mean
        self._call_ends = Waiters()
        self._dispatcher = Alarm(clock, self._dispatch)
        self._keeper = Repeater(clock, min(limits.invisible_ms / 6000, STALE_S), self._keep)
        self._is_running = False

    async def start(self) -> None:
        self._is_running = True
        await self.popper.start()
        if self._is_running:
            self._keeper.start()
            quietly(self._feed(), "Popping")

    def _count_wanted(self) -> int:
        limits = self._limits
        calls_ahead = limits.concurrency * AHEAD_S / max(self._call_s, 1e-6)
        ahead = min(int(calls_ahead) * limits.batch_size, limits.max_buffered)
        if self._buffered_bytes >= limits.max_buffered_bytes:
            ahead = 0
        free = (limits.concurrency - self._calls_open) * limits.batch_size
        return max(free + ahead - len(self._buffer), 0)

    async def _feed(self) -> None:
        while self._is_running:
            if not self._count_wanted():
                await self._call_ends.wait()
            for message in await self.popper.take(self._count_wanted, None):
                self._buffer.append((message, self._clock.seconds()))
                self._buffered_bytes += len(message._record.body)
                self._held[message] = False
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if self._buffer and self._is_running:
            self._dispatcher.set_by(0)

    def _dispatch(self) -> None:
        for _ in range(_CALLS_A_TURN):
            if not self._buffer or self._calls_open >= self._limits.concurrency:
                break
            count = min(self._limits.batch_size, len(self._buffer))
            self._calls_open += 1
            quietly(self._call([self._unbuffer() for _ in range(count)]), "Handling a message")
        else:
            self._dispatch_soon()

    def _unbuffer(self) -> ReceivedMessage:
        message = self._buffer.popleft()[0]
        self._buffered_bytes -= len(message._record.body)
        return message

    async def _call(self, messages: list[ReceivedMessage]) -> None:
        began_s = self._clock.seconds()
        try:
            errors = await self._calls.attempt(messages)
            for message in messages:
                self._held.pop(message, None)
                if errors is None:  # a thread may still be at it, so it returns in its own time
                    continue
                error = errors.get(message)
                answer = (
                    self._receipts.ack(message) if error is None else self._fail(message, error)
                )
                quietly(answer, "Answering for a message, which will come again,")
        finally:
            took_s = self._clock.seconds() - began_s
            self._call_s = took_s if self._call_s == math.inf else 0.9 * self._call_s + 0.1 * took_s
            self._calls_open -= 1
            self._dispatch_soon()
            self._call_ends.wake_all()

    async def _fail(self, message: ReceivedMessage, error: BaseException) -> None:
        if isinstance(fate := self._fates.of(message, error), Dead):
            await self._receipts.set_aside(message, fate.failure)
            return
        usual_s = RETRY_DELAYS_S[min(max(message.retry_count, 0), len(RETRY_DELAYS_S) - 1)]
        wait_s = usual_s if fate.after_s is None else fate.after_s
        await self._receipts.give_back(message, round(wait_s * 1000))

    def _keep(self) -> None:
        now_s, receipts = self._clock.seconds(), self._receipts
        if self._buffer and now_s - self._buffer[0][1] >= STALE_S:
            self._call_s = math.inf
            if receipts.of(self._buffer[0][0]).counts_attempts:  # else that would use up a retry
                self._give_back_buffered()
        for message, is_renewing in list(self._held.items()):
            left_s = receipts.of(message).expires_s - now_s
            if left_s < self._limits.invisible_ms / 2000 and not is_renewing:
                self._held[message] = True
                quietly(self._renew(message), "Keeping a message hidden")

    async def _renew(self, message: ReceivedMessage) -> None:
        try:
            await self._receipts.extend(message, self._limits.invisible_ms)
        except HandleExpired as error:
            if self._held.pop(message, None):
                log.warning("%r will come again, though it is being handled: %s", message, error)
        except RocketError as error:
            log.debug("Cannot keep %r hidden, and will try again: %s", message, error)
        if message in self._held:
            self._held[message] = False

    def _give_back_buffered(self) -> None:
        untried = [self._unbuffer() for _ in range(len(self._buffer))]
        self.popper.give_back([m for m in untried if self._held.pop(m, None) is not None])

    @property
    def buffered_count(self) -> int:
        return len(self._buffer)

    def stop_waiting(self) -> None:
        """For when the calls have been cancelled, as one may pay that no heed."""
        self._call_ends.wake_all()

    async def stop(self) -> None:
        """It waits until the calls have ended or been cancelled."""
        self._is_running = False
        self._dispatcher.clear()
        self._call_ends.wake_all()
        await self.popper.stop()
        self._give_back_buffered()
        while self._calls_open and not self._calls.are_cancelled:
            await self._call_ends.wait()
        self._keeper.stop()
        await self._receipts.idle()
