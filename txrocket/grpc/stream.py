"""One call: its request as it is gathered, and its reply as it waits to be sent."""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from twisted.internet.defer import CancelledError, Deferred

from txrocket.grpc.framing import PREFIX, REPLY_HEADERS, CallFailed, Headers, trailers
from txrocket.runtime.budget import SMALL_BYTES
from txrocket.wire.grpc_codes import GrpcStatus

if TYPE_CHECKING:
    from txrocket.grpc.connection import GrpcConnection

_OVERHEAD_BYTES: Final = 4096  # of an open call, beside its messages
_COPIES: Final = 2  # of a request: as it came, and decoded
_SUCCESS: Final = trailers(GrpcStatus.OK, "")


def _nothing(*_: object) -> None:
    pass


class Stream:
    """A service first calls `expect` or `finish`. Whatever it does after the end is ignored.
    `expect` and the notes of what the client has sent may raise CallFailed.

    All that a stream holds is charged to the budget until it ends. A client may send only the
    first 64 KiB of a larger message before the budget has room for all of it.
    """

    __slots__ = (
        *("_charged", "_has_begun", "_is_many", "_max_bytes", "_on_message", "_parts", "_size"),
        *("_trailers", "_turn", "_unsent", "_wanted", "connection", "deadline_s", "headers", "id"),
        *("is_open", "is_sending", "on_abort", "unsent_bytes", "_is_admitted"),
    )

    def __init__(self, connection: "GrpcConnection", stream_id: int, headers: Headers) -> None:
        self.connection = connection
        self.id = stream_id
        self.headers = dict(headers)
        self.deadline_s = math.inf
        self.is_open = True  # until it is finished, cancelled or lost
        self.is_sending = True  # whether the client is
        self.on_abort: Callable[[], object] = _nothing  # if it ends without a `finish`
        self._parts: list[bytes] = []
        self._size = self._wanted = self._charged = self.unsent_bytes = 0
        self._turn: Deferred[bool] | None = None
        self._unsent: deque[memoryview] = deque()
        self._trailers: Headers | None = None
        self._has_begun = self._is_admitted = False

    def expect(
        self, on_message: Callable[[bytes], object], max_bytes: int, many: bool = False
    ) -> None:
        """Take exactly one message, or else `many` for as long as the call lasts."""
        self._check_memory(_OVERHEAD_BYTES)
        self._on_message, self._max_bytes, self._is_many = on_message, max_bytes, many
        self._charge(_OVERHEAD_BYTES + sum(map(len, self.headers.values())))
        if not many:
            self.connection.budget.watch(self, self._give_up)

    def _check_memory(self, size: int) -> None:
        """A small request comes unasked, so it cannot be made to wait for its memory."""
        if not (budget := self.connection.budget).fits(size):
            if not budget.waiting:
                budget.wait(size)  # which has the budget look for stalled calls to end
            raise CallFailed(GrpcStatus.RESOURCE_EXHAUSTED, "the broker is short of memory")

    def _charge(self, size: int) -> None:
        self._charged += size
        self.connection.budget.charge(size)

    # The request

    def note_data(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        if not self._is_admitted:
            self._charge(len(data))
        while self.is_open and self._size >= PREFIX.size:
            if not self._wanted:
                self._begin_message()
            if self._size < self._wanted:
                break
            if not self._is_many:
                if self._size > self._wanted:
                    raise CallFailed(GrpcStatus.INVALID_ARGUMENT, "this call takes one message")
                break
            self._take_one_of_many()
        if self.is_open and self._size < self._wanted and not self._turn:
            self.connection.budget.watch(self, self._give_up)

    def note_end(self) -> None:
        self.is_sending = False
        if self._size != self._wanted or not (self._size or self._is_many):
            raise CallFailed(GrpcStatus.INVALID_ARGUMENT, "the request ends before its message")
        if self._is_many:
            self.on_abort()
            self.finish()
        else:
            self._on_message(self._take_message())

    def _begin_message(self) -> None:
        self._parts = [b"".join(self._parts)]
        is_compressed, length = PREFIX.unpack_from(self._parts[0])
        if is_compressed:
            raise CallFailed(GrpcStatus.UNIMPLEMENTED, "compressed requests are not supported")
        if length > self._max_bytes:
            reason = f"the request has {length} bytes; the limit is {self._max_bytes}"
            raise CallFailed(GrpcStatus.RESOURCE_EXHAUSTED, reason)
        self._wanted, budget = PREFIX.size + length, self.connection.budget
        if self._wanted <= SMALL_BYTES:
            self._check_memory(self._wanted)
        if self._size >= self._wanted:
            return
        if self._wanted <= SMALL_BYTES or budget.fits(_COPIES * self._wanted):
            self._admit()
        else:
            budget.unwatch(self)
            self._turn = budget.wait(_COPIES * self._wanted, holds_some=True)
            self._turn.addCallbacks(self._admit, lambda failure: failure.trap(CancelledError))

    def _admit(self, _: object = None) -> None:
        self._turn, self._is_admitted = None, True
        self._charge(_COPIES * self._wanted - self._size)
        self.connection.budget.watch(self, self._give_up)
        self.connection.let_send(self, self._wanted)

    def _take_message(self) -> bytes:
        self._stop_waiting()
        self._is_admitted = False
        data, wanted = b"".join(self._parts), self._wanted
        self._parts, self._size, self._wanted = [data[wanted:]], len(data) - wanted, 0
        return data[PREFIX.size : wanted]

    def _take_one_of_many(self) -> None:
        self.connection.let_send(self, self._wanted)
        message = self._take_message()
        self._release_request()
        self._on_message(message)

    def _release_request(self) -> None:
        self._charge(_OVERHEAD_BYTES + self._size + self.unsent_bytes - self._charged)

    def _stop_waiting(self) -> None:
        self.connection.budget.unwatch(self)
        if turn := self._turn:
            self._turn = None
            turn.cancel()

    def _give_up(self) -> None:
        self.fail(GrpcStatus.RESOURCE_EXHAUSTED, "the call stalled while others wait for memory")

    # The reply

    def send(self, body: bytes) -> None:
        """`body` is any number of framed messages."""
        if self.is_open:
            self._queue(body)
            self.connection.flush(self)

    def finish(self, body: bytes = b"") -> None:
        if self.is_open:
            self.is_open, self._trailers = False, _SUCCESS
            self._stop_waiting()
            self._release_request()
            self._queue(body)
            self.connection.flush(self)

    def fail(self, status: GrpcStatus, reason: str) -> None:
        """End it now, whatever is still unsent."""
        if self._unsent:
            self.connection.reset(self)
        elif self.is_open:
            self.is_open, self._trailers = False, trailers(status, reason)
            self.on_abort()
            self.connection.flush(self)

    def _queue(self, body: bytes) -> None:
        if body:
            self._unsent.append(memoryview(body))
            self.unsent_bytes += len(body)
            self._charge(len(body))

    def write_some(self) -> None:
        """As much as the client's windows allow. The connection calls this."""
        connection = self.connection
        if not self._has_begun:
            self._has_begun = True
            if self._trailers and not self._unsent:
                connection.write_trailers(self, REPLY_HEADERS + self._trailers)
                return
            connection.write_headers(self, REPLY_HEADERS)
        before = self.unsent_bytes
        while self._unsent and (taken := connection.write_data(self, self._unsent[0])):
            self.unsent_bytes -= taken
            if taken < len(self._unsent[0]):
                self._unsent[0] = self._unsent[0][taken:]
            else:
                self._unsent.popleft()
        if self._trailers and not self._unsent:
            connection.write_trailers(self, self._trailers)
            return
        self._charge(self.unsent_bytes - before)
        if not self._unsent:
            connection.budget.unwatch(self)
        elif self.unsent_bytes < before or not connection.is_waiting(self):
            connection.budget.watch(self, self._give_up)

    def note_gone(self) -> None:
        """The connection has forgotten it."""
        self._stop_waiting()
        self._charge(-self._charged)
        self._parts.clear()
        self._unsent.clear()
        self.unsent_bytes = 0
        was_open, on_abort = self.is_open, self.on_abort
        self.is_open = self.is_sending = False
        self.on_abort = self._on_message = _nothing  # or each call would leave a cycle behind
        if was_open:
            on_abort()
