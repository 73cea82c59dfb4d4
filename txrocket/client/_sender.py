"""Gets a request to a broker: chooses the queue, and tries again elsewhere if that fails."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import Final

from txrocket._errors import NotSupported, Refusal, RocketError, TopicNotFound, Unanswered
from txrocket._timing import now_ms
from txrocket._values import Queue, SendResult, SendStatus
from txrocket.client._outgoing import Outgoing
from txrocket.client._presence import Presence
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.wire import properties as p
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.names import TEMPLATE_TOPIC
from txrocket.wire.requests import SendBatch, SendV2

ATTEMPTS: Final = 3
NEW_TOPIC_QUEUES: Final = 4

Choose = Callable[[Sequence[Queue]], Queue]

_STATUSES: Final = {status.value: status for status in SendStatus}
_WORTH_RETRYING: Final = {
    ResponseCode.SYSTEM_ERROR,
    ResponseCode.SYSTEM_BUSY,
    ResponseCode.SERVICE_NOT_AVAILABLE,
    ResponseCode.NO_PERMISSION,
    ResponseCode.TOPIC_NOT_EXIST,
}
# With these a broker must know the client, or the client must know the broker.
_NEED_A_HEARTBEAT: Final = frozenset({p.TRAN_MSG, p.REPLY_TO_CLIENT, p.TIMER_DELIVER_MS})
_SLOW_S: Final = 0.55
_AVOIDED_FOR_EACH_S: Final = 60  # of latency
_LONGEST_AVOIDED_S: Final = 600


class Sender:
    def __init__(
        self, session: Session, routes: Routes, presence: Presence, group: str, avoid_slow: bool
    ) -> None:
        self._session = session
        self._clock = session.clock
        self._routes = routes
        self._presence = presence
        self._group = session.on_wire(group)
        self._avoid_slow = avoid_slow
        self._avoided_until_s: dict[str, float] = {}
        self._turns: dict[str, itertools.count[int]] = {}
        self._provisional: dict[str, list[Queue]] = {}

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

    async def send(
        self, outgoing: Outgoing, choose: Choose | None, timeout_s: float, oneway: bool = False
    ) -> list[SendResult]:
        """With `choose`, every attempt goes to the one queue, as another would break the order."""
        topic = outgoing.messages[0].topic
        deadline_s = self._clock.seconds() + timeout_s
        failed: set[str] = set()
        queue = None
        for attempts_left in range(ATTEMPTS, 0, -1):
            if queue is None or choose is None:
                queues = await self.queues(topic)
                queue = choose(queues) if choose else self._next_queue(topic, queues, failed)
            started_s = self._clock.seconds()
            # A broker that hangs must leave time for the others, if there are any.
            is_alone = choose is not None or queues[0].broker == queues[-1].broker
            share_s = max(deadline_s - started_s, 0) / (1 if is_alone else attempts_left)
            try:
                results = await self._attempt(outgoing, queue, share_s, oneway)
            except (Unanswered, Refusal) as error:
                if isinstance(error, Refusal) and error.code not in _WORTH_RETRYING:
                    raise
                self._note_latency(queue.broker, _LONGEST_AVOIDED_S)
                self._routes.refresh(topic)
                failed.add(queue.broker)
                if attempts_left == 1 or self._clock.seconds() >= deadline_s:
                    raise
            else:
                self._note_latency(queue.broker, self._clock.seconds() - started_s)
                break
        return results

    def _next_queue(self, topic: str, queues: list[Queue], failed: set[str]) -> Queue:
        if failed or self._avoided_until_s:
            now_s, until_s = self._clock.seconds(), self._avoided_until_s
            untried = [queue for queue in queues if queue.broker not in failed] or queues
            queues = [q for q in untried if until_s.get(q.broker, 0) <= now_s] or untried
        if topic not in self._turns:
            self._turns[topic] = itertools.count(random.randrange(1 << 16))
        return queues[next(self._turns[topic]) % len(queues)]

    def _note_latency(self, broker: str, latency_s: float) -> None:
        if self._avoid_slow and latency_s >= _SLOW_S:
            avoided_s = min(latency_s * _AVOIDED_FOR_EACH_S, _LONGEST_AVOIDED_S)
            self._avoided_until_s[broker] = self._clock.seconds() + avoided_s
        elif self._avoided_until_s:
            self._avoided_until_s.pop(broker, None)

    def command(self, outgoing: Outgoing, queue: Queue, kind: type[SendV2] = SendV2) -> Command:
        request = (SendBatch if outgoing.is_batch else kind)(
            self._group,
            self._session.on_wire(queue.topic),
            queue.id,
            sys_flag=outgoing.sys_flag,
            born_timestamp=now_ms(self._clock),
            properties=p.format_properties(outgoing.properties),
            batch=outgoing.is_batch,
        )
        return self._session.signed(request.command(outgoing.body))

    async def _attempt(
        self, outgoing: Outgoing, queue: Queue, timeout_s: float, oneway: bool
    ) -> list[SendResult]:
        address = self._routes.master(queue.broker)
        deadline_s = self._clock.seconds() + timeout_s
        connection = await self._session.pool.connect(address, timeout_s)
        if not _NEED_A_HEARTBEAT.isdisjoint(outgoing.properties):
            features = await self._presence.greeted(address)
            if p.TIMER_DELIVER_MS in outgoing.properties and features.get("timers") != "true":
                raise NotSupported(
                    f"broker {queue.broker} has no timers and would deliver at once; "
                    "use delay_level in place of deliver_at"
                )
        command, timeout_s = self.command(outgoing, queue), deadline_s - self._clock.seconds()
        if oneway:
            await connection.notify(command, timeout_s)
            return []
        reply = await connection.request(command, timeout_s)
        if reply.code not in _STATUSES:
            raise Refusal(reply.code, f"{queue.broker} refused the message: {reply.remark}")
        try:
            offset_ids, first = reply.fields["msgId"].split(","), int(reply.fields["queueOffset"])
            ids = enumerate(zip(outgoing.message_ids, offset_ids, strict=True), first)
            return [SendResult(_STATUSES[reply.code], *pair, queue, offset) for offset, pair in ids]
        except (KeyError, ValueError):
            raise RocketError(f"{queue.broker} stored the message but did not say where") from None
