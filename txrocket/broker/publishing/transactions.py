"""Producers' decisions on their transactions, and operators' business with the undecided."""

from itertools import islice
from typing import Final, NamedTuple

from msgspec.structs import replace

from txrocket.access.accounts import PUB
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.scheduling.open_transactions import OpenTransactions
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.snapshots import HALVES
from txrocket.broker.term_log import TermLog
from txrocket.store.batch import RecordBatch
from txrocket.store.writer import Commit
from txrocket.wire import properties as p
from txrocket.wire.codes import MessageFlag
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import HALF_TOPIC, UNDECIDED_TOPIC
from txrocket.wire.outcomes import Outcome
from txrocket.wire.records import Record, decode_record, goes_by

_COUNT_A_PAGE: Final = 1000
_BYTES_A_PAGE: Final = 4 * 1024 * 1024


class HalfMessage(NamedTuple):
    """A transaction as its producer names it."""

    producer_group: str
    log_offset: int
    queue_offset: int
    message_id: str | None = None


class Ending(NamedTuple):
    remark: str | None  # for the client
    earlier: Outcome | None = None  # if it had ended already, and the log says how


class HalfNotFound(BadRequest):
    pass


class Transactions:
    """The first decision on a transaction stands, and a commit delivers its message once.

    `resume_checks` returns a remark for the client, if there is one.
    """

    def __init__(self, log: TermLog, parking: Parking, ledger: OpenTransactions) -> None:
        self._lookup = log.lookup
        self._writer = log.writer
        self._aging = log.aging
        self._parking = parking
        self._ledger = ledger

    async def end(self, session: ClientSession, named: HalfMessage, commits: bool) -> Ending:
        await self._ledger.loaded()
        async with session.channel.allowance.reading(await self._lookup.size_at(named.log_offset)):
            commit = self._close(await self._find(session, named), commits)
        if commit:
            return Ending(await wait_for(commit, "the transaction has ended"))
        remark = await wait_for(self._writer.latest_commit(), "it had ended already")
        return Ending(
            remark or "the transaction had ended already, so nothing was changed",
            await self._ledger.outcome_of(named.queue_offset),
        )

    def _close(self, half: Record, commits: bool) -> Commit | None:
        if not self._ledger.is_open(half.queue_offset):
            return None
        if commits:
            return self._ledger.close(half.queue_offset, self._committed(half), Outcome.COMMITTED)
        return self._ledger.close(half.queue_offset, [], Outcome.ROLLED_BACK)

    async def _find(self, session: ClientSession, named: HalfMessage) -> Record:
        half = await self._lookup.message_at(named.log_offset)
        self._writer.check_open()  # before its topic is created again
        if half is None or (half.topic, half.queue_offset) != (HALF_TOPIC, named.queue_offset):
            raise HalfNotFound("no half message has that commitLogOffset and tranStateTableOffset")
        session.require_message(half, PUB)
        if half.properties.get(p.PGROUP) != named.producer_group:
            raise BadRequest(f"the transaction is not of group {quoted(named.producer_group)}")
        if named.message_id and not goes_by(half, named.message_id):
            raise HalfNotFound(
                f"the half message {quoted(named.message_id)} is lost, and another has its "
                "offsets; send it again"
            )
        return half

    def _committed(self, half: Record) -> list[Record]:
        sys_flag = half.sys_flag & ~MessageFlag.TRANSACTION | MessageFlag.COMMITTED
        return [
            replace(copy, sys_flag=sys_flag, prepared_log_offset=half.log_offset)
            for copy in self._parking.commit(half, self._aging.extra_ms(half.log_offset))
        ]

    async def oldest_open(self, session: ClientSession, max_count: int) -> tuple[bytes, int]:
        """Their half messages as they are stored, and how many are open in all."""
        session.require_admin()
        await self._ledger.caught_up()
        page = bytearray()
        async with session.channel.allowance.reading(_BYTES_A_PAGE):
            for transaction in list(
                islice(self._ledger.open.values(), min(max_count, _COUNT_A_PAGE))
            ):
                page += await self._lookup.at_log_offset(transaction.log_offset) or b""
                if len(page) > _BYTES_A_PAGE:
                    break
        return bytes(page), len(self._ledger.open)

    async def resume_checks(self, session: ClientSession, offset_id: str) -> str | None:
        """Open again a transaction that was given up."""
        session.require_admin()
        kept = await self._lookup.message_with_id(offset_id)
        if kept is None or kept.topic != UNDECIDED_TOPIC:
            raise BadRequest(f"{quoted(offset_id)} is no offset id in {UNDECIDED_TOPIC}")
        await self._writer.synced()  # so that the search sees an earlier resumption
        key = kept.properties.get(p.UNIQ_KEY, "")
        halves = await self._lookup.by_key(HALF_TOPIC, key, range(2**63), 1, 0)
        if any(decode_record(data).log_offset > kept.log_offset for data in halves):
            return "its checks had been resumed already, so nothing was changed"
        if self._parking.is_orphan(kept):
            raise BadRequest("the transaction's topic has been deleted")
        kept.properties[p.CHECK_TIMES] = "0"
        kept.properties.pop(p.TRAN_PREPARED_QUEUE_OFFSET, None)
        half = replace(kept, topic=HALVES[0], queue_id=HALVES[1])
        return await wait_for(self._writer.append(RecordBatch([half])), "its checks are resumed")
