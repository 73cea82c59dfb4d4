"""An orderly consumer's locks on its queues."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from txrocket._values import Queue
from txrocket.client._deferreds import all_of, quietly
from txrocket.client._following import following
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.runtime.timing import Repeater
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import LockedQueues, QueuesToLock

RENEW_S: Final = 10
# Half of the broker's lease, so that a handler begun now has time to end.
TRUSTED_S: Final = 30
_REFUSED: Final = -math.inf


class Locks:
    """Takes locks from the brokers, and renews them until they are released.

    A lock is lost when a broker refuses to renew it, or when no renewal has been answered for
    `TRUSTED_S`. A late answer does not bring it back, because another member may have had the
    queue meanwhile. `on_loss` is told of lost locks at each renewal, until they are released.
    """

    def __init__(
        self,
        session: Session,
        routes: Routes,
        group: str,
        on_loss: Callable[[list[Queue]], None],
    ) -> None:
        self._session = session
        self._routes = routes
        self._group = session.on_wire(group)
        self._on_loss = on_loss
        self._asked_s: dict[Queue, float] = {}  # when each lock's latest grant was asked for
        self.renewer = Repeater(session.clock, RENEW_S, self.renew)

    def renew(self) -> None:
        quietly(self._renew(), "Renewing locks")

    def holds(self, queue: Queue) -> bool:
        asked_s = self._asked_s.get(queue)
        return asked_s is not None and self._session.clock.seconds() - asked_s < TRUSTED_S

    async def acquire(self, queues: list[Queue]) -> list[Queue]:
        asked_s = self._session.clock.seconds()
        granted = [queue for queue, is_ours in (await self._ask(queues)).items() if is_ours]
        self._asked_s |= dict.fromkeys(granted, asked_s)
        return granted

    async def _renew(self) -> None:
        self._report_losses()
        asked_s = self._session.clock.seconds()
        for queue, is_ours in (await self._ask(filter(self.holds, self._asked_s))).items():
            if self.holds(queue):
                self._asked_s[queue] = max(asked_s, self._asked_s[queue]) if is_ours else _REFUSED
        self._report_losses()

    def _report_losses(self) -> None:
        if lost := [queue for queue in self._asked_s if not self.holds(queue)]:
            self._on_loss(lost)

    async def release(self, queue: Queue) -> None:
        if self._asked_s.pop(queue, None) is not None:
            await following(self._routes, queue.broker, partial(self._unlock, queue))

    async def _unlock(self, queue: Queue) -> None:
        await self._call(requests.UnlockQueues(), [queue])

    async def _ask(self, queues: Iterable[Queue]) -> dict[Queue, bool]:
        """Leaves out the queues of brokers that do not answer."""
        by_broker: dict[str, list[Queue]] = {}
        for queue in queues:
            by_broker.setdefault(queue.broker, []).append(queue)
        answers = await all_of(
            quietly(self._lock(its), "Locking queues") for its in by_broker.values()
        )
        return {queue: is_ours for answer in answers for queue, is_ours in (answer or {}).items()}

    async def _lock(self, queues: list[Queue]) -> dict[Queue, bool]:
        body = await self._call(requests.LockQueues(), queues)
        granted = set(fastjson.decode(body, LockedQueues).queues)
        return {queue: self._session.wire_queue(queue) in granted for queue in queues}

    async def _call(self, request: requests.Request, queues: list[Queue]) -> bytes:
        body = QueuesToLock(
            self._group, self._session.client_id, list(map(self._session.wire_queue, queues))
        )
        address = self._routes.master(queues[0].broker)
        return (await self._session.call(address, request, fastjson.encode(body))).body
