"""Which queues a topic has and where their brokers are, remembered through name server outages."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import Refusal, TopicNotFound, TopicUnavailable, Unanswered
from txrocket._values import Queue
from txrocket.client._deferreds import quietly
from txrocket.client._session import Session
from txrocket.remoting.connection import Connection
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Repeater
from txrocket.wire import fastjson
from txrocket.wire.bodies import ClusterInfo, Route
from txrocket.wire.codes import Perm, ResponseCode
from txrocket.wire.forwarding import MASTER_EPOCHS
from txrocket.wire.names import MASTER_ID
from txrocket.wire.requests import GetClusterInfo, GetRoute

REFRESH_S: Final = 30
# How long a failover may take, with all its clients' finding the new master.
SETTLE_S: Final = 5
_LEAST_GAP_S: Final = 0.2


class TopicQueues(NamedTuple):
    writable: list[Queue]
    readable: list[Queue]


class Move(NamedTuple):
    """A broker has a new master, or has one again."""

    broker: str
    former: str | None  # the address, unless it is the same master as before
    connection: Connection | None  # to that address


class Routes:
    def __init__(self, session: Session, only_existing: bool = False) -> None:
        self._session = session
        self.clock = session.clock
        self._only_existing = only_existing
        self.known: dict[str, TopicQueues] = {}
        self.brokers: dict[str, dict[int, str]] = {}  # by name, then id
        self._fetches: dict[str, Coalesced[TopicQueues | None]] = {}
        self._refreshed_s: dict[str, float] = {}
        self._observers: list[Callable[[], object]] = []
        self._move_observers: list[Callable[[Move], object]] = []
        self._address_observers: list[Callable[[], object]] = []
        # The latest of each broker, with its epoch if a stable address hides which member it is.
        self._masters: dict[str, tuple[str, int | None]] = {}
        self._changed_s: dict[str, float] = {}
        self._topics_on: dict[str, dict[str, None]] = {}  # by broker
        self._masterless_topics: set[str] = set()
        self._warned_s = -math.inf
        self.refresher = Repeater(session.clock, REFRESH_S, self._refresh_all)

    def on_change(self, observer: Callable[[], object]) -> None:
        self._observers.append(observer)

    def on_move(self, observer: Callable[[Move], object]) -> None:
        self._move_observers.append(observer)

    def on_new_address(self, observer: Callable[[], object]) -> None:
        """Of a broker that was known before."""
        self._address_observers.append(observer)

    def note_brokers(self, brokers: dict[str, dict[int, str]], are_all: bool = False) -> None:
        """Take in addresses that came from the cluster's list rather than from a route."""
        for name, addresses in brokers.items():
            if self.brokers.get(name, addresses).get(MASTER_ID) != addresses.get(MASTER_ID):
                self._changed_s[name] = self.clock.seconds()
        self.brokers = brokers if are_all else self.brokers | brokers

    def seconds_since_change(self, broker: str) -> float:
        """Since it was seen to lose its master, or to have another."""
        return self.clock.seconds() - self._changed_s.get(broker, -math.inf)

    def may_fail_over(self, broker: str) -> bool:
        has_replica = any(key != MASTER_ID for key in self.brokers.get(broker, ()))
        return has_replica or self.seconds_since_change(broker) < SETTLE_S

    def is_proxied(self, broker: str) -> bool:
        return broker in self._masters and self._masters[broker][1] is not None

    def fetch(self, topic: str) -> Deferred[TopicQueues | None]:
        """Ask now. None if there is no such topic; fails if no name server answers."""
        if topic not in self._fetches:
            self._fetches[topic] = Coalesced(partial(self._start_fetch, topic))
        return self._fetches[topic].run()

    async def get(self, topic: str) -> TopicQueues | None:
        return self.known.get(topic) or await self.fetch(topic)

    async def require(self, topic: str) -> TopicQueues:
        route = await self.fetch(self._session.checked_topic(topic))
        if route is None:
            raise await self.why_missing(topic)
        return route

    async def holders(self, topic: str) -> list[str]:
        """The brokers that have the topic, with those that had it and have left its route."""
        if await self.fetch(self._session.checked_topic(topic)) is None:
            raise await self.why_missing(topic)
        return sorted(name for name, topics in self._topics_on.items() if topic in topics)

    async def why_missing(self, topic: str) -> TopicNotFound:
        """Name servers forget a topic with its brokers, so see whether one is down."""
        with suppress(Refusal):
            reply = await self._session.call_name_server(GetClusterInfo())
            table = fastjson.decode(reply.body, ClusterInfo).broker_addr_table
            down = {name for name, data in table.items() if MASTER_ID not in data.broker_addrs}
            down |= {name for name, its in self._topics_on.items() if topic in its} - set(table)
            if down or not table:
                cause = f"broker {min(down)} has no master" if down else "no broker is registered"
                return TopicUnavailable(f"topic {topic} is unavailable, as {cause} at present")
        return TopicNotFound(
            f"there is no topic {topic}; use `txrocket topic create` or Admin.create_topic"
        )

    def refresh(self, topic: str, unless_within_s: float = _LEAST_GAP_S) -> None:
        """After a failure. A burst of them causes one look-up."""
        now_s = self._session.clock.seconds()
        if now_s - self._refreshed_s.get(topic, -math.inf) >= unless_within_s:
            self._refreshed_s[topic] = now_s
            fetching = self.fetch(topic).addCallbacks(self._answered, self._unanswered)
            quietly(fetching, f"Looking up topic {topic}")

    def _answered(self, _: object) -> None:
        self._warned_s = -math.inf

    def _unanswered(self, failure: Failure) -> Failure | None:
        """Routes may be asked for several times a second, which is too often for a warning."""
        if failure.check(Unanswered):
            if self.clock.seconds() - self._warned_s < REFRESH_S:
                return None
            self._warned_s = self.clock.seconds()
        return failure

    def refresh_broker(self, broker: str, unless_within_s: float = _LEAST_GAP_S) -> None:
        """The route of any one of its topics has its addresses."""
        for topic in self._topics_on.get(broker, ()):
            if not self._fetches[topic].is_running:
                self.refresh(topic, unless_within_s)
            break

    async def look_up(self, broker: str) -> None:
        """Ask for its addresses now."""
        if topic := next(iter(self._topics_on.get(broker, ())), None):
            await self.fetch(topic)
        else:
            reply = await self._session.call_name_server(GetClusterInfo())
            table = fastjson.decode(reply.body, ClusterInfo).broker_addr_table
            self.note_brokers({name: data.broker_addrs for name, data in table.items()})

    def _refresh_all(self) -> None:
        for topic in list(self._fetches):
            self.refresh(topic)

    def _start_fetch(self, topic: str) -> Deferred[TopicQueues | None]:
        return Deferred.fromCoroutine(self._fetch(topic))

    async def _fetch(self, topic: str) -> TopicQueues | None:
        request = GetRoute(self._session.on_wire(topic), only_existing=self._only_existing)
        try:
            reply = await self._session.call_name_server(request)
        except Refusal as error:
            if error.code != ResponseCode.TOPIC_NOT_EXIST:
                raise
            self._note_topic(topic, set())
            return None  # what is known stays, as a name server that just restarted knows nothing
        route = fastjson.decode(reply.body, Route)
        epochs = fastjson.decode(reply.fields.get(MASTER_EPOCHS, "{}").encode(), dict[str, int])
        self._note_topic(topic, {data.broker_name for data in route.broker_datas})
        for data in route.broker_datas:
            self._note_addresses(data.broker_name, data.broker_addrs, epochs.get(data.broker_name))
        queues = self._queues(topic, route)
        if queues != self.known.get(topic):
            self.known[topic] = queues
            for observer in self._observers:
                observer()
        return queues

    def _note_topic(self, topic: str, brokers: set[str]) -> None:
        for name in brokers:
            self._topics_on.setdefault(name, {})[topic] = None
        for name, topics in self._topics_on.items():
            if name not in brokers and topic in topics:
                topics[topic] = topics.pop(topic)  # so that another is asked about next time

    def _note_addresses(self, broker: str, addresses: dict[int, str], epoch: int | None) -> None:
        before, former = self.brokers.get(broker), self._masters.get(broker)
        self.brokers[broker] = addresses
        had_master = before is None or MASTER_ID in before
        if MASTER_ID in addresses:
            master = self._masters[broker] = addresses[MASTER_ID], epoch
            if former not in (None, master) or not had_master:
                self._changed_s[broker] = self.clock.seconds()
                self.tell_of_move(broker, former[0] if former and former != master else None)
                topics, self._masterless_topics = self._masterless_topics, set()
                for topic in topics:
                    self.refresh(topic, 0)
        elif had_master:
            self._changed_s[broker] = self.clock.seconds()
        if before and set(addresses.values()) - set(before.values()):
            for observer in self._address_observers:
                observer()

    def tell_of_move(self, broker: str, former: str | None) -> None:
        move = Move(broker, former, self._session.pool.open_connection(former) if former else None)
        for observer in self._move_observers:
            observer(move)

    def _is_kept(self, broker: str) -> bool:
        """A broker's queues outlast its master for a moment, so that keys keep their queues."""
        has_just_lost_it = broker in self._masters and self.seconds_since_change(broker) < SETTLE_S
        return MASTER_ID in self.brokers.get(broker, ()) or has_just_lost_it

    def _queues(self, topic: str, route: Route) -> TopicQueues:
        queues = TopicQueues([], [])
        masterless: list[Queue] = []
        for data in sorted(route.queue_datas, key=lambda data: data.broker_name):
            name = data.broker_name
            if data.perm & Perm.WRITE:
                among = queues.writable if self._is_kept(name) else masterless
                among.extend(Queue(topic, name, n) for n in range(data.write_queue_nums))
            if data.perm & Perm.READ:
                queues.readable.extend(Queue(topic, name, n) for n in range(data.read_queue_nums))
        if masterless:
            self._masterless_topics.add(topic)
        if not queues.writable:  # sends then wait for a master
            queues.writable.extend(masterless)
        if route.order_topic_conf:  # a fixed list, so that keys keep their queues in an outage
            fixed = (part.partition(":") for part in route.order_topic_conf.split(";") if part)
            queues.writable[:] = [
                Queue(topic, b, n) for b, _, count in fixed for n in range(int(count))
            ]
        return queues

    def master(self, broker: str) -> str:
        try:
            return self.brokers[broker][MASTER_ID]
        except KeyError:
            raise Unanswered(f"broker {broker} has no master at present") from None

    def replica(self, broker: str, wanted_id: int = MASTER_ID) -> str:
        """The one wanted if it is there, else any."""
        addresses = self.brokers.get(broker)
        if not addresses:
            raise Unanswered(f"broker {broker} is not in any route")
        return addresses.get(wanted_id) or addresses[min(addresses)]
