"""What the blocking and the asyncio class of each client share: all that does not wait."""

from collections.abc import Awaitable, Callable
from typing import Any, Final, Generic, TypeVar, overload

from typing_extensions import Unpack

from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client._admin import Admin
from txrocket.client.consuming.handlers import BatchHandler, Body, Handler, Handlers, SingleHandler
from txrocket.client.consuming.member import Subscriptions
from txrocket.client.consuming.pull import PullConsumer
from txrocket.client.consuming.push import DEFAULT_CONCURRENCY, PushConsumer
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
            return Producer(
                namesrv, group, check_transaction=check, reactor=thread.reactor, **options
            )

        super().__init__(make)


class ThreadedPushConsumer(ThreadedClient[PushConsumer]):
    _restarts_after_fork = False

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
            handle = self._off_reactor(thread, wrapped, most_calls)
            given: Any = {**options, "batch_size": batch_size, "reactor": thread.reactor}
            return PushConsumer(namesrv, group, subscriptions, handle, **given)

        super().__init__(make)

    def _wrap(self, handler: Handler, forms: Handlers) -> Callable[[Any], object]:
        """The form that this style calls. Raises InvalidArgument if it can call none."""
        raise NotImplementedError

    @property
    def queues(self) -> list[Queue]:
        return self._running()[1].queues


class ThreadedPullConsumer(ThreadedClient[PullConsumer]):
    _restarts_after_fork = False

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions | None = None,
        **options: Unpack[PullOptions],
    ) -> None:
        super().__init__(
            lambda thread: PullConsumer(
                namesrv, group, subscriptions, reactor=thread.reactor, **options
            )
        )

    @property
    def queues(self) -> list[Queue]:
        return self._running()[1].queues

    def pause(self, *queues: Queue) -> None:
        self._tell(lambda its: its.pause(*queues))

    def resume(self, *queues: Queue) -> None:
        self._tell(lambda its: its.resume(*queues))


class ThreadedSimpleConsumer(ThreadedClient[SimpleConsumer]):
    _restarts_after_fork = False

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
