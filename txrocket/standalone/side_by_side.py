"""Starting or stopping several servers at once."""

from collections.abc import Coroutine
from typing import Any

from twisted.internet.defer import Deferred, DeferredList


async def side_by_side(jobs: list[Coroutine[Any, Any, None]]) -> None:
    """Raises the first one's failure, but only when all have ended."""
    outcomes: Any = await DeferredList(map(Deferred.fromCoroutine, jobs), consumeErrors=True)
    for succeeded, outcome in outcomes:
        if not succeeded:
            outcome.raiseException()
