"""Messages that were not acknowledged in time: back to the group, or to its dead letters."""

from collections import OrderedDict
from functools import partial
from itertools import islice, takewhile
from typing import Final

from twisted.logger import Logger

from txrocket._errors import Refusal
from txrocket.broker.commits import wait_for
from txrocket.broker.consuming.retries import Retries
from txrocket.broker.metrics.rates import Rates, Tally
from txrocket.broker.popping.bookkeeper import Bookkeeper
from txrocket.broker.popping.entries import NEVER, Entries, Entry
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.scheduling.pump import AT_ONCE
from txrocket.broker.tables.groups import Groups
from txrocket.broker.term_log import TermLog
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.slices import Pacer
from txrocket.runtime.timing import Alarm, now_ms
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.errors import IllegalMessage
from txrocket.wire.records import Record

_log = Logger()

CHUNKS_A_STEP: Final = 8
DEAD_LETTERS_A_STEP: Final = 256
DEAD_LETTER_BYTES_A_STEP: Final = 1024 * 1024
# A look at a ledger goes over all its chunks, so one is not taken for every millisecond.
_LEAST_GAP_MS: Final = 5
_LEDGERS_A_TURN: Final = 1000


class Returns:
    """A message returns where it lies; only a dead letter is a copy. None is dropped: one that
    cannot be stored as a dead letter goes on returning.
    """

    def __init__(
        self,
        log: TermLog,
        ledgers: Ledgers,
        bookkeeper: Bookkeeper,
        groups: Groups,
        retries: Retries,
        sent_back: Rates,
    ) -> None:
        self._log = log
        self._ledgers = ledgers
        self._bookkeeper = bookkeeper
        self._groups = groups
        self._retries = retries
        self._sent_back = sent_back
        self._overdue: OrderedDict[Ledger, None] = OrderedDict()
        self._with_spent: OrderedDict[Ledger, None] = OrderedDict()
        self._reasons: dict[tuple[Ledger, int], str | None] = {}  # while `bury_now` waits
        self._has_seen_loaded = False
        self._taker = bookkeeper.journal.pump(self._take_some_back)
        self._burier = bookkeeper.journal.pump(self._bury_some)
        self.warnings = RepeatedWarnings(log.clock, _log)

    def watch(self, ledger: Ledger, due_ms: int) -> None:
        """One of its messages is due back then."""
        if due_ms < ledger.alarm_ms:
            ledger.alarm_ms = due_ms
            ledger.alarm = ledger.alarm or Alarm(self._log.clock, partial(self._ring, ledger))
            ledger.alarm.set((due_ms + 0.1) / 1000 - self._log.clock.seconds())

    def _ring(self, ledger: Ledger) -> None:
        self._overdue[ledger] = None
        self._taker.wake()

    async def _take_some_back(self) -> int | None:
        if not self._has_seen_loaded:
            self._has_seen_loaded = True
            self._overdue.update((ledger, None) for ledger in self._ledgers if ledger.in_flight)
        if self._overdue and (ledger := self._overdue.popitem(last=False)[0]).is_open:
            now = now_ms(self._log.clock)
            due, next_ms = ledger.hidden.due(now, CHUNKS_A_STEP)
            self.take_back(ledger, due)
            ledger.alarm_ms = NEVER
            if next_ms <= now:
                self._overdue[ledger] = None
            else:
                self.watch(ledger, max(next_ms, now + _LEAST_GAP_MS))
        return AT_ONCE if self._overdue else None

    def take_back(self, ledger: Ledger, entries: list[Entry], limit: int | None = None) -> None:
        if not entries:
            return
        if limit is None:
            limit = ledger.max_retries
        if limit is None:
            limit = self._group(ledger).retry_max_times
        for entry in entries:
            ledger.take_back(entry, limit)
        self._sent_back.current[ledger.key[0], ledger.group].add(Tally(len(entries), 0, 1))
        self._ledgers.waits.nudge(ledger.group, ledger.key)
        self._bury_soon(ledger)

    async def bury_now(self, ledger: Ledger, entry: Entry, reason: str | None = None) -> None:
        """Raises a `Refusal` if it cannot be stored as a dead letter, and it then returns."""
        self._reasons[ledger, entry[0]] = reason
        try:
            self.take_back(ledger, [entry], limit=-1)
            await self._burier.until(lambda: not ledger.spent.get(entry[0]))
        finally:
            self._reasons.pop((ledger, entry[0]), None)
        if ledger.as_noted(entry[0]):
            raise IllegalMessage("it cannot be stored as a dead letter; the broker's log says why")
        await wait_for(self._log.writer.latest_commit(), "the dead letter is stored")

    def _group(self, ledger: Ledger) -> GroupConfig:
        return self._groups.by_name.get(ledger.group) or GroupConfig(ledger.group)

    def _bury_soon(self, ledger: Ledger) -> None:
        if ledger.spent.count:
            self._with_spent[ledger] = None
            self._burier.wake()

    async def _bury_some(self) -> int | None:
        if not self._with_spent:
            return None
        self._with_spent.move_to_end(ledger := next(iter(self._with_spent)))
        records = await self._read_spent(ledger)
        if ledger.is_open:
            self._bury(ledger, records)
        if ledger.unsynced_from != NEVER:
            await self._log.writer.synced()
            ledger.unsynced_from = NEVER
            if ledger.is_open:
                self._ledgers.note_change(ledger)
        if not ledger.spent.count:
            del self._with_spent[ledger]
        return AT_ONCE if self._with_spent else None

    async def _read_spent(self, ledger: Ledger) -> dict[Entry, Record | None]:
        lookup, records = self._log.lookup, dict[Entry, Record | None]()
        bytes_left = DEAD_LETTER_BYTES_A_STEP
        for entry in list(islice(ledger.spent.beginning_at(0), DEAD_LETTERS_A_STEP)):
            queue = lookup.queue(*ledger.key)
            record = records[entry] = await lookup.record(queue, entry[0]) if queue else None
            if record and (bytes_left := bytes_left - len(record.body)) <= 0:
                break
        return records

    def _bury(self, ledger: Ledger, records: dict[Entry, Record | None]) -> None:
        self._log.writer.check_open()  # before a topic is created for them
        letters: dict[int, Record] = {}
        for (offset, _, _, returns), record in records.items():
            try:
                if record:
                    letters[offset] = self._retries.dead_letter(
                        record, self._group(ledger), returns, self._reasons.get((ledger, offset))
                    )
                else:
                    self.give_up_unreadable(ledger, offset)
            except Refusal as refusal:
                self._keep_returning(ledger, [offset], refusal)
        if not letters:
            return
        try:
            self._bookkeeper.write_finished(ledger, list(letters), list(letters.values()))
        except IllegalMessage as refusal:
            self._keep_returning(ledger, list(letters), refusal)
            return
        ledger.unsynced_from = min(ledger.unsynced_from, *letters)
        self._ledgers.note_change(ledger, -sum(map(ledger.finish, letters)))

    def _keep_returning(self, ledger: Ledger, offsets: list[int], refusal: Refusal) -> None:
        self.warnings.warn(
            "A message of {topic} goes on returning to group {group}, as it cannot be stored as a "
            "dead letter: {why}",
            topic=ledger.key[0],
            group=ledger.group,
            why=refusal.remark,
        )
        for offset in offsets:
            ledger.move(offset, ledger.spent, ledger.returned)
        self._ledgers.waits.nudge(ledger.group, ledger.key)

    def give_up_unreadable(self, ledger: Ledger, offset: int) -> None:
        self.warnings.warn(
            "Offset {offset} of {key[0]} queue {key[1]} was in flight for group {group}, and is "
            "damaged or gone",
            offset=offset,
            key=ledger.key,
            group=ledger.group,
        )
        self._ledgers.note_change(ledger, -ledger.finish(offset))

    async def let_go(self, log_offset: int, for_room: bool) -> bool:
        """Whether nothing below there is in flight. When the disk needs the room, those that
        have returned and found no taker are first stored as dead letters.
        """
        lookup, pacer = self._log.lookup, Pacer(self._log.clock, _LEDGERS_A_TURN)
        for ledger in self._ledgers:
            if ledger.in_flight and (queue := lookup.queue(*ledger.key)):
                kept = await lookup.offset_for_log_offset(queue, log_offset)
                if for_room and ledger.hidden.first >= kept:
                    await self._bury_below(ledger, kept, pacer)
                if ledger.in_flight and ledger.floor < kept:
                    return False
                await pacer.spend(50)
            await pacer.spend()
        return True

    async def _bury_below(self, ledger: Ledger, stop: int, pacer: Pacer) -> None:
        while offsets := _lowest_below(ledger.returned, stop):
            for offset in offsets:
                ledger.move(offset, ledger.returned, ledger.spent)
            await pacer.spend(len(offsets))
        self._bury_soon(ledger)
        await self._burier.run_dry()

    async def bring_forward(self, ms: int) -> None:
        """Have everything hidden come back that much sooner, and see that through. For tests."""
        await self._bookkeeper.journal.loaded()
        for ledger in self._ledgers:
            for offset, due_ms, stamp, returns in list(ledger.hidden.beginning_at(0)):
                ledger.hide(offset, max(due_ms - ms, 0), stamp, returns)
            if ledger.hidden.count:
                self._ledgers.note_change(ledger)
                self._ring(ledger)
        await self._taker.run_dry()
        await self._burier.run_dry()

    def stop(self) -> None:
        for ledger in self._ledgers:
            ledger.alarm_ms = 0  # so that it is not set again
            if ledger.alarm:
                ledger.alarm.clear()
        self.warnings.flush()


def _lowest_below(entries: Entries, stop: int) -> list[int]:
    return list(takewhile(stop.__gt__, entries.lowest(DEAD_LETTERS_A_STEP)))
