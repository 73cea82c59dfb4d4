"""What the console keeps between requests, so that a change happens once and as previewed."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Final, Generic, NamedTuple, TypeVar

from twisted.internet.defer import DeferredLock

from txrocket._errors import InvalidArgument, RocketError

_MOST_RESULTS: Final = 4096
_MOST_PLANS: Final = 64

_T = TypeVar("_T")


class Done(NamedTuple):
    """The answer to a change: what it did, and the page on which to say so."""

    text: str
    to: str
    tone: str = "good"


class _Shelf(Generic[_T]):
    """It keeps the newest things."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._things: dict[str, _T] = {}

    def put(self, thing: _T, key: str | None = None) -> str:
        self._things[key := key or secrets.token_urlsafe(9)] = thing
        if len(self._things) > self._room:
            del self._things[next(iter(self._things))]
        return key

    def get(self, key: str) -> _T | None:
        return self._things.get(key)


class Desk:
    def __init__(self) -> None:
        # A link names a result by its key, and so cannot put words of its own on a page.
        self.results = _Shelf[Done](_MOST_RESULTS)
        self.plans = _Shelf[object](_MOST_PLANS)
        self._outcomes = _Shelf[Done | RocketError](_MOST_RESULTS)
        self._turns: dict[tuple[str, ...], DeferredLock] = {}

    def plan(self, key: str, kind: type[_T]) -> _T:
        if isinstance(plan := self.plans.get(key), kind):
            return plan
        raise InvalidArgument("that preview has expired, so nothing was done; ask for it again")

    async def once(
        self, path: tuple[str, ...], form: dict[str, str], change: Callable[[], Awaitable[_T]]
    ) -> _T | Done:
        """Changes at one path take turns, and a form that comes again gets its first outcome.

        Each form that is shown has a `once` of its own. A program's requests have none.
        """
        turn = self._turns.setdefault(path, DeferredLock())
        key = hashlib.sha256(ascii((path, sorted(form.items()))).encode()).hexdigest()
        try:
            async with turn:
                earlier = self._outcomes.get(key) if form.get("once") else None
                if isinstance(earlier, RocketError):
                    raise earlier
                if earlier:
                    return earlier._replace(
                        text=f"{earlier.text} The form came twice, and counted once."
                    )
                return await self._note_outcome(key, change)
        finally:
            if not turn.locked:
                self._turns.pop(path, None)

    async def _note_outcome(self, key: str, change: Callable[[], Awaitable[_T]]) -> _T:
        try:
            answer = await change()
        except RocketError as error:
            if not isinstance(error, InvalidArgument):  # which is found before anything is done
                self._outcomes.put(error, key)
            raise
        if isinstance(answer, Done):
            self._outcomes.put(answer, key)
        return answer
