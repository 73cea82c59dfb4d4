"""The push consumer."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from os import PathLike
from typing import Any, Final, overload

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure
from typing_extensions import Unpack

from txrocket._errors import InvalidArgument, RocketError
from txrocket._middleware import Middleware
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Queue, Tls
from txrocket.client._chain import Chain
from txrocket.client._deferreds import log, outcome_of, quietly
from txrocket.client._following import call_master
from txrocket.client._routes import Move
from txrocket.client._tracing import Tracer
from txrocket.client.consuming.consumer import Consumer
from txrocket.client.consuming.handlers import BatchHandler, Body, Handler, Handlers, SingleHandler
from txrocket.client.consuming.locks import Locks
from txrocket.client.consuming.member import Subscriptions
from txrocket.client.consuming.positions import Place
from txrocket.client.consuming.read_ahead import DEFAULT_TOTAL_BYTES
from txrocket.client.consuming.reader import Reader
from txrocket.client.popping.popper import Popper
from txrocket.client.popping.receipts import Receipts, checked_ms
from txrocket.client.popping.source import PopContext
from txrocket.client.popping.workers import Limits, Workers
from txrocket.client.threaded.options import PushOptions
from txrocket.remoting.dispatch import Call
from txrocket.runtime.timing import Alarm, now_ms
from txrocket.runtime.waiters import Waiters
from txrocket.wire import fastjson, requests
from txrocket.wire.allocation import Allocate, allocate_averagely
from txrocket.wire.frames import Command, response
from txrocket.wire.records import decode_record

DEFAULT_CONCURRENCY: Final = 20
DEFAULT_MAX_RETRIES: Final = 16
RETRY_IN_PLACE_S: Final = 1
STOP_PATIENCE_S: Final = 30
_DEAD_LETTER_LEVEL: Final = -1
_CALLS_A_TURN: Final = 256


class PushConsumer(Consumer):
    """Calls `handler` with each message, or with a list of them if `batch_size` is given.

    Returning acknowledges, and raising asks for a retry. The handler may return a Deferred or be
    a coroutine function. Stopping waits for the calls in progress, and commits.

    With `pop`, the group's members share messages rather than queues. A message is then kept
    hidden while it is handled, and returns within `invisible_for` seconds if this process dies.
    """

    _consume_type = "CONSUME_PASSIVELY"

    @overload
    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        handler: SingleHandler[Body],
        *,
        batch_size: None = None,
        reactor: Any = None,
        **options: Unpack[PushOptions],
    ) -> None: ...

    @overload
    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        handler: BatchHandler[Body],
        *,
        batch_size: int,
        reactor: Any = None,
        **options: Unpack[PushOptions],
    ) -> None: ...

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        handler: Handler,
        *,
        orderly: bool = False,
        broadcast: bool = False,
        pop: bool = False,
        invisible_for: float = 30,
        concurrency: int = DEFAULT_CONCURRENCY,
        start_from: Place = "last",
        batch_size: int | None = None,
        max_retries: int | None = None,
        handler_timeout: float = 900,
        allocate: Allocate = allocate_averagely,
        offsets_file: str | PathLike[str] | None = None,
        max_buffered: int = 1000,
        max_buffered_bytes: int = 16 * 1024 * 1024,
        max_total_buffered_bytes: int = DEFAULT_TOTAL_BYTES,
        trace: bool = False,
        middleware: Iterable[Middleware] = (),
        namespace: str | None = None,
        credentials: Credentials | None = None,
        tls: Tls | bool | None = None,
        reactor: Any = None,
    ) -> None:
        super().__init__(
            namesrv,
            group,
            subscriptions,
            broadcast=broadcast,
            start_from=start_from,
            allocate=allocate,
            offsets_file=offsets_file,
            max_buffered=max_buffered,
            max_buffered_bytes=max_buffered_bytes,
            max_total_buffered_bytes=max_total_buffered_bytes,
            namespace=namespace,
            credentials=credentials,
            tls=tls,
            reactor=reactor,
        )
        self._require_subscriptions()
        if pop and (orderly or broadcast):
            raise InvalidArgument("pop=True cannot go with orderly=True or broadcast=True")
        if concurrency < 1 or handler_timeout <= 0 or (batch_size is not None and batch_size < 1):
            raise InvalidArgument("concurrency, batch_size and handler_timeout must be above 0")
        session = self._session
        if not broadcast:
            self._subscribe_to_retries()
        chain = Chain(middleware, group, namespace, lambda: session.client_id)
        self._handler = Handlers(handler, batch_size is not None, chain).awaiting
        self._orderly = orderly
        self._concurrency = concurrency
        self._batch_size = batch_size
        # Skipping a message breaks the order, so an orderly consumer does that only if told to.
        self._max_retries = (
            DEFAULT_MAX_RETRIES if max_retries is None and not orderly else max_retries
        )
        self._handler_timeout_s = handler_timeout
        self._tracer = Tracer(session, self._routes, self._presence, group) if trace else None
        self._locks = Locks(session, self._routes, group, self._locks_lost)
        self._needs_locks = orderly and not broadcast
        self._ready: dict[Reader, None] = {}  # those with messages, in the order of their turns
        self._busy: Counter[Reader] = Counter()
        self._calls_open = 0
        self._resting: dict[Reader, Alarm] = {}
        self._awaiting_calls = Waiters()
        self._is_patient = True  # until a stop has waited STOP_PATIENCE_S for the handlers
        self._dispatcher = Alarm(self._clock, self._dispatch)
        session.handlers.add(requests.ConsumeDirectly, self._consume_directly)
        self._workers: Workers | None = None
        if pop:
            limits = Limits(
                *(concurrency, batch_size or 1, max(self._max_retries or 0, 0)),
                checked_ms(invisible_for, "invisible_for", least_s=1),
                *(max_buffered, min(max_buffered_bytes, max_total_buffered_bytes)),
            )
            self._workers = self._make_workers(limits, start_from)

    def _make_workers(self, limits: Limits, start_from: Place) -> Workers:
        session, routes, group = self._session, self._routes, self._group
        receipts, times = (
            Receipts(session, routes, group),
            (limits.invisible_ms, limits.max_retries),
        )
        context = PopContext(session, routes, self._presence, receipts, group, *times)
        popper = Popper(context, self._subscriptions, start_from)
        return Workers(self._clock, popper, receipts, self._attempt, limits)

    @property
    def queues(self) -> list[Queue]:
        """Those that it reads at present. With `pop`, that is all of them."""
        return self._workers.popper.queues if self._workers else super().queues

    async def _start(self) -> None:
        if self._workers:
            await self._look_up_queues()
            await self._presence.beat_all()
            await self._workers.start()
            return
        if self._needs_locks:
            self._locks.renewer.start()
        await super()._start()

    async def _rebalance(self) -> None:
        if not self._workers:
            await super()._rebalance()

    async def _stop(self) -> None:
        if self._workers:
            await self._workers.stop(STOP_PATIENCE_S)
        patience = Alarm(self._clock, self._lose_patience)
        patience.set(STOP_PATIENCE_S)
        try:
            await super()._stop()
        finally:
            patience.clear()
        self._locks.renewer.stop()
        self._dispatcher.clear()
        if self._tracer:
            await quietly(self._tracer.flush(), "Sending traces")

    def _master_moved(self, move: Move) -> None:
        super()._master_moved(move)
        if self._needs_locks:
            self._locks.renew()

    async def _claim(self, queues: list[Queue]) -> list[Queue]:
        return await self._locks.acquire(queues) if self._needs_locks else queues

    def _holds_lock(self, queue: Queue) -> bool:
        return self._locks.holds(queue)

    def _is_ours(self, queue: Queue) -> bool:
        return not self._needs_locks or self._locks.holds(queue)

    def _locks_lost(self, lost: list[Queue]) -> None:
        """A new reader takes each queue up at the group's offset, which another may have moved."""
        for queue in lost:
            if queue in self._readers:
                self._give_up(queue)
                self._rebalance_soon()

    async def _hand_over(self, reader: Reader) -> None:
        if resting := self._resting.pop(reader, None):
            resting.clear()
        if self._orderly or not self._is_active:
            while self._busy[reader] and self._is_patient:
                await self._awaiting_calls.wait()
            if self._busy[reader]:
                log.warning("Stopping with a handler of %s still at work", reader.queue)
                await self._commit_surely(reader)
                return  # its lock is left to lapse
        try:
            await self._commit_surely(reader)
        finally:
            await self._locks.release(reader.queue)

    def _lose_patience(self) -> None:
        self._is_patient = False
        self._awaiting_calls.wake_all()

    def _messages_arrived(self, reader: Reader) -> None:
        if reader.buffer:
            self._ready[reader] = None
            self._dispatcher.set_by(0)

    def _dispatch(self) -> None:
        for _ in range(_CALLS_A_TURN):
            if not self._ready or self._calls_open >= self._concurrency:
                self._commit_if_idle()
                return
            reader = next(iter(self._ready))
            del self._ready[reader]
            if reader.buffer and reader not in self._resting and self._may_handle(reader):
                self._call(reader, reader.take(self._batch_size or 1))
                if reader.buffer:
                    self._ready[reader] = None
            else:
                reader.note_stuck()
        self._dispatcher.set_by(0)

    def _may_handle(self, reader: Reader) -> bool:
        if not self._orderly:
            return True
        return not self._busy[reader] and self._is_ours(reader.queue)

    def _call(self, reader: Reader, messages: list[ReceivedMessage]) -> None:
        if (unsettled := self._begin_call(messages)) is None:
            reader.finish(messages)  # a plain function that returned costs no Deferred
            return
        self._busy[reader] += 1
        self._calls_open += 1
        settling = quietly(self._settle(reader, messages, unsettled), "Handling a message")
        settling.addCallback(lambda _: self._call_ended(reader))

    def _begin_call(self, messages: list[ReceivedMessage]) -> Awaitable[bool] | None:
        """None if the handler has succeeded already, and else whether it does."""
        traced = self._tracer.handling(messages) if self._tracer else None
        outcome: object
        try:
            outcome = self._handler(messages if self._batch_size else messages[0])
        except Exception:
            outcome = Failure()
        if outcome is not None and (isinstance(outcome, Failure) or inspect.isawaitable(outcome)):
            return self._has_succeeded(messages, outcome, traced)
        if traced:
            traced(True)
        return None

    async def _attempt(self, messages: list[ReceivedMessage]) -> bool:
        unsettled = self._begin_call(messages)
        return unsettled is None or await unsettled

    def _call_ended(self, reader: Reader) -> None:
        self._calls_open -= 1
        self._busy[reader] -= 1
        if not self._busy[reader]:
            del self._busy[reader]
            self._awaiting_calls.wake_all()
        if reader.buffer:
            self._ready[reader] = None
        if self._ready:
            self._dispatcher.set_by(0)
        self._commit_if_idle()

    def _commit_if_idle(self) -> None:
        if not (self._ready or self._calls_open):
            self._commit_soon()

    async def _has_succeeded(
        self, messages: list[ReceivedMessage], outcome: Any, traced: Callable[[bool], None] | None
    ) -> bool:
        error = outcome.value if isinstance(outcome, Failure) else await self._error_of(outcome)
        if traced:
            traced(error is None)
        if error is not None:
            log.warning("The handler failed on %r", messages[0], exc_info=error)
        return error is None

    async def _settle(
        self, reader: Reader, messages: list[ReceivedMessage], unsettled: Awaitable[bool]
    ) -> None:
        if await unsettled:
            reader.finish(messages)
            return
        kept = [message for message in messages if not await self._dispose_of(message)]
        reader.finish([message for message in messages if message not in kept])
        if kept and self._readers.get(reader.queue) is reader:
            for message in kept:
                message._record.reconsume_times += 1
            reader.put_back(kept)
            self._rest(reader)

    def _error_of(self, awaitable: Any) -> Deferred[BaseException | None]:
        running = Deferred.fromCoroutine(outcome_of(lambda: awaitable))
        running.addTimeout(self._handler_timeout_s, self._clock)
        return running.addCallbacks(lambda _: None, lambda failure: failure.value)

    async def _dispose_of(self, message: ReceivedMessage) -> bool:
        """Whether a failed message is off our hands. If not, it is tried again here."""
        is_spent = self._max_retries is not None and message.retry_count >= self._max_retries
        if self._orderly and not is_spent:
            return False
        if self._broadcast:  # there is no retry topic, as the others have had it
            return True
        request = requests.SendBack(
            message._record.log_offset,
            self._session.on_wire(self._group),
            _DEAD_LETTER_LEVEL if is_spent else 0,
            max_reconsume_times=self._max_retries,
            origin_msg_id=message.message_id,
            origin_topic=self._session.on_wire(message.topic),
        )
        try:
            await call_master(self._session, self._routes, message.queue.broker, request)
        except RocketError as error:
            log.warning("Cannot send %r back, so it is tried again here: %s", message, error)
            return False
        return True

    def _rest(self, reader: Reader) -> None:
        def resume() -> None:
            del self._resting[reader]
            self._messages_arrived(reader)

        if reader not in self._resting:
            self._resting[reader] = Alarm(self._clock, resume)
            self._resting[reader].set(RETRY_IN_PLACE_S)

    async def _consume_directly(self, request: requests.ConsumeDirectly, call: Call) -> Command:
        record, started_ms = decode_record(call.command.body), now_ms(self._clock)
        queue = Queue(self._session.off_wire(record.topic), request.broker_name, record.queue_id)
        message = self._session.received(record, queue)
        result = {"consumeResult": "CR_SUCCESS", "order": self._orderly, "autoCommit": True}
        try:
            await outcome_of(self._handler, [message] if self._batch_size else message)
        except Exception as error:
            result |= {"consumeResult": "CR_THROW_EXCEPTION", "remark": repr(error)}
        return response(
            fastjson.encode(result | {"spentTimeMills": now_ms(self._clock) - started_ms})
        )
