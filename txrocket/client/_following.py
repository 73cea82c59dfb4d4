"""Requests other than sends that follow a broker's master through a failover."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final, TypeVar

from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError, Unanswered
from txrocket.client._deferreds import sleep
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.remoting.errors import Untrusted
from txrocket.runtime.timing import within
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.requests import Request

_T = TypeVar("_T")

FIRST_PAUSE_S: Final = 0.02
LAST_PAUSE_S: Final = 0.2
PATIENCE_S: Final = 10
_LOOK_UP_S: Final = 1


def may_pass(error: BaseException | None) -> bool:
    """Whether a broker fails like this while its master changes."""
    if isinstance(error, Refusal):
        return error.code == ResponseCode.SERVICE_NOT_AVAILABLE
    return isinstance(error, Unanswered) and not isinstance(error, Untrusted)


async def following(
    routes: Routes,
    broker: str,
    attempt: Callable[[], Awaitable[_T]],
    patience_s: float | None = None,
) -> _T:
    """Repeat what is safe to repeat, with fresh routes, while a replica may take the role.

    With `patience_s` it goes on for that long even if there is no replica, as for a restart.
    """
    clock, pause_s = routes.clock, FIRST_PAUSE_S
    deadline_s = clock.seconds() + (patience_s or PATIENCE_S)
    while True:
        try:
            return await attempt()
        except RocketError as error:
            if not may_pass(error) or clock.seconds() + pause_s >= deadline_s:
                raise
            with suppress(RocketError):
                await within(clock, _LOOK_UP_S, Deferred.fromCoroutine(routes.look_up(broker)))
            if not (patience_s or routes.may_fail_over(broker)):
                raise
        await sleep(clock, pause_s)
        pause_s = min(pause_s * 2, LAST_PAUSE_S)


async def call_master(
    session: Session,
    routes: Routes,
    broker: str,
    request: Request,
    body: bytes = b"",
    patience_s: float | None = None,
) -> Command:
    return await following(
        routes, broker, lambda: session.call(routes.master(broker), request, body), patience_s
    )
