"""Peers that misbehave, on real loopback sockets, and a good one beside them."""

import socket
import struct
from contextlib import ExitStack

import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults

from txrocket.remoting.capacity import Capacity
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.remoting.receive_window import WIDE_BYTES
from txrocket.remoting.server import Server, bind, port_of
from txrocket.runtime.repeated_warnings import LINES_A_PERIOD
from txrocket.wire.frames import encode_frame, response
from txrocket.wire.requests import GetClusterInfo, GetKvConfig, GetRoute

MIB = 1024 * 1024


class Scene(ExitStack):
    def __init__(self, capacity):
        super().__init__()
        self.capacity = capacity
        self.large_responses = 0
        self.dropped = []
        handlers = Handlers()
        handlers.add(GetRoute, lambda *_: response())
        handlers.add(GetClusterInfo, self._respond_at_length)
        handlers.add(GetKvConfig, lambda *_: Deferred())
        handlers.on_disconnect(lambda connection: self.dropped.append(connection.peer))
        (sockets,) = bind(["127.0.0.1"], 0)
        self.port = port_of(sockets)
        self.server = Server(reactor, handlers, 120, capacity)
        self.server.start(sockets)
        self.pool = ConnectionPool(reactor, Handlers())

    def _respond_at_length(self, *_):
        self.large_responses += 1
        return response(bytes(MIB))

    async def serve_good_peer(self, times=5):
        """Each round trip also gives the server a turn at the other sockets."""
        for _ in range(times):
            await self.pool.call(f"127.0.0.1:{self.port}", GetRoute("t").command(), 60)

    async def raw_peer(self, data):
        peer = self.enter_context(socket.create_connection(("127.0.0.1", self.port)))
        for at in range(0, len(data), 32768):
            peer.sendall(data[at : at + 32768])
            await self.serve_good_peer(1)
        await self.serve_good_peer()
        return "{}:{}".format(*peer.getsockname())


@pytest_twisted.async_yield_fixture()
async def scene():
    with Scene(Capacity(reactor, max_connections=6)) as scene:
        yield scene
    await scene.pool.close()
    await scene.server.stop()
    assert scene.capacity.memory.used == 0


@pytest_twisted.ensureDeferred
async def test_a_large_frame_is_paid_for_and_a_small_one_is_free(scene):
    half_a_frame = struct.pack(">II", 8 * MIB, 2)
    await scene.raw_peer(half_a_frame)
    assert scene.capacity.memory.used == 0
    await scene.raw_peer(half_a_frame + bytes(MIB))
    assert scene.capacity.memory.most_used == 4 + 8 * MIB + WIDE_BYTES


@pytest_twisted.ensureDeferred
async def test_large_responses_arrive_whole_and_in_order(scene):
    connection = await scene.pool.connect(f"127.0.0.1:{scene.port}")
    asked = [kind.command() for kind in (GetClusterInfo(), GetRoute("t")) * 20]
    replies = await gatherResults([connection.request(command, 60) for command in asked])
    assert [reply.body for reply in replies] == [bytes(MIB), b""] * 20


@pytest_twisted.ensureDeferred
async def test_a_peer_that_never_reads_gets_only_what_its_socket_takes(scene):
    await scene.raw_peer(encode_frame(GetClusterInfo().command()) * 500)
    assert scene.large_responses < 20
    assert 0 < scene.capacity.memory.used < 3 * MIB
    assert scene.dropped == []


@pytest_twisted.ensureDeferred
async def test_connections_beyond_the_limit_are_closed_and_the_others_go_on(scene, log):
    await scene.serve_good_peer()
    for _ in range(5):
        await scene.raw_peer(b"")
    for _ in range(2):
        with socket.create_connection(("127.0.0.1", scene.port), timeout=60) as surplus:
            await scene.serve_good_peer()
            assert surplus.recv(1) == b""
    assert len(log.lines("warn")) == 1


@pytest_twisted.ensureDeferred
async def test_warnings_of_damaged_frames_are_counted_over_all_connections(scene, log):
    for _ in range(2 * LINES_A_PERIOD):
        await scene.raw_peer(b"GET / HTTP/1.1\r\n\r\n")
    scene.capacity.warnings.flush()
    assert len(log.lines("warn")) == LINES_A_PERIOD + 1
