"""Gives a broker one term after another."""

from collections.abc import Callable
from typing import Any, Final

from twisted.internet.protocol import Protocol, ServerFactory

from txrocket._errors import Refusal
from txrocket.broker.core import Core
from txrocket.broker.leadership import Leadership
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.master_term import MasterTerm
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.replication.streams import Stream
from txrocket.broker.term import Term
from txrocket.remoting.connection import Connection
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.log_stream import Greeting

CHANGING: Final = "this broker is changing its role"
STOPPING: Final = "the broker is stopping"


class Roles(Leadership):
    """The one owner of `term`. `StaticRoles` and `ReplicaSet` decide which that is.

    One term has wholly ended, with all that it wrote synced, before the next is built. Clients
    stay connected throughout, and in between can only read.
    """

    def __init__(self, core: Core, registrar: Registrar, network: Any) -> None:
        self._core = core
        self._registrar = registrar
        self._network = network
        self._role_file = RoleFile(core.machine, core.config)
        self._membership = Membership(core, self.is_elected)
        self.term = Term("the broker is starting")
        self._ending: Term | None = None
        self.port = _ReplicationPort(lambda: self.term)

    def start(self) -> None:
        raise NotImplementedError

    async def stop(self) -> None:
        await self._end_term(STOPPING)
        await self._role_file.file.save_quietly()
        await self._membership.file.save_quietly()

    @property
    def is_serving(self) -> bool:
        return self.term.takes_writes

    def greet(self, request: requests.Follow, connection: Connection) -> Greeting:
        if not self._core.access.may_follow(ip := connection.peer_ip):
            raise Refusal(ResponseCode.NO_PERMISSION, f"{ip} is not in haAllowedAddresses")
        return self._as_master().greet(request, connection)

    def stream_of(self, connection: Connection) -> Stream:
        """A term that is ending may still have sends that wait for a confirmation."""
        term = self._ending if isinstance(self._ending, MasterTerm) else self._as_master()
        return term.streams.of(connection)

    def note_tables(self) -> int | None:
        return self._as_master().note_tables()

    def _as_master(self) -> MasterTerm:
        if not isinstance(self.term, MasterTerm):
            raise StoreUnavailable(f"{self._core.config.address} is not the master at present")
        return self.term

    def _note_slave(self) -> None:
        """It must be on the disk before anything is copied, or a promotion would not wait."""
        divergence = self._role_file.history.divergence
        self._role_file.note(RoleHistory(was_slave=True, divergence=divergence))

    def _begin(self, term: Term) -> None:
        self.term = term
        term.start()

    async def _end_term(self, reason: str) -> None:
        ending, self.term = self.term, Term(reason)
        self._ending = ending
        await ending.stop(reason)
        self._ending = None


class _ReplicationPort(ServerFactory):
    """It listens under every role, so that nothing else can take the port before a promotion."""

    noisy = False

    def __init__(self, term: Callable[[], Term]) -> None:
        self._term = term

    def buildProtocol(self, addr: Any) -> Protocol | None:
        term = self._term()
        return term.feeds.accept(addr.host) if isinstance(term, MasterTerm) else None
