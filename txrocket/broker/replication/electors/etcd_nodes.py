"""Getting an answer from whichever node of an etcd cluster can give one."""

from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final, TypeVar

from twisted.internet.defer import Deferred, DeferredQueue, gatherResults
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from txrocket.broker.replication.electors.elector import ElectorUnavailable
from txrocket.broker.replication.electors.etcd_node import EtcdNode, NodeFailure
from txrocket.runtime.timing import within

_T = TypeVar("_T")
_Outcomes = DeferredQueue[tuple[EtcdNode, Any] | None]

CALL_S: Final = 2
TURN_S: Final = 0.4
_CLOSE_S: Final = 0.5


class EtcdNodes:
    """Asks the node that answered last, and after each `TURN_S` of silence the next one as well.

    Earlier attempts stay open, so a slow etcd has all of `CALL_S` and a hung node costs one turn.
    A question may therefore be carried out more than once.
    """

    def __init__(self, clock: IReactorTime, nodes: list[EtcdNode]) -> None:
        self._clock = clock
        self._nodes = nodes
        self._preferred = 0
        self._calls: set[_Outcomes] = set()
        self._is_closed = False

    async def ask(self, question: Callable[[EtcdNode], Coroutine[Any, Any, _T]]) -> _T:
        """The first answer. Raises ElectorUnavailable."""
        outcomes: _Outcomes = DeferredQueue()
        attempts: list[Deferred[None]] = []

        def attempt(node: EtcdNode) -> None:
            asked = Deferred.fromCoroutine(question(node))
            attempts.append(asked.addBoth(lambda result: outcomes.put((node, result))))

        self._calls.add(outcomes)
        try:
            answer: _T = await self._take_turns(attempt, outcomes)
            return answer
        finally:
            self._calls.remove(outcomes)
            for each in attempts:
                each.cancel()

    async def _take_turns(self, attempt: Callable[[EtcdNode], None], outcomes: _Outcomes) -> Any:
        line = deque(self._nodes)
        line.rotate(-self._preferred)
        causes: dict[EtcdNode, str] = {}
        turn_s = self._clock.seconds()
        deadline_s = turn_s + CALL_S
        while line and not self._is_closed and (now_s := self._clock.seconds()) < deadline_s:
            if now_s >= turn_s:
                causes.setdefault(line[0], "does not answer in time")
                attempt(line[0])
                line.rotate(-1)
                turn_s = now_s + TURN_S
            outcome = await within(self._clock, min(turn_s, deadline_s) - now_s, outcomes.get())
            if outcome is None:
                continue
            node, result = outcome
            if not isinstance(result, Failure):
                self._preferred = self._nodes.index(node)
                return result
            if not isinstance(failure := result.value, NodeFailure):
                result.raiseException()
            causes[node] = failure.cause
            if node in line and not failure.may_pass:
                line.remove(node)
            if line and line[0] not in causes:
                turn_s = now_s
        if self._is_closed:
            raise ElectorUnavailable("etcd is no longer asked, as this broker is stopping")
        said = "; ".join(f"{node.url} {causes[node]}" for node in self._nodes if node in causes)
        raise ElectorUnavailable(f"etcd cannot be used ({said})")

    async def close(self) -> None:
        self._is_closed = True
        for outcomes in list(self._calls):
            outcomes.put(None)
        # Closing TLS waits for the peer, which may be hung.
        await within(self._clock, _CLOSE_S, gatherResults([node.close() for node in self._nodes]))
