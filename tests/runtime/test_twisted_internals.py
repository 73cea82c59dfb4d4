"""Each use of Twisted's internals, on real objects. A failure here means that Twisted changed."""

import os
import socket
import threading

import pytest
from twisted.internet.pollreactor import PollReactor
from twisted.internet.protocol import Factory, Protocol
from twisted.python import context, log, threadable
from twisted.web.resource import Resource
from twisted.web.server import Request, Site

from txrocket.hosting.web import MAX_BODY_BYTES, site_of
from txrocket.runtime import twisted_internals as internals

PATIENCE_S = 10


class Recorder(Protocol):
    """Also serves as its transport's producer."""

    def __init__(self):
        self.reads, self.log_contexts, self.told = [], [], []

    def dataReceived(self, data):
        self.reads.append(data)
        self.log_contexts.append(context.get(log.ILogContext))

    def pauseProducing(self):
        self.told.append("pause")

    def resumeProducing(self):
        self.told.append("resume")

    def stopProducing(self):
        pass


def new_reactor():
    reactor = PollReactor()
    internals.leave_io_thread_unclaimed(reactor)
    return reactor


@pytest.fixture
def reactor():
    yield (reactor := new_reactor())
    reactor.disconnectAll()
    internals.close_waker(reactor)


@pytest.fixture
def peer():
    """Our end of a loopback connection, and the end for Twisted to adopt."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), PATIENCE_S) as ours,
        listener.accept()[0] as theirs,
    ):
        yield ours, theirs


@pytest.fixture
def serve(reactor, peer):
    """Has a factory serve the connection, and gives our end."""

    def serve(factory):
        ours, theirs = peer
        reactor.adoptStreamConnection(theirs.fileno(), socket.AF_INET, factory)
        theirs.close()
        return ours

    return serve


@pytest.fixture
def link(serve):
    protocol = Recorder()
    return protocol, serve(Factory.forProtocol(lambda: protocol))


def turn(reactor):
    reactor.iterate(PATIENCE_S)


def test_leave_io_thread_unclaimed(reactor, monkeypatch):
    monkeypatch.setattr(threadable, "ioThread", None)
    reactor.callWhenRunning(reactor.stop)
    thread = threading.Thread(target=reactor.run, args=[False], daemon=True)
    thread.start()
    thread.join(PATIENCE_S)
    assert (thread.is_alive(), threadable.ioThread) == (False, None)


def test_close_waker():
    before = set(os.listdir("/proc/self/fd"))
    reactor = new_reactor()
    assert set(os.listdir("/proc/self/fd")) != before
    internals.close_waker(reactor)
    assert set(os.listdir("/proc/self/fd")) == before


def test_close_inherited_sockets(reactor, link):
    protocol, ours = link
    with protocol.transport.getHandle().dup() as parents:
        internals.close_inherited_sockets(reactor)
        assert protocol.transport.getHandle().fileno() == -1
        parents.send(b"x")
        assert ours.recv(1) == b"x"
    assert ours.recv(1) == b""


def test_skip_log_context_of_socket_events(reactor, link, monkeypatch):
    protocol, ours = link
    monkeypatch.setattr(log, "callWithLogger", log.callWithLogger)  # to have it put back
    ours.send(b"x")
    turn(reactor)
    internals.skip_log_context_of_socket_events()
    ours.send(b"x")
    turn(reactor)
    usual, skipped = protocol.log_contexts
    assert usual != skipped == context.get(log.ILogContext)


def test_immediate_writer(link):
    protocol, ours = link
    write = internals.immediate_writer(protocol.transport)
    assert (write(b"now"), ours.recv(9)) == (3, b"now")
    while taken := write(bytes(1 << 16)):  # until the socket is full
        assert isinstance(taken, int)
    protocol.transport.getHandle().shutdown(socket.SHUT_WR)
    assert isinstance(write(b"x"), Exception)


def test_resume_producer_when_drained(reactor, link):
    protocol, _ = link
    protocol.transport.registerProducer(protocol, True)
    protocol.transport.write(b"too little to pause the producer")
    internals.resume_producer_when_drained(protocol.transport)
    turn(reactor)
    assert protocol.told == ["resume"]


def test_set_read_size(reactor, link):
    protocol, ours = link
    internals.set_read_size(protocol.transport, 4)
    ours.send(b"12345678")
    turn(reactor)
    assert protocol.reads == [b"1234"]
    protocol.transport.registerProducer(protocol, True)
    protocol.transport.write(b"abcdefgh")
    assert protocol.told == ["pause"]


def test_switch_protocol(reactor, link):
    (first, ours), second = link, Recorder()
    internals.switch_protocol(first.transport, second)
    ours.send(b"x")
    turn(reactor)
    assert (first.reads, second.reads, second.transport) == ([], [b"x"], first.transport)


def answer_to(reactor, ours, request):
    """All that the server writes before it hangs up."""
    ours.sendall(request)
    while len(reactor.getReaders()) > 1 or reactor.getWriters():  # more than the waker
        turn(reactor)
    with ours.makefile("rb") as stream:
        return stream.read()


def test_answer_before_body(reactor, serve):
    class Refusing(Request):
        def gotLength(self, length):
            super().gotLength(length)
            internals.answer_before_body(self, b"no")

    ours = serve(Site(Resource(), Refusing, timeout=PATIENCE_S, reactor=reactor))
    assert answer_to(reactor, ours, b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n") == b"no"


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1),
        b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + bytes(MAX_BODY_BYTES + 1),
    ],
    ids=["gotLength", "handleContentChunk"],
)
def test_the_request_methods_that_bound_a_body_are_still_called(reactor, serve, rest):
    """`hosting/web.py` overrides them, though Twisted says that they are not for users."""
    ours = serve(site_of(reactor, Resource()))
    assert answer_to(reactor, ours, b"POST / HTTP/1.1\r\n" + rest).startswith(b"HTTP/1.1 413 ")


def test_every_function_has_a_test_here():
    functions = {
        name
        for name, value in vars(internals).items()
        if getattr(value, "__module__", None) == internals.__name__ and not name.startswith("_")
    }
    assert {f"test_{name}" for name in functions} <= globals().keys()
