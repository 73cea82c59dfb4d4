"""A slave's questions to its master, which may be txrocket's broker or Apache's."""

from typing import Any, Final

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol

from txrocket._errors import Refusal, RocketError
from txrocket.broker.clients.access_control import AccessControl
from txrocket.broker.config import BrokerConfig
from txrocket.broker.registrar import Registrar
from txrocket.remoting.errors import Unreachable
from txrocket.remoting.pool import server_pool
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import split_address
from txrocket.wire.bodies import KvTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.frames import Command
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
        self._pool = server_pool(network, config)
        self.look_for_master = registrar.refresh
        self._address: str | None = None
        self.feed_address = config.ha_master_address
        if self.feed_address:
            host, port = split_address(self.feed_address)
            self._address = f"{host}:{port - 1}"

    def move_to(self, address: str, feed_address: str) -> bool:
        """Whether that is another master than before."""
        before = self._address, self.feed_address
        self._address, self.feed_address = address, self._config.ha_master_address or feed_address
        return (self._address, self.feed_address) != before

    def _known_address(self) -> str:
        if self._address is None:
            raise Unreachable(f"no name server knows a master of {self._config.name}")
        return self._address

    async def ask(self, request: requests.Request) -> Command:
        """The master's successful response."""
        command = sign(request.command(), self._access.own_credentials())
        return await self._pool.call(self._known_address(), command, _CALL_TIMEOUT_S)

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

    async def log_range(self) -> range:
        table = fastjson.decode((await self.ask(requests.GetBrokerStatus())).body, KvTable).table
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
        return self._pool.close()
