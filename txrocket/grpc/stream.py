"""One call: its request as it is gathered, and its reply as it waits to be sent."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from twisted.internet.defer import CancelledError, Deferred

from txrocket.grpc.framing import (
    PREFIX,
    REPLY_HEADERS,
    SUCCESS_TRAILERS,
    CallFailed,
    failure_trailers,
)
from txrocket.grpc.http2 import ErrorCode, Headers
from txrocket.runtime.budget import SMALL_BYTES
from txrocket.wire.grpc_codes import GrpcStatus

if TYPE_CHECKING:
    from txrocket.grpc.connection import GrpcConnection

_OVERHEAD_BYTES: Final = 4096  # of an open call, beside its headers and messages
_MAX_UNREAD_SENDS: Final = 100
_COPIES: Final = 2  # of a request: as it came, and decoded


def _nothing(*_: object) -> None:
    pass


class Stream:
    """A service first calls `expect` or `finish`. Whatever it does after the end is ignored.
    `expect` and `note_data` may raise CallFailed.

    One that outlasts the read that brought it is charged to the budget with all that it holds. A
    client may send only the first 64 KiB of a larger message before there is room for all of it.
    """

    deadline_s = math.inf
    is_open = True  # until it is finished, cancelled or lost
    on_abort: Callable[[], object] = staticmethod(_nothing)  # if it ends without a `finish`
    unsent_bytes = 0

    # Most calls never change these.
    _is_sending = True  # whether the client is
    _is_lasting = _is_admitted = _has_begun = _is_watched = _is_many = False
    _charged = _unread_sends = 0
    _size = _wanted = 0  # of the message that is coming: so far, and in all
    _taken_bytes = 0  # of the one that the service has
    _turn: Deferred[bool] | None = None
    _unsent = _trailers = b""

    def __init__(self, connection: "GrpcConnection", stream_id: int, headers: Headers) -> None:
        self.connection = connection
        self.id = stream_id
        self.headers = headers
        self._parts: list[bytes] = []

    def expect(
        self, on_message: Callable[[bytes], object], max_bytes: int, many: bool = False
    ) -> None:
        """Take exactly one message, or else `many` for as long as the call lasts."""
        budget = self.connection.budget
        if not budget.fits(SMALL_BYTES):  # which comes unasked, and so cannot be made to wait
            if not budget.waiting:
                budget.wait(SMALL_BYTES)  # this has the budget look for stalled calls to end
            raise CallFailed(GrpcStatus.RESOURCE_EXHAUSTED, "the broker is short of memory")
        self._on_message, self._max_bytes, self._is_many = on_message, max_bytes, many

    # Memory

    def note_lasting(self) -> None:
        self._is_lasting = True
        self._own_bytes = _OVERHEAD_BYTES + sum(map(len, [*self.headers, *self.headers.values()]))
        self._account()

    def _account(self, has_moved: bool = True) -> None:
        """Charge what it holds now, and have it watched while that waits on the client."""
        budget = self.connection.budget
        coming = _COPIES * self._wanted if self._is_admitted else self._size
        own = self._own_bytes if self._is_lasting else 0
        size = own + coming + _COPIES * self._taken_bytes + len(self._unsent)
        budget.charge(size - self._charged)
        self._charged = size
        is_owed = self.is_open and self._is_sending and (self._size or not self._is_many)
        if not (self._unsent or (is_owed and not self._turn)):
            budget.unwatch(self)
            self._is_watched = False
        elif has_moved or not self._is_watched:
            budget.watch(self, self._give_up)
            self._is_watched = True

    def _give_up(self) -> None:
        self.fail(GrpcStatus.RESOURCE_EXHAUSTED, "the call stalled while others wait for memory")

    # The request

    def note_data(self, data: bytes, is_last: bool) -> None:
        self._parts.append(data)
        self._size += len(data)
        while self.is_open and self._size >= PREFIX.size:
            if not self._wanted:
                self._begin_message()
            if self._size < self._wanted or not self._is_many:
                break
            self.connection.http.let_send(self.id, self._wanted)
            self._on_message(self._take_message())
        if self._wanted and self._size > self._wanted:
            raise CallFailed(GrpcStatus.INVALID_ARGUMENT, "this call takes one message")
        if is_last and self.is_open:
            self._end_request()
        if self._is_lasting:
            self._account(has_moved=bool(data))

    def _end_request(self) -> None:
        self._is_sending = False
        if self._size != self._wanted or not (self._size or self._is_many):
            raise CallFailed(GrpcStatus.INVALID_ARGUMENT, "the request ends before its message")
        if self._is_many:
            self.on_abort()
            self.finish()
        else:
            self._taken_bytes = self._size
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
        if self._size >= self._wanted:
            return
        if self._wanted <= SMALL_BYTES or budget.fits(_COPIES * self._wanted):
            self._admit()
        else:
            self._turn = budget.wait(_COPIES * self._wanted, holds_some=True)
            self._turn.addCallbacks(self._admit, lambda failure: failure.trap(CancelledError))

    def _admit(self, _: object = None) -> None:
        self._turn, self._is_admitted = None, True
        self._account()
        self.connection.http.let_send(self.id, self._wanted)
        self.connection.write_soon()

    def _take_message(self) -> bytes:
        if self._turn:  # a client's window for earlier messages has let it through
            self._stop_waiting()
        data, wanted = b"".join(self._parts), self._wanted
        self._parts, self._size, self._wanted = [data[wanted:]], len(data) - wanted, 0
        self._is_admitted = False
        return data[PREFIX.size : wanted]

    def _stop_waiting(self) -> None:
        if turn := self._turn:
            self._turn = None
            turn.cancel()

    # The reply

    def send(self, body: bytes) -> None:
        """`body` is any number of framed messages."""
        self._unread_sends = self._unread_sends + 1 if self._unsent else 0
        if self._unread_sends > _MAX_UNREAD_SENDS:
            self.fail(GrpcStatus.RESOURCE_EXHAUSTED, "the client does not read its replies")
        elif self.is_open:
            self._unsent += body
            self.unsent_bytes += len(body)
            self.write_some()

    def finish(self, body: bytes = b"") -> None:
        if self.is_open:
            self._trailers, self._taken_bytes = SUCCESS_TRAILERS, 0
            self._unsent += body
            self.unsent_bytes += len(body)
            self.is_open = False
            self.write_some()

    def fail(self, status: GrpcStatus, reason: str) -> None:
        """End it now, whatever is still unsent."""
        if self._unsent:
            self.connection.http.reset(self.id, ErrorCode.CANCEL)
            self.connection.write_soon()
            self.connection.forget(self)
        elif self.is_open:
            self.is_open, self._trailers = False, failure_trailers(status, reason)
            self.write_some()

    def write_some(self) -> None:
        """As much as the client's windows allow."""
        connection, http, taken = self.connection, self.connection.http, 0
        if not self._has_begun and (self._unsent or not self._trailers):
            self._has_begun = True
            http.send_headers(self.id, REPLY_HEADERS)
        if unsent := self._unsent:
            taken = http.send_data(self.id, unsent, len(unsent) - self.unsent_bytes)
            self.unsent_bytes -= taken
            self._unsent = unsent if self.unsent_bytes else b""
        connection.write_soon()
        if self._trailers and not self._unsent:
            block = self._trailers if self._has_begun else REPLY_HEADERS + self._trailers
            http.send_headers(self.id, block, is_last=True)
            connection.forget(self)
        else:
            connection.note_waiting(self, bool(self._unsent))
            self._account(has_moved=taken > 0)

    def note_gone(self) -> None:
        """The connection has forgotten it."""
        if self._charged or self._turn:
            self._stop_waiting()
            self.connection.budget.unwatch(self)
            self.connection.budget.charge(-self._charged)
        on_abort = self.on_abort if self._trailers is not SUCCESS_TRAILERS else _nothing
        self.is_open = self._is_lasting = False
        self._charged = self._size = self._wanted = self.unsent_bytes = 0
        self._parts, self._unsent = [], b""
        self.on_abort = self._on_message = _nothing  # or each call would leave a cycle behind
        on_abort()
