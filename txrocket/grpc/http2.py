"""The frames and windows of a server's end of HTTP/2 (RFC 9113), with no I/O.

Headers are left to jh2. Its connection class is not used, as it takes half of a send's CPU, slows
with each open call, and buffers a frame whole before it looks at its size.
"""

import struct
from enum import IntEnum
from typing import Final, Protocol

from jh2.connection import Decoder, OversizedHeaderListError
from jh2.hpack import Encoder

from txrocket._errors import RocketError

MAX_STREAMS: Final = 1000
MAX_HEADER_BYTES: Final = 16 * 1024

# These three are the standard's defaults, which we never change for what we receive.
_FRAME_BYTES: Final = 16_384
_FIRST_WINDOW: Final = 65_535
_TABLE_BYTES: Final = 4096
# Each stream's own window is what holds a client back, so the connection's is kept wide open.
_CONNECTION_WINDOW: Final = 64 * 1024 * 1024
_MAX_WINDOW: Final = 2**31 - 1  # and the mask of a stream's id

_PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HEAD: Final = struct.Struct(">IBI")  # the length with the type in its lowest byte, flags, stream
_SETTING: Final = struct.Struct(">HI")
_DATA, _HEADERS, _PRIORITY, _RESET, _SETTINGS, _PUSH, _PING, _GOAWAY, _WINDOW, _MORE = range(10)
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _HAS_PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
_MAX_STREAMS, _INITIAL_WINDOW, _MAX_HEADER_LIST = 3, 4, 6
_FIXED_LENGTHS: Final = {_PRIORITY: 5, _RESET: 4, _PING: 8, _WINDOW: 4}
# Our headers use no table, and saying so once satisfies any size that a client may set.
_NO_TABLE: Final = b"\x20"

Headers = dict[bytes, bytes]


class ErrorCode(IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    FLOW_CONTROL_ERROR = 3
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class Violation(RocketError):
    """The connection cannot go on."""

    def __init__(self, reason: str, code: ErrorCode = ErrorCode.PROTOCOL_ERROR) -> None:
        super().__init__(reason)
        self.code = code


class Listener(Protocol):
    """It hears of a stream from its headers until either end has closed it."""

    def stream_opened(self, stream_id: int, headers: Headers) -> None: ...

    def stream_data(self, stream_id: int, data: bytes, is_last: bool) -> None: ...

    def stream_reset(self, stream_id: int) -> None: ...

    def windows_widened(self) -> None: ...


def header_block(headers: Headers) -> bytes:
    """It refers to no earlier block, so it may be kept and sent on any connection."""
    return bytes(Encoder().encode([(name, text, True) for name, text in headers.items()]))


class Http2:
    """What is to be sent gathers in `output`."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._decoder = decoder = Decoder(MAX_HEADER_BYTES)
        decoder.max_allowed_table_size = _TABLE_BYTES
        self._partial = b""
        self._has_preface = False
        self._unfinished_headers: tuple[int, int, bytes] | None = None  # flags, stream, block
        self._last_id = 0
        self._takes_streams = True
        self._block_start = _NO_TABLE
        # How much more each end may send. A stream is in the second until the client has ended it.
        self._our_windows: dict[int, int] = {}
        self._their_windows: dict[int, int] = {}
        self._our_window = self._our_first_window = _FIRST_WINDOW
        self._unreturned_bytes = 0  # of their window for the connection
        self.output: list[bytes] = []

    def _put(self, kind: int, flags: int, stream_id: int, body: bytes) -> None:
        self.output += _HEAD.pack(len(body) << 8 | kind, flags, stream_id), body

    # Receiving

    def feed(self, data: bytes) -> None:
        """Raises a Violation."""
        data, start = self._partial + data, 0
        if not self._has_preface:
            if not _PREFACE.startswith(data[: len(_PREFACE)]):
                raise Violation("this port speaks gRPC; a 4.x client needs a name server's address")
            if len(data) < len(_PREFACE):
                self._partial = data
                return
            start = len(_PREFACE)
            self._greet()
        while len(data) - start >= _HEAD.size:
            size_and_kind, flags, stream_id = _HEAD.unpack_from(data, start)
            if (size := size_and_kind >> 8) > _FRAME_BYTES:
                reason = f"a frame has {size} bytes; the limit is {_FRAME_BYTES}"
                raise Violation(reason, ErrorCode.FRAME_SIZE_ERROR)
            if (end := start + _HEAD.size + size) > len(data):
                break
            body, start = data[end - size : end], end
            self._take(size_and_kind & 0xFF, flags, stream_id & _MAX_WINDOW, body)
        self._partial = data[start:]

    def _greet(self) -> None:
        self._has_preface = True
        limits = (_MAX_STREAMS, MAX_STREAMS), (_MAX_HEADER_LIST, MAX_HEADER_BYTES)
        self._put(_SETTINGS, 0, 0, b"".join([_SETTING.pack(*each) for each in limits]))
        self._put(_WINDOW, 0, 0, (_CONNECTION_WINDOW - _FIRST_WINDOW).to_bytes(4, "big"))

    def _take(self, kind: int, flags: int, stream_id: int, body: bytes) -> None:
        if self._unfinished_headers or kind == _MORE:
            self._take_more_headers(kind, flags, stream_id, body)
        elif kind == _DATA:
            self._take_data(flags, stream_id, body)
        elif kind == _HEADERS:
            block = _unpadded(body) if flags & _PADDED else body
            self._take_headers(flags, stream_id, block[5:] if flags & _HAS_PRIORITY else block)
        elif len(body) != _FIXED_LENGTHS.get(kind, len(body)):
            raise Violation(
                f"a frame of type {kind} has the wrong size", ErrorCode.FRAME_SIZE_ERROR
            )
        elif kind == _WINDOW:
            self._widen(stream_id, int.from_bytes(body, "big") & _MAX_WINDOW)
        elif kind == _RESET and self._close(stream_id):
            self._listener.stream_reset(stream_id)
        elif kind == _SETTINGS and not flags & _ACK:
            self._take_settings(body)
        elif kind == _PING and not flags & _ACK:
            self._put(_PING, _ACK, 0, body)
        elif kind == _PUSH:
            raise Violation("a client cannot push")
        # A client's GOAWAY says only that no new stream will come; its open ones go on.

    def _take_data(self, flags: int, stream_id: int, body: bytes) -> None:
        self._unreturned_bytes += len(body)
        if self._unreturned_bytes > _CONNECTION_WINDOW // 2:
            self._put(_WINDOW, 0, 0, self._unreturned_bytes.to_bytes(4, "big"))
            self._unreturned_bytes = 0
        if (window := self._their_windows.get(stream_id)) is None:
            if not 0 < stream_id <= self._last_id:
                raise Violation("data came for a stream that was never opened")
            return  # sent before the client knew that we had closed it
        if len(body) > window:
            raise Violation("more data came than the window allows", ErrorCode.FLOW_CONTROL_ERROR)
        data = _unpadded(body) if flags & _PADDED else body
        if is_last := bool(flags & _END_STREAM):
            del self._their_windows[stream_id]
        else:
            self._their_windows[stream_id] = window - len(body)
            self.let_send(stream_id, len(body) - len(data))
        self._listener.stream_data(stream_id, data, is_last)

    def _take_more_headers(self, kind: int, flags: int, stream_id: int, body: bytes) -> None:
        begun, self._unfinished_headers = self._unfinished_headers, None
        if begun is None or (kind, stream_id) != (_MORE, begun[1]):
            raise Violation("the frames of a call's headers are out of order")
        self._take_headers(begun[0] | flags & _END_HEADERS, stream_id, begun[2] + body)

    def _take_headers(self, flags: int, stream_id: int, block: bytes) -> None:
        if not flags & _END_HEADERS:
            if len(block) > MAX_HEADER_BYTES:
                raise _too_many_headers()
            self._unfinished_headers = flags, stream_id, block
            return
        headers = self._decode(block)  # even of a stream that is ignored, as it changes the table
        if stream_id % 2 == 0:
            raise Violation("a client's streams have odd numbers")
        if stream_id > self._last_id:
            self._open(stream_id, headers)
        if flags & _END_STREAM and self._their_windows.pop(stream_id, None) is not None:
            self._listener.stream_data(stream_id, b"", True)

    def _decode(self, block: bytes) -> Headers:
        try:
            return {field[0]: field[1] for field in self._decoder.decode(block, raw=True)}
        except OversizedHeaderListError:
            raise _too_many_headers() from None
        except KeyboardInterrupt:
            raise
        except BaseException:  # the compiled decoder panics on some, which is no Exception
            raise Violation("a call's headers are garbled", ErrorCode.COMPRESSION_ERROR) from None

    def _open(self, stream_id: int, headers: Headers) -> None:
        self._last_id = stream_id
        if self._takes_streams and len(self._our_windows) < MAX_STREAMS:
            self._our_windows[stream_id] = self._our_first_window
            self._their_windows[stream_id] = _FIRST_WINDOW
            self._listener.stream_opened(stream_id, headers)
        else:  # which tells the client that it may safely try again
            self._put(_RESET, 0, stream_id, ErrorCode.REFUSED_STREAM.to_bytes(4, "big"))

    def _take_settings(self, body: bytes) -> None:
        if len(body) % _SETTING.size:
            raise Violation("a frame of settings has the wrong size", ErrorCode.FRAME_SIZE_ERROR)
        first_window = dict(_SETTING.iter_unpack(body)).get(_INITIAL_WINDOW, self._our_first_window)
        change, self._our_first_window = first_window - self._our_first_window, first_window
        _check_window(first_window)
        self._put(_SETTINGS, _ACK, 0, b"")
        if change:
            self._our_windows = {key: each + change for key, each in self._our_windows.items()}
            self._listener.windows_widened()

    def _widen(self, stream_id: int, size: int) -> None:
        if not size:
            raise Violation("a window is widened by 0")
        if not stream_id:
            self._our_window = _check_window(self._our_window + size)
        elif stream_id in self._our_windows:
            self._our_windows[stream_id] = _check_window(self._our_windows[stream_id] + size)
        self._listener.windows_widened()

    # Sending. Each method is for a stream that is open.

    def let_send(self, stream_id: int, size: int) -> None:
        window = self._their_windows.get(stream_id)
        if window is not None and (size := min(size, _MAX_WINDOW - window)):
            self._their_windows[stream_id] = window + size
            self._put(_WINDOW, 0, stream_id, size.to_bytes(4, "big"))

    def send_headers(self, stream_id: int, block: bytes, is_last: bool = False) -> None:
        self._put(_HEADERS, _END_HEADERS | is_last, stream_id, self._block_start + block)
        self._block_start = b""
        if is_last and stream_id in self._their_windows:
            self.reset(stream_id, ErrorCode.NO_ERROR)  # so that the client stops sending
        elif is_last:
            del self._our_windows[stream_id]

    def send_data(self, stream_id: int, data: bytes, start: int) -> int:
        """As much from `start` on as the windows allow. Returns how much that was."""
        size = max(min(len(data) - start, self._our_window, self._our_windows[stream_id]), 0)
        self._our_window -= size
        self._our_windows[stream_id] -= size
        for at in range(start, end := start + size, _FRAME_BYTES):
            self._put(_DATA, 0, stream_id, data[at : min(at + _FRAME_BYTES, end)])
        return size

    def reset(self, stream_id: int, code: ErrorCode) -> None:
        if self._close(stream_id):
            self._put(_RESET, 0, stream_id, code.to_bytes(4, "big"))

    def _close(self, stream_id: int) -> bool:
        self._their_windows.pop(stream_id, None)
        return self._our_windows.pop(stream_id, None) is not None

    def say_goodbye(self, code: ErrorCode = ErrorCode.NO_ERROR, reason: str = "") -> None:
        """Take no new stream. Those that are open may go on."""
        if self._has_preface and (self._takes_streams or code):
            self._put(_GOAWAY, 0, 0, struct.pack(">II", self._last_id, code) + reason.encode())
        self._takes_streams = False


def _unpadded(body: bytes) -> bytes:
    if not body or body[0] >= len(body):
        raise Violation("a frame has more padding than bytes")
    return body[1 : len(body) - body[0]]


def _check_window(size: int) -> int:
    if size > _MAX_WINDOW:
        raise Violation("a window is wider than 2 GiB", ErrorCode.FLOW_CONTROL_ERROR)
    return size


def _too_many_headers() -> Violation:
    reason = f"a call's headers may take {MAX_HEADER_BYTES} bytes"
    return Violation(reason, ErrorCode.ENHANCE_YOUR_CALM)
