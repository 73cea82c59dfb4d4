"""Reads one queue ahead of its consumer, and knows how far that has finished."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Final

import attrs
from twisted.internet.defer import Deferred

from txrocket._errors import Refusal, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue, Sql
from txrocket.client._deferreds import log, quietly, sleep
from txrocket.client._presence import Presence
from txrocket.client._routes import Routes
from txrocket.client._session import Session
from txrocket.client.consuming.footing import Footing
from txrocket.client.consuming.positions import GroupPositions
from txrocket.client.consuming.read_ahead import ReadAhead
from txrocket.filter.tags import parse_tags
from txrocket.loops import loops
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters
from txrocket.wire.codes import PullFlag, ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.names import MASTER_ID
from txrocket.wire.properties import TAGS
from txrocket.wire.requests import Pull

HOLD_S: Final = 15
FIRST_RETRY_S: Final = 0.1
LAST_RETRY_S: Final = 3
_MESSAGES_A_PULL: Final = 32
_LARGEST_REPLY_BYTES: Final = 4 * 1024 * 1024  # with a broker's default limits
# What a message takes in memory besides its body.
_OVERHEAD_BYTES: Final = 1024
# A full reader waits for this much room, rather than pulling one message at a time.
_WORTH_A_PULL_BYTES: Final = 256 * 1024
_ANSWERS: Final = {
    ResponseCode.SUCCESS,
    ResponseCode.PULL_NOT_FOUND,
    ResponseCode.PULL_RETRY_IMMEDIATELY,
    ResponseCode.PULL_OFFSET_MOVED,
}


@attrs.frozen
class ReadContext:
    """What all the readers of one consumer share."""

    session: Session
    routes: Routes
    presence: Presence
    positions: GroupPositions
    group: str
    max_buffered: int
    max_buffered_bytes: int
    read_ahead: ReadAhead
    on_messages: Callable[["Reader"], None]


class Reader:
    def __init__(self, context: ReadContext, queue: Queue, expression: str | Sql) -> None:
        self._context = context
        self.queue = queue
        self._expression = expression
        # The broker compares only hashes of tags.
        self._tags = None if isinstance(expression, Sql) else parse_tags(expression)
        self.buffer: deque[ReceivedMessage] = deque()  # not yet given to the program
        self.buffered_bytes = 0
        self._unfinished: OrderedDict[int, ReceivedMessage] = OrderedDict()
        self._postponed: dict[ReceivedMessage, Alarm] = {}
        self._next_offset: int | None = None
        self._end_offset: int | None = None  # of the queue, in the latest reply
        self.stored_offset: int | None = None  # None unless the broker is known to have it
        self._doubted_offset: int | None = None
        self._footing = Footing(context.session, queue)
        self.problem: str | None = None  # while it cannot read
        self._replica_id = MASTER_ID
        self._awaiting_room = Waiters()
        self._reading: Deferred[None] | None = None
        self._run: object = None
        self._is_delivering = False
        self._message_bytes: int | None = None  # the mean of the latest reply
        self._is_caught_up = self._is_paused = self._has_loan = False

    @property
    def is_reading(self) -> bool:
        return self._run is not None

    def start(self) -> None:
        self._run = run = object()
        self._reading = quietly(self._read(run), f"Reading {self.queue}")

    def stop(self) -> None:
        """A reply that is on its way is dropped, and so moves no offset."""
        reading, self._reading, self._run = self._reading, None, None
        if reading and not self._is_delivering:  # a running coroutine ends by itself
            reading.cancel()
        for alarm in self._postponed.values():
            alarm.clear()
        self._postponed.clear()
        self.buffer.clear()
        self.buffered_bytes = 0
        self._is_caught_up = False
        self._set_loan(0)

    def follow_master(self) -> None:
        """Pull anew, and commit again, as a new master's offsets may be a moment behind."""
        self.stored_offset, self._replica_id = None, MASTER_ID
        if self._reading and not self._is_delivering:
            self._run = None
            self._reading.cancel()
            self._settle_loan()
            self.start()

    def set_paused(self, is_paused: bool) -> None:
        """While paused it fills its own share, but borrows nothing."""
        self._is_paused = is_paused
        if self.buffer:
            self._settle_loan()
        self._awaiting_room.wake_while(self._has_room)

    def note_stuck(self) -> None:
        """Its messages cannot be given out for now, so other readers must not wait for that."""
        if self._has_loan and self.buffer:
            self._set_loan(0)

    def _settle_loan(self) -> None:
        is_beyond_share = self._held_bytes > self._context.read_ahead.share_bytes
        self._set_loan(self._held_bytes if is_beyond_share and not self._is_paused else 0)

    def _set_loan(self, size: int) -> None:
        self._has_loan = bool(size)
        self._context.read_ahead.set_loan(self, size)

    def seek(self, offset: int) -> None:
        self.move_to(offset)
        self.start()

    def move_to(self, offset: int) -> None:
        self.stop()
        self._unfinished.clear()
        self._footing.forget()
        self._next_offset, self.stored_offset, self._doubted_offset = offset, None, None

    def take(self, count: int) -> list[ReceivedMessage]:
        taken: list[ReceivedMessage] = []
        while self.buffer and len(taken) < count:
            taken.append(message := self.buffer.popleft())
            self.buffered_bytes -= len(message._record.body)
        if self._has_loan and not self.buffer:
            self._set_loan(0)
        if self._awaiting_room:
            self._awaiting_room.wake_while(self._has_room)
        return taken

    def _is_owed(self, message: ReceivedMessage) -> bool:
        """False if the reader has stopped or moved since it gave the message out."""
        return self.is_reading and self._unfinished.get(message.queue_offset) is message

    def put_back(self, messages: list[ReceivedMessage]) -> bool:
        """To be given out again first. Returns whether any is."""
        owed = list(filter(self._is_owed, messages))
        self.buffer.extendleft(reversed(owed))
        self.buffered_bytes += sum(len(message._record.body) for message in owed)
        return bool(owed)

    def put_back_later(self, message: ReceivedMessage, wait_s: float) -> None:
        """Meanwhile others pass it, and it counts towards the limits on reading ahead."""

        def put_back() -> None:
            del self._postponed[message]
            self.buffer.appendleft(message)
            self._context.on_messages(self)

        if self._is_owed(message):
            self.buffered_bytes += len(message._record.body)
            self._postponed[message] = Alarm(self._context.session.clock, put_back)
            self._postponed[message].set(wait_s)

    def finish(self, messages: list[ReceivedMessage]) -> None:
        for message in messages:
            if self._unfinished.get(offset := message._record.queue_offset) is message:
                del self._unfinished[offset]

    @property
    def finished_to(self) -> int | None:
        """The offset that may be committed: nothing below it is unfinished."""
        return next(iter(self._unfinished), self._next_offset)

    @property
    def lag(self) -> int | None:
        """Any thread may ask."""
        end, next_offset = self._end_offset, self._next_offset
        if end is None or next_offset is None:
            return None
        return max(end - next_offset, 0) + len(self._unfinished)

    def doubt_commit(self) -> None:
        """The broker may have lost it."""
        if self.stored_offset is not None:
            self._doubted_offset, self.stored_offset = self.stored_offset, None

    async def commit(self) -> None:
        if (offset := self.finished_to) is None or offset == self.stored_offset:
            return
        positions, known_at = self._context.positions, self._footing.known_at
        try:
            # Another member may have gone further while we were cut off, which must stand.
            if offset != self._doubted_offset or (await positions.stored(self.queue) or 0) < offset:
                await positions.store(self.queue, offset, known_at)
        except Refusal as refusal:
            # The offset is of a deleted topic, as its next pull will also be told.
            if refusal.code != ResponseCode.PULL_OFFSET_MOVED:
                raise
        else:
            self.stored_offset, self._doubted_offset = offset, None

    def _forget_old_topic(self) -> None:
        """What it has read ahead is still given out, but moves no offset."""
        log.warning("%s has been deleted and made anew, so it is read from its start", self.queue)
        self._unfinished.clear()
        self._footing.forget()
        self.stored_offset = self._doubted_offset = None
        self._context.positions.note_new_topic(self.queue.topic)
        self._context.routes.refresh(self.queue.topic)

    @property
    def _held_bytes(self) -> int:
        return self.buffered_bytes + _OVERHEAD_BYTES * (len(self.buffer) + len(self._postponed))

    @property
    def _next_message_bytes(self) -> int:
        return self._message_bytes or _LARGEST_REPLY_BYTES

    @property
    def _may_exceed_share(self) -> bool:
        return self._next_message_bytes > self._context.read_ahead.share_bytes

    def _has_room(self) -> bool:
        context, count = self._context, len(self.buffer) + len(self._postponed)
        if count >= context.max_buffered or self.buffered_bytes >= context.max_buffered_bytes:
            return False
        if not count:
            return not (self._is_paused and self._may_exceed_share)
        share_bytes = context.read_ahead.share_bytes
        wanted = max(self._next_message_bytes, min(_WORTH_A_PULL_BYTES, share_bytes // 2))
        return self._held_bytes + wanted <= share_bytes

    async def _read(self, run: object) -> None:
        context, retry_s = self._context, FIRST_RETRY_S
        while self._run is run:
            try:
                if self._next_offset is None:
                    self._next_offset = await context.positions.load(self.queue)
                if not self._has_room():
                    await self._note_first_message()
                if not self._has_room():
                    self.problem = None  # as no pull will tell that it is over
                    await self._awaiting_room.wait()
                # A long poll gets no loan, as it might keep that from the busy queues for good.
                borrows = self._may_exceed_share and not self._is_caught_up
                if borrows:
                    await context.read_ahead.borrow(self, self._next_message_bytes)
                    if not self._has_room():  # it has been paused meanwhile
                        self._set_loan(0)
                        continue
                self._accept(await self._pull(self._next_offset, may_hold=not borrows))
            except RocketError as error:
                self._set_loan(0)
                self.problem = f"cannot read {self.queue.topic} from {self.queue.broker}: {error}"
                if retry_s == FIRST_RETRY_S:
                    log.warning("Cannot read %s, and will keep trying: %s", self.queue, error)
                self._replica_id = MASTER_ID
                context.routes.refresh(self.queue.topic)
                await sleep(context.session.clock, retry_s)
                retry_s = min(retry_s * 2, LAST_RETRY_S)
            else:
                retry_s = FIRST_RETRY_S

    async def _broker_checks(self, address: str) -> bool:
        return (await self._context.presence.greeted(address)).get("offsetChecks") == "true"

    async def _note_first_message(self) -> None:
        """Before any wait, in which the topic might be made anew."""
        if self._next_offset and self._footing.is_unknown:
            address = self._context.routes.replica(self.queue.broker, self._replica_id)
            if not await self._broker_checks(address):
                await self._footing.note_first(address)

    async def _pull(self, offset: int, may_hold: bool) -> Command:
        context, expression = self._context, self._expression
        session = context.session
        address = context.routes.replica(self.queue.broker, self._replica_id)
        broker_checks, known_at = await self._broker_checks(address), self._footing.known_at
        await self._note_first_message()
        if offset and broker_checks and known_at is None:
            known_at, may_hold = -1, False
        if self.problem or self._end_offset is None:  # so that health and lag are soon known
            may_hold = False
        room_bytes = max(context.read_ahead.share_bytes - self._held_bytes, 1)
        # Apache's 4.x brokers heed the count, but not the bytes.
        fitting = room_bytes // (self._message_bytes or _OVERHEAD_BYTES)
        request = Pull(
            session.on_wire(self.queue.topic),
            self.queue.id,
            session.on_wire(context.group),
            offset,
            max_msg_nums=min(max(fitting, 1), _MESSAGES_A_PULL),
            max_msg_bytes=room_bytes if room_bytes < _LARGEST_REPLY_BYTES else None,
            sys_flag=PullFlag.HAS_SUBSCRIPTION | (PullFlag.MAY_HOLD if may_hold else 0),
            suspend_timeout_millis=HOLD_S * 1000,
            subscription=expression.expression if isinstance(expression, Sql) else expression,
            expression_type="SQL92" if isinstance(expression, Sql) else "TAG",
            known_at=known_at,
        )
        connection = await session.pool.connect(address)
        reply = await connection.request(session.signed(request.command()), 2 * HOLD_S)
        if reply.code not in _ANSWERS:
            raise Refusal(reply.code, f"{self.queue.broker} refused: {reply.remark}")
        if not broker_checks and await self._footing.has_other_first(address, reply):
            moved = {"nextBeginOffset": "0", "topicIsNew": "true"}
            return Command(ResponseCode.PULL_OFFSET_MOVED, reply.fields | moved)
        return reply

    def _accept(self, reply: Command) -> None:
        received, queue, tags = self._context.session.received, self.queue, self._tags
        records = loops.decode_records(reply.body)
        messages = [
            received(record, queue)
            for record in records
            if tags is None or record.properties.get(TAGS) in tags
        ]
        next_offset = int(reply.fields["nextBeginOffset"])
        self._replica_id = int(reply.fields.get("suggestWhichBrokerId", MASTER_ID))
        self.problem, self._end_offset = None, int(reply.fields.get("maxOffset", next_offset))
        if records:
            self._footing.note_place(records[-1].log_offset)
        elif "knownAt" in reply.fields:
            self._footing.note_place(int(reply.fields["knownAt"]))
        if "topicIsNew" in reply.fields:
            self._forget_old_topic()
        elif reply.code == ResponseCode.PULL_OFFSET_MOVED:
            self._footing.forget()
            log.warning(
                "%s has no offset %s; going on from %s", queue, self._next_offset, next_offset
            )
            # Sent back by a promoted slave, it still owes what it holds from before that place.
            for offset in [offset for offset in self._unfinished if offset >= next_offset]:
                del self._unfinished[offset]
        self._next_offset = next_offset
        self._is_caught_up = (
            reply.code == ResponseCode.PULL_NOT_FOUND or next_offset >= self._end_offset
        )
        for message in messages:
            self._unfinished[message._record.queue_offset] = message
        if messages:
            self.buffer += messages
            self.buffered_bytes += sum([len(message._record.body) for message in messages])
            self._message_bytes = len(reply.body) // len(messages) + _OVERHEAD_BYTES
        self._settle_loan()
        if messages:
            self._is_delivering = True
            try:
                self._context.on_messages(self)
            finally:
                self._is_delivering = False
