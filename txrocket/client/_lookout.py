"""Notices that a broker's master has changed, even if the old one hangs and says nothing."""

from typing import Final

from txrocket.client._routes import SETTLE_S, Move, Routes
from txrocket.client._session import Session
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call
from txrocket.runtime.timing import Alarm
from txrocket.wire import pop_requests, requests
from txrocket.wire.frames import Command, response
from txrocket.wire.names import MASTER_ID

SILENCE_S: Final = 1
_CALM_LOOK_S: Final = 1
_EAGER_LOOK_S: Final = 0.2
_DRAIN_LOOK_S: Final = 0.02
# How often routes are asked for while only held pulls are open, with and without replicas.
_IDLE_LOOK_UP_S: Final = 2
_LONE_LOOK_UP_S: Final = 10
# After this long without a master, only the usual refresh looks for one.
_MASTERLESS_S: Final = 30
_HELD: Final = frozenset({requests.Pull.code, pop_requests.Notification.code})


class Lookout:
    """It asks for the route while a master is silent, missing, or says that it is not the master.

    The connection to a former master is first left to drain, as that may be passing its requests
    on, and sending them again would store them twice. It is given up once it is silent.

    With `keeps_in_touch` a drained one stays open. A consumer needs that, since the members of its
    group that have an older route still ask that broker who is in the group.
    """

    def __init__(self, session: Session, routes: Routes, keeps_in_touch: bool) -> None:
        self._session = session
        self._clock = session.clock
        self._routes = routes
        self._keeps_in_touch = keeps_in_touch
        self._alarm = Alarm(self._clock, self._look)
        self._draining: dict[Connection, bool] = {}  # and whether to close each afterwards
        self._misdirected: dict[Connection, float] = {}  # since when
        self._is_running = False
        routes.on_move(self._moved)
        session.on_misdirected = self._note_misdirected
        session.handlers.add(requests.MasterMoved, self._told_to_leave)

    def start(self) -> None:
        self._is_running = True
        self._alarm.set(_CALM_LOOK_S)

    def stop(self) -> None:
        self._is_running = False
        self._alarm.clear()

    def _look_by(self, delay_s: float) -> None:
        if self._is_running:
            self._alarm.set_by(delay_s)

    def _look(self) -> None:
        self._look_by(_CALM_LOOK_S)
        self._drain()
        masters = {self._watch(broker) for broker in list(self._routes.brokers)}
        for connection in [each for each in self._misdirected if each not in masters]:
            del self._misdirected[connection]
            if not self._keeps_in_touch:
                self._retire(connection, closes=True)

    def _watch(self, broker: str) -> Connection | None:
        """Returns the connection to its master, if there is one."""
        routes, pool = self._routes, self._session.pool
        addresses, unsettled_s = routes.brokers[broker], routes.seconds_since_change(broker)
        if (address := addresses.get(MASTER_ID)) is None:
            if unsettled_s < _MASTERLESS_S:
                self._suspect(broker, _EAGER_LOOK_S if unsettled_s < SETTLE_S else _CALM_LOOK_S)
            return None
        if (connection := pool.open_connection(address)) is None:
            if pool.is_connecting(address):
                self._suspect(broker)
            return None
        is_silent = connection.silence_s(ignoring=_HELD) >= SILENCE_S
        if is_silent or connection in self._misdirected:
            now_s = self._clock.seconds()
            is_astray = now_s - self._misdirected.get(connection, now_s) >= SILENCE_S
            # A proxy before the master may learn of a new one later than the name servers do.
            if routes.is_proxied(broker) and (is_astray or (is_silent and unsettled_s < SETTLE_S)):
                routes.tell_of_move(broker, address)
            self._suspect(broker)
        elif connection.silence_s() >= SILENCE_S:
            routes.refresh_broker(
                broker, _IDLE_LOOK_UP_S if len(addresses) > 1 else _LONE_LOOK_UP_S
            )
        return connection

    def _suspect(self, broker: str, again_s: float = _EAGER_LOOK_S) -> None:
        self._routes.refresh_broker(broker, again_s / 2)
        self._look_by(again_s)

    def _told_to_leave(self, _: object, call: Call) -> Command:
        self._note_misdirected(call.connection)
        return response()

    def _note_misdirected(self, connection: Connection) -> None:
        if connection not in self._misdirected and connection not in self._draining:
            self._misdirected[connection] = self._clock.seconds()
            for broker in list(self._routes.brokers):
                self._routes.refresh_broker(broker)
            self._look_by(_EAGER_LOOK_S)

    def _moved(self, move: Move) -> None:
        is_same_address = move.former == self._routes.brokers[move.broker].get(MASTER_ID)
        if move.connection:
            self._retire(move.connection, closes=is_same_address or not self._keeps_in_touch)
        elif move.former and not is_same_address:
            self._session.pool.stop_connecting(move.former)

    def _retire(self, connection: Connection, closes: bool) -> None:
        self._misdirected.pop(connection, None)
        self._draining[connection] = closes
        if closes:
            self._session.pool.detach(connection)
        self._look_by(0)

    def _drain(self) -> None:
        for connection, closes in list(self._draining.items()):
            if connection.is_open and connection.awaits_answers(ignoring=_HELD):
                if connection.silence_s(ignoring=_HELD) < SILENCE_S:
                    self._look_by(_DRAIN_LOOK_S)
                    continue
                connection.abort()
            elif closes:
                connection.close()
            del self._draining[connection]
