"""A producer's side of transactions: its decisions, and its answers to the broker's checks."""

from collections.abc import Awaitable, Callable
from types import TracebackType
from weakref import WeakValueDictionary

from twisted.internet.defer import CancelledError, Deferred

from txrocket._errors import RocketError, TransactionConflict
from txrocket._received import ReceivedMessage
from txrocket._values import Queue, SendResult, SendStatus
from txrocket.client._deferreds import deferred, log, outcome_of, quietly
from txrocket.client._session import TIMEOUT_S, Session
from txrocket.remoting.dispatch import Call
from txrocket.wire.codes import MessageFlag
from txrocket.wire.frames import Command, response
from txrocket.wire.outcomes import Outcome
from txrocket.wire.records import decode_record
from txrocket.wire.requests import CheckTransaction, EndTransaction

Verdict = bool | None
CheckBack = Callable[[ReceivedMessage], Verdict | Awaitable[Verdict]]


def verdict_on_exit(error: BaseException | None) -> Verdict:
    """Being cancelled or interrupted says nothing of whether the local work was committed."""
    if error is None:
        return True
    return None if isinstance(error, CancelledError) or not isinstance(error, Exception) else False


def end_request(
    group: str, queue_offset: int, log_offset: int, message_id: str, commit: bool
) -> EndTransaction:
    decision = MessageFlag.COMMITTED if commit else MessageFlag.ROLLED_BACK
    return EndTransaction(group, queue_offset, log_offset, decision, message_id)


# By message id. Weak, so that a block that was dropped before it was entered does not stay open.
OpenBlocks = WeakValueDictionary[str, "Transaction"]


class Transaction:
    """An async context manager, which gives the SendResult of the half message.

    It is among the open blocks from before its message is sent until its decision is answered.
    `send_half` is given a function, which it calls with the message's id before it sends.
    """

    def __init__(
        self,
        open_blocks: OpenBlocks,
        send_half: Callable[[Callable[[str], None]], Deferred[SendResult]],
        decide: Callable[[SendResult, bool], Awaitable[Outcome | None]],
    ) -> None:
        self._open_blocks = open_blocks
        self._send_half = send_half
        self._decide = decide
        self._message_id = ""

    def _open(self, message_id: str) -> None:
        self._message_id = message_id
        self._open_blocks[message_id] = self

    @deferred
    async def _begin(self) -> SendResult:
        try:
            self._half = half = await self._send_half(self._open)
        except BaseException:
            self._open_blocks.pop(self._message_id, None)
            raise
        if half.status is not SendStatus.OK:
            await self._end(False)
            raise RocketError(f"the half message is not safe ({half.status.name}); try again")
        return half

    @deferred
    async def _end(self, verdict: Verdict) -> None:
        try:
            earlier = None if verdict is None else await self._decide(self._half, verdict)
        except RocketError as error:
            # The local work is over either way, so raising would only invite doing it again.
            log.warning("The broker will have to check on %s: %s", self._message_id, error)
            return
        finally:
            self._open_blocks.pop(self._message_id, None)
        if earlier and earlier.contradicts(bool(verdict)):
            fate = "is not delivered" if verdict else "is delivered all the same"
            raise TransactionConflict(
                f"the transaction had been {earlier.value} before its block ended, "
                f"so message {self._message_id} {fate}",
                self._message_id,
                is_committed=not verdict,
            )

    async def __aenter__(self) -> SendResult:
        return await self._begin()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        await self._end(verdict_on_exit(error))


class CheckBacks:
    def __init__(
        self, session: Session, group: str, check: CheckBack | None, open_blocks: OpenBlocks
    ) -> None:
        self._open_blocks = open_blocks
        self._session = session
        self._group = session.on_wire(group)
        self._check = check
        self._under_way: set[tuple[int, str]] = set()
        session.handlers.add(CheckTransaction, self._asked)

    def _asked(self, request: CheckTransaction, call: Call) -> Command:
        record = decode_record(call.command.body)
        topic = self._session.off_wire(record.topic)
        half = self._session.received(record, Queue(topic, "", record.queue_id))
        # Apache's request names no message if that has no unique id.
        message_id = request.msg_id or half.message_id
        # Another broker may have another message at the same offset.
        key = request.commit_log_offset, message_id
        if key not in self._under_way:  # a slow check is not begun twice
            self._under_way.add(key)
            checking = quietly(
                self._answer(request, call, half, message_id), f"Checking transaction {message_id}"
            )
            checking.addCallback(lambda _: self._under_way.discard(key))
        return response()

    async def _answer(
        self, request: CheckTransaction, call: Call, half: ReceivedMessage, message_id: str
    ) -> None:
        # The program's check would see no trace yet of the work in a block that is still open.
        if half.message_id in self._open_blocks:
            verdict = None
        elif self._check:
            verdict = await outcome_of(self._check, half)
        else:
            return
        offsets = request.tran_state_table_offset, request.commit_log_offset
        end = end_request(self._group, *offsets, message_id, verdict is True)
        if not isinstance(verdict, bool):
            end.commit_or_rollback = 0  # unknown
        end.from_transaction_check = True
        await call.connection.notify(self._session.signed(end.command()), TIMEOUT_S)
