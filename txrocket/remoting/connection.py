"""The one protocol class. Both ends of a connection send requests, so it serves both."""

import itertools
from collections import deque
from collections.abc import Callable, Container, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, cast

from twisted.internet import tcp
from twisted.internet.defer import Deferred, fail, gatherResults
from twisted.internet.error import ConnectionDone
from twisted.internet.interfaces import IPushProducer, IReactorTime
from twisted.internet.protocol import Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from txrocket._errors import RocketError
from txrocket.loops import loops
from txrocket.remoting.errors import Disconnected, RequestTimedOut, TooManyRequests, Untrusted
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.remoting.open_requests import Listener, OpenRequests
from txrocket.remoting.receive_window import WIDE_BYTES, ReceiveWindow
from txrocket.remoting.send_queue import PIECE_BYTES, SendQueue
from txrocket.runtime import twisted_internals
from txrocket.runtime.budget import PATIENCE_S, SMALL_BYTES, Budget
from txrocket.runtime.repeated_warnings import RepeatedWarnings
from txrocket.runtime.timing import Alarm
from txrocket.wire.addresses import pack_host, plain_ip
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import ONEWAY, RESPONSE, Command, encode_frame, memory_size

if TYPE_CHECKING:
    from txrocket.remoting.dispatch import Dispatcher

IDLE_TIMEOUT_S: Final = 120
REQUEST_TIMEOUT_S: Final = 3
MAX_OPEN_REQUESTS: Final = 65536
MAX_UNANSWERED_BYTES: Final = 128 * 1024 * 1024

# A run of sends counts as one.
REQUESTS_A_TURN: Final = 128
# Of plain sends, between other frames. Each costs a write, so the rest of a read goes together.
_RUNS_A_READ: Final = 16
# So that the peer works on the first requests of a burst while we make the rest.
_EARLY_WRITE_BYTES: Final = 64 * 1024
_CLOSE_GRACE_S: Final = 1
_HTTP2_PREFACE: Final = b"PRI * HT"
NO_GRPC_HINT: Final = "set grpcServerPort in broker.conf, and give the SDK that port"

_log = Logger()


@implementer(IPushProducer)
class Connection(Protocol):
    """Turns bytes into calls of `handlers`, and requests into Deferreds.

    While the peer does not read, or `pause` is in force, its requests wait in a backlog and
    the socket is left unread. Responses never wait, so two full ends cannot deadlock.

    A server's connections are given its `budget`, and charge to it all that they keep in memory.
    """

    def __init__(
        self,
        handlers: "Dispatcher",
        clock: IReactorTime,
        idle_timeout_s: float = IDLE_TIMEOUT_S,
        budget: Budget | None = None,
        warnings: RepeatedWarnings | None = None,
        grpc_hint: Callable[[], str] = lambda: NO_GRPC_HINT,
    ) -> None:
        self._grpc_hint = grpc_hint
        self._handlers = handlers
        self._clock = clock
        self._is_budgeted = budget is not None
        self.budget = budget or Budget(clock)
        self._warn = (warnings or _log).warn
        self._backlog_bytes = 0
        self._idle_timeout_s = idle_timeout_s
        self._idle_alarm = Alarm(clock, self._close_if_idle)
        self._flush_alarm = Alarm(clock, self._flush)
        self._loss = "is closed"
        self._decoder = FrameDecoder()
        self._opaques = itertools.count()
        self._requests = OpenRequests(clock, self._time_out)
        self._open = self._requests.by_opaque
        self._held_back: dict[int, tuple[Command, bytes]] = {}  # until the peer reads
        self._backlog: deque[Command] = deque()
        self._pauses: set[Hashable] = set()
        self.unanswered_count = self._unanswered_bytes = 0
        self._output: list[bytes] = []
        self._output_bytes = 0
        self._awaiting_room: dict[Deferred[None], None] = {}
        self._serving = self._is_closing = self._is_served_to_the_end = False
        self._reading = True
        self.is_open = False
        self.closed: Deferred[None] = Deferred()

    def connectionMade(self) -> None:
        transport = self._socket = cast(tcp.Connection, self.transport)
        peer, local = transport.getPeer(), transport.getHost()
        self.peer_ip, self.local_ip = plain_ip(peer.host), plain_ip(local.host)
        self.peer = f"{self.peer_ip}:{peer.port}"
        self.peer_host = pack_host(self.peer_ip, peer.port)
        self.local_host = pack_host(self.local_ip, local.port)
        self.is_open = True
        self._unsent = SendQueue(transport, self.budget, self._sent_all, self.give_up)
        if hasattr(transport, "setTcpNoDelay"):
            transport.setTcpNoDelay(True)
        self._window = None
        if self._is_budgeted:
            self._window = ReceiveWindow(
                self._clock, transport, self.budget, self._serve, self.give_up
            )
        else:
            twisted_internals.set_read_size(transport, WIDE_BYTES)
        transport.registerProducer(self, streaming=True)
        self._last_traffic_s = self._heard_s = self._clock.seconds()
        if self._idle_timeout_s:
            self._idle_alarm.set(self._idle_timeout_s)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.is_open = False
        self._idle_alarm.clear()
        self._flush_alarm.clear()
        if reason.check("service_identity.exceptions.VerificationError"):
            self._loss = "was refused, as its certificate is for another name than was expected"
        elif not reason.check(ConnectionDone):
            self._loss = f"was lost: {reason.getErrorMessage() or repr(reason.value)}"
        self._free_memory()
        self._handlers.disconnected(self)
        self._requests.stop()
        for opaque in list(self._open):
            self._conclude(opaque, self._disconnected())
        for waiting in list(self._awaiting_room):
            if not waiting.called:
                waiting.errback(self._disconnected())
        self._awaiting_room.clear()
        self.closed.callback(None)

    def close(self) -> None:
        """Hang up once what has been written is sent, or soon anyway. `closed` then fires."""
        if self.is_open:
            self._flush()
            self.is_open = False
            self._is_closing = True
            self._idle_alarm.set(_CLOSE_GRACE_S)
            if not self._unsent.is_busy:
                self._sent_all()

    def abort(self) -> None:
        self.is_open = False
        self._free_memory()
        self._socket.abortConnection()

    def give_up(self) -> None:
        """On a peer that holds memory and does nothing with it, while others wait for some."""
        if self.is_open:
            self._warn(
                "Closing the connection with {peer}, which holds memory that others wait for "
                "and has made no progress for {patience_s} s",
                peer=self.peer,
                patience_s=PATIENCE_S,
            )
        self.abort()

    def _free_memory(self) -> None:
        self._backlog.clear()
        self._decoder = FrameDecoder()
        self.budget.charge(-self._backlog_bytes - self._unanswered_bytes)
        self._backlog_bytes = self._unanswered_bytes = 0
        self._unsent.close()
        if self._window:
            self._window.close()
        self._window = None

    def _close_if_idle(self) -> None:
        remaining_s = self._last_traffic_s + self._idle_timeout_s - self._clock.seconds()
        if not self.is_open:
            self.abort()
        elif remaining_s > 0:
            self._idle_alarm.set(remaining_s)
        else:
            self.close()

    def _disconnected(self) -> Disconnected:
        kind = Untrusted if "certificate" in self._loss else Disconnected
        return kind(f"the connection to {self.peer} {self._loss}")

    # Our requests

    def request(self, command: Command, timeout_s: float = REQUEST_TIMEOUT_S) -> Deferred[Command]:
        """Fire with the response, whatever its code, or fail with `Unanswered`.

        Cancelling forgets the request, and keeps it from being sent if it still waits for room.
        """
        answered: Deferred[Command] = Deferred(lambda _: self.forget(command))
        self.ask(command, timeout_s, partial(_settle, answered))
        return answered

    def notify(self, command: Command, timeout_s: float = REQUEST_TIMEOUT_S) -> Deferred[None]:
        """Send one-way. Fires once the socket has taken it, and fails as `request` does."""
        command.flag |= ONEWAY
        return self.request(command, timeout_s).addCallback(lambda _: None)

    def ask(self, command: Command, timeout_s: float, listener: Listener) -> None:
        """`request` without a Deferred: `listener` is given the response or the error."""
        opaque = command.opaque = next(self._opaques) & 0x7FFFFFFF
        try:
            if not self.is_open:
                raise self._disconnected()
            if len(self._open) >= MAX_OPEN_REQUESTS:
                raise TooManyRequests(f"{MAX_OPEN_REQUESTS} requests to {self.peer} are open")
            frame = encode_frame(command)
        except RocketError as error:
            listener(error)
            return
        self._requests.add(command, timeout_s, listener)
        if self._unsent.is_busy or self._held_back:
            self._held_back[opaque] = command, frame
        else:
            self._write_request(command, frame)

    def _write_request(self, command: Command, frame: bytes) -> None:
        if len(self._open) > 1:
            self.write_soon(frame)
        else:
            self.write(frame)
        if command.flag & ONEWAY:
            self._conclude(command.opaque, command)

    def forget(self, command: Command) -> None:
        self._open.pop(command.opaque, None)
        self._held_back.pop(command.opaque, None)

    def awaits_answers(self, ignoring: Container[int] = ()) -> bool:
        """`ignoring` has request codes, here and below."""
        return self._requests.oldest_s(ignoring) is not None

    def silence_s(self, ignoring: Container[int] = ()) -> float:
        """For how long a request has been open with nothing at all coming from the peer."""
        asked_s = self._requests.oldest_s(ignoring)
        return 0 if asked_s is None else self._clock.seconds() - max(asked_s, self._heard_s)

    def _conclude(self, opaque: int, outcome: Command | RocketError) -> None:
        if self._held_back:
            self._held_back.pop(opaque, None)
        if entry := self._open.pop(opaque, None):
            entry[0](outcome)

    def _time_out(self, opaque: int, code: int, timeout_s: float) -> None:
        complaint = f"{self.peer} did not answer request {code} in {timeout_s:g} s"
        self._conclude(opaque, RequestTimedOut(complaint))

    # The peer's requests

    def dataReceived(self, data: bytes) -> None:
        self._last_traffic_s = self._heard_s = self._clock.seconds()
        decoder, end = self._decoder, 0
        frames = decoder.after_partial(data) if decoder.partial else data
        damage: object = None
        try:
            if (end := self._take_frames(frames)) < len(frames):
                decoder.keep(frames, end)
        except Malformed as error:
            damage = error
            if data.startswith(_HTTP2_PREFACE):
                damage = f"it speaks gRPC, which this port does not; {self._grpc_hint()}"
        if self._window:
            self._window.note_read(len(data), len(decoder.partial), decoder.needed, end > 0)
        self._serve()
        if damage and self.is_open:
            self._warn(
                "Closing the connection with {peer}: {damage}", peer=self.peer, damage=damage
            )
            self.close()

    def _take_frames(self, data: bytes) -> int:
        """Returns where the whole ones end.

        Plain sends are served straight from their bytes, if no request waits ahead of them. Any
        other frame becomes a `Command`.
        """
        start, tries_left = 0, _RUNS_A_READ
        while start < len(data):
            if tries_left and loops.is_send(data, start):
                if self._backlog:
                    self._serve()
                before = start
                if self.is_open and not (
                    self._backlog or self._pauses or self._unsent.is_busy or self._serving
                ):
                    start = self._handlers.take_sends(self, data, start, None)
                    if start == len(data):
                        break
                tries_left = tries_left - 1 if start > before else 0
            commands: list[Command] = []
            try:
                start = loops.cut_frames(data, commands, start, tries_left > 0)
            finally:  # those before a damaged one count
                for command in commands:
                    if command.flag & RESPONSE:
                        self._conclude(command.opaque, command)
                    else:
                        self._backlog.append(command)
            if not commands:
                break
        return start

    def _serve(self) -> None:
        """Work through the backlog, and answer all of it with one write."""
        if self._serving:
            return
        self._serving, backlog = True, self._backlog
        try:
            served = 0
            while backlog and self.is_open and not (self._pauses or self._unsent.is_busy):
                self._handlers.dispatch(self, backlog)
                if (served := served + 1) == REQUESTS_A_TURN and backlog:
                    self.yield_turn()
        finally:
            self._serving = False
        if self._output:
            self._flush()
        if not self.is_open:
            return
        if bool(backlog) != bool(self._backlog_bytes):  # it only shrinks, as reading then stops
            self.budget.charge((size := sum(map(memory_size, backlog))) - self._backlog_bytes)
            self._backlog_bytes = size
        window = self._window
        if self._reading != (not backlog and (window is None or window.is_open)):
            self._reading = not self._reading
            if window:
                window.note_reading(self._reading)
            if self._reading:
                self._socket.resumeProducing()
            else:
                self._socket.pauseProducing()

    def pause(self, reason: Hashable) -> None:
        """Take no more requests from this peer until `resume` is given the same reason."""
        self._pauses.add(reason)

    def resume(self, reason: Hashable) -> None:
        if reason in self._pauses:
            self._pauses.remove(reason)
            self._serve()

    def serve_to_the_end(self) -> None:
        """For a replica, whose confirmations the last sends of a stopping broker wait for."""
        self._is_served_to_the_end = True

    def stop_taking_requests(self) -> None:
        if not self._is_served_to_the_end:
            self.pause("stopping")

    def yield_turn(self) -> None:
        """Let other connections be served before this one's next request."""
        self.pause("turn")
        self._clock.callLater(0, self.resume, "turn")

    def count_unanswered(self, count: int, size: int) -> None:
        """Note requests that have begun to wait or, with negative figures, have ended."""
        if not self.is_open:
            return
        self.unanswered_count += count
        self._unanswered_bytes += size
        self.budget.charge(size)
        if (
            self.unanswered_count >= MAX_OPEN_REQUESTS
            or self._unanswered_bytes >= MAX_UNANSWERED_BYTES
            or (self._unanswered_bytes > SMALL_BYTES and self.budget.is_tight)
        ):
            self.pause("unanswered")
        else:
            self.resume("unanswered")

    # Output

    @property
    def has_room(self) -> bool:
        return not self._unsent.is_busy

    def room(self) -> Deferred[None]:
        """Fire when the peer has read enough for more to be written; fail if it hangs up."""
        if not self.is_open:
            return fail(self._disconnected())
        room: Deferred[None] = Deferred(lambda _: self._awaiting_room.pop(room))
        if self._unsent.is_busy:
            self._awaiting_room[room] = None
        else:
            room.callback(None)
        return room

    def write(self, frames: bytes, at_once: bool = False) -> None:
        """Unless `at_once`, it goes with the other answers to the requests of this read."""
        self._output.append(frames)
        self._output_bytes += len(frames)
        if at_once or not self._serving or self._output_bytes > PIECE_BYTES // 2:
            self._flush()

    def write_shared(self, head: bytes, body: bytes) -> None:
        """A frame whose body is large, and is not copied."""
        self.write(head, at_once=True)
        if self.is_open:
            self._unsent.write(body)

    def write_soon(self, frames: bytes) -> None:
        """With the other frames of this turn of the reactor, in one system call."""
        if not self._output:
            self._flush_alarm.set_by(0)
        self._output.append(frames)
        self._output_bytes += len(frames)
        if self._output_bytes > _EARLY_WRITE_BYTES:
            self._flush()

    def _flush(self) -> None:
        data = b"".join(self._output)
        self._output.clear()
        self._output_bytes = 0
        if not (data and self.is_open):
            return
        self._last_traffic_s = self._clock.seconds()
        self._unsent.write(data)

    def pauseProducing(self) -> None:
        self._unsent.note_blocked()

    def resumeProducing(self) -> None:
        self._last_traffic_s = self._clock.seconds()
        self._unsent.note_drained()

    def _sent_all(self) -> None:
        if self._is_closing:
            self._socket.unregisterProducer()
            self._socket.loseConnection()
            return
        while self._held_back and self.has_room:
            self._write_request(*self._held_back.pop(next(iter(self._held_back))))
        while self._awaiting_room and self.has_room:
            room = next(iter(self._awaiting_room))
            del self._awaiting_room[room]
            room.callback(None)
        self._serve()

    def stopProducing(self) -> None:
        pass


def _settle(answered: Deferred[Command], outcome: Command | RocketError) -> None:
    if isinstance(outcome, Command):
        answered.callback(outcome)
    else:
        answered.errback(outcome)


def close_connections(connections: list[Connection]) -> Deferred[Any]:
    for connection in connections:
        connection.close()
    return gatherResults([connection.closed for connection in connections])
