"""The server and the pool, on real loopback sockets."""

import socket

import pytest
import pytest_twisted
from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults

from txrocket._errors import Refusal, StartError
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.errors import Unreachable
from txrocket.remoting.pool import ConnectionPool
from txrocket.remoting.server import Server, bind, close_all, describe, port_of
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command, response
from txrocket.wire.requests import GetRoute


def has_ipv6():
    try:
        close_all(bind(["::1"], 0)[0])
    except StartError:
        return False
    return True


@pytest_twisted.async_yield_fixture()
async def pool():
    pool = ConnectionPool(reactor, Handlers())
    yield pool
    await pool.close()


@pytest_twisted.async_yield_fixture()
async def listen():
    """Starts a server that echoes bodies, and gives its address."""
    handlers = Handlers()
    handlers.add(GetRoute, lambda _, call: response(call.command.body, peer=call.connection.peer))
    server = Server(reactor, handlers, 120, Capacity(reactor))

    def listen(host="127.0.0.1"):
        (sockets,) = bind([host], 0)
        address = f"{host}:{port_of(sockets)}"
        server.start(sockets)
        return address

    yield listen
    await server.stop()


def call(pool, address, body=b""):
    return Deferred.fromCoroutine(pool.call(address, GetRoute("t").command(body), timeout_s=60))


@pytest_twisted.ensureDeferred
async def test_callers_share_one_connection_and_get_a_new_one_when_it_closes(pool, listen):
    address = listen()
    replies = await gatherResults([call(pool, address) for _ in range(5)])
    (peer,) = {reply.fields["peer"] for reply in replies}
    (await pool.connect(address)).close()
    assert (await call(pool, address)).fields["peer"] != peer


@pytest_twisted.ensureDeferred
async def test_more_than_both_sockets_can_buffer_flows_both_ways_intact(pool, listen):
    address = listen()
    bodies = [bytes([number]) * size for number, size in enumerate([10, 3_000_000, 70_000] * 15)]
    replies = await gatherResults([call(pool, address, body) for body in bodies])
    assert [reply.body for reply in replies] == bodies


@pytest.mark.parametrize("host", ["localhost", "::1"])
@pytest_twisted.ensureDeferred
async def test_host_names_and_ipv6_are_reached(pool, listen, host):
    if host == "::1" and not has_ipv6():
        pytest.skip("this machine has no IPv6 loopback")
    assert (await call(pool, listen(host), b"hi")).body == b"hi"


@pytest_twisted.ensureDeferred
async def test_failures_say_what_happened(pool, listen):
    with pytest.raises(Refusal) as refusal:
        await pool.call(listen(), Command(9999))
    assert refusal.value.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port_of([deaf])}"
        with pytest.raises(Unreachable, match=address):
            await call(pool, address)


def test_port_0_finds_room_for_the_ports_beside_it_on_every_host():
    main, vip = bind(["127.0.0.1", "127.0.0.2"], 0, beside=[-2])
    port = port_of(main)
    assert [s.getsockname()[1] for s in main + vip] == [port, port, port - 2, port - 2]
    with pytest.raises(StartError, match=f"127.0.0.1:{port}: the port is in use"):
        bind(["127.0.0.1"], port)
    close_all(main + vip)


def test_the_first_log_line_says_who_can_connect():
    assert "loopback only" in describe(["127.0.0.1", "::1"], 1)
    assert describe(["0.0.0.0"], 1) == "0.0.0.0:1 (every interface)"
