import pytest
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import Clock

from tests.support.peer import Peer
from txrocket._errors import Refusal
from txrocket.remoting import connection as connection_module
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.errors import Disconnected, RequestTimedOut, TooManyRequests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import ONEWAY, Command, response
from txrocket.wire.requests import GetKvConfig, GetRoute, Send


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def handlers():
    handlers = Handlers()
    handlers.add(GetRoute, lambda request, _: response(topic=request.topic))
    return handlers


@pytest.fixture
def peer(handlers, clock):
    return Peer(handlers, clock, lambda: clock.advance(0), idle_timeout_s=120)


def watch(deferred):
    """A list that gets the result, or the type of the error."""
    outcomes = []
    deferred.addCallbacks(outcomes.append, lambda failure: outcomes.append(failure.type))
    return outcomes


@pytest.mark.parametrize("binary", [False, True])
def test_a_response_mirrors_the_encoding_of_its_request(peer, binary):
    reply = peer.ok(GetRoute("Orders"), binary=binary)
    assert (reply.binary, reply.fields, reply.version) == (binary, {"topic": "Orders"}, 407)


def test_an_unknown_code_gets_response_3(peer):
    reply = peer.call(Command(9999))
    assert reply.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED
    assert "9999" in reply.remark


def test_a_one_way_request_is_never_answered(peer):
    peer.begin(GetRoute("Orders"), flag=ONEWAY)
    peer.begin(Command(9999), flag=ONEWAY)
    assert peer.transport.value() == b""


def test_the_requests_of_one_read_are_answered_with_one_write(peer):
    writes = []
    peer.transport.write = writes.append
    peer.connection.dataReceived(b"".join(peer.frame(GetRoute(name))[1] for name in "abc"))
    assert len(writes) == 1


def test_a_run_handler_gets_consecutive_requests_together_and_in_order(peer, handlers):
    seen = []
    handlers.add_run([Send], lambda _, run: seen.append([c.fields["topic"] for c in run]))
    stream = [Send("g", "a", 0), Send("g", "b", 0), GetRoute("x"), Send("g", "c", 0)]
    peer.connection.dataReceived(b"".join(peer.frame(request)[1] for request in stream))
    assert seen == [["a", "b"], ["c"]]


def test_a_handler_that_waits_lets_later_requests_pass(peer, handlers):
    first, second = Deferred(), Deferred()

    async def slow(request, call):
        try:
            await first
        except KeyError:
            return response(value=await second)

    handlers.add(GetKvConfig, slow)
    waiting = peer.begin(GetKvConfig("n", "k"))
    peer.ok(GetRoute("Orders"))
    first.errback(KeyError())
    assert peer.reply(waiting) is None
    second.callback("late")
    assert peer.reply(waiting).fields == {"value": "late"}


@pytest.mark.parametrize("waits", [False, True])
def test_a_refusal_is_passed_on_and_a_bug_is_kept_in_the_log(peer, handlers, log, waits):
    async def failing(request, call):
        if waits:
            await gate
        raise Refusal(22, "not here") if request.key == "known" else KeyError("secret")

    handlers.add(GetKvConfig, failing)
    replies = []
    for key in ("known", "bug"):
        gate = Deferred()
        opaque = peer.begin(GetKvConfig("n", key))
        gate.callback(None)
        replies.append(peer.reply(opaque))
    assert (replies[0].code, replies[0].remark) == (22, "not here")
    assert replies[1].code == 1
    assert "secret" not in replies[1].remark
    assert [failure.type for failure in log.take_failures()] == [KeyError]


def test_a_response_too_large_for_a_frame_becomes_an_error(peer, handlers):
    handlers.add(GetKvConfig, lambda *_: response(bytes(2**24)))
    assert "too large" in peer.call(GetKvConfig("n", "k")).remark


def test_rubbish_closes_the_connection_after_the_good_requests_before_it(peer, log):
    opaque, frame = peer.frame(GetRoute("Orders"))
    peer.connection.dataReceived(frame + b"\xff" * 20)
    assert peer.reply(opaque).code == ResponseCode.SUCCESS
    assert not peer.transport.connected
    assert "Closing the connection with 127.0.0.1" in log.lines("warn")[0]


def test_responses_find_their_requests_in_any_order(peer, clock):
    first, second = (watch(peer.connection.request(Command(code))) for code in (1, 2))
    asked = peer.requests()
    peer.answer(asked[1], code=22)
    peer.answer(asked[0], code=0)
    assert (first[0].code, second[0].code) == (0, 22)
    clock.advance(3)
    assert len(clock.getDelayedCalls()) == 1  # the idle timer alone


def test_a_request_with_the_same_number_is_not_taken_for_a_response(peer):
    peer.connection.request(Command(1)).addErrback(lambda _: None)
    outcomes = watch(peer.connection.request(Command(1)))
    assert peer.begin(GetRoute("Orders")) == peer.requests()[1].opaque
    assert outcomes == []


def test_a_request_times_out_and_its_late_response_is_dropped(peer, clock):
    outcomes = watch(peer.connection.request(Command(1), timeout_s=5))
    clock.advance(4.9)
    assert outcomes == []
    clock.advance(0.1)
    peer.answer(*peer.requests())
    assert outcomes == [RequestTimedOut]


def test_a_cancelled_request_is_forgotten(peer, clock):
    pending = peer.connection.request(Command(1))
    outcomes = watch(pending)
    pending.cancel()
    peer.answer(*peer.requests())
    clock.advance(10)
    assert outcomes == [CancelledError]


def test_a_lost_connection_fails_its_requests_and_leaves_no_timer(peer, clock):
    sent = watch(peer.connection.request(Command(1)))
    peer.connection.pauseProducing()
    unsent = watch(peer.connection.request(Command(1)))
    peer.hang_up()
    assert sent == unsent == watch(peer.connection.notify(Command(1))) == [Disconnected]
    assert clock.getDelayedCalls() == []


def test_a_one_way_request_fires_once_it_is_written(peer):
    assert watch(peer.connection.notify(Command(40))) == [None]
    assert peer.requests()[0].flag == ONEWAY


def test_requests_wait_while_the_peer_does_not_read(peer, clock):
    peer.connection.pauseProducing()
    expired = watch(peer.connection.notify(Command(1), timeout_s=1))
    kept = watch(peer.connection.notify(Command(2), timeout_s=9))
    clock.advance(1)
    assert (peer.requests(), expired, kept) == ([], [RequestTimedOut], [])
    peer.connection.resumeProducing()
    assert [command.code for command in peer.requests()] == [2]
    assert kept == [None]


def test_a_peer_that_does_not_read_is_not_read_from(peer):
    outcomes = watch(peer.connection.request(Command(1)))
    peer.connection.pauseProducing()
    peer.answer(*peer.requests())
    assert len(outcomes) == 1  # a response never waits
    opaque = peer.begin(GetRoute("Orders"))
    assert (peer.reply(opaque), peer.transport.producerState) == (None, "paused")
    peer.connection.resumeProducing()
    assert (peer.reply(opaque).code, peer.transport.producerState) == (0, "producing")


def test_open_requests_are_bounded_in_both_directions(peer, handlers, monkeypatch):
    monkeypatch.setattr(connection_module, "MAX_OPEN_REQUESTS", 2)
    ours = [watch(peer.connection.request(Command(1))) for _ in range(3)]
    assert ours == [[], [], [TooManyRequests]]

    gates = []
    handlers.add(GetKvConfig, lambda *_: gates.append(Deferred()) or gates[-1])
    for _ in range(3):
        peer.begin(GetKvConfig("n", "k"))
    assert (len(gates), peer.transport.producerState) == (2, "paused")
    gates[0].callback(response())
    assert len(gates) == 3


def test_a_connection_closes_after_120_s_without_traffic(peer, clock):
    clock.advance(100)
    peer.ok(GetRoute("Orders"))
    clock.advance(119)
    assert peer.transport.connected
    clock.advance(1)
    assert not peer.transport.connected
