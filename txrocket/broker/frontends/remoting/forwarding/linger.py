"""A stopping member's wait for the producers that still take it for the master."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket._errors import Unanswered
from txrocket.broker.clients.members import Members
from txrocket.broker.frontends.remoting.sessions import RemotingChannel
from txrocket.broker.leadership import Leadership
from txrocket.remoting.connection import Connection
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.wire import requests
from txrocket.wire.frames import Command

_log = Logger()

LINGER_S: Final = 35
# Java asks for routes every 30 s, and a name server hears of a new master within a moment.
_ROUTE_LIFE_S: Final = 32
_QUIET_S: Final = 2
_LOOK_S: Final = 0.1
_OUR_LANGUAGE: Final = "PYTHON"


class Linger:
    """A producer uses this member if its connection is open, and either has brought a send just
    now, or may still do so because its route can be from when this member was the master.

    Stock clients never say that they have a new route, nor hang up, so they are waited out. Ours
    are told, and hang up. A gRPC consumer counts as a producer does.
    """

    def __init__(self, clock: IReactorTime, roles: Leadership, members: Members) -> None:
        self._clock = clock
        self._roles = roles
        self._members = members
        self._senders: dict[Connection, str] = {}  # with the language of each
        self._forwarded_s: dict[Connection, float] = {}
        self._told: set[Connection] = set()
        self._wakes = Waiters()
        self._is_cut_short = False

    def note_send(self, connection: Connection, send: Command, is_served_here: bool) -> None:
        self._senders[connection] = send.language
        if not is_served_here:
            self._forwarded_s[connection] = self._clock.seconds()

    def has_had_send(self, connection: Connection) -> bool:
        return connection in self._senders

    def forget(self, connection: Connection) -> None:
        self._senders.pop(connection, None)
        self._forwarded_s.pop(connection, None)
        self._told.discard(connection)

    def cut_short(self) -> None:
        """End the wait, or keep it from beginning."""
        self._is_cut_short = True
        self._wakes.wake_all()

    def _producers(self) -> dict[Connection, str]:
        """An idle one is known only by its heartbeats."""
        announced = {
            channel.connection: member.language
            for group in self._members.producers.values()
            for channel, member in group.items()
            if isinstance(channel, RemotingChannel)
        }
        return announced | self._senders

    def _user_count(self) -> int:
        now_s = self._clock.seconds()
        if now_s < self._roles.was_master_s + _ROUTE_LIFE_S:
            sdks = [member for member in self._members.clients.values() if member.channel.sdk]
            return len(self._producers()) + len(sdks)
        return sum(now_s < sent_s + _QUIET_S for sent_s in self._forwarded_s.values())

    def _tell_ours(self) -> None:
        for connection, language in self._producers().items():
            if language != _OUR_LANGUAGE or connection in self._told:
                continue
            self._told.add(connection)
            told = connection.notify(requests.MasterMoved().command())
            told.addErrback(lambda failure: failure.trap(Unanswered))

    async def wait(self) -> None:
        if self._is_cut_short or not (count := self._user_count()):
            return
        _log.info(
            "Passing requests to the master while producers may still use this broker ({count} "
            "now), for at most {linger_s} s; a second signal ends the wait",
            count=count,
            linger_s=LINGER_S,
        )
        deadline_s = self._clock.seconds() + LINGER_S
        while (count := self._user_count()) and not self._is_cut_short:
            if (left_s := deadline_s - self._clock.seconds()) < 1e-4:
                break
            self._tell_ours()  # a proxy may still bring new ones
            await within(self._clock, min(left_s, _LOOK_S), self._wakes.wait())
        if count:
            _log.warn("Stopping, though producers may still use this broker ({n})", n=count)
        else:
            _log.info("No producer uses this broker any more")
