"""What a test can do to a replica set."""

from typing import TYPE_CHECKING, cast

from twisted.internet.defer import Deferred, gatherResults

from txrocket._errors import InvalidArgument
from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.standalone.local import LocalBroker
from txrocket.testing._wires import Wires

if TYPE_CHECKING:
    from txrocket.standalone.replicated import DevelopmentSet


class Failovers:
    """Its calls come one at a time. Each leaves the set at rest, so that the next finds it so."""

    def __init__(self, replicas: "DevelopmentSet") -> None:
        self._set = replicas
        self._endings: list[Deferred[None]] = []

    @property
    def _members(self) -> list[LocalBroker]:
        return cast(list[LocalBroker], self._set.members)

    @property
    def brokers(self) -> list[Broker]:
        return [member.server.broker for member in self._members]

    @property
    def foremost(self) -> Broker:
        """The master, or else the member that can show the most."""
        return max(
            self.brokers, key=lambda b: (b.roles.is_serving, b.core.store.lookup.committed_end)
        )

    @property
    def _has_enough(self) -> bool:
        return len(self._members) >= self._members[0].config.min_in_sync

    async def master(self) -> LocalBroker:
        if not self._has_enough:
            raise InvalidArgument(f"{self._set.name} has no master until its members are revived")
        await self._set.settle()
        return cast(LocalBroker, self._set.master)

    async def kill_master(self) -> BrokerConfig | None:
        master = await self.master()
        if len(self._members) == 1:
            raise InvalidArgument(
                f"this is the last member of {self._set.name}; the fault broker_down stops that"
            )
        self._members.remove(master)
        # First, or it would drop the replicas as their links close, and none could be elected.
        await master.leave_elections()
        await cast(Wires, master.reactor).cut()
        # Out of everyone's sight, and perhaps waiting for confirmations that never come.
        self._endings.append(Deferred.fromCoroutine(master.stop()))
        return await self._new_master() if self._has_enough else None

    async def revive(self) -> None:
        await self.ended()
        await self._set.start_absent()
        await self._new_master()

    async def switch_over(self) -> BrokerConfig:
        await (await self.master()).server.broker.roles.hand_over(None)
        return await self._new_master()

    async def _new_master(self) -> BrokerConfig:
        master = await self.master()
        await master.server.broker.core.store.clean_now()  # of what `advance` made expire
        return master.config

    async def ended(self) -> None:
        """Return when those that were killed have let go of their stores and threads."""
        endings, self._endings = self._endings, []
        await gatherResults(endings, consumeErrors=True)
