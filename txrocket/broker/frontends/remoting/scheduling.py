"""Requests about messages that wait: transactions, timers and delays."""

from typing import Final

from txrocket.broker.clients.session import ClientSession
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.broker.publishing.transactions import HalfMessage, HalfNotFound
from txrocket.broker.scheduling.snapshots import Snapshots
from txrocket.broker.term import CurrentTerm
from txrocket.wire import fastjson, requests
from txrocket.wire.codes import MessageFlag
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response
from txrocket.wire.outcomes import Outcome
from txrocket.wire.recall import message_id_in_handle

_UNKNOWN: Final = 0


class SchedulingRequests:
    def __init__(self, snapshots: Snapshots, term: CurrentTerm) -> None:
        self._snapshots = snapshots
        self._term = term

    def serve(self, routes: Routes) -> None:
        routes.add(requests.EndTransaction, self._end_transaction)
        routes.add(requests.ResumeCheck, self._resume_checks)
        routes.add(requests.ListTransactions, self._list_transactions)
        routes.add(requests.ListTimers, self._list_timers)
        routes.add(requests.CancelTimer, lambda r, s, _: self._cancel(s, r.topic, r.msg_id))
        routes.add(
            requests.RecallMessage,
            lambda r, s, _: self._cancel(s, r.topic, message_id_in_handle(r.recall_handle)),
        )
        routes.add_for_admins(requests.GetDelayOffsets, self._delay_offsets)

    async def _end_transaction(
        self, request: requests.EndTransaction, session: ClientSession, _: Command
    ) -> Command:
        decision = request.commit_or_rollback
        if decision == _UNKNOWN:
            return response(remark="the transaction stays open")
        if decision not in (MessageFlag.COMMITTED, MessageFlag.ROLLED_BACK):
            raise BadRequest(f"commitOrRollback is {decision}, not 0, 8 or 12")
        half = HalfMessage(
            request.producer_group,
            request.commit_log_offset,
            request.tran_state_table_offset,
            request.msg_id,
        )
        transactions, commits = (
            self._term().writes().transactions,
            decision == MessageFlag.COMMITTED,
        )
        try:
            remark, earlier = await transactions.end(session, half, commits)
        except HalfNotFound as error:
            if not request.with_outcome:
                raise
            remark, earlier = error.remark, Outcome.LOST
        # A conflict is no failure code, as clients that do not read the field expect none.
        return response(remark=remark, outcome=earlier and earlier.value)

    async def _resume_checks(
        self, request: requests.ResumeCheck, session: ClientSession, _: Command
    ) -> Command:
        transactions = self._term().writes().transactions
        return response(remark=await transactions.resume_checks(session, request.msg_id))

    async def _list_transactions(
        self, request: requests.ListTransactions, session: ClientSession, _: Command
    ) -> Command:
        page, count = await self._term().writes().transactions.oldest_open(session, request.max_num)
        return response(page, openCount=count)

    async def _list_timers(
        self, request: requests.ListTimers, session: ClientSession, _: Command
    ) -> Command:
        timers = self._term().writes().timer_admin
        topic, count, next_due_ms = request.topic, request.max_num, None
        if request.due_from_ms is None:
            page = await timers.page(session, topic, request.offset, count)
        else:
            start = request.due_from_ms, request.offset
            page, next_due_ms = await timers.page_by_due_time(
                session, topic, request.key, start, count
            )
        return response(
            b"".join(page.records),
            nextOffset=page.next_offset,
            nextDueMs=next_due_ms,
            pendingCount=page.pending_count,
            byDueTime=request.due_from_ms is not None or None,
        )

    async def _cancel(self, session: ClientSession, topic: str, message_id: str) -> Command:
        await self._term().writes().timer_admin.cancel(session, topic, message_id)
        return response(msgId=message_id)

    def _delay_offsets(self, *_: object) -> Command:
        term = self._term()
        saved = self._snapshots.delays.value
        return response(
            fastjson.encode_bare(term.writes().delays.progress() if term.takes_writes else saved)
        )
