"""Keeps each name server told of this broker and its topics."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Final, NamedTuple

from msgspec.structs import replace
from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from txrocket._errors import Refusal, RocketError, Unanswered
from txrocket.broker.clients.access_control import AccessControl
from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.connection import Connection
from txrocket.remoting.errors import RequestTimedOut
from txrocket.remoting.pool import ConnectionPool, server_pool
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Alarm, within
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import KvTable, Route, TopicTable
from txrocket.wire.codes import Perm, ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.hashing import masked_crc
from txrocket.wire.names import MASTER_ID
from txrocket.wire.registration import encode_registration
from txrocket.wire.signing import sign

_log = Logger()

FIRST_RETRY_S: Final = 0.25
LAST_RETRY_S: Final = 4
# How long a request or a stop waits for a name server that is slow to answer.
PATIENCE_S: Final = 1


class Standing(NamedTuple):
    """How a broker is to appear in routes."""

    broker_id: int
    takes_sends: bool
    epoch: int = 0
    relays: bool = False  # whether it passes on to the master what it cannot serve


class Registration(NamedTuple):
    """What a name server answers."""

    master: tuple[str, str] | None  # another broker's address, and that of its replication port
    ordered_topics: Iterable[str] | None
    highest_epoch: int = 0


class Registrar:
    """Each name server has a link of its own, so that a dead one delays no other.

    Each term says with `announce` how it is to be registered, the first before `start`.
    """

    def __init__(
        self, reactor: IReactorTime, config: BrokerConfig, topics: Topics, access: AccessControl
    ) -> None:
        self._clock = reactor
        self._config = config
        self._topics = topics
        self._access = access
        self._pool = server_pool(reactor, config)
        self._links: list[_Link] = []
        topics.on_change(self._topic_changed)

    def announce(self, standing: Standing, on_answer: Callable[[Registration], None]) -> None:
        self.standing, self.on_answer = standing, on_answer
        if self._links:
            self._topics.note_change()  # or name servers would not read the permissions again
            self.register_now()

    def sign(self, command: Command) -> Command:
        return sign(command, self._access.own_credentials())

    def start(self) -> None:
        self._links = [
            _Link(self, self._clock, self._config, self._topics, self._pool, address)
            for address in self._config.name_servers
        ]
        if not self._links:
            _log.warn("No name server is set, so clients cannot find this broker; use -n")
        for link in self._links:
            link.register_all()

    @property
    def complaint(self) -> str | None:
        """Why no name server sends clients here, if none does."""
        listing = [link for link in self._links if link.is_registered]
        if any(link.rival is None for link in listing):
            return None
        if listing:
            return f"routes leave this broker out, as {listing[0].rival} is the master of its name"
        if not self._config.name_servers:
            return "no name server is set, so clients cannot find this broker"
        return "no name server knows this broker"

    def _topic_changed(self, name: str, is_new: bool) -> None:
        for link in self._links:
            link.register_topic(name)

    def caught_up(self) -> Deferred[Any]:
        """Fire when the working name servers have been told of all changes so far."""
        working = [link.attempts.idle() for link in self._links if not link.is_failing]
        return within(self._clock, PATIENCE_S, gatherResults(working, consumeErrors=True))

    def refresh(self) -> None:
        """Ask the working name servers for their answer again."""
        for link in self._links:
            if not (link.is_failing or link.attempts.is_running):
                link.attempts.run()

    def register_now(self) -> Deferred[Any]:
        """Fire when every name server, working or not, has been tried."""
        for link in self._links:
            link.register_all()
        return gatherResults([link.attempts.idle() for link in self._links])

    async def route_of(self, topic: str, for_grpc: bool = False) -> Route | None:
        """Over the whole cluster, or None if the name server knows no such topic."""
        problem = Unanswered("this broker has no name server to ask for the topic's route")
        request = requests.GetRoute(topic, only_existing=not for_grpc, with_grpc=for_grpc).command()
        for link in sorted(self._links, key=lambda link: link.is_failing):
            try:
                reply = await self._pool.call(link.address, self.sign(request), PATIENCE_S)
                return fastjson.decode(reply.body, Route)
            except Unanswered as error:
                problem = error
            except Refusal as refusal:
                if refusal.code != ResponseCode.TOPIC_NOT_EXIST:
                    raise
                return None
        raise problem

    async def stop(self) -> None:
        links, self._links = self._links, []
        await gatherResults([Deferred.fromCoroutine(link.stop()) for link in links])
        await self._pool.close()


class _Link:
    def __init__(
        self,
        registrar: Registrar,
        clock: IReactorTime,
        config: BrokerConfig,
        topics: Topics,
        pool: ConnectionPool,
        address: str,
    ) -> None:
        self._registrar = registrar
        self._config = config
        self._topics = topics
        self._pool = pool
        self.address = address
        self._period_s = min(max(config.register_period_ms / 1000, 10), 60)
        self._alarm = Alarm(clock, self.register_all)
        self._connection: Connection | None = None
        self._changed: set[str] | None = None  # None stands for every topic
        self._retry_s = FIRST_RETRY_S
        self._is_stopped = False
        self.attempts = Coalesced(lambda: Deferred.fromCoroutine(self._attempt()))
        self.is_failing = False
        self.is_registered = False
        self.rival: str | None = None  # the master that routes give in this broker's place

    def register_all(self) -> None:
        self._changed = None
        self._alarm.set(self._period_s)
        self.attempts.run()

    def register_topic(self, name: str) -> None:
        if self._changed is not None:
            self._changed.add(name)
        self.attempts.run()

    async def _attempt(self) -> None:
        if self._is_stopped:
            return
        try:
            connection = await self._pool.connect(self.address)
            is_new = self._note_connection(connection)
            names = self._topics.by_name if is_new or self._changed is None else self._changed
            self._changed = set()
            timeout_s = self._config.register_timeout_ms / 1000
            registration = self._registrar.sign(self._registration(names))
            reply = await self._pool.call(self.address, registration, timeout_s)
            self._registrar.on_answer(self._read_answer(reply))
        except RocketError as error:
            self._note_failure(error)
        else:
            if is_new or self.is_failing:
                _log.info("Registered with the name server at {address}", address=self.address)
            self.is_failing, self._retry_s = False, FIRST_RETRY_S
            self.is_registered, self.rival = True, reply.fields.get("rivalAddr")

    def _read_answer(self, reply: Command) -> Registration:
        master = reply.fields.get("masterAddr")
        is_another = master and master != self._config.address
        epoch = reply.fields.get("highestEpoch", "")
        return Registration(
            (master, reply.fields.get("haServerAddr", "")) if master and is_another else None,
            fastjson.decode(reply.body, KvTable).table if reply.body else None,
            int(epoch) if epoch.isdecimal() and len(epoch) < 19 else 0,
        )

    def _note_connection(self, connection: Connection) -> bool:
        """A name server forgets a broker with its connection, so a new one gets every topic."""
        if connection is self._connection:
            return False
        self._connection = connection
        connection.closed.addCallback(lambda _: self._note_closed())
        return True

    def _note_closed(self) -> None:
        self.is_registered = False
        self._retry_soon()

    def _note_failure(self, error: RocketError) -> None:
        if not (self.is_failing or self._is_stopped):
            _log.warn("Cannot register, and will keep trying: {error}", error=error)
        self.is_failing, self.is_registered, self._changed = True, False, None
        if isinstance(error, RequestTimedOut) and self._connection:
            self._connection.close()
        self._retry_soon()
        self._retry_s = min(self._retry_s * 2, LAST_RETRY_S)

    def _retry_soon(self) -> None:
        if not self._is_stopped:
            self._alarm.set_by(self._retry_s)

    def _registration(self, names: Iterable[str]) -> Command:
        config, by_name = self._config, self._topics.by_name
        topics = {name: by_name[name] for name in names if name in by_name}
        allowed = config.permission & ~(0 if self._registrar.standing.takes_sends else Perm.WRITE)
        if allowed & Perm.READ_WRITE != Perm.READ_WRITE:
            topics = {n: replace(t, perm=t.perm & allowed) for n, t in topics.items()}
        table, standing = TopicTable(topics, self._topics.version), self._registrar.standing
        is_master = standing.broker_id == MASTER_ID
        body = encode_registration(table, config.compress_registration)
        return requests.RegisterBroker(
            *self._identity(),
            ha_server_addr=f"{config.replication_host}:{config.port + 1}",
            compressed=config.compress_registration,
            body_crc32=masked_crc(body),
            epoch=standing.epoch or None,
            route_addr=config.master_address if is_master else None,
            grpc_addr=config.grpc_address if is_master or standing.relays else None,
        ).command(body)

    def _identity(self) -> tuple[str, str, int, str]:
        config = self._config
        return config.cluster, config.name, self._registrar.standing.broker_id, config.address

    async def stop(self) -> None:
        self._is_stopped = True
        self._alarm.clear()
        if self._connection:
            with suppress(RocketError):
                goodbye = requests.UnregisterBroker(*self._identity()).command()
                await self._connection.request(self._registrar.sign(goodbye), PATIENCE_S)
