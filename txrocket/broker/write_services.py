"""All that stores messages, built afresh from the log for each term of a master."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred

from txrocket.broker.consuming.retries import Retries
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.services import PopServices
from txrocket.broker.publishing.admission import Admission
from txrocket.broker.publishing.publisher import Publisher
from txrocket.broker.publishing.quotas import Quotas
from txrocket.broker.publishing.request_reply import RequestReply
from txrocket.broker.publishing.transaction_checks import TransactionChecks
from txrocket.broker.publishing.transactions import Transactions
from txrocket.broker.scheduling.delays import Delays
from txrocket.broker.scheduling.open_transactions import OpenTransactions
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.timer_admin import TimerAdmin
from txrocket.broker.scheduling.timers import Timers
from txrocket.broker.term_log import TermLog
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Repeater

if TYPE_CHECKING:
    from txrocket.broker.core import Core


class WriteServices:
    def __init__(
        self,
        core: "Core",
        log: TermLog,
        ledgers: Ledgers,
        save_tables: Callable[[], Awaitable[None]],
    ) -> None:
        self.log = log
        config, topics, members, snapshots = core.config, core.topics, core.members, core.snapshots
        parking = Parking(log.clock, config, topics, log.lookup)
        self.retries = Retries(config, log, topics, core.groups, parking, core.statistics.sent_back)
        self.quotas = Quotas(log.clock, config, core.statistics)
        self.admission = Admission(config, topics, parking, self.retries, self.quotas)
        self.publisher = Publisher(log, topics, core.changes)
        self.request_reply = RequestReply(config, log, members, self.admission)

        self.delays = Delays(config, log, snapshots.delays, parking)
        self.timers = Timers(log, snapshots.timers, parking)
        self.open_transactions = OpenTransactions(log, snapshots.transactions, core.offsets)
        self.timer_admin = TimerAdmin(log, self.timers, parking)
        self.transactions = Transactions(log, parking, self.open_transactions)
        self.transaction_checks = TransactionChecks(
            config, log, topics, members, core.access, parking, self.open_transactions
        )

        self.popping = PopServices(core, log, ledgers, self.retries, save_tables)

        self._journals = self.delays.journal, self.open_transactions.journal, self.timers.journal
        self._saves = Coalesced(lambda: Deferred.fromCoroutine(self._save()))
        self._saver = Repeater(log.clock, config.progress_save_interval_ms / 1000, self._saves.run)

    def start(self) -> None:
        for part in (*self._journals, self.popping.journal, self.transaction_checks, self._saver):
            part.start()

    async def may_delete(self, log_offset: int, for_room: bool) -> bool:
        """Whether nothing that waits or is in flight still needs the log below there."""
        for journal in self._journals:
            if not await journal.may_delete(log_offset):
                return False
        return await self.popping.may_delete(log_offset, for_room)

    async def _save(self) -> None:
        for journal in self._journals:
            with suppress(StoreUnavailable):  # logged where it arose, and the log has it all
                await journal.save()

    async def stop(self) -> None:
        self._saver.stop()
        self.quotas.stop()
        await self.transaction_checks.stop()  # first, as it may be waiting on a journal
        await self.popping.stop()
        for journal in self._journals:
            await journal.stop()
        await self._saves.run()
