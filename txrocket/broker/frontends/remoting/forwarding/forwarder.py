"""Stands in front of an elected broker's handlers, and takes what it cannot serve now."""

from collections import deque
from functools import partial

from twisted.internet.defer import Deferred

from txrocket._errors import RocketError
from txrocket.broker.broker import Broker
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.forwarding.kinds import FORWARDED, SENDS
from txrocket.broker.frontends.remoting.forwarding.line import Line, Means
from txrocket.broker.frontends.remoting.forwarding.linger import Linger
from txrocket.broker.frontends.remoting.forwarding.proxy import Proxy, marks_of
from txrocket.broker.frontends.remoting.sessions import Sessions
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers, answer, error_response
from txrocket.remoting.pool import server_pool
from txrocket.runtime.waiters import Waiters
from txrocket.wire.forwarding import CLIENT_HOST
from txrocket.wire.frames import Command
from txrocket.wire.plain_sends import Vouch


class Forwarder:
    """Java keeps a route for 30 s, so requests for the master go on reaching a former one.

    While this broker does not serve, each connection's requests wait in a `Line`. Later ones join
    it for as long as it lasts, so that none overtakes. Those that any member can serve never wait.
    """

    def __init__(self, broker: Broker, sessions: Sessions, handlers: Handlers) -> None:
        core = broker.core
        self._roles = broker.roles
        self._registrar = broker.registrar
        self._sessions = sessions
        self._handlers = handlers
        self._proxy = Proxy(core)
        self._pool = server_pool(broker.network, core.config)
        self._means = Means(core.machine.clock, broker.roles, self._pool, self._proxy)
        self._lines: dict[Connection, Line] = {}
        self._line_ends = Waiters()
        self.linger = Linger(core.machine.clock, broker.roles, core.members)
        handlers.on_disconnect(self._disconnected)

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        """For a backlog that begins with one of the `FORWARDED` kinds."""
        first = backlog[0]
        is_for_here = self._roles.is_serving and connection not in self._lines
        if CLIENT_HOST in first.fields:
            self._take_from_member(connection, backlog, is_for_here)
            return
        if first.code in SENDS:
            self.linger.note_send(connection, first, is_for_here)
        if is_for_here:
            self._handlers.dispatch(connection, backlog)
        else:
            self._hold(connection, self._sessions[connection], _take_run(backlog))

    def take_sends(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        is_for_here = self._roles.is_serving and connection not in self._lines
        if is_for_here and self.linger.has_had_send(connection):
            return self._handlers.take_sends(connection, data, start, vouch)
        return start

    def _take_from_member(
        self, connection: Connection, backlog: deque[Command], is_for_here: bool
    ) -> None:
        run = _take_run(backlog)
        try:
            session = self._proxy.client_behind(self._sessions[connection], run[0])
        except RocketError as error:
            connection.write(b"".join([answer(c, error_response(c, error)) for c in run]))
            return
        if is_for_here:
            self._serve_here(connection, session, run)
        else:
            self._hold(connection, session, run)

    def _hold(self, connection: Connection, session: ClientSession, run: list[Command]) -> None:
        if is_new := connection not in self._lines:
            serve_here = partial(self._serve_here, connection)
            self._lines[connection] = Line(self._means, connection, serve_here)
        for command in run:
            self._lines[connection].add(session, command)
        if is_new:
            Deferred.fromCoroutine(self._work_off(connection))

    async def _work_off(self, connection: Connection) -> None:
        try:
            await self._lines[connection].run()
        finally:
            del self._lines[connection]
            self._line_ends.wake_all()

    def _serve_here(
        self, connection: Connection, session: ClientSession, run: list[Command]
    ) -> None:
        commands = deque(run)
        connection.pause(reason := object())  # or a later request might be served in this session
        try:
            with self._sessions.standing_in(connection, session):
                while commands:
                    self._handlers.dispatch(connection, commands)
        finally:
            connection.resume(reason)

    def _disconnected(self, connection: Connection) -> None:
        self.linger.forget(connection)
        if line := self._lines.get(connection):
            line.note_disconnected()

    async def step_down(self) -> None:
        """The first step of a stop. It leaves the routes before it waits, so nobody new comes."""
        if await self._roles.retire():
            await self._registrar.stop()
            await self.linger.wait()

    async def stop(self) -> None:
        """For when no more requests come in. Those that it has taken get their answers."""
        while self._lines:
            await self._line_ends.wait()
        await self._pool.close()


class ForwardingHandlers:
    """The handlers of one port, with the forwarder before those of the master's requests."""

    def __init__(self, forwarder: Forwarder, handlers: Handlers) -> None:
        self._forwarder = forwarder
        self._handlers = handlers
        self.run_codes = handlers.run_codes
        self.take_sends = forwarder.take_sends

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        if backlog[0].code in FORWARDED:
            self._forwarder.dispatch(connection, backlog)
        else:
            self._handlers.dispatch(connection, backlog)

    def disconnected(self, connection: Connection) -> None:
        self._handlers.disconnected(connection)


def _take_run(backlog: deque[Command]) -> list[Command]:
    """One request, or the consecutive sends of one client."""
    run = [backlog.popleft()]
    if run[0].code in SENDS:
        marks = marks_of(run[0])
        while backlog and backlog[0].code in SENDS and marks_of(backlog[0]) == marks:
            run.append(backlog.popleft())
    return run
