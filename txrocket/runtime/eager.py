"""Running a coroutine that seldom waits, without paying for a Deferred when it does not."""

import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

from twisted.internet.defer import Deferred

_T = TypeVar("_T")


def start_eagerly(coroutine: Coroutine[Any, Any, _T]) -> _T | Deferred[_T]:
    """Its result, or a Deferred if it has to wait. What it raises before then is raised here."""
    try:
        awaited = coroutine.send(None)
    except StopIteration as finished:
        result: _T = finished.value
        return result
    return Deferred.fromCoroutine(_continue(coroutine, awaited))


@types.coroutine
def _continue(coroutine: Coroutine[Any, Any, _T], awaited: object) -> Generator[Any, Any, _T]:
    try:
        while True:
            try:
                outcome = yield awaited
            except Exception as error:
                awaited = coroutine.throw(error)
            else:
                awaited = coroutine.send(outcome)
    except StopIteration as finished:
        result: _T = finished.value
        return result
