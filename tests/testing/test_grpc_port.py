"""The gRPC port on real sockets, with gRPC's own C library as the client."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import grpc
import pytest

from tests.support.certificates import Authority
from tests.support.command import run
from tests.support.console import fetch, running_console
from tests.support.grpc import acking, message, receive_request, received_in, sending, time
from tests.support.live import wait_until
from txrocket._errors import NotRunning, StartError
from txrocket.broker.frontends.grpc.front_end import SERVICE
from txrocket.standalone import settings
from txrocket.testing import Cluster
from txrocket.wire.addresses import split_address
from txrocket.wire.grpc_codes import Code, MessageType
from txrocket.wire.grpc_schema import messages

HEADERS = [("x-mq-client-id", "till@1"), ("x-mq-language", "GO"), ("x-mq-client-version", "5.1")]
# Each channel has its own connection, made straight to its address.
OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
ROUTE = messages.QueryRouteRequest(topic={"name": "Orders"})


class Caller:
    def __init__(self, channel):
        self._channel = channel

    def replies(self, request, timeout_s=30):
        method = type(request).__name__.removesuffix("Request")
        decode = getattr(messages, f"{method}Response").FromString
        call = self._channel.unary_stream(SERVICE + method, type(request).SerializeToString, decode)
        return list(call(request, timeout_s, HEADERS))

    def code(self, request, timeout_s=30):
        try:
            return Code(self.replies(request, timeout_s)[0].status.code)
        except grpc.RpcError as error:
            return error.code()


@contextmanager
def connected(address, authority=None):
    trust = authority and grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    channel = (
        grpc.secure_channel(address, trust, OPTIONS)
        if trust
        else grpc.insecure_channel(address, OPTIONS)
    )
    with channel:
        yield Caller(channel)


@pytest.fixture
def sdk(rocketmq):
    with connected(rocketmq.grpc) as caller:
        assert caller.code(ROUTE) == Code.OK
        yield caller


def test_a_failed_send_is_noted_as_a_send(rocketmq, sdk):
    for code in (1, Code.TOO_MANY_REQUESTS, 11):
        rocketmq.faults.fail_sends(1, code=code, topic="Orders")
    codes = [sdk.code(sending(message())) for _ in range(4)]
    assert codes == [
        Code.INTERNAL_SERVER_ERROR,
        Code.TOO_MANY_REQUESTS,
        Code.HA_NOT_AVAILABLE,
        Code.OK,
    ]
    assert len(rocketmq.messages("Orders")) == 2
    assert [each.fault for each in rocketmq.requests("send")] == ["fail"] * 3 + [None]


def test_dropped_and_doubled_sends(rocketmq, sdk):
    with rocketmq.faults.drop_replies():
        assert sdk.code(sending(message(b"once")), 0.5) == grpc.StatusCode.DEADLINE_EXCEEDED
    rocketmq.wait_for_messages("Orders")
    with rocketmq.faults.deliver_twice():
        assert sdk.code(sending(message(b"twice"))) == Code.OK
    with rocketmq.faults.drop_connections(kind="send"):
        assert sdk.code(sending(message(b"never"))) == grpc.StatusCode.UNAVAILABLE
    assert sorted(each.body for each in rocketmq.messages("Orders")) == [b"once", *[b"twice"] * 2]


def test_latency(rocketmq, sdk):
    rocketmq.faults.add_latency(3000, count=1, kind="pop")
    rocketmq.faults.add_latency(0.01, count=1, kind="pop")
    assert sdk.code(receive_request(), 0.3) == grpc.StatusCode.DEADLINE_EXCEEDED
    assert sdk.code(receive_request()) == Code.MESSAGE_NOT_FOUND
    assert [(each.topic, each.group) for each in rocketmq.requests("pop")] == [
        ("Orders", "billing")
    ] * 2


def test_outages(rocketmq, sdk):
    with rocketmq.faults.namesrv_down():
        assert sdk.code(ROUTE) == Code.INTERNAL_SERVER_ERROR
    with rocketmq.faults.broker_down():
        assert sdk.code(sending(message())) == grpc.StatusCode.UNAVAILABLE
    wait_until(lambda: sdk.code(sending(message())) == Code.OK)


def test_the_clock_brings_timers_and_hidden_messages(rocketmq, sdk):
    sdk.replies(sending(message(b"now")))
    due = time(rocketmq.messages("Orders")[0].stored_at.timestamp() + 3600)
    sdk.replies(sending(message(b"later", delivery_timestamp=due)))
    assert len(received_in(sdk.replies(receive_request(hidden_s=600)))) == 1
    rocketmq.advance(hours=2)
    received = received_in(sdk.replies(receive_request()))
    assert {m.body: m.system_properties.delivery_attempt for m in received} == {
        b"now": 2,
        b"later": 1,
    }
    assert sdk.code(acking(*received)) == Code.OK
    rocketmq.wait_until_caught_up("billing", "Orders")


def test_the_commands_and_the_console_show_an_sdks_consumer(rocketmq, sdk):
    sdk.replies(sending(message(message_id="M1", tag="paid", message_type=MessageType.NORMAL)))
    sdk.replies(receive_request(tags="paid"))
    shown = run("group", "show", "billing", "-n", rocketmq.namesrv).out
    assert all(word in shown for word in ("till@1", "GO", "gRPC 5.1", "paid"))
    assert "in flight" in run("explain", "M1", "--topic", "Orders", "-n", rocketmq.namesrv).out
    with running_console(rocketmq.namesrv) as console:
        assert "GO (gRPC 5.1)" in fetch(f"{console}/groups/billing").text


@pytest.mark.rocketmq(replicas=2)
def test_every_member_of_a_set_is_an_endpoint(rocketmq):
    rocketmq.switch_over()
    for address in (addresses := rocketmq.grpc.split(";")):
        with connected(address) as caller:
            assert (caller.code(ROUTE), caller.code(sending(message()))) == (Code.OK, Code.OK)
    assert len(rocketmq.messages("Orders")) == len(addresses) == 2


@pytest.mark.parametrize("mode", ["permissive", "enforcing"])
def test_one_port_takes_tls_and_unless_that_is_enforced_plain_text(tmp_path, mode):
    certificate, key = (authority := Authority(tmp_path, "authority")).issue("broker")
    files = {"tls.server.certPath": certificate, "tls.server.keyPath": key}
    tls = {"tls.server.mode": mode, "tls.enable": True} | files
    with Cluster(settings=tls) as cluster, connected(cluster.grpc, authority) as secure:
        assert secure.code(ROUTE) == secure.code(sending(message(bytes(3 << 20)))) == Code.OK
        assert len(received_in(secure.replies(receive_request()))[0].body) == 3 << 20
        with connected(cluster.grpc) as plain:
            refused = grpc.StatusCode.UNAVAILABLE
            assert plain.code(ROUTE) == (refused if mode == "enforcing" else Code.OK)


@pytest.mark.parametrize("server", ["namesrv", "broker"])
def test_grpc_sent_to_a_remoting_port_is_told_the_right_one(rocketmq, server, log):
    wrong = rocketmq.namesrv if server == "namesrv" else rocketmq.brokers["broker-a"]
    with connected(wrong) as caller:
        assert caller.code(ROUTE) == grpc.StatusCode.UNAVAILABLE
    line = next(line for line in log.lines("warn") if "speaks gRPC" in line)
    assert line.endswith(str(split_address(rocketmq.grpc)[1]))


def test_it_can_be_switched_off(log):
    with Cluster(settings={"grpcServerPort": ""}) as cluster:
        with pytest.raises(NotRunning, match="serves no gRPC"):
            _ = cluster.grpc
        with connected(cluster.namesrv) as caller:
            caller.code(ROUTE)
    assert any("set grpcServerPort" in line for line in log.lines("warn"))


def test_only_a_port_that_was_asked_for_stops_a_start_by_being_taken(monkeypatch, log):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StartError, match=r"in use \(grpcServerPort\)"):
            Cluster(settings={"grpcServerPort": port}).start()
        place = settings._place_grpc
        monkeypatch.setattr(settings, "_place_grpc", lambda b, n, w, _, e: place(b, n, w, port, e))
        with Cluster() as cluster, connected(cluster.grpc) as caller:
            assert caller.code(ROUTE) == Code.OK
    assert any("gRPC takes another port" in line for line in log.lines("warn"))


def test_a_start_loads_neither_protobuf_nor_http2():
    program = """if True:
        import sys
        from txrocket.testing import Cluster
        with Cluster() as cluster:
            assert cluster.grpc
        print([name for name in sys.modules if name.startswith(("google.protobuf", "jh2"))])"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60).strip() == b"[]"
