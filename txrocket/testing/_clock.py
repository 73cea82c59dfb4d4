"""Ages what a broker holds, and sees through all that this makes due."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from txrocket.broker.broker import Broker
from txrocket.broker.publishing.transaction_checks import TransactionChecks
from txrocket.broker.term_log import TermLog
from txrocket.runtime.aging import Aging
from txrocket.store.batch import RecordBatch
from txrocket.testing._journal import Journal
from txrocket.wire.names import SELF_TEST_TOPIC

# How long a producer gets to answer a transaction check. Its clock is the real one.
CHECK_PATIENCE_S: Final = 1
_POLL_S: Final = 0.002


class BrokerClock:
    """The members of a replica set share one, as they share their log's offsets."""

    def __init__(self, clock: IReactorTime, aging: Aging, journal: Journal) -> None:
        self._clock = clock
        self._aging = aging
        self._answers = journal.check_answers
        self._ms_since_checks = 0

    async def advance(self, broker: Broker, ms: int) -> None:
        config = broker.core.config
        store, interval_ms = broker.core.store, config.check_interval_ms
        writes = broker.current_term().writes()
        await writes.log.writer.synced()
        self._close_file_if_expiring(writes.log, ms, config.retention_hours)
        await writes.log.writer.synced()
        held_end, producers_answer, whole_ms = store.lookup.committed_end, True, ms
        await writes.open_transactions.caught_up()
        while ms:
            # An open transaction must meet each of its checks, and may be decided at any.
            goes_by_rounds = writes.open_transactions.open and producers_answer
            step_ms = min(ms, interval_ms - self._ms_since_checks) if goes_by_rounds else ms
            self._aging.add(held_end, step_ms)
            ms -= step_ms
            rounds, self._ms_since_checks = divmod(self._ms_since_checks + step_ms, interval_ms)
            if rounds and producers_answer:
                producers_answer = await self._check_transactions(
                    config.name, writes.transaction_checks
                )
        await writes.popping.returns.bring_forward(whole_ms)
        await writes.delays.deliver_due()
        await writes.timers.deliver_due()
        await store.clean_now()

    def _close_file_if_expiring(self, log: TermLog, ms: int, kept_hours: int) -> None:
        """Only whole files expire, and never the one that is being written."""
        end = log.lookup.committed_end
        if end and self._aging.extra_ms(end - 1) + ms >= kept_hours * 3_600_000:
            note = log.note((SELF_TEST_TOPIC, 0), b"-")
            log.writer.append(RecordBatch([note], begins_file=True))
            self._aging.stretch(end, note.log_offset + 1)

    async def _check_transactions(self, name: str, checks: TransactionChecks) -> bool:
        """Whether every check was answered."""
        wanted = self._answers[name]
        wanted += await checks.check_now()
        deadline_s = self._clock.seconds() + CHECK_PATIENCE_S
        while self._answers[name] < wanted and self._clock.seconds() < deadline_s:
            await deferLater(self._clock, _POLL_S)
        return self._answers[name] >= wanted
