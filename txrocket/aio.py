"""The client for asyncio programs. Handlers run on the loop on which it was started."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, TypeVar

from twisted.internet.defer import Deferred
from typing_extensions import Self

from txrocket import client
from txrocket._errors import NotRunning
from txrocket._received import ReceivedMessage
from txrocket._values import Message, SendResult
from txrocket.client._lifecycle import Client
from txrocket.client.consuming.handlers import Handler, Handlers
from txrocket.client.producing.transaction import verdict_on_exit
from txrocket.client.threaded.base import ThreadedClient
from txrocket.client.threaded.clients import (
    ThreadedAdmin,
    ThreadedProducer,
    ThreadedPullConsumer,
    ThreadedPushConsumer,
    ThreadedSimpleConsumer,
)
from txrocket.client.threaded.reactor_thread import ReactorThread

__all__ = ["Admin", "Producer", "PullConsumer", "PushConsumer", "SimpleConsumer"]

_C = TypeVar("_C", bound=Client)
_P = ParamSpec("_P")
_T = TypeVar("_T")

_UNWINDING_S = 1


class _Async(ThreadedClient[_C]):
    _awaits_callbacks = True
    _callback_tasks: "Collection[asyncio.Task[Any]]" = ()

    async def start(self) -> None:
        starting = self._begin()
        try:
            await asyncio.wrap_future(starting)
        except BaseException:
            await asyncio.wrap_future(self._end(is_clean=False))
            raise

    async def stop(self) -> None:
        await self._finish(is_clean=True)

    async def _finish(self, is_clean: bool) -> None:
        await asyncio.wrap_future(self._end(is_clean))
        # Those that the stop has cancelled get a moment for their `finally` blocks.
        if tasks := set(self._callback_tasks) - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=_UNWINDING_S)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self._finish(is_clean=kind is None)

    def _off_reactor(
        self, reactor_thread: ReactorThread, callback: Callable[[Any], Any], most_calls: int
    ) -> Callable[[Any], Deferred[Any]]:
        callers_loop = asyncio.get_running_loop()
        self._callback_tasks = tasks = set[Any]()

        async def call(argument: object) -> Any:
            tasks.add(task := asyncio.current_task())
            try:
                result = callback(argument)
                return await result if inspect.isawaitable(result) else result
            finally:
                tasks.discard(task)

        return lambda argument: reactor_thread.deferred_of(
            asyncio.run_coroutine_threadsafe(call(argument), callers_loop)
        )


def _awaits(
    method: Callable[Concatenate[_C, _P], Deferred[_T]],
) -> Callable[Concatenate[_Async[_C], _P], Coroutine[Any, Any, _T]]:
    @functools.wraps(method)
    async def call(threaded: _Async[_C], /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        return await asyncio.wrap_future(
            threaded._submit(lambda its: method(its, *arguments, **keywords))
        )

    return call


def _sends(
    method: Callable[Concatenate[client.Producer, _P], Deferred[_T]],
) -> Callable[Concatenate["Producer", _P], Coroutine[Any, Any, _T]]:
    plain: Callable[..., Awaitable[_T]] = _awaits(method)

    @functools.wraps(method)
    async def call(producer: "Producer", /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if not producer._chain.links:
            return await plain(producer, *arguments, **keywords)
        with producer._chain.sending_call(arguments, keywords) as sent:
            return sent.note(await plain(producer, sent.subject, *arguments[1:], **keywords))

    return call


class Producer(_Async[client.Producer], ThreadedProducer[Awaitable[bool | None] | bool | None]):
    """Sends messages. `check_transaction` may be a coroutine function."""

    queues = _awaits(client.Producer.queues)
    send = _sends(client.Producer.send)
    send_oneway = _sends(client.Producer.send_oneway)
    send_batch = _sends(client.Producer.send_batch)
    request = _sends(client.Producer.request)
    reply = _awaits(client.Producer.reply)
    cancel_timer = _awaits(client.Producer.cancel_timer)

    @asynccontextmanager
    async def transaction(
        self, message: Message, *, order_key: str | None = None
    ) -> AsyncIterator[SendResult]:
        """The message is delivered if the block ends well, dropped if it raises, and left to
        `check_transaction` if it is cancelled.
        """
        with self._chain.sending([message], is_transaction=True) as sending:
            transaction = self._running()[1].transaction(sending.messages[0], order_key=order_key)
            half = await asyncio.wrap_future(self._submit(lambda _: transaction._begin()))
            sending.results.append(half)
        verdict: bool | None = True
        try:
            yield half
        except BaseException as error:
            verdict = verdict_on_exit(error)
            raise
        finally:
            with suppress(NotRunning):  # the broker will check
                await asyncio.wrap_future(self._submit(lambda _: transaction._end(verdict)))


class PushConsumer(_Async[client.PushConsumer], ThreadedPushConsumer):
    """Runs up to `concurrency` calls of `handler`. Returning acknowledges; raising retries."""

    async def stop(self, timeout: float | None = None) -> None:
        self._set_patience(timeout)
        await super().stop()

    def _wrap(self, handler: Handler, forms: Handlers) -> Callable[[Any], object]:
        return forms.awaiting


class PullConsumer(_Async[client.PullConsumer], ThreadedPullConsumer):
    """What a poll returned counts as handled when the next begins, or on a clean exit."""

    async def poll(
        self, timeout: float | None = None, max_messages: int = 256
    ) -> list[ReceivedMessage]:
        """Waits for at least one message. The list is empty after `timeout`, or on a stop."""
        polling = self._submit(lambda its: its.poll(timeout, max_messages))
        try:
            return await asyncio.wrap_future(polling)
        except asyncio.CancelledError:
            polling.cancel()
            with suppress(NotRunning):
                self._tell(client.PullConsumer._undo_poll)
            raise

    async def __aiter__(self) -> AsyncIterator[ReceivedMessage]:
        while messages := await self.poll(max_messages=1):
            yield messages[0]
            if self._reactor_thread is None:
                return

    commit = _awaits(client.PullConsumer.commit)
    queues_of = _awaits(client.PullConsumer.queues_of)
    assign = _awaits(client.PullConsumer.assign)
    seek = _awaits(client.PullConsumer.seek)


class SimpleConsumer(_Async[client.SimpleConsumer], ThreadedSimpleConsumer):
    """Receives single messages, each of which comes again unless it is acknowledged in time."""

    receive = _awaits(client.SimpleConsumer.receive)
    ack = _awaits(client.SimpleConsumer.ack)
    retry = _awaits(client.SimpleConsumer.retry)
    give_up = _awaits(client.SimpleConsumer.give_up)
    extend = _awaits(client.SimpleConsumer.extend)


class Admin(_Async[client.Admin], ThreadedAdmin):
    """Manages topics and groups, and finds messages."""

    brokers = _awaits(client.Admin.brokers)
    topics = _awaits(client.Admin.topics)
    create_topic = _awaits(client.Admin.create_topic)
    delete_topic = _awaits(client.Admin.delete_topic)
    queues = _awaits(client.Admin.queues)
    offsets = _awaits(client.Admin.offsets)
    groups = _awaits(client.Admin.groups)
    create_group = _awaits(client.Admin.create_group)
    delete_group = _awaits(client.Admin.delete_group)
    members = _awaits(client.Admin.members)
    lag = _awaits(client.Admin.lag)
    reset_offsets = _awaits(client.Admin.reset_offsets)
    message = _awaits(client.Admin.message)
    messages_by_key = _awaits(client.Admin.messages_by_key)
    messages_by_time = _awaits(client.Admin.messages_by_time)
    timers = _awaits(client.Admin.timers)
    cancel_timer = _awaits(client.Admin.cancel_timer)
