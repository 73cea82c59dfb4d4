"""The journals' files. Each is only a shortcut: without it, more of the log is read."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, Generic, TypeVar

import msgspec

from txrocket.broker.config import BrokerConfig
from txrocket.broker.tables.offsets import Offsets
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.store.derived.queues import QueueKey
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, names
from txrocket.wire.bodies import DelayOffsets
from txrocket.wire.errors import Malformed

_S = TypeVar("_S")

DELAY_NOTES: Final = names.PROGRESS_TOPIC, 0
TIMER_MESSAGES: Final = names.TIMER_TOPIC, 0
TIMER_NOTES: Final = names.TIMER_TOPIC, 1
HALVES: Final = names.HALF_TOPIC, 0
DECISIONS: Final = names.DECISION_TOPIC, 0
# As on Apache, its offsets in those two queues say where to begin reading them.
TRANSACTIONS_GROUP: Final = "CID_RMQ_SYS_TRANS"


class TimersSnapshot(msgspec.Struct, rename="camel"):
    messages_end: int = 0
    notes_end: int = 0
    pending: dict[int, str] = {}  # each block's bits, in hexadecimal


class OpenTransaction(msgspec.Struct, array_like=True, gc=False, frozen=True):
    log_offset: int
    stored_ms: int
    immunity_s: int | None
    checks: int
    # No decision below this offset is about this half or a later one.
    decisions_from: int


class TransactionsSnapshot(msgspec.Struct, rename="camel"):
    halves_end: int = 0
    decisions_end: int = 0
    decided: list[int] = []
    open: dict[int, OpenTransaction] = {}


class Snapshot(Generic[_S]):
    """One journal's state as it was last saved. It counts only records that are synced."""

    def __init__(
        self,
        machine: Machine,
        config: BrokerConfig,
        name: str,
        empty: _S,
        encode: Callable[[_S], bytes] = fastjson.encode,
    ) -> None:
        self._empty = empty
        self.file = StateFile(machine, config.state_folder / name, lambda: encode(self.value))
        self.value: _S = self.file.load(type(empty)) or empty

    def replace(self, value: _S) -> None:
        if value != self.value:
            self.value = value
            self.file.note_change()

    def forget(self) -> None:
        self.replace(self._empty)


class Snapshots:
    """They outlast the terms, each of which builds its journals from them and from the log."""

    def __init__(
        self, machine: Machine, config: BrokerConfig, lookup: Lookup, offsets: Offsets
    ) -> None:
        self._lookup = lookup
        self._offsets = offsets
        self.delays = Snapshot(
            machine, config, "delayOffset.json", DelayOffsets({}), fastjson.encode_bare
        )
        self.timers = Snapshot(machine, config, "txrocketTimers.json", TimersSnapshot())
        self.transactions = Snapshot(
            machine, config, "txrocketTransactions.json", TransactionsSnapshot()
        )
        self.files = self.delays.file, self.timers.file, self.transactions.file

    def fit_to_log(self) -> None:
        """Give up what counts more records than there are, as others will take their offsets."""

        def end_of(key: QueueKey) -> int:
            return self._lookup.written_end_of(*key)

        timers, transactions = self.timers.value, self.transactions.value
        if timers.messages_end > end_of(TIMER_MESSAGES) or timers.notes_end > end_of(TIMER_NOTES):
            self.timers.forget()
        if transactions.halves_end > end_of(HALVES) or transactions.decisions_end > end_of(
            DECISIONS
        ):
            self.transactions.forget()
        self.delays.replace(
            DelayOffsets(
                {
                    level: min(offset, end_of((names.SCHEDULE_TOPIC, level - 1)))
                    for level, offset in self.delays.value.offset_table.items()
                }
            )
        )

    async def follow_delay_notes(self) -> None:
        """For a replica, whose store Apache may be started on. That would read only the file."""
        lookup = self._lookup
        if (notes := lookup.queue(*DELAY_NOTES)) is None:
            return
        synced_end = lookup.written_end - lookup.unsynced_bytes
        last = await lookup.record(notes, await lookup.offset_for_log_offset(notes, synced_end) - 1)
        with suppress(Malformed):
            noted = fastjson.decode(last.body, DelayOffsets).offset_table if last else {}
            saved = self.delays.value.offset_table
            later = {level: at for level, at in noted.items() if at > saved.get(level, 0)}
            self.delays.replace(DelayOffsets(saved | later))

    async def forget_from(self, log_offset: int) -> None:
        """Before the log is cut there, give up what is in Apache's form and may count the notes
        beyond. Unlike ours, it does not say how many it counts, so `fit_to_log` could not tell.
        """
        if await self._has_records_from(DELAY_NOTES, log_offset):
            self.delays.forget()
            await self.delays.file.save()
        if await self._has_records_from(DECISIONS, log_offset):
            self._offsets.forget_group(TRANSACTIONS_GROUP)
            await self._offsets.file.save()

    async def _has_records_from(self, key: QueueKey, log_offset: int) -> bool:
        if (queue := self._lookup.queue(*key)) is None:
            return False
        return await self._lookup.offset_for_log_offset(queue, log_offset) < queue.end
