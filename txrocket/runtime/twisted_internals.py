"""Every use of an attribute that Twisted keeps private or outside its interfaces.

Most would fail silently if Twisted dropped them, so `tests/runtime/test_twisted_internals.py`
checks the effect of each on real objects. The client imports this, so it imports next to nothing.

The one exception is `hosting/web.py`, whose request class overrides `gotLength` and
`handleContentChunk` and so needs twisted.web. The same tests cover those.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from twisted.python import log

# Reactors


def leave_io_thread_unclaimed(reactor: Any) -> None:
    """Running a reactor makes its thread the process's I/O thread, which is for the global one."""
    reactor._registerAsIOThread = False


def close_waker(reactor: Any) -> None:
    """A reactor that has stopped leaves open the pipe by which other threads wake it."""
    waker, reactor.waker = reactor.waker, None  # the thread that stopped it may yet try to wake it
    waker.connectionLost(None)


def close_inherited_sockets(reactor: Any) -> None:
    """In a forked child. `loseConnection` would shut them down for the parent too."""
    for selectable in {*reactor.getReaders(), *reactor.getWriters()}:
        with suppress(AttributeError, OSError):  # the waker has no socket
            selectable.socket.close()


def skip_log_context_of_socket_events() -> None:
    """Reactors wrap each socket event in a context for legacy logs, at a tenth of the cost of a
    send. They log what the event raises without that. This holds for the whole process.
    """
    log.callWithLogger = _call_plainly


def _call_plainly(_logger: object, function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)


# Plain TCP transports


def immediate_writer(transport: Any) -> Callable[[bytes], int | Exception]:
    """A function that gives bytes to the socket now, where `write` waits for the next poll.

    It returns how many were taken, or an exception if the connection is lost. The bytes overtake
    any that the transport has buffered. It is the transport's own method, and so adds no call.
    """
    write: Callable[[bytes], int | Exception] = transport.writeSomeData
    return write


def resume_producer_when_drained(transport: Any) -> None:
    """A transport reports an empty buffer only to a producer that it believes it has paused."""
    transport.producerPaused = True


def set_read_size(transport: Any, size_bytes: int) -> None:
    """Of the socket, also if TLS lies on it. It is the backlog that pauses the producer too."""
    getattr(transport, "transport", transport).bufferSize = size_bytes


def switch_protocol(transport: Any, protocol: Any) -> None:
    """Connect `protocol` in place of the present one. A wrapper would cost a call on each read."""
    transport.protocol = protocol
    protocol.makeConnection(transport)


# HTTP


def answer_before_body(request: Any, response: bytes) -> None:
    """Write a whole response and hang up. A request's own methods work only after its body."""
    request.channel.write(response)
    request.channel.loseConnection()
