"""A slave's questions to its master, which may be txrocket's broker or Apache's."""

from contextlib import suppress
from functools import partial
from typing import Any, Final

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol
from twisted.python.failure import Failure

from txrocket._errors import Refusal, RocketError
from txrocket.broker.clients.access_control import AccessControl
from txrocket.broker.config import BrokerConfig
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.stream_link import StreamLink
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.errors import Unreachable
from txrocket.remoting.pool import server_pool, successful
from txrocket.wire import fastjson, log_stream, requests
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import KvTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.frames import Command
from txrocket.wire.log_stream import Greeting
from txrocket.wire.signing import sign

_CALL_TIMEOUT_S: Final = 5
# How each broker says that no record begins at an offset. Its code also stands for any failure.
_NO_RECORD_THERE: Final = "no message begins at offset", "can not find message by the offset"


class MasterClient:
    """It reports of the master's log only what the master has stated. A failure proves nothing."""

    def __init__(
        self, network: Any, config: BrokerConfig, access: AccessControl, registrar: Registrar
    ) -> None:
        self._config = config
        self._access = access
        self._clock = network
        handlers = Handlers()
        handlers.add_run([requests.TakeNews], self._take_news)
        self._pool = server_pool(network, config, handlers)
        self._dialling: Deferred[Connection] | None = None
        self._link: StreamLink | None = None
        self.look_for_master = registrar.refresh
        self.address: str | None = None
        self.stated_log_end = 0  # as of the last `has_streams`
        self.feed_address = config.ha_master_address
        if self.feed_address:
            host, port = split_address(self.feed_address)
            self.address = f"{host}:{port - 1}"

    def move_to(self, address: str, feed_address: str) -> bool:
        """Whether that is another master than before."""
        before = self.address, self.feed_address
        self.address, self.feed_address = address, self._config.ha_master_address or feed_address
        return (self.address, self.feed_address) != before

    def _known_address(self) -> str:
        if self.address is None:
            raise Unreachable(f"no name server knows a master of {self._config.name}")
        return self.address

    async def ask(self, request: requests.Request) -> Command:
        """The master's successful response."""
        address, command = self._known_address(), self._sign(request.command())
        connection = self._link.connection if self._link else await self._pool.connect(address)
        return successful(await connection.request(command, _CALL_TIMEOUT_S), address)

    def _sign(self, command: Command) -> Command:
        return sign(command, self._access.own_credentials())

    async def has_streams(self) -> bool:
        """Not for a slave that has no account, and is let in only by its address."""
        try:
            table = await self._runtime_table()
        except Refusal:
            return False
        with suppress(KeyError, ValueError):
            self.stated_log_end = int(table["commitLogMaxOffset"])
        return log_stream.FEATURE in table

    async def open_link(self, silence_s: float) -> StreamLink:
        """Until `close_link`, all questions go over it, so that one master answers them all."""
        dialled = self._dialling = Deferred[Connection]()
        self._pool.connect(self._known_address()).addBoth(partial(_tell_if_waiting, dialled))
        connection = await dialled
        self._link = StreamLink(self._clock, connection, self._sign, silence_s)
        return self._link

    def close_link(self, reason: str = "the connection to the master was closed") -> None:
        """Whatever waits for that master fails at once."""
        if self._dialling:
            _tell_if_waiting(self._dialling, Failure(Unreachable(reason)))
        if self._link:
            self._link.close(reason)

    def forget_link(self) -> None:
        self.close_link()
        self._link = None

    def _take_news(self, connection: Connection, commands: list[Command]) -> None:
        if self._link and self._link.connection is connection:
            self._link.take_news([command.body for command in commands])

    async def greeting(self, request: requests.Follow) -> Greeting:
        return fastjson.decode((await self.ask(request)).body, Greeting)

    async def dial_feed(self, link: Protocol) -> None:
        self._known_address()
        await self._pool.dial(self.feed_address or "", link)

    async def record_at(self, log_offset: int) -> bytes | None:
        """None if the master says that none begins there."""
        try:
            return (await self.ask(requests.ViewMessage(log_offset, as_stored=True))).body
        except Refusal as error:
            if error.code == ResponseCode.SYSTEM_ERROR and error.remark.startswith(
                _NO_RECORD_THERE
            ):
                return None
            raise Unreachable(f"the master refuses us: {quoted(error.remark, 300)}") from None

    async def _runtime_table(self) -> dict[str, str]:
        return fastjson.decode((await self.ask(requests.GetBrokerStatus())).body, KvTable).table

    async def log_range(self) -> range:
        table = await self._runtime_table()
        try:
            return range(int(table["commitLogMinOffset"]), int(table["commitLogMaxOffset"]))
        except (KeyError, ValueError):
            raise Malformed("the master does not say where its log begins and ends") from None

    async def has_deleted(self, log_offset: int) -> bool:
        try:
            return log_offset < (await self.log_range()).start
        except RocketError:
            return False

    def close(self) -> Deferred[Any]:
        self.close_link()
        return self._pool.close()


def _tell_if_waiting(dialled: Deferred[Connection], outcome: Connection | Failure) -> None:
    if not dialled.called:
        dialled.errback(outcome) if isinstance(outcome, Failure) else dialled.callback(outcome)
