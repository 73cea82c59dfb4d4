"""A slave's side: finding the master, seeing that the two logs agree, and copying the rest."""

import enum
from collections.abc import Callable
from typing import Final

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from txrocket._errors import Refusal, RocketError
from txrocket.broker.config import BrokerConfig
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.link import Link
from txrocket.remoting.errors import Unreachable
from txrocket.remoting.pool import ConnectionPool
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.log.assembler import Assembler, Copy
from txrocket.store.store import Store
from txrocket.wire.addresses import split_address
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.frames import Command
from txrocket.wire.replication import ChunkDecoder
from txrocket.wire.requests import Request, ViewMessage

_log = Logger()

RETRY_S: Final = 0.5
# What halted it may be mended on the master's side, so it looks again now and then.
RECHECK_S: Final = 30
_CALL_TIMEOUT_S: Final = 5


class State(enum.Enum):
    SEARCHING = enum.auto()
    FOLLOWING = enum.auto()
    HALTED = enum.auto()  # by something that needs an operator


class Diverged(RocketError):
    pass


class Follower:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        store: Store,
        pool: ConnectionPool,
        registrar: Registrar,
    ) -> None:
        self._clock = clock
        self._config = config
        self._store = store
        self._lookup = store.lookup
        self._pool = pool
        self._registrar = registrar
        self.state = State.SEARCHING
        self._complaint = ""
        self._halted_until_s = 0.0
        self._master_address: str | None = None
        self._feed_address = config.ha_master_address
        if self._feed_address:
            host, port = split_address(self._feed_address)
            self._master_address = f"{host}:{port - 1}"
        self._link: Link | None = None
        self.on_following: Callable[[], object] = lambda: None
        registrar.on_master = self._master_named
        store.on_log_growth(self._report)
        # The slave's own are idle, and could not tell what still waits in a file.
        store.retention.guards.clear()
        store.retention.confirm_expiry = self._master_has_deleted

    def start(self) -> None:
        self._running = Deferred.fromCoroutine(self._run())

    def stop(self) -> None:
        self._running.addErrback(lambda failure: failure.trap(CancelledError)).cancel()

    def _master_named(self, address: str, feed_address: str) -> None:
        feed_address = self._config.ha_master_address or feed_address
        if (address, feed_address) != (self._master_address, self._feed_address):
            self._master_address, self._feed_address = address, feed_address
            self._halted_until_s = 0
            if self._link:
                self._link.close(f"the master is now {quoted(address)}")

    async def ask(self, request: Request) -> Command:
        """The master's successful response."""
        if self._master_address is None:
            raise Unreachable(f"no name server knows a master of {self._config.name}")
        command = self._registrar.sign(request.command())
        return await self._pool.call(self._master_address, command, _CALL_TIMEOUT_S)

    async def _run(self) -> None:
        while True:
            try:
                if self._clock.seconds() >= self._halted_until_s:
                    await self._follow()
            except (Diverged, Malformed, StoreUnavailable) as error:
                self._halt(error)
            except RocketError as error:
                if self.state is not State.HALTED:
                    self._enter(State.SEARCHING, f"Cannot copy, and will keep trying: {error}")
            except CancelledError:
                raise
            except Exception as error:
                _log.failure("Replication failed")
                self._halt(error)
            self._registrar.look_for_master()
            await deferLater(self._clock, RETRY_S)

    def _halt(self, error: Exception) -> None:
        self._halted_until_s = self._clock.seconds() + RECHECK_S
        self._enter(State.HALTED, f"Replication has stopped: {error}")
        if isinstance(error, Diverged):  # its offsets may hold other messages than the master's
            self._store.read_ban = f"this slave's log is not its master's: {error}"

    def _enter(self, state: State, complaint: str) -> None:
        if state is State.HALTED and complaint != self._complaint:
            _log.error("{complaint}", complaint=complaint)
        elif state is State.SEARCHING and complaint != self._complaint:
            _log.warn("{complaint}", complaint=complaint)
        self.state, self._complaint = state, complaint

    async def _follow(self) -> None:
        await self._compare_logs()
        self._store.read_ban = None
        await self._store.synced()
        link = Link(self._clock, self._config)
        await self._pool.dial(self._feed_address or "", link)
        self._link = link
        try:
            self._report()
            self.on_following()
            await self._copy(link)
        except Exception:  # the only way in which copying ends
            self._link = None
            link.close()
            raise

    @property
    def is_linked(self) -> bool:
        return self._link is not None

    def _report(self) -> None:
        if self._link:
            self._link.report(self._lookup.log_end)

    async def _compare_logs(self) -> None:
        """The replication protocol would add one log to another without a word."""
        log_offset = await self._lookup.last_log_offset()
        if log_offset is None:
            if self._master_address is None:
                raise Unreachable(f"no name server knows a master of {self._config.name}")
            return
        ours = await self._lookup.stored_at(log_offset)
        try:
            if (await self.ask(ViewMessage(log_offset, as_stored=True))).body == bytes(ours or b""):
                return
            finding = "has another record"
        except Refusal as error:
            if "AclException" in error.remark:
                raise Unreachable(f"the master refuses us: {quoted(error.remark, 300)}") from None
            finding = f"answers {quoted(error.remark, 300)}"
        raise Diverged(
            f"this slave's last record is at log offset {log_offset}, where the master {finding}. "
            "The logs have diverged, or that part has expired. If the master's is the one to "
            "keep, stop this slave, move its store aside and start it empty; if not, stop the "
            "master and promote this slave"
        )

    async def _copy(self, link: Link) -> None:
        decoder, copier = ChunkDecoder(), self._store.copier
        assembler = Assembler(copier.end, self._config.log_file_bytes)
        while True:
            chunks = decoder.feed(await link.read())
            copies: list[Copy] = []
            try:
                for log_offset, data in chunks:
                    if log_offset != assembler.received_end:
                        assembler = self._begin_at(log_offset, assembler.received_end)
                    assembler.feed(data, copies)
            finally:
                await copier.copy(copies)
            if self.state is not State.FOLLOWING:
                _log.info("Copying from the master at {at}", at=quoted(self._feed_address or ""))
                self._enter(State.FOLLOWING, "")
            if self._store.is_congested:
                await self._store.room()

    def _begin_at(self, log_offset: int, expected: int) -> Assembler:
        file_bytes = self._config.log_file_bytes
        if expected or log_offset % file_bytes:
            raise Malformed(
                f"the master sent log offset {log_offset} where {expected} was due; see that "
                "both brokers have the same mappedFileSizeCommitLog"
            )
        self._store.copier.begin_at(log_offset)
        return Assembler(log_offset, file_bytes)

    async def _master_has_deleted(self, log_offset: int) -> bool:
        """The master keeps a file while a delay, a timer or a transaction waits in it."""
        if self.state is not State.FOLLOWING:
            return False
        try:
            await self.ask(ViewMessage(log_offset, as_stored=True))
        except RocketError as error:
            return isinstance(error, Refusal) and "AclException" not in error.remark
        return False
