"""A push consumer's handler, fed by the readers of its queues."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Final

import attrs
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import Retry, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client._deferreds import log, quietly
from txrocket.client.consuming.calls import Calls, Errors
from txrocket.client.consuming.counts import Counts
from txrocket.client.consuming.fates import Dead, Fates
from txrocket.client.consuming.reader import Reader
from txrocket.client.consuming.send_back import SendBacks
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters

RETRY_IN_PLACE_S: Final = 1
_CALLS_A_TURN: Final = 256


@attrs.frozen
class Mode:
    concurrency: int
    batch_size: int
    orderly: bool
    broadcast: bool


@attrs.define(eq=False)
class Dispatcher:
    """Readers with messages take turns. A failed message goes back to its broker, unless the order
    or a broadcast keeps it here.
    """

    _clock: IReactorTime
    _mode: Mode
    _calls: Calls
    _fates: Fates
    _send_backs: SendBacks
    _counts: Counts
    _is_ours: Callable[[Queue], bool]
    _on_idle: Callable[[], None]
    _work_ends: Waiters
    _ready: dict[Reader, None] = attrs.Factory(dict)  # in the order of their turns
    _busy: Counter[Reader] = attrs.Factory(Counter)
    _calls_open: int = 0
    _resting: dict[Reader, Alarm] = attrs.Factory(dict)
    _cut_short: set[Reader] = attrs.Factory(set)
    _is_stopped: bool = False
    _alarm: Alarm = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock, self._dispatch)

    def wake(self, reader: Reader) -> None:
        if reader.buffer:
            self._ready[reader] = None
            self._alarm.set_by(0)

    def is_busy(self, reader: Reader) -> bool:
        """A thread goes on after its call has been cancelled, so that counts too."""
        return reader in self._busy or reader in self._cut_short

    @property
    def has_calls(self) -> bool:
        return self._calls_open > 0

    def end_rest(self, reader: Reader) -> None:
        if resting := self._resting.pop(reader, None):
            resting.clear()

    def stop(self) -> None:
        """No further call begins."""
        self._is_stopped = True
        self._alarm.clear()

    def _dispatch(self) -> None:
        mode = self._mode
        for _ in range(_CALLS_A_TURN):
            if self._is_stopped or not self._ready or self._calls_open >= mode.concurrency:
                self._note_if_idle()
                return
            reader = next(iter(self._ready))
            del self._ready[reader]
            if reader.buffer and reader not in self._resting and self._may_handle(reader):
                self._call(reader, reader.take(mode.batch_size))
                if reader.buffer:
                    self._ready[reader] = None
            else:
                reader.note_stuck()
        self._alarm.set_by(0)

    def _may_handle(self, reader: Reader) -> bool:
        return not self._mode.orderly or (reader not in self._busy and self._is_ours(reader.queue))

    def _call(self, reader: Reader, messages: list[ReceivedMessage]) -> None:
        if (unsettled := self._calls.begin(messages)) is None:
            reader.finish(messages)
            return
        self._busy[reader] += 1
        self._calls_open += 1
        settling = quietly(self._settle(reader, messages, unsettled), "Handling a message")
        settling.addCallback(lambda _: self._call_ended(reader))

    def _call_ended(self, reader: Reader) -> None:
        self._calls_open -= 1
        self._busy[reader] -= 1
        if not self._busy[reader]:
            del self._busy[reader]
            self._work_ends.wake_all()
        if reader.buffer:
            self._ready[reader] = None
        if self._ready and not self._is_stopped:
            self._alarm.set_by(0)
        self._note_if_idle()

    def _note_if_idle(self) -> None:
        if not (self._ready or self._calls_open):
            self._on_idle()

    async def _settle(
        self, reader: Reader, messages: list[ReceivedMessage], unsettled: Awaitable[Errors]
    ) -> None:
        if (errors := await unsettled) is None:
            self._cut_short.add(reader)
            return
        kept: dict[ReceivedMessage, float] = {}
        for message, error in errors.items():
            if (wait_s := await self._dispose_of(message, error)) is not None:
                kept[message] = wait_s
        reader.finish([message for message in messages if message not in kept])
        if kept and reader.is_reading:
            self._try_again_here(reader, kept)

    async def _dispose_of(self, message: ReceivedMessage, error: BaseException) -> float | None:
        """None if it is off our hands, and else the seconds until it is tried again here."""
        mode, fate = self._mode, self._fates.of(message, error)
        wait_s = (
            RETRY_IN_PLACE_S if isinstance(fate, Dead) or fate.after_s is None else fate.after_s
        )
        if not isinstance(fate, Dead):
            is_asked_for = isinstance(error, Retry) or fate.after_s is not None
            if mode.orderly or (mode.broadcast and is_asked_for):
                return wait_s
        if mode.broadcast:  # the group's retry and dead-letter topics are not one member's to use
            return None
        try:
            if isinstance(fate, Dead):
                await self._send_backs.bury(message, fate.failure)
                self._counts.dead_letters += 1
            else:
                await self._send_backs.retry(message, fate.after_s, self._fates.max_retries)
        except RocketError as problem:
            log.warning("Cannot send %r back, so it is tried again here: %s", message, problem)
            return max(wait_s, RETRY_IN_PLACE_S)
        return None

    def _try_again_here(self, reader: Reader, kept: dict[ReceivedMessage, float]) -> None:
        for message in kept:
            message._record.reconsume_times += 1
        if not self._mode.orderly:
            for message, wait_s in kept.items():
                reader.put_back_later(message, wait_s)
        elif reader.put_back(list(kept)):
            self._rest(reader, max(kept.values()))

    def _rest(self, reader: Reader, wait_s: float) -> None:
        def resume() -> None:
            del self._resting[reader]
            self.wake(reader)

        self.end_rest(reader)
        self._resting[reader] = Alarm(self._clock, resume)
        self._resting[reader].set(wait_s)
