"""Small tools for Deferreds that the client's parts share."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from twisted.internet.defer import (
    CancelledError,
    Deferred,
    FirstError,
    ensureDeferred,
    gatherResults,
)
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from txrocket._errors import RocketError

log = logging.getLogger("txrocket.client")

_P = ParamSpec("_P")
_T = TypeVar("_T")


def deferred(function: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, Deferred[_T]]:
    """Makes a coroutine function start when called, and return a Deferred."""

    @functools.wraps(function)
    def start(*arguments: _P.args, **keywords: _P.kwargs) -> Deferred[_T]:
        return Deferred.fromCoroutine(function(*arguments, **keywords))

    return start


async def outcome_of(callback: Callable[..., Any], *arguments: object) -> Any:
    """Calls a program's function, which may be plain, return a Deferred or be a coroutine's."""
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


async def all_of(jobs: Iterable[Awaitable[_T]]) -> list[_T]:
    """Runs them side by side, and raises the first failure as it is."""

    async def run(job: Awaitable[_T]) -> _T:
        return await job

    try:
        return await gatherResults(
            [Deferred.fromCoroutine(run(j)) for j in jobs], consumeErrors=True
        )
    except FirstError as error:
        first = cast(BaseException, error.subFailure.value)
    raise first


def quietly(job: Coroutine[Any, Any, _T] | Deferred[_T], doing: str) -> Deferred[_T | None]:
    """For work that nobody waits on, or that will be tried again anyway."""

    def report(failure: Failure) -> None:
        if failure.check(RocketError):
            log.warning("%s failed: %s", doing, failure.value)
        elif not failure.check(CancelledError):
            log.error("%s failed", doing, exc_info=failure.value)

    return ensureDeferred(job).addErrback(report)


def sleep(clock: IReactorTime, seconds: float) -> Deferred[None]:
    return deferLater(clock, seconds)
