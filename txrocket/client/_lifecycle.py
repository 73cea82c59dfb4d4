"""What all clients share: being started and stopped, once."""

import enum
from types import TracebackType
from typing import Any

from twisted.internet.defer import Deferred
from typing_extensions import Self

from txrocket._errors import NotRunning
from txrocket._values import Credentials, Tls
from txrocket.client._deferreds import deferred
from txrocket.client._lookout import Lookout
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.waiters import Waiters


class State(enum.Enum):
    NEW = "has not been started; use `async with`, or call start()"
    STARTING = "is still starting"
    RUNNING = "is running already"
    STOPPING = "is stopping"
    STOPPED = "has been stopped; make a new one"


class Client:
    """What every client has. Use one in a `with` or `async with` block, or start and stop it.

    Args:
        namesrv: The name servers as `HOST:PORT`, joined by `;` if there are several. None takes
            them from the environment variable `NAMESRV_ADDR`.
        namespace: A prefix for the names of topics and groups, applied as the Java client does.
        credentials: The keys with which each request is signed.
        tls: True for TLS that trusts the system's authorities, or a `Tls` with other settings.
        reactor: The reactor to run on, in place of the global one. Only the classes of
            `txrocket.client` take it.
    """

    _only_existing_topics = False

    def __init__(
        self,
        namesrv: str | None,
        namespace: str | None,
        credentials: Credentials | None,
        tls: Tls | bool | None,
        reactor: Any,
    ) -> None:
        self._session = Session(namesrv, namespace, credentials, tls, reactor)
        self._clock = self._session.clock
        self._routes = Routes(self._session, self._only_existing_topics)
        self._lookout: Lookout | None = None
        self._state = State.NEW
        self._awaiting_start = Waiters()
        self._stops = Coalesced(self._stop_once)

    @property
    def client_id(self) -> str:
        """The name by which brokers know this client. No two clients have the same."""
        return self._session.client_id

    @deferred
    async def start(self) -> None:
        """Connect and begin to work. If that fails, the client is stopped again."""
        self._require(State.NEW)
        self._state = State.STARTING
        self._routes.refresher.start()
        if self._lookout:
            self._lookout.start()
        try:
            await self._start()
        except BaseException:
            await self.stop()
            raise
        self._require(State.STARTING)
        self._state = State.RUNNING
        self._awaiting_start.wake_all()

    def stop(self) -> Deferred[None]:
        """Finish what is under way, then close. It may be called again, to no effect."""
        return self._stops.run()

    @deferred
    async def _stop_once(self) -> None:
        if self._state is State.STOPPED:
            return
        self._state = State.STOPPING
        self._awaiting_start.wake_all()
        try:
            await self._stop()
        finally:
            self._routes.refresher.stop()
            if self._lookout:
                self._lookout.stop()
            self._state = State.STOPPED
            await self._session.pool.close()

    async def _start(self) -> None:
        pass

    async def _stop(self) -> None:
        pass

    def _require(self, state: State = State.RUNNING) -> None:
        if self._state is not state:
            raise NotRunning(f"this {type(self).__name__} {self._state.value}")

    def _exit(self, is_clean: bool) -> Deferred[None]:
        return self.stop()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self._exit(kind is None)
