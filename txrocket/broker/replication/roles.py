"""Gives a broker one term after another."""

from collections.abc import Callable
from typing import Any, Final

from twisted.internet.defer import DeferredLock
from twisted.internet.protocol import Protocol, ServerFactory

from txrocket._errors import NotRunning
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.master_term import MasterTerm
from txrocket.broker.replication.replica_term import ReplicaTerm
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.term import Term

_CHANGING: Final = "this broker is changing its role"
_STOPPING: Final = "the broker is stopping"


class Roles:
    """The one owner of `term`. It begins with `brokerRole`, and can change while the broker runs.

    One term has wholly ended, with all that it wrote synced, before the next is built. Clients
    stay connected throughout, and in between can only read.
    """

    def __init__(self, core: Core, registrar: Registrar, network: Any) -> None:
        self._core = core
        self._registrar = registrar
        self._network = network
        self._role_file = RoleFile(core.machine, core.config)
        self._changes = DeferredLock()
        self._is_stopped = False
        self.term = Term("the broker is starting")
        self.port = _ReplicationPort(lambda: self.term)
        if core.config.role == "SLAVE":
            self._note_slave()
            if not self._role_file.file.is_saved:
                self._role_file.file.save_now()

    def _note_slave(self) -> None:
        """It must be on the disk before anything is copied, or a promotion would not wait."""
        divergence = self._role_file.history.divergence
        self._role_file.note(RoleHistory(was_slave=True, divergence=divergence))

    def start(self) -> None:
        config = self._core.config
        if config.role == "SLAVE":
            self._begin(self._replica_term(config.broker_id))
        else:
            self._begin(self._master_term(waits_for_slave=config.role == "SYNC_MASTER"))

    async def become_master(self, waits_for_slave: bool) -> None:
        async with self._changes:
            await self._end_term(_CHANGING)
            self._begin(self._master_term(waits_for_slave))

    async def become_replica(self, broker_id: int, truncate_to: int | None = None) -> None:
        """With `truncate_to`, first cut the log back to there. After an error it has no role."""
        async with self._changes:
            await self._end_term(_CHANGING)
            self._note_slave()
            await self._role_file.file.save()
            if truncate_to is not None:
                await self._core.truncate(truncate_to)
            self._begin(self._replica_term(broker_id))

    async def stop(self) -> None:
        async with self._changes:
            await self._end_term(_STOPPING)
            self._is_stopped = True
            await self._role_file.file.save_quietly()

    def _master_term(self, waits_for_slave: bool) -> Term:
        return MasterTerm(self._core, self._registrar, self._role_file, waits_for_slave)

    def _replica_term(self, broker_id: int) -> Term:
        return ReplicaTerm(self._core, self._registrar, self._role_file, self._network, broker_id)

    def _begin(self, term: Term) -> None:
        self.term = term
        term.start()

    async def _end_term(self, reason: str) -> None:
        if self._is_stopped:
            raise NotRunning("the broker has stopped")
        ending, self.term = self.term, Term(reason)
        await ending.stop(reason)


class _ReplicationPort(ServerFactory):
    """It listens under every role, so that nothing else can take the port before a promotion."""

    noisy = False

    def __init__(self, term: Callable[[], Term]) -> None:
        self._term = term

    def buildProtocol(self, addr: Any) -> Protocol | None:
        term = self._term()
        return term.feeds.accept(addr.host) if isinstance(term, MasterTerm) else None
