"""One topic on one broker, as a consumer pops it."""

from collections.abc import Callable
from typing import Final

import attrs
from twisted.internet.defer import Deferred

from txrocket._errors import NotSupported, Refusal, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue, Sql
from txrocket.client._deferreds import log, quietly, sleep
from txrocket.client._presence import Presence
from txrocket.client._routes import Routes
from txrocket.client._session import TIMEOUT_S, Session
from txrocket.client.popping.receipts import Receipt, Receipts
from txrocket.filter.tags import parse_tags
from txrocket.loops import loops
from txrocket.wire import pop_requests
from txrocket.wire.codes import ALL_QUEUES, MAX_POP_COUNT, PopCode, ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.names import DEAD_LETTER_PREFIX
from txrocket.wire.pop import FIRST_POP_TIME, POP_CK, ExtraInfo, marker_of, read_start_offsets
from txrocket.wire.properties import TAGS
from txrocket.wire.requests import Request

# Apache tells of a message that has returned only when the poll is over.
POLL_S: Final = 5
FIRST_RETRY_S: Final = 0.1
LAST_RETRY_S: Final = 3
APACHES_MAX_RETRIES: Final = 16
_ANSWERS: Final = {
    ResponseCode.SUCCESS,
    ResponseCode.PULL_NOT_FOUND,
    PopCode.POLLING_FULL,
    PopCode.POLLING_TIMEOUT,
}


@attrs.frozen
class PopContext:
    """What all the sources of one consumer share."""

    session: Session
    routes: Routes
    presence: Presence
    receipts: Receipts
    group: str
    invisible_ms: int
    max_retries: int | None


class Source:
    """A pop never waits. The waiting is done by notifications, which hide nothing, so a consumer
    can wait on many sources, or give up, and yet hold only the messages that it asked for.
    """

    def __init__(
        self,
        context: PopContext,
        topic: str,
        broker: str,
        expression: str | Sql,
        from_oldest: bool,
        on_news: Callable[[], None],
    ) -> None:
        self._context = context
        self.topic = topic
        self.broker = broker
        self._place = (
            context.session.on_wire(topic),
            ALL_QUEUES,
            context.session.on_wire(context.group),
        )
        self._expression = expression
        # The broker compares only hashes of tags.
        self._tags = None if isinstance(expression, Sql) else parse_tags(expression)
        self._from_oldest = from_oldest
        self._on_news = on_news
        self._watching: Deferred[None] | None = None
        self._retry_s = 0.0
        self.may_have_messages = True
        self.problem: str | None = None  # while it cannot pop

    @property
    def is_failing(self) -> bool:
        return self.problem is not None

    async def check(self) -> None:
        """Raises NotSupported if the broker has no pop, and else whatever it refuses."""
        await self._ask(pop_requests.GetPollingInfo(*self._place))

    async def fix_start(self) -> None:
        """After this, a queue in which the group has no place is new, and is read whole."""
        await self._ask(self._pop_request(0))
        self._from_oldest = True

    async def _ask(self, request: Request, timeout_s: float = TIMEOUT_S) -> Command:
        session, address = self._context.session, self._context.routes.master(self.broker)
        await self._context.presence.greeted(address)
        connection = await session.pool.connect(address)
        reply = await connection.request(session.signed(request.command()), timeout_s)
        if reply.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
            raise NotSupported(
                f"broker {self.broker} has no pop consumption, which takes txrocket or Apache "
                "RocketMQ 5; use PullConsumer, or PushConsumer without pop=True"
            )
        if reply.code not in _ANSWERS:
            raise Refusal(reply.code, f"{self.broker} refused: {reply.remark}")
        return reply

    def _pop_request(self, count: int) -> pop_requests.Pop:
        expression = self._expression
        return pop_requests.Pop(
            *self._place,
            max_msg_nums=min(count, MAX_POP_COUNT),
            invisible_time=self._context.invisible_ms,
            init_mode=0 if self._from_oldest else 1,
            exp_type="SQL92" if isinstance(expression, Sql) else "TAG",
            exp=expression.expression if isinstance(expression, Sql) else expression,
            max_reconsume_times=self._context.max_retries,
        )

    async def pop(self, count: int) -> list[ReceivedMessage]:
        """Of all errors, only NotSupported is raised."""
        try:
            reply = await self._ask(self._pop_request(count))
            messages = self._messages_in(reply) if reply.code == ResponseCode.SUCCESS else []
        except RocketError as error:
            self.may_have_messages = False
            self._note_failure(error)
            return []
        self._retry_s, self.problem, self._from_oldest = 0, None, True
        self.may_have_messages = bool(messages) and int(reply.fields.get("restNum", 0)) > 0
        if not reply.body and "deadLetters" not in reply.fields:
            self._retry_s = FIRST_RETRY_S  # Apache tells of messages that a pop then does not get
        return [message for message in messages if self._is_wanted(message)]

    def _note_failure(self, error: RocketError) -> None:
        if isinstance(error, NotSupported):
            raise error
        if not self.is_failing:
            log.warning(
                "Cannot pop %s from %s, and will keep trying: %s", self.topic, self.broker, error
            )
        self.problem = f"cannot pop {self.topic} from {self.broker}: {error}"
        self._retry_s = min(max(2 * self._retry_s, FIRST_RETRY_S), LAST_RETRY_S)
        self._context.routes.refresh(self.topic)

    def _messages_in(self, reply: Command) -> list[ReceivedMessage]:
        context, fields, (topic, _, group) = self._context, reply.fields, self._place
        starts, marker = read_start_offsets(fields.get("startOffsetInfo", "")), marker_of(topic)
        of_pop = int(fields["popTime"]), int(fields["invisibleTime"]), int(fields["reviveQid"])
        expires_s = context.session.clock.seconds() + context.invisible_ms / 1000
        counts_attempts, messages = "deadLetters" in fields, []
        for record in loops.decode_records(reply.body):
            queue_id, offset = record.queue_id, record.queue_offset
            record.properties.pop(FIRST_POP_TIME, None)
            if handle := record.properties.pop(POP_CK, None):  # Apache's, from its retry topic
                info = ExtraInfo.decode(handle)._replace(broker=self.broker)
            else:
                start = starts.get((marker, queue_id), offset)
                info = ExtraInfo(start, *of_pop, marker, self.broker, queue_id, offset)
            message = context.session.received(record, Queue(self.topic, self.broker, queue_id))
            real_topic = info.real_topic(topic, group)
            message._receipt = Receipt(
                context.receipts, real_topic, info, expires_s, counts_attempts
            )
            messages.append(message)
        return messages

    def _is_wanted(self, message: ReceivedMessage) -> bool:
        """It also disposes of one that is not."""
        receipts, limit = self._context.receipts, self._context.max_retries
        if self._tags is not None and message._record.properties.get(TAGS) not in self._tags:
            quietly(receipts.ack(message), "Passing over a message with another tag")
            return False
        is_spent = message.retry_count > (APACHES_MAX_RETRIES if limit is None else limit)
        if is_spent and not receipts.of(message).counts_attempts:
            if message.topic.startswith(DEAD_LETTER_PREFIX):  # its count is another group's
                return True
            quietly(receipts.set_aside(message, None), f"Making a dead letter of {message!r}")
            return False
        return True

    def watch(self) -> None:
        """Have `on_news` called when it may have messages, or the wait should begin anew."""
        if self._watching is None or self._watching.called:
            self._watching = quietly(self._watch(), f"Waiting for {self.topic}")
            self._watching.addCallback(lambda _: self._on_news())

    async def _watch(self) -> None:
        await sleep(self._context.session.clock, self._retry_s)
        if self.is_failing:  # a pop finds out whether it still is
            self.may_have_messages = True
            return
        try:
            request = pop_requests.Notification(*self._place, poll_time=POLL_S * 1000)
            fields = (await self._ask(request, POLL_S + TIMEOUT_S)).fields
        except NotSupported:
            self.may_have_messages = True
        except RocketError as error:
            self._note_failure(error)
        else:
            self.may_have_messages |= fields.get("hasMsg") == "true"
            self._retry_s = LAST_RETRY_S if fields.get("pollingFull") == "true" else 0

    def follow_master(self) -> None:
        self.may_have_messages, self._retry_s = True, 0
        self.stop_watching()

    def stop_watching(self) -> None:
        if self._watching:
            self._watching.cancel()
