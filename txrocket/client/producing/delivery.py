"""One send's way to a broker, through as many attempts as it takes.

It is written in callbacks: with the route known and the connection open, as they nearly always
are, a coroutine would cost more than all the rest of the send.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Final, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import Refusal, RocketError, Unanswered
from txrocket._values import Queue, SendResult, SendStatus
from txrocket.client.producing.outgoing import Outgoing
from txrocket.client.producing.sender import Choose, Sender
from txrocket.remoting.connection import Connection
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import ONEWAY, Command

ATTEMPTS: Final = 3

_T = TypeVar("_T")

_new: Final = tuple.__new__  # three times as fast as a named tuple's constructor
_STATUSES: Final = {status.value: status for status in SendStatus}
_WORTH_RETRYING: Final = {
    ResponseCode.SYSTEM_ERROR,
    ResponseCode.SYSTEM_BUSY,
    ResponseCode.SERVICE_NOT_AVAILABLE,
    ResponseCode.NO_PERMISSION,
    ResponseCode.TOPIC_NOT_EXIST,
}


class Delivery:
    """Sends `parts` one after another to one queue. `done` fires with all their results, or
    with the one result if `is_single`. Before that, however it ends, `on_end` is called.

    With `choose`, every attempt goes to the one queue, as another would break the order.
    """

    def __init__(
        self,
        sender: Sender,
        parts: list[Outgoing],
        choose: Choose | None,
        timeout_s: float,
        oneway: bool = False,
        is_single: bool = False,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._sender = sender
        self._parts = iter(parts)
        self._choose = choose
        self._timeout_s = timeout_s
        self._oneway = oneway
        self._is_single = is_single
        self._on_end = on_end
        self._is_over = False
        self._results: list[SendResult] = []
        self._is_queue_fixed = False
        self._abandon: Callable[[], object] | None = None
        self.done: Deferred[Any] = Deferred(self._cancel)
        self._send_next_part()

    def _cancel(self, _: object) -> None:
        if self._abandon:
            self._abandon()
        self._end()

    def _end(self) -> None:
        if not self._is_over:
            self._is_over, self._abandon = True, None
            self._on_end()

    def _give_up(self, error: Failure | BaseException | None) -> None:
        self._end()
        if not self.done.called:  # what `on_end` set going may have cancelled it
            self.done.errback(error)

    def _send_next_part(self) -> None:
        part = next(self._parts, None)
        if part is None:
            self._end()
            if not self.done.called:
                self.done.callback(self._results[0] if self._is_single else self._results)
            return
        self._part = part
        self._part_began_s = self._sender.clock.seconds()
        self._failed_brokers: tuple[str, ...] = ()
        self._attempt()

    def _attempt(self, queues: list[Queue] | None = None) -> None:
        sender, share = self._sender, 1
        try:
            if not self._is_queue_fixed:
                topic = self._part.messages[0].topic
                if not (queues := queues or sender.known_queues(topic)):
                    self._wait(sender.queues(topic), self._attempt, self._give_up)
                    return
                if self._choose:
                    self._queue, self._is_queue_fixed = self._choose(queues), True
                else:
                    self._queue = sender.next_queue(topic, queues, self._failed_brokers)
                    if queues[0].broker != queues[-1].broker:
                        # A broker that hangs must leave time for the others.
                        share = ATTEMPTS - len(self._failed_brokers)
            connection = sender.open_connection(self._part, self._queue)
        except Exception:
            self._give_up(Failure())
            return
        self._attempt_began_s = now_s = sender.clock.seconds()
        allowed_s = max(self._part_began_s + self._timeout_s - now_s, 0) / share
        if connection:
            self._ask(allowed_s, connection)
        else:
            self._wait(
                sender.connect(self._part, self._queue, allowed_s),
                lambda made: self._ask(now_s + allowed_s - sender.clock.seconds(), made),
                lambda failure: self._failed(failure.value),
            )

    def _wait(
        self,
        job: Coroutine[Any, Any, _T],
        then: Callable[[_T], object],
        otherwise: Callable[[Failure], object],
    ) -> None:
        waiting = Deferred.fromCoroutine(job)
        self._abandon = waiting.cancel
        waiting.addCallbacks(then, otherwise)

    def _ask(self, timeout_s: float, connection: Connection) -> None:
        command = self._sender.command(self._part, self._queue)
        if self._oneway:
            command.flag |= ONEWAY
        self._abandon = partial(connection.forget, command)
        connection.ask(command, timeout_s, self._answered)

    def _answered(self, reply: Command | RocketError) -> None:
        if not isinstance(reply, Command):
            self._failed(reply)
        elif self._oneway:
            self._send_next_part()
        elif reply.code not in _STATUSES:
            remark = f"{self._queue.broker} refused the message: {reply.remark}"
            self._failed(Refusal(reply.code, remark))
        else:
            self._stored(_STATUSES[reply.code], reply.fields)

    def _stored(self, status: SendStatus, receipt: dict[str, str]) -> None:
        part, queue, results = self._part, self._queue, []
        try:
            offset, offset_ids = int(receipt["queueOffset"]), receipt["msgId"].split(",")
            for message_id, offset_id in zip(part.message_ids, offset_ids, strict=True):
                results.append(_new(SendResult, (status, message_id, offset_id, queue, offset)))
                offset += 1
        except (KeyError, ValueError):
            self._failed(RocketError(f"{queue.broker} stored the message but did not say where"))
            return
        self._sender.note_stored(part, results, self._part_began_s, self._attempt_began_s)
        self._results += results
        self._is_queue_fixed = True
        self._send_next_part()

    def _failed(self, error: BaseException | None) -> None:
        if isinstance(error, Unanswered) or (
            isinstance(error, Refusal) and error.code in _WORTH_RETRYING
        ):
            self._sender.note_failure(self._queue)
            self._failed_brokers += (self._queue.broker,)
            has_time = self._sender.clock.seconds() < self._part_began_s + self._timeout_s
            if has_time and len(self._failed_brokers) < ATTEMPTS:
                self._attempt()
                return
        self._give_up(error)
