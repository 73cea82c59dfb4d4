"""Which half messages await a decision.

As on Apache, that is each half at or after a stored offset that no decision record names. A half
is never stored twice here, so every decision about a transaction names the same one. A snapshot
in `config/` saves reading both queues from that offset, and keeps the counts of checks.
"""

import re
from typing import Final

import msgspec

from txrocket.broker.config import BrokerConfig
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.pump import AT_ONCE, Pump
from txrocket.broker.tables.offsets import Offsets
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.store.derived.queues import ConsumeQueue
from txrocket.store.store import Store
from txrocket.wire import fastjson
from txrocket.wire import properties as p
from txrocket.wire.names import DECISION_TOPIC, HALF_TOPIC
from txrocket.wire.records import Record

HALVES: Final = HALF_TOPIC, 0
DECISIONS: Final = DECISION_TOPIC, 0
PROGRESS_GROUP: Final = "CID_RMQ_SYS_TRANS"

_BATCH_COUNT: Final = 256
# Most transactions are decided by then, and so never have to be read back.
_READ_AFTER_S: Final = 1


class OpenTransaction(msgspec.Struct, array_like=True, gc=False):
    log_offset: int
    stored_ms: int
    immunity_s: int | None
    checks: int
    # No decision below this offset is about this half or a later one.
    decisions_from: int


class _Snapshot(msgspec.Struct, rename="camel"):
    halves_end: int = 0
    decisions_end: int = 0
    decided: list[int] = []
    open: dict[int, OpenTransaction] = {}


class OpenTransactions:
    def __init__(
        self,
        machine: Machine,
        config: BrokerConfig,
        store: Store,
        offsets: Offsets,
        parking: Parking,
    ) -> None:
        self._store = store
        self._lookup = lookup = store.lookup
        self._offsets = offsets
        self._parking = parking
        path = config.state_folder / "txrocketTransactions.json"
        self._file = StateFile(machine, path, lambda: self._safe)
        halves_end, decisions_end = lookup.offsets(*HALVES).stop, lookup.offsets(*DECISIONS).stop
        halves_from = min(offsets.of(PROGRESS_GROUP, HALF_TOPIC).get(0, 0), halves_end)
        decisions_from = min(offsets.of(PROGRESS_GROUP, DECISION_TOPIC).get(0, 0), decisions_end)
        saved = self._file.load(_Snapshot)
        if saved is None or saved.halves_end > halves_end or saved.decisions_end > decisions_end:
            saved = _Snapshot(halves_from, decisions_from)
        self._safe = fastjson.encode(saved)

        # Halves below `_halves_read` are open if they are in `open`, the rest unless `_decided`.
        self.open = {offset: t for offset, t in saved.open.items() if offset >= halves_from}
        self._halves_read = max(saved.halves_end, halves_from)
        self._decided = {offset for offset in saved.decided if offset >= self._halves_read}
        self._decisions_from = decisions_from
        self._old_decisions = range(saved.decisions_end, decisions_end)
        self._old_halves_end = halves_end
        self._decided_before: set[int] = set()
        self._pump = Pump(machine.clock, store, self._step)
        store.on_growth(self._queue_grew, HALF_TOPIC)
        store.retention.guards.append(self._may_expire)

    def start(self) -> None:
        self._pump.wake()

    def _queue_grew(self, _: ConsumeQueue) -> None:
        self._pump.wake(_READ_AFTER_S)

    async def loaded(self) -> None:
        """Return once `is_open` can be trusted."""
        await self._read_up_to(self._old_halves_end)

    async def caught_up(self) -> None:
        """Return once `open` has every open transaction stored so far."""
        await self._read_up_to(self._lookup.offsets(*HALVES).stop)

    async def _read_up_to(self, end: int) -> None:
        await self._pump.until(lambda: not self._old_decisions and self._halves_read >= end)

    def is_open(self, offset: int) -> bool:
        return offset in self.open or (offset >= self._halves_read and offset not in self._decided)

    def close(self, offset: int, copies: list[Record]) -> None:
        """Store what a decision brings about, and the decision with it."""
        decision = self._parking.note(*DECISIONS, b"%d" % offset, TAGS="d")
        self._store.append([*copies, decision])
        self._note_decided(offset)

    def _note_decided(self, offset: int) -> None:
        self.open.pop(offset, None)
        if offset >= self._halves_read:
            self._decided.add(offset)

    async def _step(self) -> int | None:
        if self._old_decisions:
            await self._read_old_decisions()
            return AT_ONCE
        halves = self._lookup.queue(*HALVES)
        if halves:
            await self._read_halves(halves)
        if self._halves_read >= self._old_halves_end:
            self._decided_before.clear()
        return AT_ONCE if halves and self._halves_read < halves.visible_end else None

    async def _read_old_decisions(self) -> None:
        unread = self._old_decisions
        decisions, self._old_decisions = await self._lookup.take(DECISIONS, unread, _BATCH_COUNT)
        for offset in [int(decision.body) for decision in decisions if decision.body.isdigit()]:
            self._note_decided(offset)
            self._decided_before.add(offset)

    async def _read_halves(self, halves: ConsumeQueue) -> None:
        decisions = self._lookup.queue(*DECISIONS)
        decisions_end, halves_end = decisions.end if decisions else 0, halves.end
        first = max(self._halves_read, halves.start)
        end = min(halves.visible_end, first + _BATCH_COUNT)
        for offset in range(first, end):
            half = None if offset in self._decided else await self._lookup.record(halves, offset)
            # Apache stores a half again while it is immune, and decides it by its first offset.
            if half and not (
                offset in self._decided
                or _number(half, p.TRAN_PREPARED_QUEUE_OFFSET) in self._decided_before
            ):
                self.open[offset] = OpenTransaction(
                    half.log_offset,
                    half.store_timestamp_ms,
                    _number(half, p.CHECK_IMMUNITY),
                    _number(half, p.CHECK_TIMES) or 0,
                    self._decisions_from,
                )
            self._decided.discard(offset)
            self._halves_read = offset + 1
        self._halves_read = max(self._halves_read, end)
        if self._halves_read >= halves_end:
            self._decisions_from = decisions_end

    async def _may_expire(self, log_offset: int) -> bool:
        await self.caught_up()
        oldest = next(iter(self.open.values()), None)
        return oldest is None or oldest.log_offset >= log_offset

    async def save(self) -> None:
        decisions = self._lookup.queue(*DECISIONS)
        if self._old_decisions or self._halves_read < max(self._old_halves_end, 1):
            return
        snapshot = fastjson.encode(
            _Snapshot(
                self._halves_read, decisions.end if decisions else 0, [*self._decided], self.open
            )
        )
        halves_from = next(iter(self.open), self._halves_read)
        decisions_from = (
            self.open[halves_from].decisions_from if self.open else self._decisions_from
        )
        if snapshot != self._safe:
            await self._store.synced()
            self._safe = snapshot
            self._file.note_change()
        self._offsets.commit(PROGRESS_GROUP, *HALVES, halves_from)
        self._offsets.commit(PROGRESS_GROUP, *DECISIONS, decisions_from)
        await self._file.save()

    async def stop(self) -> None:
        await self._pump.stop()


def _number(half: Record, name: str) -> int | None:
    text = half.properties.get(name, "").strip()
    return int(text) if re.fullmatch(r"\+?[0-9]{1,18}", text) else None
