"""Calls of a push consumer's handler: timing, counting and cancelling them."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from txrocket._errors import GiveUp, Retry
from txrocket._received import ReceivedMessage
from txrocket.client._deferreds import log, outcome_of
from txrocket.client._tracing import Tracer
from txrocket.client.consuming.counts import Counts
from txrocket.client.consuming.handlers import error_for

# The messages of a call that have failed. None if a stop cut it short, so that none has an outcome.
Errors: TypeAlias = dict[ReceivedMessage, BaseException] | None


class Calls:
    def __init__(
        self,
        clock: IReactorTime,
        handler: Callable[[Any], object],
        takes_lists: bool,
        timeout_s: float,
        tracer: Tracer | None,
        counts: Counts,
    ) -> None:
        self._clock = clock
        self._handler = handler
        self._takes_lists = takes_lists
        self._timeout_s = timeout_s
        self._tracer = tracer
        self._counts = counts
        self._running: set[Deferred[Any]] = set()
        self.are_cancelled = False
        self.at_work = 0

    def begin(self, messages: list[ReceivedMessage]) -> Awaitable[Errors] | None:
        """None if the handler has succeeded already, as that then costs no Deferred."""
        traced = self._tracer.handling(messages) if self._tracer else None
        began_s = self._clock.seconds()
        self._counts.received += len(messages)
        self.at_work += 1
        outcome: object
        try:
            outcome = self._handler(messages if self._takes_lists else messages[0])
        except Exception:
            outcome = Failure()
        if outcome is not None and (isinstance(outcome, Failure) or inspect.isawaitable(outcome)):
            return self._end(messages, outcome, began_s, traced)
        self.at_work -= 1
        self._counts.handler_seconds += max(self._clock.seconds() - began_s, 0)
        self._counts.succeeded += len(messages)
        if traced:
            traced(True)
        return None

    async def attempt(self, messages: list[ReceivedMessage]) -> Errors:
        unsettled = self.begin(messages)
        return {} if unsettled is None else await unsettled

    def cancel_all(self) -> None:
        self.are_cancelled = True
        if self._running:
            log.warning("Stopping, and cancelling %s calls of the handler", len(self._running))
        for running in list(self._running):
            running.cancel()

    async def _end(
        self,
        messages: list[ReceivedMessage],
        outcome: Any,
        began_s: float,
        traced: Callable[[bool], None] | None,
    ) -> Errors:
        error = outcome.value if isinstance(outcome, Failure) else await self._error_of(outcome)
        self.at_work -= 1
        self._counts.handler_seconds += max(self._clock.seconds() - began_s, 0)
        if self.are_cancelled:
            return None
        if traced:
            traced(error is None)
        errors = {} if error is None else _logged(messages, error)
        self._counts.failed += len(errors)
        self._counts.succeeded += len(messages) - len(errors)
        return errors

    async def _error_of(self, awaitable: Any) -> BaseException | None:
        running = Deferred.fromCoroutine(outcome_of(lambda: awaitable))
        running.addTimeout(self._timeout_s, self._clock, self._timed_out)
        self._running.add(running)
        error: BaseException | None = await running.addCallbacks(
            lambda _: None, lambda failure: failure.value
        )
        self._running.discard(running)
        return error

    def _timed_out(self, outcome: object, timeout_s: float) -> object:
        if isinstance(outcome, Failure):
            return Failure(TimeoutError(f"the handler took more than {timeout_s:g} s"))
        return outcome


def _logged(
    messages: list[ReceivedMessage], of_call: BaseException
) -> dict[ReceivedMessage, BaseException]:
    errors = {m: error for m in messages if (error := error_for(m, of_call)) is not None}
    # Once for each error, with the first message that it struck.
    for message in {id(error): m for m, error in reversed(errors.items())}.values():
        if isinstance(error := errors[message], Retry):
            log.info("%r is %s", message, error)
        elif isinstance(error, GiveUp):
            log.warning("The handler gave up on %r: %r", message, error.reason)
        else:
            log.warning("The handler failed on %r", message, exc_info=error)
    return errors
