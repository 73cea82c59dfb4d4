"""The parts of pop, put together for one master's term."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from txrocket.broker.consuming.retries import Retries
from txrocket.broker.popping.acks import Acks
from txrocket.broker.popping.assignments import Assignments
from txrocket.broker.popping.bookkeeper import Bookkeeper
from txrocket.broker.popping.gate import Gate
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.loading import Loading
from txrocket.broker.popping.pops import Pops
from txrocket.broker.popping.returns import Returns
from txrocket.broker.popping.starts import Starts
from txrocket.broker.term_log import TermLog
from txrocket.runtime.errors import StoreUnavailable

if TYPE_CHECKING:
    from txrocket.broker.core import Core


class PopServices:
    """`save_tables` returns once the groups and offsets are saved, and noted for the replicas."""

    def __init__(
        self,
        core: "Core",
        log: TermLog,
        ledgers: Ledgers,
        retries: Retries,
        save_tables: Callable[[], Awaitable[None]],
    ) -> None:
        loading = Loading(log.lookup, core.groups, core.offsets)
        self._ledgers, self._waits = ledgers, ledgers.waits
        self._bookkeeper = keeper = Bookkeeper(log, ledgers, loading, core.config.log_file_bytes)
        self.journal = keeper.journal
        self._gate = gate = Gate(self.journal)
        self.returns = Returns(
            log, ledgers, keeper, core.groups, retries, core.statistics.sent_back
        )
        self.pops = Pops(core, gate, ledgers, Starts(core, save_tables), self.returns)
        self.acks = Acks(core, gate, ledgers, keeper, self.returns)
        self.assignments = Assignments(core, gate, ledgers, keeper, save_tables)
        self._subscriptions = ExitStack()
        self._subscriptions.callback(log.commit_point.on_growth(self._waits.queues_grew))
        self._subscriptions.callback(
            core.changes.on_deletion(ledgers.forget_topic, ledgers.forget_group)
        )

    @property
    def in_flight(self) -> int:
        return self._ledgers.total_in_flight

    def pause(self, reason: str) -> None:
        """Change no ledger at a client's wish, and have the log state them all."""
        self._gate.shut(reason)
        self._waits.end_all()
        with suppress(StoreUnavailable):  # the store has said why, or the term is over
            self._bookkeeper.write_changes()

    def resume(self) -> None:
        self._gate.reopen()

    async def may_delete(self, log_offset: int, for_room: bool) -> bool:
        self._gate.hold_below(log_offset)
        try:
            await self.journal.loaded()
            is_needed = not await self.returns.let_go(log_offset, for_room)
        except StoreUnavailable:
            return False
        return not is_needed and await self.journal.may_delete(log_offset)

    def end_deleting(self) -> None:
        self._gate.hold_below(0)

    async def stop(self) -> None:
        """After `pause`."""
        self._subscriptions.close()
        await self.journal.stop()
        self.returns.stop()
        self._waits.stop()
