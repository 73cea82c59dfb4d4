"""The table from request codes to handlers, and the one place where errors become responses."""

import types
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Final, NamedTuple, Protocol, TypeVar, cast

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from txrocket._errors import Refusal, RocketError
from txrocket.remoting.connection import Connection
from txrocket.remoting.send_queue import PIECE_BYTES
from txrocket.runtime.eager import start_eagerly
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import (
    MAX_FRAME_BYTES,
    MAX_HEADER_BYTES,
    ONEWAY,
    RESPONSE,
    Command,
    encode_frame,
    encode_head,
    memory_size,
    response,
)
from txrocket.wire.plain_sends import Vouch
from txrocket.wire.requests import Request, read_request

_log = Logger()

# No client needs a request this large to wait, but one could fill the memory with them.
_BALLAST_BYTES: Final = 64 * 1024

_R = TypeVar("_R", bound=Request)


class Call(NamedTuple):
    """Where a request came from, and its frame for the body and the sender's version."""

    connection: Connection
    command: Command


Outcome = Command | Deferred[Command] | Coroutine[Any, Any, Command]
RunHandler = Callable[[Connection, list[Command]], None]
SendTaker = Callable[[Connection, bytes, int, Vouch | None], int]


class Dispatcher(Protocol):
    """What a connection needs of its handlers, or of something that stands in front of them."""

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None: ...

    def take_sends(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        """Serve any of the sends that lie from `start` on, and return where the next frame begins.

        It is a short cut, and what it leaves comes to `dispatch`.
        """

    def disconnected(self, connection: Connection) -> None: ...


class RunDispatcher(Dispatcher, Protocol):
    @property
    def run_codes(self) -> set[int]:
        """Of the requests that it would rather be given together."""


Front = Callable[[Dispatcher], Dispatcher]


class Handlers:
    """A handler takes a typed request and its `Call`. It returns a response, now or later, or
    raises `Refusal`.
    """

    def __init__(self) -> None:
        self._by_code: dict[int, tuple[type[Request], Callable[[Any, Call], Outcome]]] = {}
        self._runs_by_code: dict[int, RunHandler] = {}
        self._take_sends: SendTaker = lambda _connection, _data, start, _vouch: start
        self._disconnect_observers: list[Callable[[Connection], None]] = []

    @property
    def codes(self) -> set[int]:
        return {*self._by_code, *self._runs_by_code}

    @property
    def run_codes(self) -> set[int]:
        return set(self._runs_by_code)

    def add(self, kind: type[_R], handler: Callable[[_R, Call], Outcome]) -> None:
        self._by_code[kind.code] = kind, handler

    def add_run(self, kinds: list[type[_R]], handler: RunHandler) -> None:
        """Give `handler` all consecutive requests of these kinds at once. It does the answering."""
        self._runs_by_code.update({kind.code: handler for kind in kinds})

    def add_send_taker(self, taker: SendTaker) -> None:
        self._take_sends = taker

    def take_sends(
        self, connection: Connection, data: bytes, start: int, vouch: Vouch | None
    ) -> int:
        return self._take_sends(connection, data, start, vouch)

    def on_disconnect(self, observer: Callable[[Connection], None]) -> None:
        self._disconnect_observers.append(observer)

    def without(self, kinds: list[type[_R]]) -> "Handlers":
        fewer = Handlers()
        dropped = {kind.code for kind in kinds}
        fewer._by_code = {c: entry for c, entry in self._by_code.items() if c not in dropped}
        fewer._runs_by_code = {c: run for c, run in self._runs_by_code.items() if c not in dropped}
        fewer._take_sends = self._take_sends
        fewer._disconnect_observers = self._disconnect_observers
        return fewer

    def disconnected(self, connection: Connection) -> None:
        for observer in self._disconnect_observers:
            observer(connection)

    def dispatch(self, connection: Connection, backlog: deque[Command]) -> None:
        """Take one request, or one run of them, from the front of `backlog` and handle it."""
        command = backlog.popleft()
        runs = self._runs_by_code
        if handle_run := runs.get(command.code):
            run = [command]
            while backlog and runs.get(backlog[0].code) is handle_run:
                run.append(backlog.popleft())
            handle_run(connection, run)
        elif command.code in self._by_code:
            serve(connection, command, *self._by_code[command.code])
        else:
            remark = f"request code {command.code} is not supported here"
            code = ResponseCode.REQUEST_CODE_NOT_SUPPORTED
            _write_answer(connection, command, response(code=code, remark=remark))


def serve(
    connection: Connection, command: Command, kind: type[_R], handler: Callable[[_R, Call], Outcome]
) -> None:
    """Have `handler` answer one request, now or later."""
    try:
        outcome = handler(read_request(command, kind), Call(connection, command))
        if isinstance(outcome, types.CoroutineType):
            outcome = start_eagerly(outcome)
    except Exception as error:
        outcome = error_response(command, error)
    if isinstance(outcome, Command):
        _write_answer(connection, command, outcome)
    else:
        _answer_later(connection, command, cast("Deferred[Command]", outcome))


def answer(request: Command, reply: Command) -> bytes:
    """The frame that answers `request`, in its own encoding. A one-way request gets none."""
    if request.flag & ONEWAY:
        return b""
    reply.opaque, reply.flag, reply.binary = request.opaque, RESPONSE, request.binary
    try:
        return encode_frame(reply)
    except Malformed as error:
        return answer(request, error_response(request, error))


def _write_answer(connection: Connection, request: Command, reply: Command) -> None:
    if request.flag & ONEWAY:
        return
    if not PIECE_BYTES < len(body := reply.body) < MAX_FRAME_BYTES - MAX_HEADER_BYTES:
        connection.write(answer(request, reply))
    else:
        reply.opaque, reply.flag, reply.binary = request.opaque, RESPONSE, request.binary
        connection.write_shared(encode_head(reply), body)


def error_response(request: Command, problem: Exception | Failure) -> Command:
    """What a peer is told of `problem`. Our own faults go to the log and stay there."""
    error = problem.value if isinstance(problem, Failure) else problem
    if isinstance(error, Refusal):
        return response(code=error.code, remark=error.remark)
    if isinstance(error, RocketError):
        return response(code=ResponseCode.SYSTEM_ERROR, remark=str(error))
    _log.failure("Request {code} failed", Failure(error), code=request.code)
    remark = f"{type(error).__name__} in the server; its log has the details"
    return response(code=ResponseCode.SYSTEM_ERROR, remark=remark)


def _answer_later(connection: Connection, request: Command, pending: Deferred[Command]) -> None:
    size = memory_size(request)
    connection.count_unanswered(1, size)
    if size > _BALLAST_BYTES:
        connection.budget.watch(pending, connection.give_up)
    # Only what an answer needs is kept, as a broker may hold 100,000 requests.
    asked = Command(request.code, opaque=request.opaque, flag=request.flag, binary=request.binary)
    pending.addBoth(_finish, connection, asked, size, pending if size > _BALLAST_BYTES else None)


def _finish(
    outcome: Command | Failure, connection: Connection, request: Command, size: int, watched: object
) -> None:
    if watched:
        connection.budget.unwatch(watched)
    reply = error_response(request, outcome) if isinstance(outcome, Failure) else outcome
    _write_answer(connection, request, reply)
    connection.count_unanswered(-1, -size)
