"""Transactions: producers' decisions, and asking for those that do not come."""

from collections.abc import Callable
from typing import Final

from msgspec.structs import replace
from twisted.logger import Logger

from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.open_transactions import HALVES, OpenTransaction, OpenTransactions
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.connection import Connection
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import now_ms
from txrocket.store.store import Store
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.addresses import log_offset_of_id, offset_message_id
from txrocket.wire.codes import MessageFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response
from txrocket.wire.names import HALF_TOPIC, UNDECIDED_TOPIC
from txrocket.wire.records import Record, decode_record, encode_record

_log = Logger()

_UNKNOWN: Final = 0
_CHECKS_A_STEP: Final = 64


class Transactions:
    def __init__(
        self,
        machine: Machine,
        config: BrokerConfig,
        store: Store,
        topics: Topics,
        members: Members,
        parking: Parking,
        ledger: OpenTransactions,
    ) -> None:
        self._clock = machine.clock
        self._aging = machine.aging
        self._config = config
        self._store = store
        self._topics = topics
        self._members = members
        self._parking = parking
        self._ledger = ledger
        self.may_be_asked: Callable[[Connection, str], bool] = lambda connection, topic: True
        self._round: list[int] = []  # the halves still to be looked at, last first
        self._next_round_ms = self._checks_sent = 0
        self._pump = Pump(machine.clock, store, self._check_some)

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.EndTransaction, self._end)
        handlers.add(requests.ResumeCheck, self._resume)

    def start(self) -> None:
        self._pump.wake(self._config.check_interval_ms / 1000)

    async def stop(self) -> None:
        await self._pump.stop()

    async def check_now(self) -> int:
        """Run a round ahead of its time, and return how many checks it sent."""
        before = self._checks_sent
        await self._pump.run_dry()
        return self._checks_sent - before

    async def _record_in(self, topic: str, log_offset: int | None) -> Record | None:
        data = None if log_offset is None else await self._store.lookup.at_log_offset(log_offset)
        record = decode_record(data) if data else None
        return record if record and record.topic == topic else None

    async def _end(self, request: requests.EndTransaction, _: Call) -> Command:
        decision = request.commit_or_rollback
        if decision == _UNKNOWN:
            return response(remark="the transaction stays open")
        if decision not in (MessageFlag.COMMITTED, MessageFlag.ROLLED_BACK):
            raise BadRequest(f"commitOrRollback is {decision}, not 0, 8 or 12")
        await self._ledger.loaded()
        half = await self._record_in(HALF_TOPIC, request.commit_log_offset)
        if half is None or half.queue_offset != request.tran_state_table_offset:
            raise BadRequest("no half message has that commitLogOffset and tranStateTableOffset")
        if half.properties.get(p.PGROUP) != request.producer_group:
            raise BadRequest(f"the transaction is not of group {quoted(request.producer_group)}")
        remark = None
        if self._ledger.is_open(half.queue_offset):
            copies = self._committed(half) if decision == MessageFlag.COMMITTED else []
            self._ledger.close(half.queue_offset, copies)
        else:
            remark = "the transaction had ended already, so nothing was changed"
        await self._store.safe()
        return response(remark=remark)

    def _committed(self, half: Record) -> list[Record]:
        sys_flag = half.sys_flag & ~MessageFlag.TRANSACTION | MessageFlag.COMMITTED
        return [
            replace(copy, sys_flag=sys_flag, prepared_log_offset=half.log_offset)
            for copy in self._parking.release(half)
        ]

    async def _check_some(self) -> int:
        if not self._round:
            self._next_round_ms = now_ms(self._clock) + self._config.check_interval_ms
            await self._ledger.caught_up()
            self._round = list(reversed(self._ledger.open))
        for _ in range(min(len(self._round), _CHECKS_A_STEP)):
            transaction = self._ledger.open.get(self._round[-1])
            if transaction and self._age_ms(transaction) >= self._grace_ms(transaction):
                await self._check(self._round[-1], transaction)
            self._round.pop()
        return AT_ONCE if self._round else self._next_round_ms

    def _age_ms(self, transaction: OpenTransaction) -> int:
        extra_ms = self._aging.extra_ms(transaction.log_offset)
        return now_ms(self._clock) - transaction.stored_ms + extra_ms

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
        half = await self._record_in(HALF_TOPIC, transaction.log_offset)
        if not self._ledger.is_open(offset):
            return
        if half is None or self._parking.is_orphan(half):
            self._ledger.close(offset, [])
            return
        producers = self._members.producers.get(half.properties.get(p.PGROUP, ""), {}).values()
        ready = [
            producer
            for producer in producers
            if producer.connection.has_room
            and self.may_be_asked(producer.connection, half.properties[p.REAL_TOPIC])
        ]
        if transaction.checks >= self._config.max_checks:
            self._give_up(half, transaction, f"it was checked {transaction.checks} times")
        elif ready:
            transaction.checks += 1
            self._checks_sent += 1
            producer = ready[(offset + transaction.checks) % len(ready)]
            producer.tell(self._question(half, transaction.checks))
        elif self._age_ms(transaction) > self._longest_wait_ms:
            self._give_up(half, transaction, "no producer of its group is connected")

    def _question(self, half: Record, checks: int) -> Command:
        (shown,) = self._parking.release(half)
        shown.properties[p.CHECK_TIMES] = str(checks)
        offset_id = offset_message_id(half.store_host, half.log_offset)
        message_id = half.properties.get(p.UNIQ_KEY, offset_id)
        return requests.CheckTransaction(
            half.queue_offset, half.log_offset, message_id, message_id, offset_id
        ).command(encode_record(shown))

    def _give_up(self, half: Record, transaction: OpenTransaction, reason: str) -> None:
        self._topics.ensure(UNDECIDED_TOPIC, queues=1)
        half.properties[p.CHECK_TIMES] = str(transaction.checks)
        kept = replace(half, topic=UNDECIDED_TOPIC)
        self._ledger.close(half.queue_offset, [kept])
        _log.warn(
            "A transaction for topic {topic} is undecided, and {reason}; it is now {id} in {kept}",
            topic=half.properties[p.REAL_TOPIC],
            reason=reason,
            id=offset_message_id(kept.store_host, kept.log_offset),
            kept=UNDECIDED_TOPIC,
        )

    async def _resume(self, request: requests.ResumeCheck, _: Call) -> Command:
        kept = await self._record_in(UNDECIDED_TOPIC, log_offset_of_id(request.msg_id))
        if kept is None:
            raise BadRequest(f"{quoted(request.msg_id)} is no offset id in {UNDECIDED_TOPIC}")
        await self._store.synced()
        key = kept.properties.get(p.UNIQ_KEY, "")
        halves = await self._store.lookup.by_key(HALF_TOPIC, key, range(2**63), 1, 0)
        if any(decode_record(data).log_offset > kept.log_offset for data in halves):
            return response(remark="its checks had been resumed already, so nothing was changed")
        if self._parking.is_orphan(kept):
            raise BadRequest("the transaction's topic has been deleted")
        kept.properties[p.CHECK_TIMES] = "0"
        kept.properties.pop(p.TRAN_PREPARED_QUEUE_OFFSET, None)
        self._store.append([replace(kept, topic=HALVES[0], queue_id=HALVES[1])])
        await self._store.safe()
        return response()
