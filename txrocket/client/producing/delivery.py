"""One send's way to a broker, through as many attempts as it takes.

It is written in callbacks: with the route known and the connection open, as they nearly always
are, a coroutine would cost more than all the rest of the send.
"""

import itertools
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from txrocket._errors import Refusal, RocketError, TopicUnavailable, Unanswered
from txrocket._values import Queue, SendResult, SendStatus
from txrocket.client._following import FIRST_PAUSE_S, LAST_PAUSE_S, may_pass
from txrocket.client.producing.outgoing import Outgoing
from txrocket.client.producing.sender import Choose, Sender, unrouted
from txrocket.remoting.connection import Connection
from txrocket.remoting.errors import TooManyRequests, Unreachable, Untrusted
from txrocket.wire.codes import ResponseCode
from txrocket.wire.forwarding import MOVED_TO
from txrocket.wire.frames import ONEWAY, Command

ATTEMPTS: Final = 3

_T = TypeVar("_T")

_new: Final = tuple.__new__  # three times as fast as a named tuple's constructor
_numbers: Final = itertools.count()
_STATUSES: Final = {status.value: status for status in SendStatus}
_WORTH_RETRYING: Final = {
    ResponseCode.SYSTEM_ERROR,
    ResponseCode.SYSTEM_BUSY,
    ResponseCode.SERVICE_NOT_AVAILABLE,
    ResponseCode.NO_PERMISSION,
    ResponseCode.TOPIC_NOT_EXIST,
}
_NOT_SENT: Final = Unreachable, TooManyRequests, Untrusted


class Tried(NamedTuple):
    """A first attempt that was made elsewhere."""

    queue: Queue
    connection: Connection
    began_s: float
    reply: Command | RocketError


class Delivery:
    """Sends `parts` one after another to one queue. `done` fires with all their results, or
    with the one result if `is_single`. Before that, however it ends, `on_end` is given the
    number of parts that were sent.

    With `choose`, every attempt goes to the one queue, as another would break the order.

    A part is tried `ATTEMPTS` times. If `is_patient`, failures that a failover brings do not count,
    and when no other broker is left to try it waits in an `Outage`, until its time is up. The
    first part's time is up at `deadline_s`, if given. `renew` makes it anew for each attempt.
    """

    # Most sends never change these.
    _connection: Connection | None = None
    _error: BaseException | None = None
    _doubt: RocketError | None = None  # of an attempt that may have stored the part
    parts_sent = _failures = 0
    _pause_s = FIRST_PAUSE_S

    def __init__(
        self,
        sender: Sender,
        parts: list[Outgoing],
        choose: Choose | None,
        timeout_s: float,
        oneway: bool = False,
        is_single: bool = False,
        on_end: Callable[[int], None] = lambda _: None,
        is_patient: bool = True,
        deadline_s: float | None = None,
        renew: Callable[[], Outgoing] | None = None,
        tried: Tried | None = None,
    ) -> None:
        self.number = next(_numbers)
        self._is_patient = is_patient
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
        self._renew = renew
        self.done: Deferred[Any] = Deferred(self._cancel)
        if tried:
            self._go_on_from(tried)
        else:
            self._send_next_part(deadline_s)

    def _go_on_from(self, tried: Tried) -> None:
        self._part, self._queue, self._connection = next(self._parts), *tried[:2]
        self._part_began_s = self._attempt_began_s = tried.began_s
        self.deadline_s = tried.began_s + self._timeout_s
        self._failed_brokers: tuple[str, ...] = ()
        self._is_queue_fixed = self._choose is not None
        self._answered(tried.reply)

    def _cancel(self, _: object) -> None:
        if self._abandon:
            self._abandon()
        self._end()

    def _end(self) -> None:
        if not self._is_over:
            self._is_over, self._abandon = True, None
            self._on_end(self.parts_sent)

    def _give_up(self, error: Failure | BaseException | None) -> None:
        self._end()
        last = error.value if isinstance(error, Failure) else error
        if self._doubt and isinstance(last, RocketError):
            is_last = last is self._doubt
            causes = f"{self._doubt}" if is_last else f"{self._doubt}, and then: {last}"
            error = type(self._doubt)(f"the message may have been stored: {causes}")
            error.__cause__ = None if is_last else last
        if not self.done.called:  # what `on_end` set going may have cancelled it
            self.done.errback(error)

    def _send_next_part(self, deadline_s: float | None = None) -> None:
        part = next(self._parts, None)
        if part is None:
            self._end()
            if not self.done.called:
                self.done.callback(self._results[0] if self._is_single else self._results)
            return
        self._part = part
        self._part_began_s = self._sender.clock.seconds()
        self.deadline_s = deadline_s or self._part_began_s + self._timeout_s
        self._failed_brokers = ()
        if self._error:
            self._error = self._doubt = None
            self._failures, self._pause_s = 0, FIRST_PAUSE_S
        self._attempt()

    def _attempt(self, queues: list[Queue] | None = None) -> None:
        sender, share = self._sender, 1
        try:
            if not self._is_queue_fixed:
                topic = self._part.messages[0].topic
                if sender.outages and unrouted(topic) in sender.outages:
                    self._sit_out(unrouted(topic))
                    return
                if not (queues := queues or sender.known_queues(topic)):
                    self._wait(sender.queues(topic), self._attempt, self._found_no_queue)
                    return
                if self._choose:
                    self._queue = self._choose(queues)
                else:
                    self._queue = sender.next_queue(topic, queues, self._failed_brokers)
                    if queues[0].broker != queues[-1].broker:
                        # A broker that hangs must leave time for the others.
                        share = max(ATTEMPTS - len(self._failed_brokers), 1)
            if sender.outages and self._queue.broker in sender.outages:
                self._sit_out(self._queue.broker)
                return
            connection = sender.open_connection(self._part, self._queue)
            # Until it may have been sent, it can go where the route will put later ones.
            if self._choose and (connection or sender.has_master(self._queue.broker)):
                self._is_queue_fixed = True
        except Exception:
            self._give_up(Failure())
            return
        self._attempt_began_s = now_s = sender.clock.seconds()
        allowed_s = max(self.deadline_s - now_s, 0) / share
        if connection:
            self._ask(allowed_s, connection)
        else:
            self._wait(
                sender.connect(self._part, self._queue, allowed_s),
                lambda made: self._ask(now_s + allowed_s - sender.clock.seconds(), made),
                lambda failure: self._failed(failure.value),
            )

    def _found_no_queue(self, failure: Failure) -> None:
        if self._is_patient and isinstance(failure.value, TopicUnavailable):
            self._error, self._pause_s = failure.value, LAST_PAUSE_S
            self._sit_out(unrouted(self._part.messages[0].topic))
        else:
            self._give_up(failure)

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
        if self._renew:
            self._part = self._renew()
        self._sender.tally.note_request(is_retry=self._error is not None)
        command = self._sender.command(self._part, self._queue)
        if self._oneway:
            command.flag |= ONEWAY
        self._connection, self._abandon = connection, partial(connection.forget, command)
        connection.ask(command, timeout_s, self._answered)

    def _answered(self, reply: Command | RocketError) -> None:
        if not isinstance(reply, Command):
            if isinstance(reply, Unanswered) and not isinstance(reply, _NOT_SENT):
                self._doubt = reply
            self._failed(reply)
        elif self._oneway:
            self.parts_sent += 1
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
        if MOVED_TO in receipt and self._connection:
            self._sender.note_misdirected(self._connection)
        self._sender.note_stored(part, results, self._part_began_s, self._attempt_began_s)
        self._results += results
        self.parts_sent += 1
        self._is_queue_fixed = True
        self._send_next_part()

    def _failed(self, error: BaseException | None) -> None:
        sender, self._error = self._sender, error
        is_refused = isinstance(error, Refusal) and error.code in _WORTH_RETRYING
        if not (is_refused or isinstance(error, Unanswered)):
            self._give_up(error)
            return
        sender.note_failure(self._queue, error)
        self._failed_brokers += (self._queue.broker,)
        waits = self._is_patient and may_pass(error)
        self._failures += not waits
        if sender.clock.seconds() >= self.deadline_s or self._failures >= ATTEMPTS:
            self._give_up(error)
        elif waits and not self._may_go_elsewhere():
            self._sit_out(self._queue.broker)
            self._pause_s = min(self._pause_s * 2, LAST_PAUSE_S)
        else:
            self._attempt()

    def _may_go_elsewhere(self) -> bool:
        is_free = not (self._choose or self._is_queue_fixed)
        return is_free and self._sender.has_other_broker(self._queue.topic, self._failed_brokers)

    def _sit_out(self, name: str) -> None:
        outage = self._sender.outage(name, self._pause_s)
        if self._connection:
            outage.wait_for(self._connection)
        self._connection, self._abandon = None, partial(outage.remove, self)
        outage.add(self)

    def resume(self) -> None:
        self._failed_brokers = ()
        self._attempt()

    def expire(self) -> None:
        span = f"in {self._timeout_s:g} s"
        if self._error:
            self._give_up(self._error)
        elif hasattr(self, "_queue"):
            self._give_up(
                Unanswered(f"broker {self._queue.broker} had no master that took sends {span}")
            )
        else:
            topic = self._part.messages[0].topic
            self._give_up(
                TopicUnavailable(f"topic {topic} is unavailable: no broker took it {span}")
            )
