"""A stage in a thread of its own, with methods that block."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final, TypeVar, overload

from twisted.internet.defer import Deferred
from typing_extensions import Self

from txrocket._errors import InvalidArgument, NotRunning
from txrocket._received import ReceivedMessage
from txrocket.broker.config import MAX_MEMBERS
from txrocket.client._deferreds import outcome_of
from txrocket.client.threaded.reactor_thread import ReactorThread
from txrocket.runtime.disk import OsDisk, VolatileDisk
from txrocket.runtime.platforms import SYSTEM
from txrocket.settings.sources import Entry
from txrocket.standalone import configure
from txrocket.testing._faults import Faults
from txrocket.testing._journal import Narrowing, Request
from txrocket.testing._stage import Stage
from txrocket.testing._views import WaitTimedOut
from txrocket.wire.errors import quoted
from txrocket.wire.frames import field_texts

WAIT_S: Final = 10

_T = TypeVar("_T")
# Both ends of each connection are in this process, and macOS begins with 256.
_OPEN_FILES: Final = 4096
_SMALL_STORE: Final = {
    "flushDiskType": "ASYNC_FLUSH",
    "mappedFileSizeCommitLog": 32 * 1024 * 1024,
    "mappedFileSizeConsumeQueue": 200_000,
    "maxHashSlotNum": 4096,
    "maxIndexNum": 100_000,
    "diskMinFreeBytes": 1,
    "traceTopicEnable": True,
}


class Cluster:
    """A name server and `brokers` brokers, called broker-a, broker-b and so on, on free loopback
    ports. `settings` are keys of broker.conf. Its methods block, and may be called from any thread.

    With `replicas` above 1, each broker is a set of that many members, which elect their master.
    """

    def __init__(
        self, brokers: int = 1, *, settings: Mapping[str, object] | None = None, replicas: int = 1
    ) -> None:
        if brokers < 1:
            raise InvalidArgument("a cluster needs at least one broker")
        if not 1 <= replicas <= MAX_MEMBERS:
            raise InvalidArgument(f"a broker has from 1 to {MAX_MEMBERS} replicas")
        self._counts = brokers, replicas
        texts = field_texts({**_SMALL_STORE, **(settings or {})})
        self._entries = [Entry(key, text, "settings") for key, text in texts.items()]
        self._running: tuple[ReactorThread, Stage] | None = None
        self._cleanup = ExitStack()
        self.faults = Faults(self._on_stage)

    def start(self) -> None:
        if self._running:
            raise NotRunning("this Cluster is running already")
        SYSTEM.raise_open_file_limit(_OPEN_FILES)
        with ExitStack() as cleanup:
            data = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="txrocket-")))
            cleanup.callback(OsDisk().remove, data)  # which also copes with files left open
            namesrv, brokers = configure(data, 0, 0, self._entries, *self._counts)
            if warnings := brokers[0].warnings:
                raise InvalidArgument(warnings[0].replace(" and is ignored", ""))
            loop = ReactorThread()
            cleanup.callback(loop.close)
            self._running = loop, Stage(loop.reactor, namesrv, brokers, disk=VolatileDisk())
            cleanup.callback(setattr, self, "_running", None)
            self._on_stage(Stage.start)
            cleanup.callback(lambda: self._on_stage(Stage.stop))
            self._cleanup = cleanup.pop_all()

    def stop(self) -> None:
        """Its messages are deleted."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _parts(self) -> tuple[ReactorThread, Stage]:
        if self._running is None:
            raise NotRunning("this Cluster is not running; use `with`, or call start()")
        return self._running

    @overload
    def _on_stage(self, action: Callable[[Stage], Awaitable[_T]]) -> _T: ...

    @overload
    def _on_stage(self, action: Callable[[Stage], _T]) -> _T: ...

    def _on_stage(self, action: Callable[[Stage], Any]) -> Any:
        loop, stage = self._parts()
        future = loop.submit(lambda: Deferred.fromCoroutine(outcome_of(action, stage)))
        try:
            return SYSTEM.result_of(future)
        except WaitTimedOut as error:
            raise WaitTimedOut(f"{error}{_hint_if_loop_is_blocked()}") from None
        finally:
            future.cancel()  # after Ctrl-C

    @property
    def namesrv(self) -> str:
        """The name server's address, as clients take it."""
        return self._parts()[1].servers.namesrv_address

    @property
    def grpc(self) -> str:
        """The endpoints to give a 5.x SDK. With replicas, those of all members."""
        if endpoints := self._parts()[1].servers.grpc_endpoints:
            return endpoints
        raise NotRunning("this Cluster serves no gRPC, as its settings leave grpcServerPort empty")

    @property
    def brokers(self) -> dict[str, str]:
        """Each broker's address, by its name. With replicas, that of its master."""
        return self._on_stage(lambda stage: stage.servers.broker_addresses)

    def kill_master(self, broker: str | None = None) -> str | None:
        """End it abruptly, and return its successor's address once that serves.

        None if too few members are left for one. A cluster of one broker need not name it.
        """
        master: str | None = self._on_stage(lambda stage: stage.kill_master(broker))
        return master

    def revive(self, broker: str | None = None) -> None:
        """Start the members that were killed, and return once they are in sync."""
        self._on_stage(lambda stage: stage.revive(broker))

    def switch_over(self, broker: str | None = None) -> str:
        """Have the master hand its role over, and return its successor's address."""
        master: str = self._on_stage(lambda stage: stage.switch_over(broker))
        return master

    def advance(
        self, seconds: float = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Age what the brokers hold now, and return when all that fell due has happened."""
        total_s = seconds + 60 * (minutes + 60 * (hours + 24 * days))
        self._on_stage(lambda stage: stage.advance(total_s))

    def messages(self, topic: str) -> list[ReceivedMessage]:
        """What the topic holds, read or not, oldest first."""
        return self._on_stage(lambda stage: stage.views.messages(topic))

    def dead_letters(self, group: str) -> list[ReceivedMessage]:
        return self._on_stage(lambda stage: stage.views.dead_letters(group))

    def delayed(self) -> list[ReceivedMessage]:
        """Those that wait for a delay level, a timer or their next retry."""
        return self._on_stage(lambda stage: stage.views.delayed())

    def lag(self, group: str, topic: str | None = None) -> int:
        """How many messages the group has not committed, in `topic` or in all that it reads."""
        return self._on_stage(lambda stage: stage.views.lag(group, topic))

    def requests(
        self, kind: str | int | None = None, *, topic: str | None = None, broker: str | None = None
    ) -> list[Request]:
        """Of the last 10,000 from clients, oldest first."""
        return self._on_stage(lambda stage: stage.requests(Narrowing(kind, topic, broker)))

    def wait_for_messages(
        self, topic: str, count: int = 1, *, timeout: float = WAIT_S
    ) -> list[ReceivedMessage]:
        """All of them, once there are at least `count`. Raises WaitTimedOut."""
        what = f"messages in topic {quoted(topic)}"
        return self._wait_for(lambda views: views.messages(topic), what, count, timeout)

    def wait_for_dead_letters(
        self, group: str, count: int = 1, *, timeout: float = WAIT_S
    ) -> list[ReceivedMessage]:
        what = f"dead letters of group {quoted(group)}"
        return self._wait_for(lambda views: views.dead_letters(group), what, count, timeout)

    def wait_for_delayed(self, count: int = 1, *, timeout: float = WAIT_S) -> list[ReceivedMessage]:
        return self._wait_for(lambda views: views.delayed(), "delayed messages", count, timeout)

    def _wait_for(
        self, look: Callable[[Any], Any], what: str, count: int, timeout_s: float
    ) -> list[ReceivedMessage]:
        return self._on_stage(
            lambda stage: stage.views.wait_for(lambda: look(stage.views), what, count, timeout_s)
        )

    def wait_until_caught_up(
        self, group: str, topic: str | None = None, *, timeout: float = WAIT_S
    ) -> None:
        self._on_stage(lambda stage: stage.views.wait_until_caught_up(group, topic, timeout))

    def report(self) -> str:
        """What the brokers hold and were last asked, for a person to read."""
        held = self._on_stage(lambda stage: stage.views.held())
        return f"{held}\n{self._on_stage(lambda stage: stage.views.asked())}"


def _hint_if_loop_is_blocked() -> str:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        return "\nThis wait blocked the event loop; run it with `await asyncio.to_thread(...)`."
    return ""
