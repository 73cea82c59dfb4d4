"""The development brokers of one name, as a replica set with the built-in elector."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final

from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import deferLater
from twisted.logger import Logger

from txrocket._errors import StartError, Unanswered
from txrocket.broker.config import BrokerConfig
from txrocket.broker.replication.electors.built_in import lock_value, read_value
from txrocket.standalone.local import LocalBroker
from txrocket.standalone.set_folder import how_to_begin_anew
from txrocket.standalone.settings import set_folder
from txrocket.standalone.side_by_side import side_by_side
from txrocket.standalone.supervised import SupervisedBroker
from txrocket.wire.replica_status import ReplicaStatus

_log = Logger()

Member = LocalBroker | SupervisedBroker

_STALL_S: Final = 10
_LOOK_S: Final = 0.01
_LOCK_TRIES: Final = 100


class DevelopmentSet:
    """`members` are those that have been started. The caller has fitted the data folder."""

    def __init__(
        self,
        reactor: Any,
        configs: Sequence[BrokerConfig],
        new_member: Callable[[BrokerConfig, Path], Member],
    ) -> None:
        self._reactor = reactor
        self._configs = configs
        self._new_member = new_member
        self._fixed_host = configs[0].advertised_host
        self._folder = set_folder(configs[0].root)
        self.name = configs[0].name
        self.members: list[Member] = []
        self._master: Member | None = None

    @property
    def master(self) -> Member:
        """Or, while nobody serves, the last that did."""
        self._master = next((each for each in self.members if each.is_serving), self._master)
        return self._master or self.members[0]

    @property
    def config(self) -> BrokerConfig:
        return self.master.config

    async def start(self) -> None:
        """Return once a master serves. On StartError nothing is left running."""
        try:
            if read_value(self._folder).value is None:
                # Alone, or an empty member might found the set before the one that has messages.
                await self._start_member(self._configs[0])
                await self._wait_for("founded", lambda statuses: any(s.set_id for s in statuses))
            await self.start_absent()
            await self._settle_or_warn()
        except StartError:
            await self.stop()
            raise
        except Unanswered as error:
            await self.stop()
            raise StartError(f"{error}. {how_to_begin_anew(self._configs[0].root)}") from None

    async def _settle_or_warn(self) -> None:
        try:
            await self.settle()
        except Unanswered as error:
            if not self.master.is_serving:
                raise
            _log.warn("{error}", error=error)

    async def start_absent(self) -> None:
        running = {member.config.root for member in self.members}
        await side_by_side([self._start_member(c) for c in self._configs if c.root not in running])

    async def _start_member(self, config: BrokerConfig) -> None:
        config.advertised_host = self._fixed_host
        member = self._new_member(config, self._folder)
        await member.start()
        self.members.append(member)

    async def settle(self) -> None:
        """Wait until a master serves and has all members in sync, or raise Unanswered."""

        def is_settled(statuses: list[ReplicaStatus]) -> bool:
            master = next((each for each in statuses if each.is_serving), None)
            listed = {m.address for m in master.members if m.is_in_sync} if master else set()
            return len(statuses) == len(self.members) and all(
                each.address in listed and not (each.complaint or each.may_have_lost)
                for each in statuses
            )

        await self._wait_for("in sync", is_settled)
        if isinstance(master := self.master, LocalBroker):
            await master.server.broker.registrar.caught_up()

    async def _wait_for(self, state: str, is_done: Callable[[list[ReplicaStatus]], bool]) -> None:
        """For as long as a member is catching up, which may take any time."""
        copied, deadline_s = -1, 0.0
        while not is_done(statuses := await self._statuses()):
            if (total := sum(each.log_end for each in statuses if each.role != "master")) > copied:
                copied, deadline_s = total, self._reactor.seconds() + _STALL_S
            elif self._reactor.seconds() > deadline_s:
                causes = [f"{s.address} says: {s.complaint}" for s in statuses if s.complaint]
                cause = "; ".join(causes) or "a member does not answer"
                raise Unanswered(f"the replicas of {self.name} are not {state}; {cause}")
            await deferLater(self._reactor, _LOOK_S)

    async def _statuses(self) -> list[ReplicaStatus]:
        asked = [Deferred.fromCoroutine(member.status()) for member in self.members]
        return [status for status in await gatherResults(asked) if status]

    async def provide_topic(self, topic: str) -> None:
        """Only the master acts on it."""
        await side_by_side([member.provide_topic(topic) for member in self.members])

    async def stop(self) -> None:
        """The master first, while the others can still copy, and with nobody elected after it."""
        with ExitStack() as frozen:
            with suppress(OSError):  # its folder is gone, and then no swap lands either
                await self._freeze(frozen)
            masters = {each.address for each in await self._statuses() if each.role == "master"}
            members, self.members = self.members, []
            try:
                await side_by_side([m.stop() for m in members if m.config.address in masters])
            finally:
                await side_by_side([m.stop() for m in members if m.config.address not in masters])

    async def _freeze(self, frozen: ExitStack) -> None:
        for _ in range(_LOCK_TRIES):
            if lock := lock_value(self._folder):
                frozen.enter_context(lock)
                return
            await deferLater(self._reactor, _LOOK_S)
