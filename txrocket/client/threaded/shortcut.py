"""Blocking sends that the calling thread writes and reads itself.

Waking the reactor's thread and being woken by it take longer than a nearby broker does. So a
thread that sends without a break gets a socket of its own to each broker, for as long as all is
plain sailing. Anything but a clean receipt is handed to the reactor, as a send's first attempt.
"""

import itertools
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from operator import itemgetter
from typing import Any, Final

import attrs
from twisted.internet.defer import Deferred

from txrocket._errors import RocketError
from txrocket._values import Message, Queue, SendResult, SendStatus
from txrocket.client._lookout import SILENCE_S
from txrocket.client._routes import SETTLE_S
from txrocket.client.producing.batch import Send
from txrocket.client.producing.delivery import ATTEMPTS, Tried
from txrocket.client.producing.outgoing import MessageIds
from txrocket.client.producing.producer import Producer, chooser
from txrocket.client.threaded.reactor_thread import ReactorThread
from txrocket.remoting.connection import Connection
from txrocket.remoting.errors import Disconnected, RequestTimedOut
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire.errors import Malformed
from txrocket.wire.forwarding import MOVED_TO
from txrocket.wire.frames import RESPONSE, Command, encode_frame

# The shortcut opens after this many sends, none of which began long after the last had ended.
STREAK: Final = 16
GAP_S: Final = 0.05
_IDLE_S: Final = 0.5  # a stopping broker waits for its producers to hang up
_LOOK_S: Final = 0.1
_CONNECT_S: Final = 0.5
_MOST_BODY_BYTES: Final = 32 * 1024  # which a socket takes without waiting
_LEAST_BOUND: Final = 16  # it keeps one place of `max_in_flight` for itself

_broker_of: Final = itemgetter(1)
_all: "weakref.WeakSet[Shortcut]" = weakref.WeakSet()

Submit = Callable[[Callable[[Producer], Deferred[Any]]], Future[Any]]


class _Line:
    """A socket beside one of the reactor's connections, and of use only while that is."""

    def __init__(self, beside: Connection) -> None:
        self.beside = beside
        port = int(beside.peer.rpartition(":")[2])
        self.socket = socket.create_connection((beside.peer_ip, port), _CONNECT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket.settimeout(_LOOK_S)
        self._decoder = FrameDecoder()
        self._opaques = itertools.count()
        self.is_spent = False

    def ask(
        self, command: Command, why_not_wait: Callable[[], str | None]
    ) -> Command | RocketError:
        command.opaque = next(self._opaques) & 0x7FFFFFFF
        try:
            self.socket.sendall(encode_frame(command))
            while True:
                try:
                    if not (data := self.socket.recv(4096)):
                        return Disconnected(f"the connection to {self.beside.peer} is closed")
                    answer = None
                    for frame in self._decoder.feed(data):
                        if frame.flag & RESPONSE and frame.opaque == command.opaque:
                            answer = frame
                        else:  # such as a notice that the master has moved
                            self.is_spent = True
                    if answer:
                        return answer
                except TimeoutError:
                    pass
                if reason := why_not_wait():
                    return RequestTimedOut(f"{self.beside.peer} did not answer a send {reason}")
        except (OSError, Malformed) as error:
            return Disconnected(f"the connection to {self.beside.peer} was lost: {error}")


class Shortcut:
    """One thread at a time takes it, and the others go through the reactor meanwhile.

    It only reads the producer's state, and hands every change of that to the reactor.
    """

    def __init__(self, producer: Producer, thread: ReactorThread, submit: Submit) -> None:
        self._producer = producer
        self._sender = producer._sender
        self._routes = producer._routes
        self._reactor = thread.reactor
        self._submit = submit
        self._encoder = attrs.evolve(producer._encoder, ids=MessageIds())
        self._tally = producer._new_tally()
        self._lock = threading.RLock()  # as a signal handler may send or stop in mid-send
        self._is_busy = self._is_closed = False
        self._lines: dict[str, _Line] = {}  # by broker
        self._streak = self._oneways = 0
        self._ended_s = 0.0
        # Those whose answer through the reactor shows that no earlier one-way send is behind.
        self._cleared: set[str] = set()
        producer._flow.lend_a_place()
        _all.add(self)

    @staticmethod
    def suits(producer: Producer) -> bool:
        flow = producer._flow
        is_plain = not (flow.gatherer or producer._tracer or producer._sender.avoids_slow)
        return is_plain and flow.max_in_flight >= _LEAST_BOUND and not producer._session.is_secure

    def begin_detour(self) -> int:
        """Before a send through the reactor. Give the result to `end_detour`."""
        if time.monotonic() - self._ended_s > GAP_S:
            self._streak = 0
        return self._oneways

    def end_detour(self, oneways: int, result: SendResult) -> None:
        if oneways == self._oneways:
            self._cleared.add(result.queue.broker)
        self._streak += 1
        self._ended_s = time.monotonic()

    def note_oneway(self) -> None:
        self._oneways += 1
        self._cleared = set()

    def send(
        self,
        message: Message,
        *,
        order_key: str | None = None,
        queue: Queue | None = None,
        selector: object = None,
        timeout: float | None = None,
    ) -> SendResult | Future[SendResult] | None:
        """None if nothing was done, and a future if the reactor has taken over."""
        if self._streak < STREAK or selector or not self._lock.acquire(blocking=False):
            return None
        try:
            if self._is_busy or self._is_closed:
                return None
            self._is_busy = True
            try:
                return self._send(message, order_key, queue, timeout or self._producer._timeout_s)
            finally:
                self._is_busy, self._ended_s = False, time.monotonic()
                if self._is_closed:
                    self._hang_up()
        finally:
            self._lock.release()

    def _send(
        self, message: Message, order_key: str | None, queue: Queue | None, timeout_s: float
    ) -> SendResult | Future[SendResult] | None:
        sender, tally = self._sender, self._tally
        queues = sender.known_queues(message.topic)
        is_usual = len(message.body) <= _MOST_BODY_BYTES and not message.deliver_at
        if not (queues and is_usual and timeout_s > _LOOK_S * ATTEMPTS) or sender.is_troubled:
            return None
        allowed_s = timeout_s
        if choose := chooser(message, order_key, queue, None):
            if (queue := choose(queues)).broker not in self._cleared:
                return None
        elif self._cleared.issuperset(map(_broker_of, queues)):
            queue = sender.in_turn(message.topic, queues)
            allowed_s /= 1 if queues[0].broker == queues[-1].broker else ATTEMPTS
        else:
            return None
        if (line := self._line_to(queue.broker)) is None:
            return None
        began_s = sender.clock.seconds()
        part = self._encoder.single(message, began_s)
        tally.note_given((part,))
        tally.note_request(is_retry=False)
        try:
            reply = line.ask(
                sender.command(part, queue),
                lambda: self._why_not_wait(queue, line, began_s, allowed_s),
            )
            if not (result := _receipt(reply, part.message_ids[0], queue)):
                self._hang_up()
                send = Send([part], choose, timeout_s, began_s, is_single=True)
                tried = Tried(queue, line.beside, began_s, reply)
                return self._submit(lambda its: its._flow.take_over(send, tried))
        except BaseException:  # such as Ctrl-C, after which the socket may hold half a frame
            self._hang_up()
            tally.note_end((part,), 0, sender.clock.seconds() - began_s)
            raise
        tally.note_end((part,), 1, sender.clock.seconds() - began_s)
        if line.is_spent:
            self._hang_up()
        return result

    def _line_to(self, broker: str) -> _Line | None:
        beside, line = self._sender.connection_to(broker), self._lines.get(broker)
        if line and line.beside is beside:
            return line
        if beside and not line:
            try:
                line = _Line(beside)
            except OSError:
                pass
            else:
                if not self._lines:
                    self._reactor.callFromThread(self._close_if_idle, self._lines)
                return self._lines.setdefault(broker, line)
        self._hang_up()
        return None

    def _why_not_wait(
        self, queue: Queue, line: _Line, began_s: float, allowed_s: float
    ) -> str | None:
        """This does for the line what the `Lookout` does for the reactor's connections."""
        routes, broker = self._routes, queue.broker
        waited_s = self._sender.clock.seconds() - began_s
        if waited_s >= allowed_s:
            return f"in {allowed_s:g} s"
        line.socket.settimeout(min(_LOOK_S, allowed_s - waited_s))
        line.is_spent |= allowed_s - waited_s < _LOOK_S
        if waited_s >= SILENCE_S:
            since_s = routes.seconds_since_change(broker)
            has_moved = since_s < waited_s + (SETTLE_S if routes.is_proxied(broker) else 0)
            if has_moved and self._sender.has_master(broker):
                return "before another became the master"
            self._reactor.callFromThread(routes.refresh_broker, broker)
        return None

    def _hang_up(self) -> None:
        lines, self._lines, self._streak = self._lines, {}, 0
        for line in lines.values():
            line.socket.close()

    def _close_if_idle(self, lines: dict[str, _Line]) -> None:
        """On the reactor, for as long as those are the lines in use."""
        if self._lock.acquire(blocking=False):
            try:
                if lines is self._lines and time.monotonic() - self._ended_s >= _IDLE_S:
                    self._hang_up()
            finally:
                self._lock.release()
        if lines is self._lines:
            self._reactor.callLater(_IDLE_S / 2, self._close_if_idle, lines)

    def close(self) -> None:
        """Waits until the send that is under way has ended, or is the reactor's."""
        self._is_closed = True
        with self._lock:
            if not self._is_busy:
                self._hang_up()


def _receipt(reply: Command | RocketError, message_id: str, queue: Queue) -> SendResult | None:
    if isinstance(reply, Command) and not reply.code and MOVED_TO not in (fields := reply.fields):
        try:
            offset = int(fields["queueOffset"])
            return SendResult(SendStatus.OK, message_id, fields["msgId"], queue, offset)
        except (KeyError, ValueError):
            pass
    return None


def _leave_to_the_parent() -> None:
    for shortcut in _all:
        shortcut._lock, shortcut._is_closed = threading.RLock(), True
        shortcut._hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
