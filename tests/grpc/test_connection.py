"""HTTP/2 and gRPC's own rules, with a service that echoes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jh2.errors import ErrorCodes
from jh2.hyperframe.frame import GoAwayFrame
from twisted.internet.task import Clock

from tests.support.grpc import Http2Peer
from txrocket.grpc.connection import GrpcConnection
from txrocket.grpc.framing import PREFIX, framed, read_timeout_s, unframed
from txrocket.grpc.http2 import MAX_HEADER_BYTES, MAX_STREAMS
from txrocket.remoting.capacity import Capacity
from txrocket.runtime.budget import PATIENCE_S
from txrocket.wire.grpc_codes import GrpcStatus

MIB = 1024 * 1024


class Echo:
    """Answers /echo at once, each message of /chat, and /hold never."""

    def __init__(self, budget_bytes=400 * MIB):
        self.clock = Clock()
        self.capacity = Capacity(self.clock, budget_bytes=budget_bytes)
        self.budget = self.capacity.memory
        self.held, self.aborted = [], []

    def begin(self, stream):
        path = stream.headers[b":path"]
        reactions = {
            b"/echo": lambda data: stream.finish(framed(data)),
            b"/chat": lambda data: stream.send(framed(data)),
            b"/hold": lambda _: self.held.append(stream),
        }
        stream.on_abort = lambda: self.aborted.append(stream.id)
        stream.expect(reactions[path], 5 * MIB, many=path == b"/chat")

    def disconnected(self, connection):
        pass

    def connect(self):
        connection = GrpcConnection(self, self.clock, 120, self.capacity)
        return Http2Peer(connection, lambda: self.clock.advance(0))


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
def peer(echo):
    return echo.connect()


def call(peer, data, path="/echo", headers=None, ends=True):
    peer.write(stream := peer.open(path, headers), data, ends)
    peer.exchange()
    return peer.answers[stream]


@pytest.mark.parametrize("size", [0, 1, 16379, 16380, 65530, 65531, 4 * MIB])
def test_a_message_of_any_size_passes_both_ways_and_leaves_no_memory_behind(echo, peer, size):
    body = (bytes(range(251)) * (size // 251 + 1))[:size]
    answer = call(peer, framed(body))
    assert (answer.status, list(unframed(answer.data))) == (GrpcStatus.OK, [body])
    assert echo.budget.used == 0


def test_a_connection_carries_far_more_than_its_window(peer):
    for _ in range(20):
        assert call(peer, framed(bytes(4 * MIB)), "/hold").status is None
    assert len(call(peer, framed(b"still")).data) == 10


@given(st.lists(st.binary(max_size=9), max_size=5), st.integers(1, 12))
def test_messages_of_a_stream_are_found_however_they_are_cut(bodies, piece):
    peer, data = Echo().connect(), b"".join(map(framed, bodies))
    stream = peer.open("/chat")
    for at in range(0, len(data), piece):
        peer.write(stream, data[at : at + piece], ends=False)
        peer.exchange()
    peer.write(stream, b"")
    peer.exchange()
    assert (peer.answers[stream].status, peer.answers[stream].data) == (GrpcStatus.OK, data)


def test_a_long_chat_keeps_its_window_and_holds_no_more_memory(echo, peer):
    stream = peer.open("/chat")
    for _ in range(100):
        peer.write(stream, framed(bytes(3000)), ends=False)
        peer.exchange()
    assert len(peer.answers[stream].data) == 300_500
    assert echo.budget.used < 10_000


@pytest.mark.parametrize(
    ("data", "status", "reason"),
    [
        (b"", GrpcStatus.INVALID_ARGUMENT, "ends before"),
        (framed(b"whole")[:-1], GrpcStatus.INVALID_ARGUMENT, "ends before"),
        (b"\0\0", GrpcStatus.INVALID_ARGUMENT, "ends before"),
        (framed(b"one") + framed(b"two"), GrpcStatus.INVALID_ARGUMENT, "one message"),
        (PREFIX.pack(True, 1) + b"z", GrpcStatus.UNIMPLEMENTED, "compressed"),
    ],
)
def test_a_bad_request_costs_only_its_own_call(echo, peer, data, status, reason):
    answer = call(peer, data)
    assert answer.status == status
    assert reason in answer.reason
    assert call(peer, framed(b"next")).status == GrpcStatus.OK
    assert echo.budget.used == 0


def test_too_large_a_message_is_refused_on_its_first_bytes(echo, peer):
    answer = call(peer, PREFIX.pack(False, 5 * MIB + 1), ends=False)
    assert (answer.status, answer.reset_code) == (GrpcStatus.RESOURCE_EXHAUSTED, 0)
    assert answer.reason == "the request has 5242881 bytes; the limit is 5242880"
    assert echo.budget.used == 0


def test_what_is_not_grpc_gets_an_http_error(peer):
    assert call(peer, b"{}", headers={"content-type": "text/json"}).headers[b":status"] == b"415"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2H", 7200), ("3M", 180), ("4S", 4), ("5m", 0.005), ("2999000u", 2.999), ("1000n", 1e-6)],
)
def test_every_unit_of_a_timeout(text, seconds):
    assert read_timeout_s(text.encode()) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["3", "S", "-1S", "123456789S", "3s"])
def test_a_timeout_that_is_none(peer, text):
    answer = call(peer, framed(b""), headers={"grpc-timeout": text})
    assert answer.status == GrpcStatus.INVALID_ARGUMENT


def test_each_call_ends_at_its_own_deadline(echo, peer):
    late, soon, never = [
        call(peer, framed(b""), "/hold", {"grpc-timeout": text}) for text in ("5S", "2S", None)
    ]
    seen = []
    for step_s in (1.9, 0.1, 3):
        echo.clock.advance(step_s)
        peer.exchange()
        seen.append((soon.status, late.status, never.status))
    over = GrpcStatus.DEADLINE_EXCEEDED
    assert seen == [(None, None, None), (over, None, None), (over, over, None)]
    assert echo.aborted == [3, 1]


@pytest.mark.parametrize("how", ["cancel", "hang up"])
def test_the_service_hears_when_a_call_is_given_up(echo, peer, how):
    call(peer, framed(b"x"), "/hold")
    peer.cancel(1) if how == "cancel" else peer.hang_up()
    echo.held[0].finish(framed(b"too late"))
    assert (echo.aborted, echo.budget.used) == ([1], 0)


def test_a_call_that_is_cancelled_in_the_read_that_brings_it(echo, peer):
    peer.http.send_data(stream := peer.open("/echo"), framed(b"x"), end_stream=True)
    peer.cancel(stream)
    assert call(peer, framed(b"next")).status == GrpcStatus.OK
    assert echo.budget.used == 0


def test_a_reply_waits_for_the_clients_window(echo, peer):
    peer.is_reading = False
    answer = call(peer, framed(bytes(2 * MIB)))
    assert (len(answer.data), answer.status, peer.connection.has_room) == (65535, None, False)
    assert echo.budget.used > MIB
    peer.is_reading = True
    peer.exchange()
    assert (len(answer.data), answer.status, peer.connection.has_room) == (2 * MIB + 5, 0, True)
    assert echo.budget.used == 0


def test_large_requests_take_turns_within_the_budget():
    echo = Echo(budget_bytes=12 * MIB)
    peer = echo.connect()
    streams = [peer.open("/echo") for _ in range(6)]
    for stream in streams:
        peer.write(stream, framed(bytes(2 * MIB)))
    peer.exchange()
    assert [peer.answers[stream].status for stream in streams] == [GrpcStatus.OK] * 6
    assert echo.budget.most_used <= 12 * MIB
    assert echo.budget.used == 0


@pytest.mark.parametrize("stall", ["sending", "reading"])
def test_a_stalled_call_is_ended_only_when_another_waits_for_its_memory(stall):
    echo = Echo(budget_bytes=12 * MIB)
    idler, healthy = echo.connect(), echo.connect()
    idler.is_reading = False
    whole = framed(bytes(4 * MIB))
    stalled = call(idler, whole if stall == "reading" else whole[:100], ends=stall == "reading")
    echo.clock.advance(10)
    idler.exchange()
    assert not stalled.is_over
    wanted = call(healthy, whole)
    echo.clock.advance(PATIENCE_S)
    healthy.exchange()
    idler.exchange()
    assert (wanted.status, stalled.is_over, echo.budget.used) == (GrpcStatus.OK, True, 0)


def test_small_requests_are_refused_while_the_memory_is_gone():
    echo = Echo(budget_bytes=MIB)
    peer = echo.connect()
    answers = [call(peer, framed(bytes(60_000))[:-1], ends=False) for _ in range(12)]
    assert (answers[0].status, answers[-1].status) == (None, GrpcStatus.RESOURCE_EXHAUSTED)
    assert answers[-1].reason == "the broker is short of memory"
    echo.clock.advance(PATIENCE_S)
    assert call(peer, framed(b"again")).status == GrpcStatus.OK


def test_a_call_beyond_the_limit_is_refused_and_the_others_go_on(echo, peer):
    peer.exchange()
    assert peer.http.remote_settings.max_concurrent_streams == MAX_STREAMS
    peer.http.remote_settings.max_concurrent_streams = 2 * MAX_STREAMS
    peer.http.remote_settings.acknowledge()
    streams = [peer.open("/hold") for _ in range(MAX_STREAMS + 1)]
    peer.exchange()
    refused = {
        each: peer.answers[each].reset_code for each in streams if peer.answers[each].is_over
    }
    assert refused == {streams[-1]: ErrorCodes.REFUSED_STREAM}
    peer.cancel(streams[0])
    assert call(peer, framed(b"next")).status == GrpcStatus.OK


def test_too_many_header_bytes(peer):
    call(peer, b"", headers={"x-padding": "x" * MAX_HEADER_BYTES})
    assert peer.goodbye == (
        ErrorCodes.ENHANCE_YOUR_CALM,
        f"a call's headers may take {MAX_HEADER_BYTES} bytes",
    )
    assert not peer.transport.connected


def test_a_remoting_client_is_told_of_its_mistake(peer, log):
    peer.connection.dataReceived(b"\0\0\0\x20\0\0\0\x1c{}")
    assert "a 4.x client needs a name server's address" in log.lines("warn")[0]
    assert not peer.transport.connected


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 45), st.integers(0, 3), st.binary())))
def test_no_frames_raise_or_leak(frames):
    echo = Echo()
    peer = echo.connect()
    call(peer, framed(b"half")[:7], ends=False)
    for kind, flags, stream, body in frames:
        head = len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
        peer.connection.dataReceived(head + body)
    if peer.transport.connected:
        peer.hang_up()
    assert echo.budget.used == 0


def test_a_stop_answers_open_calls_and_refuses_new_ones(echo, peer):
    held = call(peer, framed(b""), "/hold")
    peer.connection.stop_taking_requests()
    assert call(peer, framed(b"new")).reset_code == ErrorCodes.REFUSED_STREAM
    echo.held[0].finish(framed(b"done"))
    peer.connection.close()
    peer.exchange()
    assert (held.status, peer.goodbye, peer.transport.connected) == (GrpcStatus.OK, (0, ""), False)


def test_a_silent_client_is_closed_and_a_ping_counts(echo, peer):
    call(peer, framed(b"hello"), "/chat", ends=False)
    echo.clock.advance(100)
    peer.http.ping(b"12345678")
    peer.exchange()
    echo.clock.advance(119)
    assert peer.transport.connected
    echo.clock.advance(1)
    assert (peer.transport.connected, echo.aborted) == (False, [1])


def test_open_calls_outlive_the_clients_goodbye(peer):
    answer = call(peer, framed(b"hello"), "/chat", ends=False)
    peer.connection.dataReceived(GoAwayFrame(0).serialize())
    peer.write(1, b"")
    peer.exchange()
    assert (answer.status, peer.transport.connected) == (GrpcStatus.OK, True)


def test_a_large_request_is_held_back_until_its_turn():
    peer = Echo(budget_bytes=12 * MIB).connect()
    call(peer, framed(bytes(4 * MIB)), "/hold")
    call(peer, framed(bytes(4 * MIB)), "/hold")
    assert peer.unsent_bytes(3) == 4 * MIB + 5 - 65535


def test_replies_to_a_client_that_only_talks_do_not_pile_up(echo, peer):
    peer.is_reading = False
    answer = call(peer, framed(bytes(1000)) * 300, "/chat", ends=False)
    assert (answer.reset_code, echo.budget.used) == (ErrorCodes.CANCEL, 0)
