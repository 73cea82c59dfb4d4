"""One client's HTTP/2 connection, and the calls that are open on it."""

import math
from contextlib import suppress
from typing import Any, Final, Protocol, cast

import jh2.events as events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.errors import ErrorCodes
from jh2.exceptions import DenialOfServiceError, ProtocolError, TooManyStreamsError
from jh2.hyperframe.frame import GoAwayFrame
from jh2.settings import SettingCodes, Settings
from twisted.internet import protocol, tcp
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IPushProducer, IReactorTime
from zope.interface import implementer

from txrocket._errors import Unanswered
from txrocket.grpc.framing import CallFailed, Headers, read_timeout_s
from txrocket.grpc.stream import Stream
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.send_queue import SendQueue
from txrocket.runtime import twisted_internals
from txrocket.runtime.timing import Alarm
from txrocket.runtime.waiters import Waiters
from txrocket.wire.addresses import pack_host, plain_ip
from txrocket.wire.errors import quoted
from txrocket.wire.grpc_codes import GrpcStatus

MAX_STREAMS: Final = 1000
MAX_HEADER_BYTES: Final = 16 * 1024

# Each stream's own window is what holds a client back, so the connection's is kept wide open.
_WINDOW_BYTES: Final = 64 * 1024 * 1024
_READ_BYTES: Final = 64 * 1024
_MAX_WAITING_BYTES: Final = 1024 * 1024  # of replies, beyond which no more records are read
_CLOSE_GRACE_S: Final = 1
_PREFACE: Final = b"PRI * HTTP/2.0"


class Service(Protocol):
    def begin(self, stream: Stream) -> None:
        """May raise CallFailed."""

    def disconnected(self, connection: "GrpcConnection") -> None: ...


class _Http2(H2Connection):  # type: ignore[misc]
    DEFAULT_MAX_HEADER_LIST_SIZE = MAX_HEADER_BYTES
    MAX_CLOSED_STREAMS = 4 * MAX_STREAMS

    def __init__(self) -> None:
        # gRPC needs few headers, and checks those. Checking all would be a third of a call's cost.
        unchecked = dict.fromkeys(
            (
                f"{action}_{way}bound_headers"
                for action in ("validate", "normalize")
                for way in ("in", "out")
            ),
            False,
        )
        super().__init__(H2Configuration(client_side=False, **unchecked))
        # The library's defaults are a browser's, and it takes them for the peer's too.
        standard = {SettingCodes.INITIAL_WINDOW_SIZE: 65_535, SettingCodes.HEADER_TABLE_SIZE: 4096}
        limits = {
            SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
        }
        self.local_settings = Settings(client=False, initial_values=standard | limits)
        self.remote_settings = Settings(client=True, initial_values=standard)

    def _receive_goaway_frame(self, frame: object) -> tuple[list[Any], list[Any]]:
        """It says only that no new call will come. Node's SDK ends its open ones after that."""
        return [], []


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
        self._http = _Http2()
        self._streams: dict[int, Stream] = {}
        self._waiting: dict[Stream, None] = {}  # for the client to open a window
        self._awaiting_room = Waiters()
        self._idle_alarm = Alarm(clock, self._close_if_idle)
        self._deadline_alarm = Alarm(clock, self._end_overdue)
        self._write_alarm = Alarm(clock, self._write)
        self._is_reading = self._takes_calls = True
        self._is_in_read = self._is_closing = False
        self._beginning = b""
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
        self._http.initiate_connection()
        self._widen_window()  # these go out with the first answer, when any TLS is set up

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
            self._forget(stream)
        self._awaiting_room.wake_all()

    def stop_taking_requests(self) -> None:
        """The client is told to make its next call elsewhere. Open ones are still answered."""
        if self.is_open and self._takes_calls:
            self._say_goodbye(ErrorCodes.NO_ERROR, "")

    def _say_goodbye(self, code: int, reason: str) -> None:
        # The library's own way of saying so would also end the open calls.
        self._takes_calls = False
        self._write()
        last_id = self._http.highest_inbound_stream_id
        self._unsent.write(GoAwayFrame(0, last_id, code, reason.encode()).serialize())

    def close(self) -> None:
        """Hang up once what has been written is sent, or soon anyway. `closed` then fires."""
        if self.is_open:
            self.stop_taking_requests()
            self._write()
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
        if len(self._beginning) < len(_PREFACE):
            self._beginning += data[: len(_PREFACE) - len(self._beginning)]
        try:
            happenings = self._http.receive_data(data)
        except ProtocolError as error:
            self._refuse_peer(error)
            return
        self._is_in_read = True
        try:
            for event in happenings:
                if self.is_open:
                    self._note(event)
        finally:
            self._is_in_read = False
        if self.is_open:
            self._widen_window()
            self._write()

    def _refuse_peer(self, error: ProtocolError) -> None:
        reason = quoted(str(error))
        if not _PREFACE.startswith(self._beginning):
            reason = "this port speaks gRPC; a 4.x client needs a name server's address"
        elif isinstance(error, TooManyStreamsError):
            reason = f"a connection may have {MAX_STREAMS} calls open"
        elif isinstance(error, DenialOfServiceError):
            reason = f"a call's headers may take {MAX_HEADER_BYTES} bytes"
        self._warn("Closing the gRPC connection with {peer}: {why}", peer=self.peer, why=reason)
        self._http.clear_outbound_data_buffer()
        self._say_goodbye(error.error_code, reason)
        self.close()

    def _note(self, event: Any) -> None:
        kind = type(event)
        if kind is events.RequestReceived:
            self._begin(Stream(self, event.stream_id, event.headers))
        elif kind is events.WindowUpdated or kind is events.RemoteSettingsChanged:
            for waiting in list(self._waiting):
                self.flush(waiting)
            self._offer_room()
        elif stream := self._streams.get(getattr(event, "stream_id", 0)):
            try:
                if kind is events.StreamReset:
                    self._forget(stream)
                elif kind is events.StreamEnded and stream.is_open:
                    stream.note_end()
                elif kind is events.DataReceived and stream.is_open:
                    stream.note_data(event.data)
            except CallFailed as failure:
                stream.fail(failure.status, str(failure))

    def _begin(self, stream: Stream) -> None:
        self._streams[stream.id] = stream
        if not self._takes_calls:
            self.reset(stream, ErrorCodes.REFUSED_STREAM)
            return
        try:
            if not stream.headers.get(b"content-type", b"").startswith(b"application/grpc"):
                with suppress(ProtocolError):
                    self._http.send_headers(stream.id, [(b":status", b"415")], end_stream=True)
                self.reset(stream, ErrorCodes.NO_ERROR)
                return
            if timeout := stream.headers.get(b"grpc-timeout"):
                timeout_s = read_timeout_s(timeout)
                stream.deadline_s = self._heard_s + timeout_s
                self._deadline_alarm.set_by(timeout_s)
            self._service.begin(stream)
        except CallFailed as failure:
            stream.fail(failure.status, str(failure))

    def _widen_window(self) -> None:
        if (window := self._http.inbound_flow_control_window) < _WINDOW_BYTES // 2:
            self._http.increment_flow_control_window(_WINDOW_BYTES - window)

    def _end_overdue(self) -> None:
        now_s = self._clock.seconds()
        for stream in [each for each in self._streams.values() if each.deadline_s <= now_s]:
            stream.fail(GrpcStatus.DEADLINE_EXCEEDED, "the call's time is over")
        next_s = min((each.deadline_s for each in self._streams.values()), default=math.inf)
        if next_s < math.inf:
            self._deadline_alarm.set(next_s - now_s)

    # For streams. The library has seen all of a read before we act on its first frame, so it may
    # know a stream to be reset of which we are yet to hear.

    def let_send(self, stream: Stream, size: int) -> None:
        with suppress(KeyError, ProtocolError):
            self._http.increment_flow_control_window(size, stream.id)
        self._write_soon()

    def flush(self, stream: Stream) -> None:
        try:
            stream.write_some()
        except ProtocolError:
            self._forget(stream)
        if stream.unsent_bytes:
            self._waiting[stream] = None
        else:
            self._waiting.pop(stream, None)
        self._write_soon()

    def is_waiting(self, stream: Stream) -> bool:
        return stream in self._waiting

    def write_headers(self, stream: Stream, headers: Headers) -> None:
        self._http.send_headers(stream.id, headers)

    def write_data(self, stream: Stream, data: memoryview) -> int:
        """One frame of it, if the windows allow. Returns how much that was."""
        http = self._http
        size = min(
            len(data), http.local_flow_control_window(stream.id), http.max_outbound_frame_size
        )
        if size <= 0:
            return 0
        http.send_data(stream.id, bytes(data[:size]))
        return int(size)

    def write_trailers(self, stream: Stream, trailers: Headers) -> None:
        self._http.send_headers(stream.id, trailers, end_stream=True)
        if stream.is_sending:
            self.reset(stream, ErrorCodes.NO_ERROR)
        else:
            self._forget(stream)

    def reset(self, stream: Stream, code: int = ErrorCodes.CANCEL) -> None:
        with suppress(ProtocolError):
            self._http.reset_stream(stream.id, code)
        self._forget(stream)
        self._write_soon()

    def _forget(self, stream: Stream) -> None:
        self._streams.pop(stream.id, None)
        self._waiting.pop(stream, None)
        stream.note_gone()
        self._offer_room()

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

    def _write_soon(self) -> None:
        """With the other replies of this read, or of this turn of the reactor."""
        if self.is_open and not self._is_in_read:
            self._write_alarm.set_by(0)

    def _write(self) -> None:
        if data := self._http.data_to_send():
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
