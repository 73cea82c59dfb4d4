"""Making a change on several servers, and telling which of them it has reached."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from txrocket._errors import InvalidArgument, Refusal, RocketError, Unanswered
from txrocket.client._deferreds import all_of
from txrocket.display.text import listed
from txrocket.ops.operator import Operator
from txrocket.wire.codes import ResponseCode


class PartlyDone(RocketError):
    """A change has reached some servers and not others. The text says which."""


class Reach:
    """One change. A server's failure does not keep it from the others."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self.done: list[str] = []
        self._failures: dict[str, RocketError] = {}

    async def find_masters(
        self, names: Iterable[str] | None = None, with_missing: bool = True
    ) -> list[str]:
        """Of all brokers, or of the named brokers and clusters. Those without one are not reached.

        A broker that is missing may come back with what it held, so it counts for most changes.
        """
        operator, wanted = self._operator, set(names or ())
        known = [
            each
            for each in operator.coverage.brokers
            if not wanted or wanted & {each.name, each.cluster}
            if wanted or with_missing or not each.missing_since_ms
        ]
        if unknown := wanted - {name for each in known for name in (each.name, each.cluster)}:
            raise InvalidArgument(f"there is no broker or cluster called {min(unknown)}")
        with suppress(Refusal):
            await operator._masters(wants_all=True)  # which gives an election a moment
        live, chosen = await operator.masters(), sorted({each.name for each in known})
        for name in (name for name in chosen if name not in live):
            problem = operator.coverage.unasked.get(name, "it has no master that answers")
            self._failures[name] = Unanswered(problem)
        if not (masters := [name for name in chosen if name in live]):
            causes = self._causes() or "none is registered"
            raise Refusal(ResponseCode.SERVICE_NOT_AVAILABLE, f"no master broker answers: {causes}")
        return masters

    async def on_each(
        self, servers: Iterable[str], change: Callable[[str], Awaitable[object]], kind: str = ""
    ) -> None:
        async def on(server: str) -> None:
            try:
                await change(server)
            except RocketError as error:
                self._failures[kind + server] = error
            else:
                self.done.append(kind + server)

        await all_of(map(on, servers))
        self.done.sort()

    def _causes(self) -> str:
        return listed([f"{name} ({error})" for name, error in sorted(self._failures.items())])

    def conclude(self, what: str) -> list[str]:
        """Where it was made, if that is everywhere. `what` is such as "Deleted Orders"."""
        if not self._failures:
            return self.done
        if not self.done:
            errors = self._failures.values()
            raise min(errors, key=lambda error: isinstance(error, Unanswered))
        raise PartlyDone(
            f"{what} on {listed(self.done)}, but not on {self._causes()}. "
            "Repeat it once that is mended."
        )
