"""The brokers that have failed a send, and the probes that find out when each is back."""

from typing import Final

import attrs
from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError
from txrocket._values import Queue
from txrocket.client._deferreds import quietly, sleep
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.wire.requests import GetMaxOffset

_PROBE_S: Final = 1
_LONGEST_FIRST_WAIT_S: Final = 30
# A broker that has been out of the route for this long has been retired.
_FORGOTTEN_AFTER_S: Final = 60


@attrs.define
class Absence:
    queue: Queue  # the one that a send failed for
    reason: str
    probing: Deferred[None] | None = None


class Absences:
    """Sends that may go anywhere keep off the brokers in `away`, while there is another."""

    def __init__(self, session: Session, routes: Routes) -> None:
        self._session = session
        self._routes = routes
        self._is_stopped = False
        self.away: dict[str, Absence] = {}
        # Of brokers that have stored nothing since they failed. One whose disk hangs answers
        # probes, so it has to wait longer each time.
        self.first_wait_s: dict[str, float] = {}

    def note_failure(self, queue: Queue, error: BaseException | None) -> None:
        if queue.broker not in self.away and not self._is_stopped:
            wait_s = min(
                self.first_wait_s.get(queue.broker, _PROBE_S / 2) * 2, _LONGEST_FIRST_WAIT_S
            )
            self.first_wait_s[queue.broker] = wait_s
            absence = self.away[queue.broker] = Absence(queue, str(error))
            absence.probing = quietly(self._watch(queue, wait_s), f"Probing {queue.broker}")

    def note_stored(self, broker: str) -> None:
        self.first_wait_s.pop(broker, None)
        if (absence := self.away.pop(broker, None)) and absence.probing:
            absence.probing.cancel()

    def stop(self) -> None:
        self._is_stopped = True
        for broker in list(self.away):
            self.note_stored(broker)

    async def _watch(self, queue: Queue, wait_s: float) -> None:
        clock = self._session.clock
        routed_s = clock.seconds()
        await sleep(clock, wait_s)
        while clock.seconds() - routed_s < _FORGOTTEN_AFTER_S:
            self._routes.refresh(queue.topic, _PROBE_S / 2)
            if self._is_routed(queue):
                routed_s = clock.seconds()
                if await self._answers(queue):
                    break
            await sleep(clock, _PROBE_S)
        del self.away[queue.broker]

    def _is_routed(self, queue: Queue) -> bool:
        route = self._routes.known.get(queue.topic)
        return route is None or any(each.broker == queue.broker for each in route.writable)

    async def _answers(self, queue: Queue) -> bool:
        request = GetMaxOffset(self._session.on_wire(queue.topic), queue.id)
        try:
            await self._session.call(self._routes.master(queue.broker), request, timeout_s=_PROBE_S)
        except RocketError as error:
            return isinstance(error, Refusal) and not error.retriable  # as for a missing right
        return True
