"""What a producer's sends share: which queue comes next, and how to reach its broker."""

import itertools
import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Final

from txrocket._errors import NotSupported, TopicNotFound
from txrocket._values import Queue, SendResult
from txrocket.client._presence import Presence
from txrocket.client._routes import Move, Routes
from txrocket.client._session import Session
from txrocket.client.producing.outage import Outage
from txrocket.client.producing.outgoing import Outgoing
from txrocket.remoting.connection import Connection
from txrocket.runtime.timing import now_ms
from txrocket.wire import properties as p
from txrocket.wire.frames import Command
from txrocket.wire.names import MASTER_ID, TEMPLATE_TOPIC
from txrocket.wire.requests import SendBatch, SendV2

NEW_TOPIC_QUEUES: Final = 4

Choose = Callable[[Sequence[Queue]], Queue]

# With these a broker must know the client, or the client must know the broker.
_NEED_A_HEARTBEAT: Final = frozenset({p.TRAN_MSG, p.REPLY_TO_CLIENT, p.TIMER_DELIVER_MS})
_SLOW_S: Final = 0.55
_AVOIDED_FOR_EACH_S: Final = 60  # of latency
_LONGEST_AVOIDED_S: Final = 600


class Sender:
    def __init__(
        self,
        session: Session,
        routes: Routes,
        presence: Presence,
        group: str,
        avoid_slow: bool,
        on_stored: Callable[[Outgoing, list[SendResult], int], None] | None = None,
    ) -> None:
        self._session = session
        self.clock = session.clock
        self._routes = routes
        self._presence = presence
        self._group = session.on_wire(group)
        self._avoid_slow = avoid_slow
        self._avoided_until_s: dict[str, float] = {}
        self._turns: dict[str, itertools.count[int]] = {}
        self._provisional: dict[str, list[Queue]] = {}
        self._on_stored = on_stored
        self.outages: dict[str, Outage] = {}  # by broker
        routes.on_move(self._moved)

    def outage(self, broker: str, pause_s: float) -> Outage:
        if broker not in self.outages:
            self.outages[broker] = Outage(self.clock, pause_s, partial(self.outages.pop, broker))
        return self.outages[broker]

    def _moved(self, move: Move) -> None:
        outage = self.outage(move.broker, 0)
        outage.cut_pause()
        if move.connection:
            outage.wait_for(move.connection)

    def note_misdirected(self, connection: Connection) -> None:
        self._session.on_misdirected(connection)

    def has_master(self, broker: str) -> bool:
        return MASTER_ID in self._routes.brokers.get(broker, ())

    def has_other_broker(self, topic: str, failed: Sequence[str]) -> bool:
        queues = self.known_queues(topic) or self._provisional.get(topic, [])
        return any(queue.broker not in failed for queue in queues)

    def stop(self) -> None:
        for outage in self.outages.values():
            outage.stop()

    def known_queues(self, topic: str) -> list[Queue]:
        route = self._routes.known.get(topic)
        return route.writable if route else []

    async def queues(self, topic: str) -> list[Queue]:
        route = self._routes.known.get(topic)
        if route is None and topic in self._provisional:
            self._routes.refresh(topic)
            return self._provisional[topic]
        route = route or await self._routes.fetch(self._session.checked_topic(topic))
        if route and route.writable:
            return route.writable
        # A broker creates the topic on the first send, if it has this template.
        template = None if route else await self._routes.get(TEMPLATE_TOPIC)
        if not (template and template.writable):
            self._routes.refresh(topic)
            raise TopicNotFound(
                f"no broker takes messages for topic {topic}; create it with Admin.create_topic, "
                "or see that its brokers are up and writable"
            )
        queues = [
            Queue(topic, q.broker, q.id) for q in template.writable if q.id < NEW_TOPIC_QUEUES
        ]
        return self._provisional.setdefault(topic, queues)

    def next_queue(self, topic: str, queues: list[Queue], failed: Sequence[str]) -> Queue:
        if failed or self._avoided_until_s or self.outages:
            now_s, until_s = self.clock.seconds(), self._avoided_until_s
            queues = [queue for queue in queues if queue.broker not in failed] or queues
            queues = [queue for queue in queues if queue.broker not in self.outages] or queues
            queues = [q for q in queues if until_s.get(q.broker, 0) <= now_s] or queues
        if topic not in self._turns:
            self._turns[topic] = itertools.count(random.randrange(1 << 16))
        return queues[next(self._turns[topic]) % len(queues)]

    def note_stored(
        self, outgoing: Outgoing, results: list[SendResult], began_s: float, attempted_s: float
    ) -> None:
        if self._avoid_slow:
            self._note_latency(results[0].queue.broker, self.clock.seconds() - attempted_s)
        if self._on_stored:
            self._on_stored(outgoing, results, int(began_s * 1000))

    def note_failure(self, queue: Queue) -> None:
        self._note_latency(queue.broker, _LONGEST_AVOIDED_S)
        self._routes.refresh(queue.topic)

    def _note_latency(self, broker: str, latency_s: float) -> None:
        if self._avoid_slow and latency_s >= _SLOW_S:
            avoided_s = min(latency_s * _AVOIDED_FOR_EACH_S, _LONGEST_AVOIDED_S)
            self._avoided_until_s[broker] = self.clock.seconds() + avoided_s
        elif self._avoided_until_s:
            self._avoided_until_s.pop(broker, None)

    def command(self, outgoing: Outgoing, queue: Queue, kind: type[SendV2] = SendV2) -> Command:
        template = _template(
            self._group,
            self._session.on_wire(queue.topic),
            queue.id,
            SendBatch if outgoing.is_batch else kind,
        )
        varying = SendV2.varying_fields(
            outgoing.sys_flag, now_ms(self.clock), outgoing.properties_text
        )
        if outgoing.flag:
            varying["h"] = str(outgoing.flag)
        return self._session.signed(
            Command(template.code, template.fields | varying, outgoing.body)
        )

    def open_connection(self, outgoing: Outgoing, queue: Queue) -> Connection | None:
        """The one to send on, unless that takes a `connect`."""
        replicas = self._routes.brokers.get(queue.broker)
        address = replicas and replicas.get(MASTER_ID)
        if address and _NEED_A_HEARTBEAT.isdisjoint(outgoing.properties):
            return self._session.pool.open_connection(address)
        return None

    async def connect(self, outgoing: Outgoing, queue: Queue, timeout_s: float) -> Connection:
        address = self._routes.master(queue.broker)
        connection = await self._session.pool.connect(address, timeout_s)
        if not _NEED_A_HEARTBEAT.isdisjoint(outgoing.properties):
            features = await self._presence.greeted(address)
            if p.TIMER_DELIVER_MS in outgoing.properties and features.get("timers") != "true":
                raise NotSupported(
                    f"broker {queue.broker} has no timers and would deliver at once; "
                    "use delay_level in place of deliver_at"
                )
        return connection


@lru_cache(maxsize=4096)
def _template(group: str, topic: str, queue_id: int, kind: type[SendV2]) -> Command:
    return kind(group, topic, queue_id, batch=kind is SendBatch).command()
