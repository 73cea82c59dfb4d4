"""What a producer's sends share: which queue comes next, and how to reach its broker."""

import itertools
import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Final

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import NotSupported, TopicUnavailable
from txrocket._stats import Health
from txrocket._values import Queue, SendResult
from txrocket.client._following import may_pass
from txrocket.client._presence import Presence
from txrocket.client._routes import Move, Routes
from txrocket.client._session import Session
from txrocket.client.producing.absences import Absences
from txrocket.client.producing.outage import Outage
from txrocket.client.producing.outgoing import Outgoing
from txrocket.client.producing.tally import Tally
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
# For how long a topic that a send found unavailable counts against the producer's health.
_REMEMBERED_S: Final = 30


class Sender:
    def __init__(
        self,
        session: Session,
        routes: Routes,
        presence: Presence,
        group: str,
        avoid_slow: bool,
        on_stored: Callable[[Outgoing, list[SendResult], int], None] | None = None,
        absences: Absences | None = None,
    ) -> None:
        self._session = session
        self.clock = session.clock
        self._routes = routes
        self._presence = presence
        self._group = session.on_wire(group)
        self.avoids_slow = avoid_slow
        self._absences = absences
        self._away = absences.away if absences else {}
        self.tally = Tally()
        self._look_ups: dict[str, list[Deferred[list[Queue]]]] = {}
        self._unavailable: dict[str, tuple[str, float]] = {}  # by topic: why, and when
        self._avoided_until_s: dict[str, float] = {}
        self._turns: dict[str, itertools.count[int]] = {}
        self._provisional: dict[str, list[Queue]] = {}
        self._on_stored = on_stored
        self.outages: dict[str, Outage] = {}  # by broker, or by a topic's `unrouted` name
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
        return any(queue.broker not in failed for queue in self.usable_queues(topic))

    @property
    def is_troubled(self) -> bool:
        return bool(self.outages or self._away)

    def health(self) -> Health:
        """Any thread may ask, so it works on copies."""
        away, now_s = self._away.copy(), self.clock.seconds()
        stuck = [
            why
            for topic, (why, at_s) in self._unavailable.copy().items()
            if now_s - at_s < _REMEMBERED_S and not self.usable_queues(topic)
        ]
        for topic in {*self._routes.known.copy(), *self._provisional.copy()} - {TEMPLATE_TOPIC}:
            queues = self.usable_queues(topic)
            if away and queues and all(queue.broker in away for queue in queues):
                stuck.append(f"every broker of topic {topic} is away")
        absent = (f"broker {name} is away: {its.reason}" for name, its in away.items())
        return Health(not stuck, (*sorted(stuck), *sorted(absent)))

    def stop(self) -> None:
        for outage in self.outages.values():
            outage.stop()
        if self._absences:
            self._absences.stop()

    def known_queues(self, topic: str) -> list[Queue]:
        route = self._routes.known.get(topic)
        return route.writable if route else []

    def usable_queues(self, topic: str) -> list[Queue]:
        """With those of a topic that its first send is to create."""
        route = self._routes.known.get(topic)
        return route.writable if route else self._provisional.get(topic, [])

    async def queues(self, topic: str) -> list[Queue]:
        if queues := self.usable_queues(topic):
            if topic not in self._routes.known:
                self._routes.refresh(topic)
            return queues
        # All who ask meanwhile share the one look-up, so that they go on in their order.
        found: Deferred[list[Queue]] = Deferred()
        waiting = self._look_ups.setdefault(topic, [])
        waiting.append(found)
        if len(waiting) == 1:
            Deferred.fromCoroutine(self._look_up(topic)).addBoth(self._looked_up, topic)
        return await found

    def _looked_up(self, outcome: list[Queue] | Failure, topic: str) -> None:
        if isinstance(outcome, Failure) and getattr(outcome.value, "retriable", False):
            self._unavailable[topic] = str(outcome.value), self.clock.seconds()
        else:
            self._unavailable.pop(topic, None)
        for found in self._look_ups.pop(topic):
            if found.called:
                continue
            if isinstance(outcome, Failure):
                found.errback(outcome)
            else:
                found.callback(outcome)

    async def _look_up(self, topic: str) -> list[Queue]:
        if route := await self._routes.fetch(self._session.checked_topic(topic)):
            if route.writable:
                return route.writable
            raise TopicUnavailable(f"topic {topic} is unavailable, as no broker takes writes to it")
        # A broker creates the topic on the first send, if it has this template.
        template = await self._routes.get(TEMPLATE_TOPIC)
        if not (template and template.writable):
            if template:
                self._routes.refresh(TEMPLATE_TOPIC)
            raise await self._routes.why_missing(topic)
        queues = [
            Queue(topic, q.broker, q.id) for q in template.writable if q.id < NEW_TOPIC_QUEUES
        ]
        return self._provisional.setdefault(topic, queues)

    def next_queue(self, topic: str, queues: list[Queue], failed: Sequence[str]) -> Queue:
        if failed or self._avoided_until_s or self.outages or self._away:
            now_s, until_s = self.clock.seconds(), self._avoided_until_s
            for shunned in (failed, self._away, self.outages):
                queues = [queue for queue in queues if queue.broker not in shunned] or queues
            queues = [q for q in queues if until_s.get(q.broker, 0) <= now_s] or queues
        return self.in_turn(topic, queues)

    def in_turn(self, topic: str, queues: list[Queue]) -> Queue:
        if topic not in self._turns:
            self._turns[topic] = itertools.count(random.randrange(1 << 16))
        return queues[next(self._turns[topic]) % len(queues)]

    def note_stored(
        self, outgoing: Outgoing, results: list[SendResult], began_s: float, attempted_s: float
    ) -> None:
        if self._absences and self._absences.first_wait_s:
            self._absences.note_stored(results[0].queue.broker)
        if self.avoids_slow:
            self._note_latency(results[0].queue.broker, self.clock.seconds() - attempted_s)
        if self._on_stored:
            self._on_stored(outgoing, results, int(began_s * 1000))

    def note_failure(self, queue: Queue, error: BaseException | None) -> None:
        if self._absences and may_pass(error):
            self._absences.note_failure(queue, error)
        else:
            self._note_latency(queue.broker, _LONGEST_AVOIDED_S)
        self._routes.refresh(queue.topic)

    def _note_latency(self, broker: str, latency_s: float) -> None:
        if self.avoids_slow and latency_s >= _SLOW_S:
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
        is_plain = _NEED_A_HEARTBEAT.isdisjoint(outgoing.properties)
        return self.connection_to(queue.broker) if is_plain else None

    def connection_to(self, broker: str) -> Connection | None:
        replicas = self._routes.brokers.get(broker)
        address = replicas and replicas.get(MASTER_ID)
        return self._session.pool.open_connection(address) if address else None

    async def connect(self, outgoing: Outgoing, queue: Queue, timeout_s: float) -> Connection:
        address = self._routes.master(queue.broker)
        connection = await self._session.pool.connect(address, timeout_s)
        if not _NEED_A_HEARTBEAT.isdisjoint(outgoing.properties):
            features = await self._presence.greeted(address)
            if p.TIMER_DELIVER_MS in outgoing.properties:
                _check_timers(queue.broker, features, p.TRAN_MSG in outgoing.properties)
        return connection


def unrouted(topic: str) -> str:
    """The name of the outage in which sends wait for a topic to have a broker."""
    return f"\0{topic}"


def _check_timers(broker: str, features: dict[str, str], is_transaction: bool) -> None:
    if is_transaction and features.get("transactionTimers") != "true":
        raise NotSupported(
            f"broker {broker} has no timers in transactions, and would deliver at the commit"
        )
    if features.get("timers") != "true":
        raise NotSupported(
            f"broker {broker} has no timers and would deliver at once; "
            "use delay_level in place of deliver_at"
        )


@lru_cache(maxsize=4096)
def _template(group: str, topic: str, queue_id: int, kind: type[SendV2]) -> Command:
    return kind(group, topic, queue_id, batch=kind is SendBatch).command()
