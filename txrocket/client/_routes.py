"""Which queues a topic has and where their brokers are, remembered through name server outages."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, TopicNotFound, Unanswered
from txrocket._values import Queue
from txrocket.client._deferreds import quietly
from txrocket.client._session import Session
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Repeater
from txrocket.wire import fastjson
from txrocket.wire.bodies import Route
from txrocket.wire.codes import Perm, ResponseCode
from txrocket.wire.names import MASTER_ID
from txrocket.wire.requests import GetRoute

REFRESH_S: Final = 30


class TopicQueues(NamedTuple):
    writable: list[Queue]
    readable: list[Queue]


class Routes:
    def __init__(self, session: Session, only_existing: bool = False) -> None:
        self._session = session
        self._only_existing = only_existing
        self.known: dict[str, TopicQueues] = {}
        self.brokers: dict[str, dict[int, str]] = {}  # by name, then id
        self._fetches: dict[str, Coalesced[TopicQueues | None]] = {}
        self._refreshed_s: dict[str, float] = {}
        self._observers: list[Callable[[], object]] = []
        self.refresher = Repeater(session.clock, REFRESH_S, self._refresh_all)

    def on_change(self, observer: Callable[[], object]) -> None:
        self._observers.append(observer)

    def note_brokers(self, brokers: dict[str, dict[int, str]], are_all: bool = False) -> None:
        """Take in addresses that came from the cluster's list rather than from a route."""
        self.brokers = brokers if are_all else self.brokers | brokers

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
            raise TopicNotFound(
                f"there is no topic {topic}; use `txrocket topic create` or Admin.create_topic"
            )
        return route

    def refresh(self, topic: str) -> None:
        """After a failure. A burst of them causes one look-up."""
        now_s = self._session.clock.seconds()
        if now_s - self._refreshed_s.get(topic, now_s - 1) >= 0.2:
            self._refreshed_s[topic] = now_s
            quietly(self.fetch(topic), f"Looking up topic {topic}")

    def _refresh_all(self) -> None:
        for topic in list(self._fetches):
            self.refresh(topic)

    def _start_fetch(self, topic: str) -> Deferred[TopicQueues | None]:
        return Deferred.fromCoroutine(self._fetch(topic))

    async def _fetch(self, topic: str) -> TopicQueues | None:
        request = GetRoute(self._session.on_wire(topic), only_existing=self._only_existing)
        try:
            route = fastjson.decode((await self._session.call_name_server(request)).body, Route)
        except Refusal as error:
            if error.code != ResponseCode.TOPIC_NOT_EXIST:
                raise
            return None  # what is known stays, as a name server that just restarted knows nothing
        self.brokers |= {data.broker_name: data.broker_addrs for data in route.broker_datas}
        queues = self._queues(topic, route)
        if queues != self.known.get(topic):
            self.known[topic] = queues
            for observer in self._observers:
                observer()
        return queues

    def _queues(self, topic: str, route: Route) -> TopicQueues:
        queues = TopicQueues([], [])
        for data in sorted(route.queue_datas, key=lambda data: data.broker_name):
            name = data.broker_name
            if data.perm & Perm.WRITE and MASTER_ID in self.brokers.get(name, ()):
                queues.writable.extend(Queue(topic, name, n) for n in range(data.write_queue_nums))
            if data.perm & Perm.READ:
                queues.readable.extend(Queue(topic, name, n) for n in range(data.read_queue_nums))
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
