"""Answering for popped messages: acknowledging them, and changing when they return."""

from collections.abc import Iterator
from typing import Final

import attrs
from twisted.internet.defer import Deferred, DeferredLock, fail

from txrocket._errors import HandleExpired, InvalidArgument, Refusal, RocketError
from txrocket._received import ReceivedMessage
from txrocket.client._deferreds import all_of, quietly
from txrocket.client._following import call_master, following
from txrocket.client._routes import Routes
from txrocket.client._session import TIMEOUT_S, Session
from txrocket.client.consuming.counts import Counts
from txrocket.client.consuming.send_back import SendBacks
from txrocket.remoting.pool import successful
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters
from txrocket.wire import fastjson, pop_requests, requests
from txrocket.wire.codes import PopCode, ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.pop import AckedRun, BatchAckBody, ExtraInfo, RefusedAcks, as_bits

MAX_INVISIBLE_S: Final = 7 * 24 * 3600
_RUNS_A_BATCH: Final = 32


@attrs.define(eq=False)
class Receipt:
    """A consumer's right to answer for one message."""

    owner: "Receipts"
    topic: str  # on the wire, and where the broker has the message
    info: ExtraInfo
    expires_s: float  # by our clock
    counts_attempts: bool  # whether its broker sets spent messages aside, as txrocket's does
    is_used: bool = False
    changes: DeferredLock | None = None


_Ack = tuple[Receipt, Deferred[None]]


def checked_ms(seconds: float, name: str, least_s: float = 0) -> int:
    if not least_s <= seconds <= MAX_INVISIBLE_S:
        raise InvalidArgument(f"{name} is from {least_s} seconds to 7 days, not {seconds}")
    return round(seconds * 1000)


class Receipts:
    """The acknowledgements of one turn of the reactor go to each broker in one request.

    Apache takes a void handle and ignores it, so what is known here to be void is refused here.
    """

    def __init__(
        self, session: Session, routes: Routes, group: str, send_backs: SendBacks, counts: Counts
    ) -> None:
        self._send_backs = send_backs
        self._counts = counts
        self._session = session
        self._clock = session.clock
        self._routes = routes
        self._group = session.on_wire(group)
        self._acks: dict[str, list[_Ack]] = {}  # by broker
        self._sender = Alarm(self._clock, self._send_acks)
        self._without_batches: set[str] = set()
        self._open_count = 0
        self._awaiting_idle = Waiters()

    def of(self, message: ReceivedMessage) -> Receipt:
        receipt = getattr(message, "_receipt", None)
        if not isinstance(receipt, Receipt) or receipt.owner is not self:
            raise InvalidArgument(f"{message!r} was not received by this consumer")
        return receipt

    def _check(self, receipt: Receipt) -> None:
        if receipt.is_used:
            raise _void("it has been acknowledged or given back already")
        if self._clock.seconds() >= receipt.expires_s:
            raise _void("its invisible time is over, so it comes again")

    def ack(self, message: ReceivedMessage) -> Deferred[None]:
        receipt = self.of(message)
        if receipt.changes and receipt.changes.locked:
            return self._counted(receipt.changes.run(self._ack_soon, receipt))
        return self._counted(self._ack_soon(receipt))

    def _ack_soon(self, receipt: Receipt) -> Deferred[None]:
        try:
            self._check(receipt)
        except HandleExpired as error:
            return fail(error)
        receipt.is_used = True
        if not self._acks:
            self._sender.set(0)
        self._acks.setdefault(receipt.info.broker, []).append((receipt, done := Deferred[None]()))
        return done

    def _counted(self, work: Deferred[None]) -> Deferred[None]:
        self._open_count += 1
        return work.addBoth(self._count_done)

    def _count_done(self, outcome: None) -> None:
        self._open_count -= 1
        if not self._open_count:
            self._awaiting_idle.wake_all()
        return outcome

    async def idle(self) -> None:
        while self._open_count:
            await self._awaiting_idle.wait()

    def _send_acks(self) -> None:
        by_broker, self._acks = self._acks, {}
        for broker, acks in by_broker.items():
            for runs in _in_batches(acks):
                quietly(self._send_batch(broker, runs), "Acknowledging")

    async def _send_batch(self, broker: str, runs: list[list[_Ack]]) -> None:
        try:
            is_single = len(runs) == len(runs[0]) == 1 or broker in self._without_batches
            refused = None if is_single else await self._call_batch(broker, runs)
        except RocketError as error:
            for ack in (ack for run in runs for ack in run):
                _settle(ack, error)
            return
        if refused is None:
            await all_of(self._send_one(ack) for run in runs for ack in run)
            return
        for run, offsets in zip(runs, refused, strict=True):
            for ack in run:
                is_void = ack[0].info.offset in offsets
                _settle(ack, _void("it has expired, or been replaced") if is_void else None)

    async def _call_batch(self, broker: str, runs: list[list[_Ack]]) -> list[list[int]] | None:
        """The refused offsets of each run, or None if the broker is too old for batches."""
        body = fastjson.encode(BatchAckBody([self._describe(run) for run in runs], broker))

        async def attempt() -> Command:
            connection = await self._session.pool.connect(address := self._routes.master(broker))
            command = self._session.signed(pop_requests.BatchAck().command(body))
            reply = await connection.request(command, TIMEOUT_S)
            is_partial = reply.code == PopCode.NO_MESSAGE and reply.body
            return reply if is_partial else successful(reply, address)

        try:
            reply = await following(self._routes, broker, attempt)
        except Refusal as refusal:
            if refusal.code != ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
                raise
            self._without_batches.add(broker)
            return None
        return fastjson.decode(reply.body, RefusedAcks).refused if reply.code else [[]] * len(runs)

    def _describe(self, run: list[_Ack]) -> AckedRun:
        topic, info = run[0][0].topic, run[0][0].info
        bits = as_bits(info.start_offset, [receipt.info.offset for receipt, _ in run])
        place = topic, info.start_offset, info.queue_id
        return AckedRun(
            self._group, *place, info.pop_time, bits, info.revive_queue, info.invisible_ms
        )

    async def _send_one(self, ack: _Ack) -> None:
        try:
            await self._call(ack[0], pop_requests.Ack(*self._naming(ack[0])))
        except RocketError as error:
            _settle(ack, error)
        else:
            _settle(ack, None)

    def _naming(self, receipt: Receipt) -> tuple[str, int, str, str, int]:
        info = receipt.info
        return receipt.topic, info.queue_id, self._group, info.encode(), info.offset

    async def _call(self, receipt: Receipt, request: requests.Request) -> Command:
        try:
            return await call_master(self._session, self._routes, receipt.info.broker, request)
        except Refusal as refusal:
            if refusal.code == PopCode.NO_MESSAGE:
                raise HandleExpired(refusal.code, refusal.remark) from None
            raise

    def extend(self, message: ReceivedMessage, ms: int) -> Deferred[None]:
        return self._in_turn(self.of(message), ms, is_last=False)

    def give_back(
        self, message: ReceivedMessage, ms: int, was_tried: bool = True
    ) -> Deferred[None]:
        """Only txrocket's broker can leave the attempt uncounted."""
        return self._in_turn(self.of(message), ms, is_last=True, was_tried=was_tried)

    def _in_turn(
        self, receipt: Receipt, ms: int, is_last: bool, was_tried: bool = True
    ) -> Deferred[None]:
        """Each change replaces the handle that the next request needs."""
        receipt.changes = receipt.changes or DeferredLock()
        return self._counted(receipt.changes.run(self._change, receipt, ms, is_last, was_tried))

    async def _change(self, receipt: Receipt, ms: int, is_last: bool, was_tried: bool) -> None:
        self._check(receipt)
        request = pop_requests.ChangeInvisibleTime(*self._naming(receipt), ms, not was_tried)
        fields = (await self._call(receipt, request)).fields
        receipt.info = receipt.info._replace(
            start_offset=receipt.info.offset,
            pop_time=int(fields["popTime"]),
            invisible_ms=int(fields["invisibleTime"]),
            revive_queue=int(fields["reviveQid"]),
        )
        receipt.expires_s, receipt.is_used = self._clock.seconds() + ms / 1000, is_last

    def set_aside(self, message: ReceivedMessage, failure: str | None) -> Deferred[None]:
        """Make a dead letter of it."""
        receipt = self.of(message)
        receipt.changes = receipt.changes or DeferredLock()
        return self._counted(receipt.changes.run(self._set_aside, message, receipt, failure))

    async def _set_aside(
        self, message: ReceivedMessage, receipt: Receipt, failure: str | None
    ) -> None:
        is_one_step = await self._send_backs.is_exact(receipt.info.broker)
        self._check(receipt)
        if is_one_step:
            request = pop_requests.ChangeInvisibleTime(*self._naming(receipt), 0)
            request.failure = failure or ""
            await self._call(receipt, request)
            receipt.is_used = True
        else:
            await self._send_backs.bury(message, failure)
            await self._ack_soon(receipt)
        self._counts.dead_letters += 1


def _in_batches(acks: list[_Ack]) -> Iterator[list[list[_Ack]]]:
    by_pop: dict[tuple[object, ...], list[_Ack]] = {}
    for ack in acks:
        by_pop.setdefault((ack[0].topic, ack[0].info[:-1]), []).append(ack)
    runs = list(by_pop.values())
    return (runs[at : at + _RUNS_A_BATCH] for at in range(0, len(runs), _RUNS_A_BATCH))


def _settle(ack: _Ack, error: RocketError | None) -> None:
    receipt, done = ack
    receipt.is_used = error is None or isinstance(error, HandleExpired)
    if not done.called:  # else it was cancelled
        done.errback(error) if error else done.callback(None)


def _void(why: str) -> HandleExpired:
    return HandleExpired(PopCode.NO_MESSAGE.value, f"the message is no longer ours: {why}")
