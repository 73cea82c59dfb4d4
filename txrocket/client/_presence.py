"""Heartbeats, by which brokers know a client's groups and can send it requests."""

from collections.abc import Callable
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred

from txrocket.client._deferreds import all_of, quietly
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.remoting.connection import Connection
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Alarm
from txrocket.wire import fastjson
from txrocket.wire.bodies import HeartbeatData
from txrocket.wire.requests import Heartbeat

INTERVAL_S: Final = 30
RECONNECT_S: Final = 1


class Presence:
    def __init__(
        self, session: Session, routes: Routes, describe: Callable[[], HeartbeatData]
    ) -> None:
        self._session = session
        self._routes = routes
        self._describe = describe
        self._greeted: dict[str, tuple[Connection, dict[str, str]]] = {}
        self._beats: dict[str, Coalesced[dict[str, str]]] = {}
        self._alarm = Alarm(session.clock, self.beat_all)
        self._is_stopped = False
        self._reconnect_observers: list[Callable[[str], object]] = []
        self.reads_for: str | None = None  # a group that it reads for without being a member
        session.handlers.on_disconnect(self._disconnected)
        routes.on_move(lambda _: self._beat_soon())
        routes.on_new_address(self._beat_soon)

    def read_for(self, group: str) -> None:
        self.reads_for = group

    def on_reconnect(self, observer: Callable[[str], object]) -> None:
        """It is given the address of a broker, which may have restarted and forgotten things."""
        self._reconnect_observers.append(observer)

    async def greeted(self, address: str) -> dict[str, str]:
        """The fields of the broker's answer to a heartbeat on the present connection."""
        connection, fields = self._greeted.get(address, (None, {}))
        return fields if connection and connection.is_open else await self._beat(address)

    def beat_all(self) -> Deferred[object]:
        self._alarm.set(INTERVAL_S)
        addresses = {a for replicas in self._routes.brokers.values() for a in replicas.values()}
        beats = [quietly(self._beat(a), f"The heartbeat to {a}") for a in sorted(addresses)]
        return Deferred.fromCoroutine(all_of(beats))

    def _beat(self, address: str) -> Deferred[dict[str, str]]:
        if address not in self._beats:
            self._beats[address] = Coalesced(partial(self._start_beat, address))
        return self._beats[address].run()

    def _start_beat(self, address: str) -> Deferred[dict[str, str]]:
        async def beat() -> dict[str, str]:
            connection = await self._session.pool.connect(address)
            reply = await self._session.call(
                address, Heartbeat(self.reads_for), fastjson.encode(self._describe())
            )
            former, _ = self._greeted.get(address, (connection, None))
            self._greeted[address] = connection, reply.fields
            for observer in self._reconnect_observers if former is not connection else ():
                observer(address)
            return reply.fields

        if not self._is_stopped:
            self._alarm.set_by(INTERVAL_S)
        return Deferred.fromCoroutine(beat())

    def _beat_soon(self) -> None:
        """A replica is greeted too, so that it knows the groups if it becomes the master."""
        if self._beats and not self._is_stopped:
            self._alarm.set_by(0)

    def _disconnected(self, connection: Connection) -> None:
        was_greeted = any(greeted is connection for greeted, _ in self._greeted.values())
        if was_greeted and not self._is_stopped:
            self._alarm.set_by(RECONNECT_S)

    def stop(self) -> None:
        """Closing the connections is what tells the brokers."""
        self._is_stopped = True
        self._alarm.clear()
