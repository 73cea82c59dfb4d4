"""The client for ordinary blocking programs.

Each object may be used from many threads. Handlers run in threads of their own. A producer or an
admin carries on in a forked child, with connections of its own; a consumer stays with the parent.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, TypeVar

from twisted.internet.defer import Deferred
from typing_extensions import Self

from txrocket import client
from txrocket._errors import InvalidArgument, NotRunning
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
from txrocket.client.threaded.shortcut import Shortcut
from txrocket.runtime.platforms import SYSTEM

__all__ = ["Admin", "Producer", "PullConsumer", "PushConsumer", "SimpleConsumer"]

_C = TypeVar("_C", bound=Client)
_P = ParamSpec("_P")
_T = TypeVar("_T")


def _forget_the_parents_threads() -> None:
    """In older Pythons, a child forked by a handler tries to join itself as it exits."""
    getattr(sys.modules["concurrent.futures.thread"], "_threads_queues", {}).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_threads)


def _wait(future: Future[_T]) -> _T:
    try:
        return SYSTEM.result_of(future)
    except BaseException:  # such as Ctrl-C
        future.cancel()
        raise


class _Blocking(ThreadedClient[_C]):
    _callback_threads: ThreadPoolExecutor | None = None
    _awaits_callbacks = False

    def start(self) -> None:
        starting = self._begin()
        try:
            _wait(starting)
        except BaseException:
            self._finish(is_clean=False)
            raise

    def stop(self) -> None:
        self._finish(is_clean=True)

    def _finish(self, is_clean: bool) -> None:
        is_ours = self._reactor_thread is not None and not self._reactor_thread.is_inherited
        if thread := SYSTEM.result_of(self._end(is_clean)):
            thread.join()
        if is_ours and self._callback_threads:
            # Not waited for: any that are still at work have outstayed the client's patience.
            self._callback_threads.shutdown(wait=False, cancel_futures=True)

    def _off_reactor(
        self, reactor_thread: ReactorThread, callback: Callable[[Any], Any], most_calls: int
    ) -> Callable[[Any], Deferred[Any]]:
        threads = self._callback_threads = ThreadPoolExecutor(
            max(most_calls, 1), "txrocket-callback"
        )
        return lambda argument: reactor_thread.deferred_of(threads.submit(callback, argument))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._finish(is_clean=kind is None)


def _blocks(
    method: Callable[Concatenate[_C, _P], Deferred[_T]],
) -> Callable[Concatenate[_Blocking[_C], _P], _T]:
    @functools.wraps(method)
    def call(threaded: _Blocking[_C], /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        return _wait(threaded._submit(lambda its: method(its, *arguments, **keywords)))

    return call


def _sends(
    method: Callable[Concatenate[client.Producer, _P], Deferred[_T]],
    around: Callable[[Any], Callable[..., Any]] = lambda plain: plain,
) -> Callable[Concatenate["Producer", _P], _T]:
    plain: Callable[..., _T] = around(_blocks(method))

    @functools.wraps(method)
    def call(producer: "Producer", /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if not producer._chain.links:
            return plain(producer, *arguments, **keywords)
        with producer._chain.sending_call(arguments, keywords) as sent:
            return sent.note(plain(producer, sent.subject, *arguments[1:], **keywords))

    return call


def _by_shortcut(through_reactor: Callable[..., SendResult]) -> Callable[..., SendResult]:
    def send(producer: "Producer", message: Message, **options: Any) -> SendResult:
        if (shortcut := producer._shortcut) is None:
            return through_reactor(producer, message, **options)
        if outcome := shortcut.send(message, **options):
            return _wait(outcome) if isinstance(outcome, Future) else outcome
        detour = shortcut.begin_detour()
        shortcut.end_detour(detour, result := through_reactor(producer, message, **options))
        return result

    return send


def _never_overtaken(through_reactor: Callable[..., None]) -> Callable[..., None]:
    def send(producer: "Producer", *arguments: Any, **options: Any) -> None:
        try:
            through_reactor(producer, *arguments, **options)
        finally:
            if producer._shortcut:
                producer._shortcut.note_oneway()

    return send


class Producer(_Blocking[client.Producer], ThreadedProducer[bool | None]):
    """Sends messages. `check_transaction` is called in a thread."""

    _shortcut: Shortcut | None = None

    def _made(self, producer: client.Producer, thread: ReactorThread) -> None:
        super()._made(producer, thread)
        if Shortcut.suits(producer):
            self._shortcut = Shortcut(producer, thread, self._submit)

    def _finish(self, is_clean: bool, *arguments: Any, **options: Any) -> None:
        try:
            if self._shortcut:
                self._shortcut.close()
        finally:
            super()._finish(is_clean, *arguments, **options)

    queues = _blocks(client.Producer.queues)
    send = _sends(client.Producer.send, _by_shortcut)
    send_oneway = _sends(client.Producer.send_oneway, _never_overtaken)
    send_batch = _sends(client.Producer.send_batch)
    request = _sends(client.Producer.request)
    reply = _blocks(client.Producer.reply)
    cancel_timer = _blocks(client.Producer.cancel_timer)

    @contextmanager
    def transaction(
        self, message: Message, *, order_key: str | None = None
    ) -> Iterator[SendResult]:
        """The message is delivered if the block ends well, dropped if it raises, and left to
        `check_transaction` if it is interrupted.
        """
        with self._chain.sending([message], is_transaction=True) as sending:
            transaction = self._running()[1].transaction(sending.messages[0], order_key=order_key)
            sending.results.append(half := _wait(self._submit(lambda _: transaction._begin())))
        verdict: bool | None = True
        try:
            yield half
        except BaseException as error:
            verdict = verdict_on_exit(error)
            raise
        finally:
            with suppress(NotRunning):  # the broker will check
                _wait(self._submit(lambda _: transaction._end(verdict)))


class PushConsumer(_Blocking[client.PushConsumer], ThreadedPushConsumer):
    """Calls `handler` in up to `concurrency` threads. Returning acknowledges; raising retries."""

    def stop(self, timeout: float | None = None) -> None:
        self._set_patience(timeout)
        super().stop()

    def _wrap(self, handler: Handler, forms: Handlers) -> Callable[[Any], object]:
        if inspect.iscoroutinefunction(handler):
            raise InvalidArgument("a coroutine function needs txrocket.aio.PushConsumer")
        return forms.plain


class PullConsumer(_Blocking[client.PullConsumer], ThreadedPullConsumer):
    """What a poll returned counts as handled when the next begins, or on a clean exit."""

    def poll(self, timeout: float | None = None, max_messages: int = 256) -> list[ReceivedMessage]:
        """Waits for at least one message. The list is empty after `timeout`, or on a stop."""
        polling = self._submit(lambda its: its.poll(timeout, max_messages))
        try:
            return _wait(polling)
        except BaseException:
            with suppress(NotRunning):
                self._tell(client.PullConsumer._undo_poll)
            raise

    def __iter__(self) -> Iterator[ReceivedMessage]:
        while messages := self.poll(max_messages=1):
            yield from messages
            if self._reactor_thread is None:
                return

    commit = _blocks(client.PullConsumer.commit)
    queues_of = _blocks(client.PullConsumer.queues_of)
    assign = _blocks(client.PullConsumer.assign)
    seek = _blocks(client.PullConsumer.seek)


class SimpleConsumer(_Blocking[client.SimpleConsumer], ThreadedSimpleConsumer):
    """Receives single messages, each of which comes again unless it is acknowledged in time."""

    receive = _blocks(client.SimpleConsumer.receive)
    ack = _blocks(client.SimpleConsumer.ack)
    retry = _blocks(client.SimpleConsumer.retry)
    give_up = _blocks(client.SimpleConsumer.give_up)
    extend = _blocks(client.SimpleConsumer.extend)


class Admin(_Blocking[client.Admin], ThreadedAdmin):
    """Manages topics and groups, and finds messages."""

    brokers = _blocks(client.Admin.brokers)
    topics = _blocks(client.Admin.topics)
    create_topic = _blocks(client.Admin.create_topic)
    delete_topic = _blocks(client.Admin.delete_topic)
    queues = _blocks(client.Admin.queues)
    offsets = _blocks(client.Admin.offsets)
    groups = _blocks(client.Admin.groups)
    create_group = _blocks(client.Admin.create_group)
    delete_group = _blocks(client.Admin.delete_group)
    members = _blocks(client.Admin.members)
    lag = _blocks(client.Admin.lag)
    reset_offsets = _blocks(client.Admin.reset_offsets)
    message = _blocks(client.Admin.message)
    messages_by_key = _blocks(client.Admin.messages_by_key)
    messages_by_time = _blocks(client.Admin.messages_by_time)
    timers = _blocks(client.Admin.timers)
    cancel_timer = _blocks(client.Admin.cancel_timer)
