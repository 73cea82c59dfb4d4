"""The producer."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

from twisted.internet.defer import Deferred, fail

from txrocket._errors import InvalidArgument, Refusal, Unanswered
from txrocket._middleware import Middleware
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Message, Queue, SendResult, Tls
from txrocket.client._chain import Chain
from txrocket.client._deferreds import deferred, quietly
from txrocket.client._following import call_master, following
from txrocket.client._lifecycle import Client
from txrocket.client._lookout import Lookout
from txrocket.client._presence import Presence
from txrocket.client._session import TIMEOUT_S
from txrocket.client._tracing import Tracer
from txrocket.client.producing.delivery import Delivery
from txrocket.client.producing.outgoing import Encoder, Outgoing
from txrocket.client.producing.sender import Choose, Sender
from txrocket.client.producing.transaction import CheckBack, CheckBacks, Transaction, end_request
from txrocket.remoting.dispatch import Call
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.wire import properties as p
from txrocket.wire.addresses import NO_HOST, log_offset_of_id
from txrocket.wire.bodies import HeartbeatData, ProducerData
from txrocket.wire.codes import MessageFlag, ResponseCode
from txrocket.wire.compression import Codec
from txrocket.wire.frames import Command, response
from txrocket.wire.hashing import java_hash
from txrocket.wire.records import Record
from txrocket.wire.requests import PushReply, SendReplyV2

Selector = Callable[[Sequence[Queue], Message], Queue]

_Method = TypeVar("_Method", bound=Callable[..., Deferred[Any]])


def _with_middleware(method: _Method) -> _Method:
    async def through(producer: "Producer", arguments: Any, keywords: Any) -> Any:
        with producer._chain.sending_call(arguments, keywords) as sent:
            return sent.note(await method(producer, sent.subject, *arguments[1:], **keywords))

    @wraps(method)
    def call(producer: "Producer", /, *arguments: Any, **keywords: Any) -> Deferred[Any]:
        if producer._chain.links:
            return Deferred.fromCoroutine(through(producer, arguments, keywords))
        return method(producer, *arguments, **keywords)

    return cast(_Method, call)


class Producer(Client):
    """Sends messages. Stopping it waits for the sends that have been asked for.

    A send fails with a RocketError. After `Unanswered` the message may still have been stored,
    as it may after its Deferred is cancelled.
    """

    def __init__(
        self,
        namesrv: str | None = None,
        group: str = "txrocket-producer",
        *,
        check_transaction: CheckBack | None = None,
        topics: Iterable[str] = (),
        timeout: float = 10,
        max_in_flight: int = 1024,
        compression: Codec | None = "zlib",
        max_message_bytes: int = 4 * 1024 * 1024,
        avoid_slow_brokers: bool = False,
        trace: bool = False,
        middleware: Iterable[Middleware] = (),
        namespace: str | None = None,
        credentials: Credentials | None = None,
        tls: Tls | bool | None = None,
        reactor: Any = None,
    ) -> None:
        super().__init__(namesrv, namespace, credentials, tls, reactor)
        session = self._session
        if max_in_flight < 1 or timeout <= 0:
            raise InvalidArgument("max_in_flight and timeout must be above 0")
        self._group = session.checked_group(group)
        self._topics = list(
            map(session.checked_topic, [topics] if isinstance(topics, str) else topics)
        )
        self._chain = Chain(middleware, group, namespace, lambda: session.client_id)
        self._timeout_s = timeout
        self._max_in_flight = max_in_flight
        self._encoder = Encoder(compression, max_message_bytes)
        heartbeat = HeartbeatData(session.client_id, [], [ProducerData(session.on_wire(group))])
        self._lookout = Lookout(session, self._routes, keeps_in_touch=False)
        self._presence = Presence(session, self._routes, lambda: heartbeat)
        self._tracer = Tracer(session, self._routes, self._presence, group) if trace else None
        on_stored = self._tracer.sent if self._tracer else None
        self._sender = Sender(
            session, self._routes, self._presence, group, avoid_slow_brokers, on_stored
        )
        self._in_flight = 0
        self._awaiting_turn, self._awaiting_idle = Waiters(), Waiters()
        self._awaiting_reply: dict[str, Deferred[ReceivedMessage]] = {}
        session.handlers.add(PushReply, self._reply_arrived)
        if check_transaction:
            CheckBacks(session, group, check_transaction)

    async def _start(self) -> None:
        # Brokers can ask about an earlier run's transactions only once they know of this one.
        for topic in self._topics:
            await self._routes.get(topic)
        if self._topics:
            await self._presence.beat_all()

    async def _stop(self) -> None:
        if self._in_flight:
            await self._awaiting_idle.wait()
        if self._tracer:
            await quietly(self._tracer.flush(), "Sending traces")
        self._presence.stop()
        self._sender.stop()
        for waiting in list(self._awaiting_reply.values()):
            waiting.errback(Unanswered("the producer was stopped before a reply came"))

    @deferred
    async def queues(self, topic: str) -> list[Queue]:
        """Those that a send may choose from."""
        self._require()
        return list(await self._sender.queues(topic))

    @_with_middleware
    def send(
        self,
        message: Message,
        *,
        order_key: str | None = None,
        queue: Queue | None = None,
        selector: Selector | None = None,
        timeout: float | None = None,
    ) -> Deferred[SendResult]:
        """Messages with one `order_key` go to one queue: the one that Java's hash would choose."""
        try:
            choose = _chooser(message, order_key, queue, selector)
            outgoing = self._encoder.single(message, self._clock.seconds())
            return self._deliver([outgoing], choose, timeout, is_single=True)
        except Exception:
            return fail()

    @_with_middleware
    @deferred
    async def send_oneway(
        self, message: Message, *, order_key: str | None = None, queue: Queue | None = None
    ) -> None:
        """Fires once the socket has taken the message. Nobody says whether it was stored."""
        choose = _chooser(message, order_key, queue, None)
        await self._deliver([self._encode(message)], choose, None, oneway=True)

    @_with_middleware
    @deferred
    async def send_batch(
        self,
        messages: Iterable[Message],
        *,
        order_key: str | None = None,
        queue: Queue | None = None,
        timeout: float | None = None,
    ) -> list[SendResult]:
        """Of one topic, to one queue, in as many requests as the size limit calls for.

        If one of them fails, those before it have been stored.
        """
        batch = list(messages)
        parts = self._encoder.batches(batch, self._clock.seconds())
        choose = _chooser(batch[0], order_key, queue, None) if batch else None
        results: list[SendResult] = await self._deliver(parts, choose, timeout)
        return results

    def _encode(self, message: Message, **system: str) -> Outgoing:
        return self._encoder.single(message, self._clock.seconds(), **system)

    def _deliver(
        self,
        parts: list[Outgoing],
        choose: Choose | None,
        timeout_s: float | None,
        oneway: bool = False,
        is_single: bool = False,
    ) -> Deferred[Any]:
        self._require()
        plan = parts, choose, timeout_s or self._timeout_s, oneway, is_single, self._landed
        if self._in_flight >= self._max_in_flight or self._awaiting_turn:
            return self._awaiting_turn.wait().addCallback(lambda _: self._launch(plan))
        return self._launch(plan)

    def _launch(self, plan: Any) -> Deferred[Any]:
        self._in_flight += 1
        return Delivery(self._sender, *plan).done

    def _landed(self) -> None:
        self._in_flight -= 1
        if self._awaiting_turn:
            self._awaiting_turn.wake_while(lambda: self._in_flight < self._max_in_flight)
        if not self._in_flight:
            self._awaiting_idle.wake_while(lambda: not (self._in_flight or self._awaiting_turn))

    def transaction(self, message: Message, *, order_key: str | None = None) -> Transaction:
        """`async with` it around local work. The message is delivered if the block ends well,
        dropped if it raises, and left to `check_transaction` if it is cancelled.
        """

        @deferred
        async def send_half() -> SendResult:
            with self._chain.sending([message], is_transaction=True) as sending:
                sending.results.append(
                    half := await self._send_half(sending.messages[0], order_key)
                )
            return half

        return Transaction(send_half, partial(self._decide, message))

    def _send_half(self, message: Message, order_key: str | None) -> Deferred[SendResult]:
        if message.delay_level or message.deliver_at:
            raise InvalidArgument("a transaction's message cannot be delayed")
        half = self._encode(message, TRAN_MSG="true", PGROUP=self._session.on_wire(self._group))
        half.sys_flag |= MessageFlag.PREPARED
        return self._deliver([half], _chooser(message, order_key, None, None), None, is_single=True)

    async def _decide(self, message: Message, half: SendResult, commit: bool) -> None:
        offsets = half.queue_offset, log_offset_of_id(half.offset_message_id) or 0
        end = end_request(self._session.on_wire(self._group), *offsets, half.message_id, commit)
        await call_master(self._session, self._routes, half.queue.broker, end)
        if self._tracer:
            self._tracer.decided(message, half, commit)

    @_with_middleware
    @deferred
    async def request(self, message: Message, *, timeout: float = 3) -> ReceivedMessage:
        """Send, and wait for what a consumer passes to `reply`. Fails with `Unanswered`."""
        deadline_s, correlation_id = self._clock.seconds() + timeout, str(uuid.uuid4())
        outgoing = self._encode(
            message,
            CORRELATION_ID=correlation_id,
            REPLY_TO_CLIENT=self.client_id,
            TTL=str(int(timeout * 1000)),
        )
        answered = self._awaiting_reply[correlation_id] = Deferred()
        try:
            await self._deliver([outgoing], None, timeout)
            reply = await within(self._clock, max(deadline_s - self._clock.seconds(), 0), answered)
        finally:
            self._awaiting_reply.pop(correlation_id, None)
        if reply is None:
            raise Unanswered(
                f"no reply came in {timeout:g} s; is a consumer of {message.topic} running?"
            )
        return reply

    def _reply_arrived(self, push: PushReply, call: Call) -> Command:
        properties = p.parse_properties(push.properties)
        if waiting := self._awaiting_reply.pop(properties.get(p.CORRELATION_ID, ""), None):
            record = Record(
                *(
                    push.topic,
                    push.queue_id,
                    call.command.body,
                    properties,
                    push.flag,
                    push.sys_flag,
                ),
                *(push.born_timestamp, NO_HOST, NO_HOST),
                store_timestamp_ms=push.store_timestamp,
            )
            waiting.callback(
                ReceivedMessage(record, push.topic, Queue(push.topic, "", push.queue_id))
            )
        return response()

    @deferred
    async def reply(self, request: ReceivedMessage, body: bytes | str) -> None:
        """Answer a message that was sent with `request`."""
        self._require()
        asked = request._record.properties
        if not asked.keys() >= {p.CLUSTER, p.CORRELATION_ID, p.REPLY_TO_CLIENT}:
            raise InvalidArgument("that message was not sent with request(), so it takes no reply")
        # The requester is known only to the broker that it sent to.
        await self._routes.get(request.queue.topic)
        echoed = {
            name: asked[name]
            for name in (p.CORRELATION_ID, p.REPLY_TO_CLIENT, p.TTL)
            if name in asked
        }
        topic = f"{asked[p.CLUSTER]}_REPLY_TOPIC"
        outgoing = self._encode(Message(topic, body), MSG_TYPE="reply", **echoed)
        queue = Queue(topic, request.queue.broker, 0)
        await following(self._routes, queue.broker, partial(self._send_reply, outgoing, queue))

    async def _send_reply(self, outgoing: Outgoing, queue: Queue) -> None:
        connection = await self._session.pool.connect(self._routes.master(queue.broker))
        command = self._sender.command(outgoing, queue, SendReplyV2)
        answer = await connection.request(command, 3 * TIMEOUT_S)
        if answer.code != ResponseCode.SUCCESS:
            raise Refusal(answer.code, f"the reply did not reach its requester: {answer.remark}")


def _chooser(
    message: Message, order_key: str | None, queue: Queue | None, selector: Selector | None
) -> Choose | None:
    if (order_key is not None) + (queue is not None) + (selector is not None) > 1:
        raise InvalidArgument("give only one of order_key, queue and selector")
    if order_key is not None:
        return lambda queues: queues[abs(java_hash(str(order_key))) % len(queues)]
    if selector is not None:
        return lambda queues: selector(tuple(queues), message)
    if queue is not None and queue.topic != message.topic:
        raise InvalidArgument(f"the queue is of topic {queue.topic}, not {message.topic}")
    return None if queue is None else lambda _: queue
