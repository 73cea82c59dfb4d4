"""The requests of one connection that wait for a master, or for its answers."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Final, NamedTuple

import attrs
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.forwarding.kinds import OFFSETS, REPLIES
from txrocket.broker.frontends.remoting.forwarding.proxy import Proxy
from txrocket.broker.frontends.remoting.sessions import ForwardedSession
from txrocket.broker.leadership import Leadership
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import answer, error_response
from txrocket.remoting.errors import RequestTimedOut
from txrocket.remoting.pool import ConnectionPool
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.forwarding import MOVED_TO, NOT_SERVED
from txrocket.wire.frames import Command, memory_size

_log = Logger()

# Just over the wait of `find_master`, so that its account of the cause comes first. A Java
# producer gives a send 3 s in all.
HOLD_S: Final = 2.6
_ANSWER_S: Final = 4
_CONNECT_S: Final = 1
_RETRY_S: Final = 0.02
_COUNT_A_ROUND: Final = 512
_BYTES_A_ROUND: Final = 4 * 1024 * 1024
_OFFSET_ANSWERS: Final = ResponseCode.SUCCESS, ResponseCode.QUERY_NOT_FOUND


class Means(NamedTuple):
    """What all lines share."""

    clock: IReactorTime
    roles: Leadership
    pool: ConnectionPool
    proxy: Proxy


@attrs.define(eq=False)
class _Held:
    session: ClientSession
    command: Command
    size: int
    deadline_s: float

    @property
    def has_hopped(self) -> bool:
        return isinstance(self.session, ForwardedSession)


class Line:
    """Requests go to the master in rounds, and each round is answered before the next leaves. So
    they keep their order, even when the role moves on or comes to this broker in between.

    `serve_here` gives requests to this broker's own handlers.
    """

    def __init__(
        self,
        means: Means,
        connection: Connection,
        serve_here: Callable[[ClientSession, list[Command]], None],
    ) -> None:
        self._clock, self._roles, self._pool, self._proxy = means
        self._connection = connection
        self._serve_here = serve_here
        self._held: deque[_Held] = deque()
        self._bytes = 0
        self._is_orphan = False
        self._cause = "no master takes requests at present"

    def add(self, session: ClientSession, command: Command) -> None:
        size = 2 * memory_size(command)  # with its copy on the way to the master
        self._held.append(_Held(session, command, size, self._clock.seconds() + HOLD_S))
        self._bytes += size
        self._connection.count_unanswered(1, size)

    def note_disconnected(self) -> None:
        """It goes on, as a consumer that stops commits its offsets one-way and hangs up."""
        self._is_orphan = True
        self._connection.budget.charge(self._bytes)

    async def run(self) -> None:
        """Until it is empty."""
        while self._held:
            try:
                await self._step()
            except Exception as error:
                if not isinstance(error, RocketError):
                    _log.failure("Passing requests to the master failed")
                self._cause = str(error)
                self._give_up(self._take_round())

    async def _step(self) -> None:
        began_s = self._clock.seconds()
        finding = Deferred.fromCoroutine(self._roles.find_master())
        if not finding.called and self._held[0].command.code == requests.QueryOffset.code:
            finding.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
            self._keep([self._held.popleft()])
            return
        if not finding.called:
            left_s = max(self._held[0].deadline_s - began_s, 0)
            finding.addTimeout(left_s, self._clock, self._time_out)
        try:
            master = await finding
        except StoreUnavailable as error:
            self._cause = error.remark
            is_hopeless = self._clock.seconds() == began_s
            self._give_up(self._take_round() if is_hopeless else self._take_overdue())
            return
        if master is None:
            self._keep(self._take_round())
        elif unserved := await self._pass_on(master, await self._allowed(self._take_round())):
            self._held.extendleft(reversed(unserved))
            await deferLater(self._clock, _RETRY_S)
            if self._held[0].deadline_s <= self._clock.seconds():
                self._give_up(self._take_overdue())

    def _time_out(self, *_: object) -> None:
        raise StoreUnavailable(self._cause)

    def _take_round(self) -> list[_Held]:
        taken: list[_Held] = []
        size = 0
        while self._held and len(taken) < _COUNT_A_ROUND and size < _BYTES_A_ROUND:
            taken.append(self._held.popleft())
            size += taken[-1].size
        return taken

    def _take_overdue(self) -> list[_Held]:
        """The first, and those that came at about the same time."""
        taken = [self._held.popleft()]
        until_s = max(taken[0].deadline_s, self._clock.seconds()) + _RETRY_S
        while self._held and self._held[0].deadline_s <= until_s:
            taken.append(self._held.popleft())
        return taken

    async def _allowed(self, taken: list[_Held]) -> list[_Held]:
        """Those that may be passed on. The others are answered."""
        allowed = []
        for held in taken:
            try:
                if held.has_hopped:
                    raise StoreUnavailable("the member that it was passed to is not the master")
                if held.session.account:
                    await self._proxy.check_rights(held.session, held.command)
            except Exception as error:
                self._refuse(held, error)
            else:
                allowed.append(held)
        return allowed

    async def _pass_on(self, master: str, taken: list[_Held]) -> list[_Held]:
        """Returns those that may be tried again: nothing was done for them, or for any after."""
        if not taken:
            return []
        try:
            link = await self._pool.connect(master, _CONNECT_S)
        except RocketError as error:
            self._cause = str(error)
            return taken
        outcomes: list[Command | RocketError | None] = [None] * len(taken)
        answered: Deferred[None] = Deferred()
        open_count = len(taken)

        def note(at: int, outcome: Command | RocketError) -> None:
            nonlocal open_count
            outcomes[at], open_count = outcome, open_count - 1
            if not _was_not_served(outcome):
                self._relay(taken[at], outcome, master)
            if isinstance(outcome, RequestTimedOut) and taken[at].command.code not in REPLIES:
                link.abort()  # after a partition, a new one gets through sooner
            if not open_count:
                answered.callback(None)

        host = self._connection.peer_host
        for at, held in enumerate(taken):
            copy = self._proxy.copy_for_master(held.session, host, held.command)
            link.ask(copy, _ANSWER_S, partial(note, at))
        await answered
        unserved: list[_Held] = []
        for held, outcome in zip(taken, outcomes, strict=True):
            if _was_not_served(outcome):
                self._cause = f"{master} does not serve as the master at present"
                unserved.append(held)
            elif unserved:
                self._give_up(unserved)
                unserved = []
        return unserved

    def _relay(self, held: _Held, outcome: Command | RocketError, master: str) -> None:
        is_query = held.command.code == requests.QueryOffset.code
        if not isinstance(outcome, Command):
            self._cause = f"passing it to the master failed: {outcome}"
            self._give_up([held])
        elif is_query and outcome.code not in _OFFSET_ANSWERS:
            self._keep([held])
        else:
            outcome.fields[MOVED_TO] = master
            self._answer(held, outcome)

    def _give_up(self, taken: list[_Held]) -> None:
        for held in taken:
            if held.command.code in OFFSETS and not held.has_hopped:
                self._keep([held])
            else:
                self._refuse(held, StoreUnavailable(self._cause))

    def _keep(self, taken: list[_Held]) -> None:
        for session, run in groupby(taken, lambda held: held.session):
            self._serve_here(session, [held.command for held in run])
        for held in taken:
            self._release(held)

    def _refuse(self, held: _Held, error: Exception) -> None:
        refusal = error_response(held.command, error)
        if held.has_hopped:
            refusal.fields[NOT_SERVED] = "true"
        self._answer(held, refusal)

    def _answer(self, held: _Held, reply: Command) -> None:
        self._connection.write(answer(held.command, reply))
        self._release(held)

    def _release(self, held: _Held) -> None:
        self._bytes -= held.size
        if self._is_orphan:
            self._connection.budget.charge(-held.size)
        else:
            self._connection.count_unanswered(-1, -held.size)


def _was_not_served(outcome: Command | RocketError | None) -> bool:
    return isinstance(outcome, Command) and NOT_SERVED in outcome.fields
