"""The push consumer."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, Final, overload

from twisted.internet.defer import Deferred
from typing_extensions import Unpack

from txrocket._errors import InvalidArgument
from txrocket._middleware import Middleware
from txrocket._values import Credentials, Queue, Tls
from txrocket.client._chain import Chain
from txrocket.client._deferreds import outcome_of, quietly
from txrocket.client._lifecycle import State
from txrocket.client._routes import Move
from txrocket.client._tracing import Tracer
from txrocket.client.consuming.calls import Calls
from txrocket.client.consuming.consumer import Consumer
from txrocket.client.consuming.dispatcher import Dispatcher, Mode
from txrocket.client.consuming.fates import LONGEST_WAIT_S, BackoffPolicy, Fates
from txrocket.client.consuming.handlers import BatchHandler, Body, Handler, Handlers, SingleHandler
from txrocket.client.consuming.handover import QueueCallback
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
from txrocket.wire import fastjson, requests
from txrocket.wire.allocation import Allocate, allocate_averagely
from txrocket.wire.frames import Command, response
from txrocket.wire.records import decode_record

DEFAULT_CONCURRENCY: Final = 20
DEFAULT_MAX_RETRIES: Final = 16
STOP_PATIENCE_S: Final = 30


class PushConsumer(Consumer):
    """Calls a handler with each message. Returning acknowledges the message, and raising fails it.

    A failed message comes again later, and becomes a dead letter once it has no retries left. The
    handler can raise `Retry` to choose the time, or `GiveUp` to make the dead letter at once.

    Args:
        handler: A function that takes a `ReceivedMessage`, or a body of the type that it is
            annotated with and then, if it likes, the message. Except in `txrocket.blocking` it may
            be a coroutine function.
        orderly: Whether each queue is handled one call at a time, with failures retried in place.
        pop: Whether the group's members share single messages rather than queues.
        invisible_for: With `pop`, the seconds within which a message returns if this process dies.
        concurrency: How many calls of the handler may be at work at once.
        batch_size: If it is given, the handler takes lists of up to this many messages.
        max_retries: How often a message is retried before it becomes a dead letter. The default
            is 16, and no limit for an orderly consumer.
        backoff: The seconds before each retry: a list whose last item repeats, or a quick function
            of the retries so far, such as a `Backoff`. The default goes from 10 seconds to 2
            hours, and is 1 second for an orderly consumer.
        handler_timeout: The seconds after which a call counts as failed.
        trace: Whether it writes Apache's message traces.
        middleware: Instances of `Middleware` to run around each call, the outermost first.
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
        backoff: BackoffPolicy | None = None,
        handler_timeout: float = 900,
        allocate: Allocate = allocate_averagely,
        offsets_file: str | PathLike[str] | None = None,
        max_buffered: int = 1000,
        max_buffered_bytes: int = 16 * 1024 * 1024,
        max_total_buffered_bytes: int = DEFAULT_TOTAL_BYTES,
        on_assign: QueueCallback | None = None,
        on_revoke: QueueCallback | None = None,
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
            on_assign=on_assign,
            on_revoke=on_revoke,
            namespace=namespace,
            credentials=credentials,
            tls=tls,
            reactor=reactor,
        )
        self._require_subscriptions()
        if pop and (orderly or broadcast):
            raise InvalidArgument("pop=True cannot go with orderly=True or broadcast=True")
        if pop and (on_assign or on_revoke):
            raise InvalidArgument("pop=True owns no queues, so it takes no on_assign or on_revoke")
        if concurrency < 1 or handler_timeout <= 0 or (batch_size is not None and batch_size < 1):
            raise InvalidArgument("concurrency, batch_size and handler_timeout must be above 0")
        session = self._session
        if not broadcast:
            self._subscribe_to_retries()
        chain = Chain(middleware, group, namespace, lambda: session.client_id)
        self._handler = Handlers(handler, batch_size is not None, chain).awaiting
        self._keeps_order = orderly
        self._takes_lists = batch_size is not None
        # Skipping a message breaks the order, so an orderly consumer does that only if told to.
        if max_retries is None and not orderly:
            max_retries = DEFAULT_MAX_RETRIES
        fates, clock, counts = Fates(backoff, max_retries), self._clock, self._counts
        self._tracer = Tracer(session, self._routes, self._presence, group) if trace else None
        self._calls = Calls(
            clock, self._handler, self._takes_lists, handler_timeout, self._tracer, counts
        )
        self._locks = Locks(session, self._routes, group, self._locks_lost)
        self._needs_locks = orderly and not broadcast
        self._patience_s: float = STOP_PATIENCE_S
        self._patience = Alarm(clock, self._lose_patience)
        mode = Mode(concurrency, batch_size or 1, orderly, broadcast)
        self._dispatcher = Dispatcher(
            clock,
            mode,
            self._calls,
            fates,
            self._send_backs,
            counts,
            self._is_ours,
            self._commit_soon,
            self._work_ends,
        )
        session.handlers.add(requests.ConsumeDirectly, self._consume_directly)
        self._workers: Workers | None = None
        if pop:
            limits = Limits(
                *(concurrency, batch_size or 1),
                checked_ms(invisible_for, "invisible_for", least_s=1),
                *(max_buffered, min(max_buffered_bytes, max_total_buffered_bytes)),
            )
            self._workers = self._make_workers(limits, fates, start_from)

    def _make_workers(self, limits: Limits, fates: Fates, start_from: Place) -> Workers:
        session, routes, group = self._session, self._routes, self._group
        receipts = Receipts(session, routes, group, self._send_backs, self._counts)
        times = limits.invisible_ms, max(fates.max_retries or 0, 0)
        context = PopContext(session, routes, self._presence, receipts, group, *times)
        popper = Popper(context, self._subscriptions, start_from)
        return Workers(self._clock, popper, receipts, self._calls, fates, limits)

    @property
    def queues(self) -> list[Queue]:
        """The queues that it reads at present. With `pop`, that is all of its topics' queues."""
        return self._workers.popper.queues if self._workers else super().queues

    def stop(self, timeout: float | None = None) -> Deferred[None]:
        """Take no more messages, wait for the handlers at work, commit and close.

        A handler that outlasts the wait is cancelled, and its messages come again. A thread
        cannot be cancelled, so it runs on, and its outcome is ignored.

        Args:
            timeout: The seconds to wait for the handlers. The default is 30.
        """
        if timeout is not None:
            self._set_patience(checked_patience(timeout))
        return super().stop()

    def _set_patience(self, seconds: float) -> None:
        self._patience_s = seconds
        if self._state is State.STOPPING and self._is_patient:
            self._patience.set_by(seconds)

    def _gauges(self) -> dict[str, Any]:
        gauges = super()._gauges() | {"handlers_at_work": self._calls.at_work}
        if self._workers:
            gauges |= {"buffered_messages": self._workers.buffered_count, "lag": None}
        return gauges

    def _faults(self) -> list[str]:
        return self._workers.popper.faults() if self._workers else super()._faults()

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
        self._dispatcher.stop()
        self._patience.set(self._patience_s)
        try:
            if self._workers:
                await self._workers.stop()
            await super()._stop()
            while self._dispatcher.has_calls and self._is_patient:  # of queues given up before
                await self._work_ends.wait()
        finally:
            self._patience.clear()
            self._is_patient = False
            self._locks.renewer.stop()
        if self._tracer:
            await quietly(self._tracer.flush(), "Sending traces")

    def _master_moved(self, move: Move) -> None:
        super()._master_moved(move)
        if self._needs_locks:
            self._locks.renew()

    async def _claim(self, topic: str, queues: list[Queue]) -> list[Queue]:
        if self._needs_locks:
            return await self._locks.acquire(queues)
        return await super()._claim(topic, queues)

    def _holds_lock(self, queue: Queue) -> bool:
        return self._locks.holds(queue)

    def _is_ours(self, queue: Queue) -> bool:
        return not self._needs_locks or self._locks.holds(queue)

    def _locks_lost(self, lost: list[Queue]) -> None:
        """A new reader takes each queue up at the group's offset, which another may have moved."""
        if queues := [queue for queue in lost if queue in self._readers]:
            self._give_up(queues)
            self._rebalance_soon()

    def _is_in_use(self, reader: Reader) -> bool:
        return self._dispatcher.is_busy(reader)

    async def _let_go(self, reader: Reader) -> None:
        self._dispatcher.end_rest(reader)
        try:
            await self._commit_surely(reader)
        finally:
            if not self._is_in_use(reader):  # else its lock is left to lapse
                await self._locks.release(reader.queue)

    def _lose_patience(self) -> None:
        self._is_patient = False
        self._calls.cancel_all()
        self._work_ends.wake_all()
        if self._workers:
            self._workers.stop_waiting()

    def _messages_arrived(self, reader: Reader) -> None:
        self._dispatcher.wake(reader)

    async def _consume_directly(self, request: requests.ConsumeDirectly, call: Call) -> Command:
        record, started_ms = decode_record(call.command.body), now_ms(self._clock)
        queue = Queue(self._session.off_wire(record.topic), request.broker_name, record.queue_id)
        message = self._session.received(record, queue)
        result = {"consumeResult": "CR_SUCCESS", "order": self._keeps_order, "autoCommit": True}
        try:
            await outcome_of(self._handler, [message] if self._takes_lists else message)
        except Exception as error:
            result |= {"consumeResult": "CR_THROW_EXCEPTION", "remark": repr(error)}
        return response(
            fastjson.encode(result | {"spentTimeMills": now_ms(self._clock) - started_ms})
        )


def checked_patience(timeout: float) -> float:
    if not timeout >= 0:
        raise InvalidArgument(f"a stop waits for 0 seconds or more, not for {timeout}")
    return min(timeout, LONGEST_WAIT_S)
