"""A master's lease. It only tells the others when to stand, and no promise rests on it."""

from contextlib import suppress
from typing import Final

from twisted.internet.defer import Deferred

from txrocket.broker.replication.elected.set_view import SetView
from txrocket.broker.replication.electors.elector import ElectorUnavailable
from txrocket.runtime.coalesced import Coalesced

LEASE_S: Final = 3


class Lease:
    def __init__(self, view: SetView, lease_id: int) -> None:
        self._view = view
        self.id = lease_id  # 0 while it has none
        self._is_wanted = True
        self._calls = Coalesced(lambda: Deferred.fromCoroutine(self._call()))

    def keep(self) -> None:
        """Renew it, or take a new one, which the caller then has to put in the set's value."""
        self._is_wanted = True
        if not self._calls.is_running:
            self._calls.run()

    def give_up(self) -> Deferred[None]:
        self._is_wanted = False
        return self._calls.run()

    async def _call(self) -> None:
        view, elector = self._view, self._view.elector
        with suppress(ElectorUnavailable):  # it runs out, unless the next call succeeds
            if self._is_wanted:
                if not (self.id and await view.ask(elector.renew_lease(self.id))):
                    self.id = await view.ask(elector.grant_lease(LEASE_S))
            elif self.id:
                lease_id, self.id = self.id, 0
                await view.ask(elector.revoke_lease(lease_id))
