"""What the blocking and the asyncio class of each client share: all that does not wait."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, Generic, TypeVar, overload

from typing_extensions import Unpack

from txrocket._errors import InvalidArgument, NotRunning
from txrocket._received import ReceivedMessage
from txrocket._stats import ConsumerStats, Health, ProducerStats
from txrocket._values import Queue
from txrocket.client._admin import Admin
from txrocket.client.consuming.handlers import BatchHandler, Body, Handler, Handlers, SingleHandler
from txrocket.client.consuming.member import GroupMember, Subscriptions
from txrocket.client.consuming.pull import PullConsumer
from txrocket.client.consuming.push import DEFAULT_CONCURRENCY, PushConsumer, checked_patience
from txrocket.client.popping.simple import SimpleConsumer
from txrocket.client.producing.producer import Producer
from txrocket.client.threaded.base import ThreadedClient
from txrocket.client.threaded.options import (
    Options,
    ProducerOptions,
    PullOptions,
    PushOptions,
    SimpleOptions,
)
from txrocket.client.threaded.reactor_thread import ReactorThread

_CHECKS_AT_ONCE: Final = 4
_QUEUE_CALLBACKS: Final = ("on_assign", "on_revoke")

_Member = TypeVar("_Member", bound=GroupMember)

# What `check_transaction` may return, which is awaitable only under asyncio.
_Checked = TypeVar("_Checked", bound=Awaitable[bool | None] | bool | None)


class ThreadedProducer(ThreadedClient[Producer], Generic[_Checked]):
    def __init__(
        self,
        namesrv: str | None = None,
        group: str = "txrocket-producer",
        *,
        check_transaction: Callable[[ReceivedMessage], _Checked] | None = None,
        **options: Unpack[ProducerOptions],
    ) -> None:
        # Middleware runs in the caller's thread, so the client on the reactor gets none.
        self._chain = self._chain_of(options.pop("middleware", ()), group, options)

        def make(thread: ReactorThread) -> Producer:
            check = check_transaction and self._off_reactor(
                thread, check_transaction, _CHECKS_AT_ONCE
            )
            producer = Producer(
                namesrv, group, check_transaction=check, reactor=thread.reactor, **options
            )
            self._made(producer, thread)
            return producer

        self._latest: tuple[Producer, ReactorThread] | None = None
        super().__init__(make)

    def _made(self, producer: Producer, thread: ReactorThread) -> None:
        self._latest = producer, thread

    def stats(self) -> ProducerStats:
        """Returns what the producer has done. It never waits, and any thread may call it."""
        latest = self._latest
        return latest[0].stats() if latest and not latest[1].is_inherited else ProducerStats()

    @property
    def health(self) -> Health:
        """Whether the producer is running and each topic that it uses has a broker to send to."""
        if (latest := self._latest) is None:
            return Health(False, ("this Producer has not been started",))
        if latest[1].is_inherited and self._reactor_thread:
            return Health(True)  # its first use in this child will start it afresh
        return latest[0].health


class ThreadedConsumer(ThreadedClient[_Member]):
    _restarts_after_fork = False
    _awaits_callbacks: bool

    def stats(self) -> ConsumerStats:
        return self._client.stats() if hasattr(self, "_client") else ConsumerStats()

    @property
    def health(self) -> Health:
        thread, name = self._reactor_thread, type(self).__name__
        if thread and thread.is_inherited:
            return Health(False, (f"this {name} has stayed with the parent process",))
        if not hasattr(self, "_client"):
            return Health(False, (f"this {name} has not been started",))
        return self._client.health

    def _elsewhere(
        self, thread: ReactorThread, most_calls: int, **callbacks: Callable[[Any], object] | None
    ) -> dict[str, Any]:
        """Each callback that is given, wrapped to run where this style runs them."""
        given = {name: callback for name, callback in callbacks.items() if callback is not None}
        for name, callback in given.items():
            if not callable(callback):
                raise InvalidArgument(f"{name} must be a function")
            if inspect.iscoroutinefunction(callback) and not self._awaits_callbacks:
                raise InvalidArgument(f"a coroutine function as {name} needs txrocket.aio")
        run = self._off_reactor(thread, lambda job: job(), most_calls)

        def wrap(callback: Callable[[Any], object]) -> Callable[[Any], object]:
            return lambda argument: run(partial(callback, argument))

        return {name: wrap(callback) for name, callback in given.items()}


class ThreadedPushConsumer(ThreadedConsumer[PushConsumer]):
    @overload
    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        handler: SingleHandler[Body],
        *,
        batch_size: None = None,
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
        **options: Unpack[PushOptions],
    ) -> None: ...

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        handler: Handler,
        *,
        batch_size: int | None = None,
        **options: Unpack[PushOptions],
    ) -> None:
        chain = self._chain_of(options.pop("middleware", ()), group, options)
        wrapped = self._wrap(handler, Handlers(handler, batch_size is not None, chain))

        def make(thread: ReactorThread) -> PushConsumer:
            # With spares, as a call that has timed out keeps its thread until it returns.
            most_calls = 2 * options.get("concurrency", DEFAULT_CONCURRENCY)
            given: Any = {**options, "batch_size": batch_size, "reactor": thread.reactor}
            callbacks = {name: given.get(name) for name in _QUEUE_CALLBACKS}
            given |= self._elsewhere(thread, most_calls + 2, handler=wrapped, **callbacks)
            return PushConsumer(namesrv, group, subscriptions, **given)

        super().__init__(make)

    def _set_patience(self, timeout: float | None) -> None:
        if timeout is not None:
            seconds = checked_patience(timeout)
            with suppress(NotRunning):
                self._tell(lambda its: its._set_patience(seconds))

    def _wrap(self, handler: Handler, forms: Handlers) -> Callable[[Any], object]:
        """The form that this style calls. Raises InvalidArgument if it can call none."""
        raise NotImplementedError

    @property
    def queues(self) -> list[Queue]:
        return self._running()[1].queues


class ThreadedPullConsumer(ThreadedConsumer[PullConsumer]):
    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions | None = None,
        **options: Unpack[PullOptions],
    ) -> None:
        def make(thread: ReactorThread) -> PullConsumer:
            given: Any = {**options, "reactor": thread.reactor}
            if callbacks := {name: given[name] for name in _QUEUE_CALLBACKS if name in given}:
                given |= self._elsewhere(thread, 2, **callbacks)
            return PullConsumer(namesrv, group, subscriptions, **given)

        super().__init__(make)

    @property
    def queues(self) -> list[Queue]:
        return self._running()[1].queues

    def pause(self, *queues: Queue) -> None:
        self._tell(lambda its: its.pause(*queues))

    def resume(self, *queues: Queue) -> None:
        self._tell(lambda its: its.resume(*queues))


class ThreadedSimpleConsumer(ThreadedConsumer[SimpleConsumer]):
    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        invisible_for: float = 30,
        **options: Unpack[SimpleOptions],
    ) -> None:
        super().__init__(
            lambda thread: SimpleConsumer(
                namesrv, group, subscriptions, invisible_for, reactor=thread.reactor, **options
            )
        )


class ThreadedAdmin(ThreadedClient[Admin]):
    def __init__(self, namesrv: str | None = None, **options: Unpack[Options]) -> None:
        super().__init__(lambda thread: Admin(namesrv, reactor=thread.reactor, **options))
