"""Which servers answer at present, and so what an answer covers and what it leaves out."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Final

import attrs
from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError, Unanswered
from txrocket.client._deferreds import all_of
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.display.text import duration, listed
from txrocket.runtime.timing import now_ms, within
from txrocket.wire import fastjson, requests
from txrocket.wire.absences import Absences
from txrocket.wire.bodies import ClusterInfo, MissingBroker
from txrocket.wire.frames import Command
from txrocket.wire.names import MASTER_ID

PATIENCE_S: Final = 3
# For a server that was silent the last time, or each page of a console would wait for it.
_RECHECK_S: Final = 0.3


@attrs.frozen
class KnownBroker:
    cluster: str
    name: str
    id: int
    address: str
    problem: str | None = attrs.field(default=None, eq=bool)  # its wording may hold an age
    missing_since_ms: int | None = None  # if no name server lists it


@attrs.frozen(slots=False)
class Coverage:
    """Two are equal if the same servers answer."""

    name_servers: Mapping[str, str | None] = attrs.Factory(dict)  # each one's problem
    brokers: list[KnownBroker] = attrs.Factory(list)
    rival_masters: Mapping[str, list[str]] = attrs.Factory(dict)

    @cached_property
    def silent(self) -> dict[str, str]:
        """By address, the problem of each broker that is registered and does not answer."""
        return {b.address: b.problem for b in self.brokers if b.problem and not b.missing_since_ms}

    @cached_property
    def unasked(self) -> dict[str, str]:
        """By name, the problem of each broker for which no master or slave answers."""
        answering = {each.name for each in self.brokers if not each.problem}
        return {
            each.name: each.problem
            for each in reversed(self.brokers)
            if each.problem and each.name not in answering
        }

    @property
    def with_slaves_only(self) -> list[str]:
        answering = [each for each in self.brokers if not each.problem]
        masters = {each.name for each in answering if each.id == MASTER_ID}
        return sorted({each.name for each in answering} - masters)

    @property
    def caveat(self) -> str:
        """To follow a statement that there is no such thing."""
        return f", but {listed(sorted(self.unasked))} could not be asked" if self.unasked else ""

    def name_server_warnings(self) -> Iterator[str]:
        for problem in filter(None, self.name_servers.values()):
            yield f"A name server cannot be asked: {problem}."

    def warnings(self) -> Iterator[str]:
        yield from self.name_server_warnings()
        for each in self.brokers:
            complaint = f"{each.name} cannot be asked: {each.problem}"
            if each.problem and each.name in self.unasked:
                yield f"Broker {complaint}. What it holds is left out."
            elif each.problem:
                yield f"A member of {complaint}. Another answers."

    def require_name_server(self) -> None:
        if all(problems := self.name_servers.values()):
            raise Unanswered(f"no name server answers: {'; '.join(filter(None, problems))}")

    def require_broker(self) -> None:
        """Or else every list would be empty."""
        self.require_name_server()
        if self.brokers and all(each.problem for each in self.brokers):
            raise Unanswered(f"no broker answers: {'; '.join(self.unasked.values())}")

    def require_all_brokers(self) -> None:
        if self.unasked:
            raise Unanswered(f"this needs every broker{self.caveat}; nothing was changed")


class RollCall:
    """Asks every server whether it is there.

    Apache's name servers, and ours after a restart, know of no broker that has gone. So this also
    remembers those that it has seen itself.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._clock = session.clock
        self._absences = Absences()
        self._registered: dict[str, KnownBroker] = {}  # by address, as of the last call
        self._silent: set[str] = set()
        self.remembering: list[str] = []  # the name servers that have told of missing brokers

    def forget(self, name: str) -> int:
        return self._absences.forget(name)

    async def take(self, patience_s: float) -> Coverage:
        addresses, question = sorted(self._session.name_servers), requests.GetClusterInfo(True)
        answers = await all_of(self._ask(address, question, patience_s) for address in addresses)
        problems: dict[str, str | None] = {}
        views: dict[str, ClusterInfo] = {}
        for address, answer in zip(addresses, answers, strict=True):
            problems[address] = str(answer) if isinstance(answer, RocketError) else None
            if isinstance(answer, Command):
                views[address] = fastjson.decode(answer.body, ClusterInfo)
        self.remembering = [address for address, view in views.items() if view.missing_brokers]
        if not views:
            return Coverage(problems)
        # One that has just started may have heard from no broker yet.
        fullest = max(views, key=lambda address: len(_registered_in(views[address])))
        self._session.prefer_name_server(fullest)
        registered = _registered_in(views[fullest])
        self._note_changes(registered)
        brokers = await all_of(self._greet(each, patience_s) for each in registered.values())
        brokers += self._missing(list(views.values()), registered)
        brokers.sort(
            key=lambda each: (each.cluster, each.name, bool(each.missing_since_ms), each.id)
        )
        return Coverage(problems, brokers, views[fullest].rival_masters)

    def _note_changes(self, registered: dict[str, KnownBroker]) -> None:
        before, self._registered = self._registered, registered
        for gone in (before[address] for address in before.keys() - registered.keys()):
            self._absences.note_departure(
                MissingBroker(gone.cluster, gone.name, gone.id, gone.address, now_ms(self._clock))
            )
        for new in (registered[address] for address in registered.keys() - before.keys()):
            self._absences.note_arrival(new.name, new.id, new.address)

    def _missing(
        self, views: list[ClusterInfo], registered: dict[str, KnownBroker]
    ) -> Iterator[KnownBroker]:
        now = now_ms(self._clock)
        told = [each for view in views for each in view.missing_brokers]
        known = [*self._absences.listed(now), *told]
        present = {at for view in views for its in view.rival_masters.values() for at in its}
        passed_over = present | {each.address for each in known if each.is_forgotten}
        for address, each in {each.address: each for each in known}.items():
            if address not in registered and address not in passed_over:
                age = duration(max(now - each.since_ms, 0) / 1000)
                problem = f"{address} has been missing from the name servers for {age}"
                yield KnownBroker(each.cluster, each.name, each.id, address, problem, each.since_ms)

    async def _greet(self, broker: KnownBroker, patience_s: float) -> KnownBroker:
        # Leaving no group changes nothing and needs no right. Even a refusal is a sign of life.
        greeting = requests.UnregisterClient(self._session.client_id)
        answer = await self._ask(broker.address, greeting, patience_s)
        is_there = isinstance(answer, Command | Refusal)
        return broker if is_there else attrs.evolve(broker, problem=str(answer))

    async def _ask(
        self, address: str, request: requests.Request, patience_s: float
    ) -> Command | RocketError:
        async def ask() -> None:
            """It goes on after a recheck has given up, so that a slow server is waited for anew."""
            outcome: Command | RocketError
            try:
                outcome = await self._session.call(address, request, timeout_s=patience_s + 1)
            except RocketError as error:
                outcome = error
            if not isinstance(outcome, Unanswered):
                self._silent.discard(address)
            if not answered.called:
                answered.callback(outcome)

        answered: Deferred[Command | RocketError] = Deferred()
        wait_s = _RECHECK_S if address in self._silent else patience_s
        Deferred.fromCoroutine(ask())
        if (answer := await within(self._clock, wait_s, answered)) is None:
            self._silent.add(address)
            return Unanswered(f"{address} does not answer")
        return answer


def _registered_in(view: ClusterInfo) -> dict[str, KnownBroker]:
    return {
        address: KnownBroker(data.cluster, name, broker_id, address)
        for name, data in view.broker_addr_table.items()
        for broker_id, address in data.broker_addrs.items()
    }


class AnsweringRoutes(Routes):
    """Routes that lead to no broker that is known to be silent, as that would cost a timeout."""

    _silent: Mapping[str, str] = {}

    def avoid(self, problems_by_address: Mapping[str, str]) -> None:
        self._silent = problems_by_address

    def answers(self, broker: str) -> bool:
        return any(at not in self._silent for at in self.brokers.get(broker, {}).values())

    def has_master(self, broker: str) -> bool:
        address = self.brokers.get(broker, {}).get(MASTER_ID)
        return address is not None and address not in self._silent

    def master(self, broker: str) -> str:
        if (address := super().master(broker)) in self._silent:
            raise Unanswered(self._silent[address])
        return address

    def replica(self, broker: str, wanted_id: int = MASTER_ID) -> str:
        usual = super().replica(broker, wanted_id)
        for address in (usual, *self.brokers[broker].values()):
            if address not in self._silent:
                return address
        raise Unanswered(self._silent[usual])
