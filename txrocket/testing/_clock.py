"""Ages what a broker holds, and sees through all that this makes due."""

from typing import Final

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.runtime.aging import Aging
from txrocket.runtime.timing import now_ms
from txrocket.testing._journal import Journal
from txrocket.wire.addresses import NO_HOST
from txrocket.wire.names import SELF_TEST_TOPIC
from txrocket.wire.records import Record

# How long a producer gets to answer a transaction check. Its clock is the real one.
CHECK_PATIENCE_S: Final = 1
_POLL_S: Final = 0.002


class BrokerClock:
    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        broker: Broker,
        aging: Aging,
        journal: Journal,
    ) -> None:
        self._clock = clock
        self._config = config
        self._broker = broker
        self._aging = aging
        self._answers = journal.check_answers
        self._ms_since_checks = 0

    async def advance(self, ms: int) -> None:
        broker, interval_ms = self._broker, self._config.check_interval_ms
        await broker.store.synced()
        self._close_file_if_expiring(ms)
        await broker.store.synced()
        held_end, producers_answer = broker.store.lookup.log_end, True
        await broker.ledger.caught_up()
        while ms:
            # An open transaction must meet each of its checks, and may be decided at any.
            goes_by_rounds = broker.ledger.open and producers_answer
            step_ms = min(ms, interval_ms - self._ms_since_checks) if goes_by_rounds else ms
            self._aging.add(held_end, step_ms)
            ms -= step_ms
            rounds, self._ms_since_checks = divmod(self._ms_since_checks + step_ms, interval_ms)
            if rounds and producers_answer:
                producers_answer = await self._check_transactions()
        await broker.delays.deliver_due()
        await broker.timers.deliver_due()
        await broker.store.clean_now()

    def _close_file_if_expiring(self, ms: int) -> None:
        """Only whole files expire, and never the one that is being written."""
        store = self._broker.store
        end = store.lookup.log_end
        if end and self._aging.extra_ms(end - 1) + ms >= self._config.retention_hours * 3_600_000:
            note = Record(SELF_TEST_TOPIC, 0, b"-", {}, 0, 0, now_ms(self._clock), NO_HOST, NO_HOST)
            store.begin_file_with(note)
            self._aging.stretch(end, note.log_offset + 1)

    async def _check_transactions(self) -> bool:
        """Whether every check was answered."""
        wanted = self._answers[self._config.name]
        wanted += await self._broker.transactions.check_now()
        deadline_s = self._clock.seconds() + CHECK_PATIENCE_S
        while self._answers[self._config.name] < wanted and self._clock.seconds() < deadline_s:
            await deferLater(self._clock, _POLL_S)
        return self._answers[self._config.name] >= wanted
