"""One client's HTTP/2 connection, and the calls that are open on it."""

import math
from typing import Final, Protocol, cast

from twisted.internet import protocol, tcp
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IPushProducer, IReactorTime
from zope.interface import implementer

from txrocket._errors import Unanswered
from txrocket.grpc.framing import NOT_GRPC_HEADERS, CallFailed, read_timeout_s
from txrocket.grpc.http2 import Headers, Http2, Violation
from txrocket.grpc.stream import Stream
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.send_queue import SendQueue
from txrocket.runtime import twisted_internals
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters
from txrocket.wire.addresses import pack_host, plain_ip
from txrocket.wire.grpc_codes import GrpcStatus

_READ_BYTES: Final = 64 * 1024
_LEAST_READ_BYTES: Final = 4096
# Replies go out after a read. With few calls in one, the client works on them while we serve more.
_CALLS_A_READ: Final = 16
_MAX_WAITING_BYTES: Final = 1024 * 1024  # of replies, beyond which no more records are read
_CLOSE_GRACE_S: Final = 1


class Service(Protocol):
    def begin(self, stream: Stream) -> None:
        """May raise CallFailed."""

    def disconnected(self, connection: "GrpcConnection") -> None: ...


@implementer(IPushProducer)
class GrpcConnection(protocol.Protocol):
    """Gives each new call to the `service`. While the client does not read, it is left unread."""

    def __init__(
        self, service: Service, clock: IReactorTime, idle_timeout_s: float, capacity: Capacity
    ) -> None:
        self._service = service
        self._clock = clock
        self._idle_timeout_s = idle_timeout_s
        self.budget = capacity.memory
        self._warn = capacity.warnings.warn
        self.http = Http2(self)
        self._streams: dict[int, Stream] = {}
        self._new: list[Stream] = []  # of this read
        self._waiting: dict[Stream, None] = {}  # for the client to open a window
        self._awaiting_room = Waiters()
        self._idle_alarm = Alarm(clock, self._close_if_idle)
        self._deadline_alarm = Alarm(clock, self._end_overdue)
        self._write_alarm = Alarm(clock, self._write)
        self._is_reading = True
        self._is_in_read = self._is_closing = False
        self.is_open = False
        self.closed: Deferred[None] = Deferred()

    def connectionMade(self) -> None:
        transport = self._socket = cast(tcp.Connection, self.transport)
        peer, local = transport.getPeer(), transport.getHost()
        self.peer_ip, self.local_ip = plain_ip(peer.host), plain_ip(local.host)
        self.peer = f"{self.peer_ip}:{peer.port}"
        self.peer_host = pack_host(self.peer_ip, peer.port)
        self.is_open = True
        self._unsent = SendQueue(transport, self.budget, self._sent_all, self.abort)
        if hasattr(transport, "setTcpNoDelay"):
            transport.setTcpNoDelay(True)
        twisted_internals.set_read_size(transport, _READ_BYTES)
        transport.registerProducer(self, streaming=True)
        self._heard_s = self._clock.seconds()
        if self._idle_timeout_s:
            self._idle_alarm.set(self._idle_timeout_s)

    def connectionLost(self, reason: object = None) -> None:
        self._end_calls()
        self._unsent.close()
        self._idle_alarm.clear()
        self._service.disconnected(self)
        self.closed.callback(None)

    def _end_calls(self) -> None:
        self.is_open = False
        self._deadline_alarm.clear()
        self._write_alarm.clear()
        for stream in list(self._streams.values()):
            self.forget(stream)
        self._awaiting_room.wake_all()

    def stop_taking_requests(self) -> None:
        """The client is told to make its next call elsewhere. Open ones are still answered."""
        if self.is_open:
            self.http.say_goodbye()
            self._write()

    def close(self) -> None:
        """Hang up once what has been written is sent, or soon anyway. `closed` then fires."""
        if self.is_open:
            self.stop_taking_requests()
            self._end_calls()
            self._is_closing = True
            self._idle_alarm.set(_CLOSE_GRACE_S)
            if not self._unsent.is_busy:
                self._sent_all()

    def abort(self) -> None:
        self._end_calls()
        self._unsent.close()
        self._socket.abortConnection()

    def _close_if_idle(self) -> None:
        remaining_s = self._heard_s + self._idle_timeout_s - self._clock.seconds()
        if not self.is_open:
            self.abort()
        elif remaining_s > 0:
            self._idle_alarm.set(remaining_s)
        else:
            self.close()

    # What the client sends

    def dataReceived(self, data: bytes) -> None:
        if not self.is_open:
            return
        self._heard_s = self._clock.seconds()
        self._is_in_read = True
        try:
            self.http.feed(data)
        except Violation as error:
            self._warn("Closing the gRPC connection with {peer}: {why}", peer=self.peer, why=error)
            self.http.say_goodbye(error.code, str(error))
            self.close()
        finally:
            self._is_in_read = False
        new, self._new = self._new, []
        for stream in new:
            if stream.id in self._streams:  # most are over by now
                stream.note_lasting()
                if stream.deadline_s < math.inf:
                    self._deadline_alarm.set_by(stream.deadline_s - self._heard_s)
        if self.is_open:
            self._write()
            size = max(_CALLS_A_READ * len(data) // max(len(new), 1), _LEAST_READ_BYTES)
            twisted_internals.set_read_size(self._socket, min(size, _READ_BYTES))

    def stream_opened(self, stream_id: int, headers: Headers) -> None:
        if not self.is_open:
            return
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            self.http.send_headers(stream_id, NOT_GRPC_HEADERS, is_last=True)
            return
        self._new.append(stream := Stream(self, stream_id, headers))
        self._streams[stream_id] = stream
        try:
            if timeout := headers.get(b"grpc-timeout"):
                stream.deadline_s = self._heard_s + read_timeout_s(timeout)
            self._service.begin(stream)
        except CallFailed as failure:
            stream.fail(failure.status, str(failure))

    def stream_data(self, stream_id: int, data: bytes, is_last: bool) -> None:
        if (stream := self._streams.get(stream_id)) and stream.is_open:
            try:
                stream.note_data(data, is_last)
            except CallFailed as failure:
                stream.fail(failure.status, str(failure))

    def stream_reset(self, stream_id: int) -> None:
        if stream := self._streams.get(stream_id):
            self.forget(stream)

    def windows_widened(self) -> None:
        for stream in list(self._waiting):
            if stream in self._waiting:
                stream.write_some()
        self._offer_room()

    def _end_overdue(self) -> None:
        now_s = self._clock.seconds()
        for stream in [each for each in self._streams.values() if each.deadline_s <= now_s]:
            stream.fail(GrpcStatus.DEADLINE_EXCEEDED, "the call's time is over")
        next_s = min((each.deadline_s for each in self._streams.values()), default=math.inf)
        if next_s < math.inf:
            self._deadline_alarm.set(next_s - now_s)

    # For streams

    def note_waiting(self, stream: Stream, is_waiting: bool) -> None:
        """Whether it has a reply that the client's window does not yet allow."""
        if is_waiting:
            self._waiting[stream] = None
        else:
            self._waiting.pop(stream, None)

    def forget(self, stream: Stream) -> None:
        self._streams.pop(stream.id, None)
        if stream in self._waiting:
            del self._waiting[stream]
            self._offer_room()
        stream.note_gone()

    # Output

    @property
    def has_room(self) -> bool:
        """Whether it is open, and the client has read most of what it was sent."""
        waiting_bytes = sum([stream.unsent_bytes for stream in self._waiting])
        return self.is_open and not self._unsent.is_busy and waiting_bytes < _MAX_WAITING_BYTES

    async def room(self) -> None:
        """Raises `Unanswered` if it closes first."""
        while not self.has_room:
            if not self.is_open:
                raise Unanswered(f"the connection to {self.peer} is closed")
            await self._awaiting_room.wait()

    def _offer_room(self) -> None:
        if self._awaiting_room:
            self._awaiting_room.wake_while(lambda: self.has_room)

    def write_soon(self) -> None:
        """With the other replies of this read, or of this turn of the reactor."""
        if self.is_open and not self._is_in_read:
            self._write_alarm.set_by(0)

    def _write(self) -> None:
        if output := self.http.output:
            data = b"".join(output)
            output.clear()
            self._unsent.write(data)
        if self._unsent.is_busy and self._is_reading:
            self._is_reading = False
            self._socket.pauseProducing()

    def _sent_all(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            self._socket.resumeProducing()
        if self._is_closing:
            self._socket.unregisterProducer()
            self._socket.loseConnection()
        else:
            self._offer_room()

    def pauseProducing(self) -> None:
        self._unsent.note_blocked()

    def resumeProducing(self) -> None:
        self._heard_s = self._clock.seconds()
        self._unsent.note_drained()

    def stopProducing(self) -> None:
        pass
