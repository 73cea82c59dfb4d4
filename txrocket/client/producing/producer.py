"""The producer."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, Final, TypeVar, cast

from twisted.internet.defer import Deferred, fail

from txrocket._errors import InvalidArgument, Refusal, RocketError, TopicNotFound, Unanswered
from txrocket._middleware import Middleware
from txrocket._received import ReceivedMessage
from txrocket._stats import Health, ProducerStats
from txrocket._values import Credentials, Message, Queue, SendResult, Tls
from txrocket.client import _timers
from txrocket.client._chain import Chain
from txrocket.client._deferreds import deferred, quietly
from txrocket.client._following import call_master, following
from txrocket.client._lifecycle import Client, State
from txrocket.client._lookout import Lookout
from txrocket.client._presence import Presence
from txrocket.client._session import TIMEOUT_S
from txrocket.client._tracing import Tracer
from txrocket.client.producing.absences import Absences
from txrocket.client.producing.batch import Send
from txrocket.client.producing.flow import Flow
from txrocket.client.producing.outgoing import Encoder, Outgoing
from txrocket.client.producing.sender import Choose, Sender
from txrocket.client.producing.tally import Tally, stats_of
from txrocket.client.producing.transaction import (
    CheckBack,
    CheckBacks,
    OpenBlocks,
    Transaction,
    end_request,
)
from txrocket.remoting.dispatch import Call
from txrocket.runtime.timing import within
from txrocket.wire import properties as p
from txrocket.wire.addresses import NO_HOST, log_offset_of_id
from txrocket.wire.bodies import HeartbeatData, ProducerData
from txrocket.wire.codes import MessageFlag, ResponseCode
from txrocket.wire.compression import Codec
from txrocket.wire.frames import Command, response
from txrocket.wire.hashing import java_hash
from txrocket.wire.outcomes import OUTCOME_FIELD, Outcome
from txrocket.wire.records import Record
from txrocket.wire.requests import PushReply, Request, SendReplyV2

Selector = Callable[[Sequence[Queue], Message], Queue]

_RUNNING: Final = State.RUNNING  # looking a member up costs as much as a call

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

    A send fails with a `RocketError`. After `Unanswered` the message may still have been stored,
    as it may after the send is cancelled.

    Args:
        namesrv: The name servers, as `HOST:PORT` joined by `;`. None takes `NAMESRV_ADDR`.
        group: The producer group. A broker asks any of its producers about a transaction.
        check_transaction: It is given the message of a transaction whose decision has not reached
            the broker, and returns True to commit, False to roll back, or None to be asked again.
        topics: Topics whose brokers are greeted at the start, so that they can ask about the
            transactions of an earlier run.
        timeout: The seconds that a send may take, with all its attempts.
        max_in_flight: How many sends may await their result. Further ones wait their turn.
        linger: If it is given, a send waits up to this many seconds for others to the same queue,
            and they go as one batch. With 0, only those that are made together are gathered.
        compression: How bodies from 4 KiB are compressed: "zlib", "lz4", "zstd" or None.
        max_message_bytes: The largest body or batch. Keep it within the broker's `maxMessageSize`.
        avoid_slow_brokers: Whether to keep off a broker for a while after a slow answer. One that
            does not answer at all is avoided in any case.
        trace: Whether to write Apache's message traces.
        middleware: What to run around each send, the outermost first.
        namespace: A prefix for topics and groups, as Java's clients apply it.
        credentials: The account that signs each request.
        tls: True or a `Tls` to encrypt all connections.
        reactor: In `txrocket.client`, the reactor to run on in place of the global one.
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
        linger: float | None = None,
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
        if linger is not None and not linger >= 0:
            raise InvalidArgument(f"linger is 0 seconds or more, not {linger}")
        self._group = session.checked_group(group)
        self._topics = list(
            map(session.checked_topic, [topics] if isinstance(topics, str) else topics)
        )
        self._chain = Chain(middleware, group, namespace, lambda: session.client_id)
        self._timeout_s = timeout
        self._encoder = Encoder(compression, max_message_bytes)
        heartbeat = HeartbeatData(session.client_id, [], [ProducerData(session.on_wire(group))])
        self._lookout = Lookout(session, self._routes, keeps_in_touch=False)
        self._presence = Presence(session, self._routes, lambda: heartbeat)
        self._tracer = Tracer(session, self._routes, self._presence, group) if trace else None
        on_stored = self._tracer.sent if self._tracer else None
        absences = Absences(session, self._routes)
        self._sender = Sender(
            session, self._routes, self._presence, group, avoid_slow_brokers, on_stored, absences
        )
        self._flow = Flow(self._sender, max_in_flight, linger, max_message_bytes)
        self._tallies = [self._sender.tally]
        self._open_blocks = OpenBlocks()
        self._awaiting_reply: dict[str, Deferred[ReceivedMessage]] = {}
        session.handlers.add(PushReply, self._reply_arrived)
        CheckBacks(session, group, check_transaction, self._open_blocks)

    async def _start(self) -> None:
        # Brokers can ask about an earlier run's transactions only once they know of this one.
        for topic in self._topics:
            await self._routes.get(topic)
        if self._topics:
            await self._presence.beat_all()

    async def _stop(self) -> None:
        await self._flow.drain()
        if self._tracer:
            await quietly(self._tracer.flush(), "Sending traces")
        self._presence.stop()
        self._sender.stop()
        for waiting in list(self._awaiting_reply.values()):
            waiting.errback(Unanswered("the producer was stopped before a reply came"))

    def stats(self) -> ProducerStats:
        """Returns what the producer has done. It never waits, and any thread may call it."""
        return stats_of(*self._tallies)

    def _new_tally(self) -> Tally:
        """For another thread to count in."""
        self._tallies.append(tally := Tally())
        return tally

    @property
    def health(self) -> Health:
        """Whether the producer is running and each topic that it uses has a broker to send to.

        It tells what sends and probes have found, so it never waits, and any thread may read it.
        """
        if (state := self._state) is not State.RUNNING:
            return Health(False, (f"this Producer {state.value}",))
        return self._sender.health()

    @deferred
    async def queues(self, topic: str) -> list[Queue]:
        """Returns the queues that a send may choose from.

        Args:
            topic: The topic whose queues are wanted.
        """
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
        """Sends a message, and returns the broker's receipt.

        Sends go round the topic's queues, unless `order_key`, `queue` or `selector` chooses one.

        Args:
            message: The message to send.
            order_key: Messages with one key go to one queue, the one that Java's hash would choose.
            queue: The queue to send it to.
            selector: A function that is given the queues and the message, and returns a queue.
            timeout: The seconds that it may take, in place of the producer's `timeout`.
        """
        try:
            choose = chooser(message, order_key, queue, selector)
            now_s = self._clock.seconds()
            parts = [self._encoder.single(message, now_s)]
            if self._state is not _RUNNING:
                self._require()
            return self._flow.send(Send(parts, choose, timeout or self._timeout_s, now_s, True))
        except Exception:
            return fail()

    @_with_middleware
    @deferred
    async def send_oneway(
        self, message: Message, *, order_key: str | None = None, queue: Queue | None = None
    ) -> None:
        """Returns once the socket has taken the message. Nobody says whether it was stored.

        Args:
            message: The message to send.
            order_key: Messages with one key go to one queue.
            queue: The queue to send it to.
        """
        choose = chooser(message, order_key, queue, None)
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
        """Sends messages to one queue, and returns a receipt for each.

        They go in as many requests as the size limit calls for. If one of those fails, the ones
        before it have been stored.

        Args:
            messages: The messages, which share their topic and are not delayed.
            order_key: Messages with one key go to one queue.
            queue: The queue to send them to.
            timeout: The seconds that each request may take, in place of the producer's `timeout`.
        """
        batch = list(messages)
        parts = self._encoder.batches(batch, self._clock.seconds())
        choose = chooser(batch[0], order_key, queue, None) if batch else None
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
        timeout_s, now_s = timeout_s or self._timeout_s, self._clock.seconds()
        return self._flow.send(Send(parts, choose, timeout_s, now_s, is_single, oneway))

    async def _ask_patiently(self, broker: str, request: Request) -> Command:
        session, routes = self._session, self._routes
        return await call_master(session, routes, broker, request, patience_s=self._timeout_s)

    @deferred
    async def cancel_timer(self, topic: str, message_id: str) -> bool:
        """Sees that a message sent with `deliver_at` is never delivered.

        It returns False if no such message waits: it has been delivered or cancelled, or its
        transaction is not committed. On Apache's 4.x broker it raises `NotSupported`.

        Args:
            topic: The topic that the message was sent to.
            message_id: The `message_id` of its `SendResult`.
        """
        self._require()
        session, routes = self._session, self._routes
        at_once = partial(call_master, session, routes)
        known = {queue.broker for queue in self._sender.usable_queues(topic)}
        try:
            if await _timers.cancel(session, at_once, known, topic, message_id):
                return True
            asked = known
        except RocketError as error:
            if not error.retriable:
                raise
            asked = set()
        # Only a fresh route can show that no broker has it. A new topic may have none yet.
        try:
            others = {*known, *await routes.holders(topic)} - asked
        except TopicNotFound:
            if not known:
                raise
            others = known - asked
        return await _timers.cancel(session, self._ask_patiently, others, topic, message_id)

    def transaction(self, message: Message, *, order_key: str | None = None) -> Transaction:
        """Returns a context manager to put around local work, which gives a `SendResult`.

        The message is delivered if the block ends well, dropped if it raises, and left to
        `check_transaction` if it is cancelled or interrupted. If a check has decided otherwise
        meanwhile, leaving the block raises `TransactionConflict`; Apache's broker does not tell.

        Args:
            message: The message. On txrocket's broker it may have a `deliver_at`.
            order_key: Messages with one key go to one queue.
        """

        @deferred
        async def send_half(opened: Callable[[str], None]) -> SendResult:
            with self._chain.sending([message], is_transaction=True) as sending:
                half = await self._send_half(sending.messages[0], order_key, opened)
                sending.results.append(half)
            return half

        return Transaction(self._open_blocks, send_half, partial(self._decide, message))

    def _send_half(
        self, message: Message, order_key: str | None, opened: Callable[[str], None]
    ) -> Deferred[SendResult]:
        if message.delay_level:
            raise InvalidArgument("a transaction's message cannot be delayed by a level")
        half = self._encode(message, TRAN_MSG="true", PGROUP=self._session.on_wire(self._group))
        half.sys_flag |= MessageFlag.PREPARED
        opened(half.message_ids[0])
        return self._deliver([half], chooser(message, order_key, None, None), None, is_single=True)

    async def _decide(self, message: Message, half: SendResult, commit: bool) -> Outcome | None:
        """Returns how the transaction had ended before, if it had and the broker says."""
        offsets = half.queue_offset, log_offset_of_id(half.offset_message_id) or 0
        end = end_request(self._session.on_wire(self._group), *offsets, half.message_id, commit)
        end.with_outcome = True
        reply = await self._ask_patiently(half.queue.broker, end)
        earlier = Outcome.named(reply.fields.get(OUTCOME_FIELD))
        if self._tracer:
            self._tracer.decided(message, half, earlier is Outcome.COMMITTED if earlier else commit)
        return earlier

    @_with_middleware
    @deferred
    async def request(self, message: Message, *, timeout: float = 3) -> ReceivedMessage:
        """Sends a message, and returns what a consumer passes to `reply`.

        Args:
            message: The message to send.
            timeout: The seconds after which it raises `Unanswered`.
        """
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
        """Answers a message that was sent with `request`.

        Args:
            request: The message as a consumer received it.
            body: The answer. Text is encoded as UTF-8.
        """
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


def chooser(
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
