"""Stands between a server's connections and its handlers, to note requests and spoil some."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, cast

from msgspec.structs import replace
from twisted.internet.interfaces import IReactorTime

from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Dispatcher, answer
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.runtime.timing import Alarm
from txrocket.testing._journal import Journal, Request, describe
from txrocket.testing._rules import NAMESRV, STORED_ANYWAY, Rule, Rules
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import ONEWAY, Command, encode_frame, response
from txrocket.wire.plain_sends import Vouch

_FROM_BROKERS: Final = requests.RegisterBroker.code, requests.UnregisterBroker.code


class Tap:
    """What the members of a replica set ask, which `is_members` tells, is not noted or spoilt."""

    def __init__(
        self,
        clock: IReactorTime,
        server: str,
        inner: Dispatcher,
        rules: Rules,
        journal: Journal,
        is_members: Callable[[Connection], bool],
    ) -> None:
        self._clock = clock
        self.server = server
        self._inner = inner
        self._rules = rules
        self._journal = journal
        # Each connection, with the alarms of its requests that are being held up.
        self._connections: dict[Connection, set[Alarm]] = {}
        self._registered_by: dict[Connection, str] = {}
        self._is_members = is_members
        self._of_members: set[Connection] = set()

    def enforce_outages(self) -> None:
        """A name server forgets a broker whose connection it loses, as it would a dead one."""
        for connection in list(self._connections):
            if self._is_cut_off(connection):
                connection.abort()

    def _is_cut_off(self, connection: Connection) -> bool:
        if connection in self._of_members and self.server != NAMESRV:
            return False  # so that a set that is down comes back as it was
        broker = self._registered_by.get(connection)
        return self._rules.is_down(self.server) or bool(broker and self._rules.is_down(broker))

    def disconnect_clients(self) -> None:
        for connection in self._connections.keys() - self._registered_by.keys() - self._of_members:
            connection.abort()

    def disconnected(self, connection: Connection) -> None:
        for alarm in self._connections.pop(connection, ()):
            alarm.clear()
        self._registered_by.pop(connection, None)
        self._of_members.discard(connection)
        self._inner.disconnected(connection)

    def take_sends(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        return start  # each is to be noted

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        if connection not in self._connections:
            self._connections[connection] = set()
            if self._is_members(connection):
                self._of_members.add(connection)
        command = backlog.popleft()
        if is_from_broker := command.code in _FROM_BROKERS:
            self._registered_by[connection] = command.fields.get("brokerName", "")
        if self._is_cut_off(connection):
            connection.abort()
        elif is_from_broker or connection in self._of_members:
            self._pass_on(connection, command)
        else:
            request = describe(self.server, command)
            rule = self._rules.meet(request)
            self._journal.append(request._replace(fault=rule.action) if rule else request)
            if rule:
                self._spoil(rule, request, connection, command)
            else:
                self._pass_on(connection, command)

    def _pass_on(self, connection: Connection, command: Command) -> None:
        self._inner.dispatch(connection, deque([command]))
        if command.fields.get("fromTransactionCheck") == "true":
            self._journal.check_answers[self.server] += 1

    def _spoil(
        self, rule: Rule, request: Request, connection: Connection, command: Command
    ) -> None:
        match rule.action:
            case "fail" if request.kind == "send" and rule.code in STORED_ANYWAY:
                self._pass_on(cast(Connection, _Recoding(connection, rule.code)), command)
            case "fail":
                # A code of gRPC's does not fit in a frame.
                code = rule.code if rule.code < 2**15 else ResponseCode.SYSTEM_ERROR
                refusal = response(code=code, remark="the test asked for this failure")
                connection.write(answer(command, refusal))
            case "add_latency":
                self._hold_up(connection, command, rule.seconds)
            case "drop_replies":
                self._pass_on(connection, replace(command, flag=command.flag | ONEWAY))
            case "drop_connections":
                connection.abort()
            case "deliver_twice":
                self._pass_on(connection, replace(command, flag=command.flag | ONEWAY))
                self._pass_on(connection, command)

    def _hold_up(self, connection: Connection, command: Command, seconds: float) -> None:
        def release() -> None:
            self._connections[connection].remove(alarm)
            self._pass_on(connection, command)

        self._connections[connection].add(alarm := Alarm(self._clock, release))
        alarm.set(seconds)


class _Recoding:
    """A connection on which a receipt goes out with another status."""

    def __init__(self, connection: Connection, code: int) -> None:
        self._connection = connection
        self._code = code

    def __hash__(self) -> int:
        return hash(self._connection)

    def __eq__(self, other: object) -> bool:
        """So that it has the session of its connection."""
        return other is self or other is self._connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def write(self, frames: bytes, at_once: bool = False) -> None:
        for reply in FrameDecoder().feed(frames):
            self._connection.write(encode_frame(replace(reply, code=reply.code or self._code)))

    write_soon = write
