"""What a consumer does with a message's handle: finish it, or change when it returns."""

from typing import TYPE_CHECKING, NamedTuple

from txrocket._errors import Refusal
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.popping.bookkeeper import Bookkeeper
from txrocket.broker.popping.entries import Entry
from txrocket.broker.popping.gate import Gate, check_invisible_time
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.returns import Returns
from txrocket.runtime.timing import now_ms
from txrocket.store.derived.queues import QueueKey
from txrocket.wire.codes import PopCode, ResponseCode
from txrocket.wire.pop import MAX_BATCH_ACKS, AckedRun

if TYPE_CHECKING:
    from txrocket.broker.core import Core


class Handle(NamedTuple):
    group: str
    key: QueueKey
    offset: int
    stamp: int


class Acks:
    """A handle works while its message is hidden under its stamp, and is refused ever after."""

    def __init__(
        self, core: "Core", gate: Gate, ledgers: Ledgers, bookkeeper: Bookkeeper, returns: Returns
    ) -> None:
        self._clock = core.machine.clock
        self._topics = core.topics
        self._gate = gate
        self._ledgers = ledgers
        self._bookkeeper = bookkeeper
        self._returns = returns

    async def ack(self, session: ClientSession, handle: Handle) -> None:
        group, key, offset, stamp = handle
        session.require_reader(group, key[0])
        await self._enter()
        if self._finish(group, key, stamp, [offset]):
            raise self._refusal(handle)

    def ack_at_once(
        self, session: ClientSession, group: str, key: QueueKey, stamp: int, offsets: list[int]
    ) -> list[int]:
        """Of rising offsets, return those that are left for `ack`, to wait or to be refused."""
        session.require_reader(group, key[0])
        if not self._gate.is_open or self._bookkeeper.is_behind:
            return offsets
        return self._finish(group, key, stamp, offsets)

    async def ack_runs(self, session: ClientSession, runs: list[AckedRun]) -> list[list[int]]:
        """Finish those whose handles work, and return the other offsets of each run."""
        if not 0 < (count := sum([run.count for run in runs])) <= MAX_BATCH_ACKS:
            remark = f"a batch ack has 1 to {MAX_BATCH_ACKS} messages, not {count}"
            raise Refusal(PopCode.INVALID_PARAMETER, remark)
        for run in runs:
            session.require_reader(run.group, run.topic)
        await self._enter()
        return [
            self._finish(run.group, (run.topic, run.queue_id), run.pop_time, run.offsets())
            for run in runs
        ]

    def _finish(self, group: str, key: QueueKey, stamp: int, offsets: list[int]) -> list[int]:
        if (ledger := self._ledgers.of(group, key[0]).get(key[1])) is None:
            return offsets
        refused = ledger.acknowledge(offsets, stamp, now_ms(self._clock))
        if len(refused) < len(offsets):
            self._ledgers.note_change(ledger, len(refused) - len(offsets))
            if not ledger.hidden.count:
                self._ledgers.waits.nudge(group, key, only_orderly=True)
        return refused

    async def hide_for(
        self, session: ClientSession, handle: Handle, ms: int, was_tried: bool = True
    ) -> int:
        """Have it return `ms` from now, and give the stamp of the handle that replaces this one.

        Unless it `was_tried`, its return does not count as an attempt.
        """
        check_invisible_time(ms, least_ms=0)
        session.require_reader(handle.group, handle.key[0])
        await self._enter()
        now = now_ms(self._clock)
        ledger, (offset, _, stamp, returns) = self._hidden(handle, now)
        entry = offset, now + ms, max(now, stamp + 1), max(returns - (not was_tried), -1)
        ledger.hide(*entry)
        if ms:
            self._returns.watch(ledger, now + ms)
        else:
            self._returns.take_back(ledger, [entry])
        self._ledgers.note_change(ledger)
        return entry[2]

    def keep_hidden(self, handle: Handle, ms: int, was_tried: bool = True) -> bool:
        """As `hide_for`, but the handle stays good. Returns False if it was void already.

        It is for the broker's own renewals, so it checks no right and never waits.
        """
        self._gate.check()
        now = now_ms(self._clock)
        if (found := self._find_hidden(handle, now)) is None:
            return False
        ledger, (offset, _, stamp, returns) = found
        ledger.hide(offset, now + ms, stamp, max(returns - (not was_tried), -1))
        self._returns.watch(ledger, now + ms)
        self._ledgers.note_change(ledger)
        return True

    async def give_up(
        self, session: ClientSession, handle: Handle, reason: str | None = None
    ) -> None:
        """Return once it is stored as a dead letter, whatever attempts it had left."""
        session.require_reader(handle.group, handle.key[0])
        await self._enter()
        await self._returns.bury_now(*self._hidden(handle, now_ms(self._clock)), reason)

    async def _enter(self) -> None:
        if not self._gate.is_open:
            await self._gate.opened()
        if self._bookkeeper.is_behind:
            await wait_for(self._bookkeeper.commit_changes(), "earlier acks are stored")
            self._gate.check()

    def _find_hidden(self, handle: Handle, now: int) -> tuple[Ledger, Entry] | None:
        ledger = self._ledgers.of(handle.group, handle.key[0]).get(handle.key[1])
        entry = ledger.hidden.get(handle.offset) if ledger else None
        if ledger and entry and entry[2] == handle.stamp and entry[1] > now:
            return ledger, entry
        return None

    def _hidden(self, handle: Handle, now: int) -> tuple[Ledger, Entry]:
        if found := self._find_hidden(handle, now):
            return found
        raise self._refusal(handle)

    def _refusal(self, handle: Handle) -> Refusal:
        name, queue_id = handle.key
        ledger = self._ledgers.of(handle.group, name).get(queue_id)
        entry = ledger.as_noted(handle.offset) if ledger else None
        count = self._topics.require(name).read_queue_nums
        if ledger is None and not 0 <= queue_id < count:
            remark = f"topic {name} has {count} read queues here, so no queue {queue_id}"
            return Refusal(ResponseCode.MESSAGE_ILLEGAL, remark)
        if entry is None:
            why = "the message is not in flight; it is finished, or the group has been moved"
        elif entry[2] == handle.stamp:
            why = "its invisible time is over, so the message returns"
        else:
            why = "a later pop or change of invisible time has replaced it"
        return Refusal(
            PopCode.NO_MESSAGE,
            f"the handle for offset {handle.offset} of {name} queue {queue_id} is void: {why}",
        )
