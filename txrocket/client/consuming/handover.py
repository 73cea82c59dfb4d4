"""Queues changing hands: waiting for their former owner, and telling the program."""

from collections.abc import Callable
from typing import Final, TypeAlias

from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.interfaces import IReactorTime

from txrocket._errors import InvalidArgument, RocketError
from txrocket._values import Queue
from txrocket.client._deferreds import log, outcome_of
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import Body, MessageQueue
from txrocket.wire.names import RETRY_PREFIX

QueueCallback: TypeAlias = Callable[[list[Queue]], object]

# How long a member waits for the work on a queue that it gives up, and then for a callback.
HAND_OVER_S: Final = 30
CALLBACK_S: Final = 30
_PREDECESSOR_S: Final = HAND_OVER_S + CALLBACK_S + 5
_ANSWER_S: Final = 2
_EAGER_S: Final = 2


class _MembersOffsets(Body):
    consumer_table: dict[str, dict[str, int]]


class Predecessors:
    """Asks the other members, through a broker, which queues they still have.

    Locks would do it too, but those of a member that died would hold its queues up for a minute.
    """

    def __init__(self, session: Session, routes: Routes, group: str) -> None:
        self._session = session
        self._routes = routes
        self._group = session.on_wire(group)
        self._waiting_since_s: dict[str, dict[Queue, float]] = {}  # by topic

    def is_about_to_end(self, topic: str) -> bool:
        """Whether a wait has just begun, as most are short."""
        since_s = self._waiting_since_s.get(topic, {}).values()
        return any(self._session.clock.seconds() - each < _EAGER_S for each in since_s)

    async def released(self, topic: str, queues: list[Queue], has_others: bool) -> list[Queue]:
        held = await self._held(topic, queues[0].broker) if queues and has_others else set()
        before, now_s = self._waiting_since_s.get(topic, {}), self._session.clock.seconds()
        waiting = {q: before.get(q, now_s) for q in queues if self._session.wire_queue(q) in held}
        for queue in [q for q, since_s in waiting.items() if now_s - since_s >= _PREDECESSOR_S]:
            log.warning(
                "Taking %s from a member that has not let go; do all allocate alike?", queue
            )
            del waiting[queue]
        self._waiting_since_s[topic] = waiting
        return [queue for queue in queues if queue not in waiting]

    async def _held(self, topic: str, broker: str) -> set[MessageQueue]:
        """Empty if that cannot be known, as a repeat is better than a stall."""
        request = requests.GetMemberOffsets(self._session.on_wire(topic), self._group)
        try:
            reply = await self._session.call(self._routes.replica(broker), request, b"", _ANSWER_S)
            table = fastjson.decode(reply.body, _MembersOffsets).consumer_table
            table.pop(self._session.client_id, None)
            return {
                fastjson.decode(k.encode(), MessageQueue) for its in table.values() for k in its
            }
        except RocketError as error:
            log.debug("Cannot ask who has the queues of %s: %s", topic, error)
            return set()


class Announcer:
    """Calls `on_assign` and `on_revoke` one at a time, in the order of the changes."""

    def __init__(
        self, clock: IReactorTime, on_assign: QueueCallback | None, on_revoke: QueueCallback | None
    ) -> None:
        if not all(each is None or callable(each) for each in (on_assign, on_revoke)):
            raise InvalidArgument(
                "on_assign and on_revoke are functions that take a list of queues"
            )
        self._clock = clock
        self._on_assign = on_assign
        self._on_revoke = on_revoke
        self._turns = DeferredLock()
        self._announced: set[Queue] = set()

    def cares_for(self, topic: str) -> bool:
        has_callback = self._on_assign is not None or self._on_revoke is not None
        return has_callback and not topic.startswith(RETRY_PREFIX)

    async def assigned(self, queues: list[Queue]) -> None:
        self._announced.update(queues)
        await self._turns.run(self._tell, "on_assign", self._on_assign, queues)

    async def revoked(self, queues: list[Queue]) -> None:
        if announced := [queue for queue in queues if queue in self._announced]:
            self._announced.difference_update(announced)
            await self._turns.run(self._tell, "on_revoke", self._on_revoke, announced)

    async def _tell(self, name: str, callback: QueueCallback | None, queues: list[Queue]) -> None:
        if callback is None or not queues:
            return
        try:
            running = Deferred.fromCoroutine(outcome_of(callback, sorted(queues)))
            await running.addTimeout(CALLBACK_S, self._clock)
        except Exception as error:
            log.warning("%s failed, and the queues change hands all the same", name, exc_info=error)
