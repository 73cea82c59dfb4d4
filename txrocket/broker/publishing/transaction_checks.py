"""Asks producers for the decisions that do not come, and in the end gives up."""

from typing import Final

from msgspec.structs import replace
from twisted.logger import Logger

from txrocket.broker.clients.access_control import AccessControl
from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.open_transactions import OpenTransactions
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.broker.scheduling.snapshots import OpenTransaction
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term_log import TermLog
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.timing import now_ms
from txrocket.wire import properties as p
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.names import HALF_TOPIC, UNDECIDED_TOPIC
from txrocket.wire.outcomes import Outcome
from txrocket.wire.records import Record

_log = Logger()

_CHECKS_A_STEP: Final = 64


class TransactionChecks:
    def __init__(
        self,
        config: BrokerConfig,
        log: TermLog,
        topics: Topics,
        members: Members,
        access: AccessControl,
        parking: Parking,
        ledger: OpenTransactions,
    ) -> None:
        self._config = config
        self._log = log
        self._topics = topics
        self._members = members
        self._access = access
        self._parking = parking
        self._ledger = ledger
        self._round: list[int] = []  # the halves still to be looked at, last first
        self._next_round_ms = self._checks_sent = 0
        self._warnings = RepeatedWarnings(log.clock, _log)
        self._pump = Pump(log.clock, log.writer, self._check_some)

    def start(self) -> None:
        self._pump.wake(self._config.check_interval_ms / 1000)

    async def stop(self) -> None:
        await self._pump.stop()
        self._warnings.flush()

    async def check_now(self) -> int:
        """Run a round ahead of its time, and return how many checks it sent."""
        before = self._checks_sent
        await self._pump.run_dry()
        return self._checks_sent - before

    async def _check_some(self) -> int:
        if not self._round:
            self._next_round_ms = now_ms(self._log.clock) + self._config.check_interval_ms
            await self._ledger.caught_up()
            self._round = list(reversed(self._ledger.open))
        for _ in range(min(len(self._round), _CHECKS_A_STEP)):
            transaction = self._ledger.open.get(self._round[-1])
            if transaction and self._age_ms(transaction) >= self._grace_ms(transaction):
                await self._check(self._round[-1], transaction)
            self._round.pop()
        return AT_ONCE if self._round else self._next_round_ms

    def _age_ms(self, transaction: OpenTransaction) -> int:
        extra_ms = self._log.aging.extra_ms(transaction.log_offset)
        return now_ms(self._log.clock) - transaction.stored_ms + extra_ms

    def _grace_ms(self, transaction: OpenTransaction) -> int:
        if transaction.immunity_s is None:
            return self._config.transaction_timeout_ms
        return min(transaction.immunity_s * 1000, self._longest_wait_ms)

    @property
    def _longest_wait_ms(self) -> int:
        """An open transaction keeps the log from expiring, so it cannot be waited on for ever."""
        config = self._config
        all_checks_ms = config.transaction_timeout_ms + config.check_interval_ms * config.max_checks
        return max(config.retention_hours * 3_600_000, all_checks_ms)

    async def _check(self, offset: int, transaction: OpenTransaction) -> None:
        half = await self._log.lookup.message_at(transaction.log_offset)
        if not self._ledger.is_open(offset):
            return
        if half is None or half.topic != HALF_TOPIC or self._parking.is_orphan(half):
            self._ledger.close(offset, [], Outcome.DROPPED)
            return
        producers = self._members.producers.get(half.properties.get(p.PGROUP, ""), {}).values()
        # A check carries the message, and anyone may join a producer group.
        ready = [
            producer.channel
            for producer in producers
            if producer.channel.has_room
            and self._access.may_still_send(producer.session, half.properties[p.REAL_TOPIC])
        ]
        if transaction.checks >= self._config.max_checks:
            self._give_up(half, transaction, f"it was checked {transaction.checks} times")
        elif ready:
            checks = self._ledger.count_check(offset)
            self._checks_sent += 1
            (message,) = self._parking.release(half)
            message.properties[p.CHECK_TIMES] = str(checks)
            ready[(offset + checks) % len(ready)].check_transaction(half, message)
        elif self._age_ms(transaction) > self._longest_wait_ms:
            self._give_up(half, transaction, "no producer of its group is connected")

    def _give_up(self, half: Record, transaction: OpenTransaction, reason: str) -> None:
        self._topics.ensure(UNDECIDED_TOPIC, queues=1)
        half.properties[p.CHECK_TIMES] = str(transaction.checks)
        kept = replace(half, topic=UNDECIDED_TOPIC)
        self._ledger.close(half.queue_offset, [kept], Outcome.GIVEN_UP)
        self._warnings.warn(
            "A transaction for topic {topic} is undecided, and {reason}; it is now {id} in {kept}",
            topic=half.properties[p.REAL_TOPIC],
            reason=reason,
            id=offset_message_id(kept.store_host, kept.log_offset),
            kept=UNDECIDED_TOPIC,
        )
