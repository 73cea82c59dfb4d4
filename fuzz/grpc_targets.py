"""The gRPC port takes any bytes. It may refuse them, but logs no fault and keeps no memory."""

from collections.abc import Iterator

from tests.support import grpc
from tests.support.logs import no_traceback_logged
from txrocket.broker.frontends.grpc.front_end import SERVICE
from txrocket.grpc.framing import framed
from txrocket.wire.grpc_schema import messages

METHODS = (
    *("SendMessage", "EndTransaction", "RecallMessage", "ReceiveMessage", "AckMessage"),
    *("ChangeInvisibleDuration", "ForwardMessageToDeadLetterQueue", "Heartbeat", "Telemetry"),
)


def _used_broker() -> tuple[grpc.GrpcRig, list[object]]:
    """With a request for each method that fits what it holds."""
    rig = grpc.GrpcRig(mappedFileSizeCommitLog=1 << 17)
    for body in (b"taken", b"unread"):
        rig.sdk.send(body, message_id="M1", tag="a")
    (taken,) = rig.sdk.receive(1)
    half = rig.sdk.send(message_id="M2", message_type=4)
    due = grpc.time(rig.clock.seconds() + 1)
    timer = rig.sdk.send(message_id="M3", delivery_timestamp=due)
    draft = grpc.message(message_id="M4", keys=["k"], properties={"a": "b"}, delivery_timestamp=due)
    wanted = {"group": {"name": "billing"}, "subscriptions": [{"topic": {"name": "Orders"}}]}
    return rig, [
        *(grpc.sending(draft), grpc.ending(half)),
        messages.RecallMessageRequest(topic={"name": "Orders"}, recall_handle=timer.recall_handle),
        *(grpc.receive_request(wait_s=1, auto_renew=True), grpc.acking(taken)),
        *(grpc.changing(taken, 1), grpc.giving_up(taken), grpc.heartbeat()),
        messages.TelemetryCommand(settings={"client_type": 2, "subscription": wanted}),
    ]


def _end(rig: grpc.GrpcRig, peer: grpc.Http2Peer) -> None:
    rig.advance(1.5)
    if peer.transport.connected:
        peer.hang_up()
    assert rig.capacity.memory.used == 0
    rig.stop()


def calls(data: bytes) -> None:
    """The first byte chooses the method, and the rest is its message."""
    with no_traceback_logged():
        rig, _ = _used_broker()
        peer, method = rig.sdk.peer, METHODS[sum(data[:1]) % len(METHODS)]
        peer.write(peer.open(SERVICE + method, rig.sdk.headers), framed(data[1:]))
        peer.exchange()
        _end(rig, peer)


def call_seeds() -> Iterator[bytes]:
    for number, request in enumerate(_used_broker()[1]):
        yield bytes([number]) + request.SerializeToString()


def http2(data: bytes) -> None:
    with no_traceback_logged():
        rig, _ = _used_broker()
        peer = rig.new_peer()
        for at in range(0, len(data), 201):
            peer.connection.dataReceived(data[at : at + 201])
        _end(rig, peer)


def http2_seeds() -> Iterator[bytes]:
    rig, requests = _used_broker()
    for method, request in zip(METHODS, requests, strict=True):
        peer = rig.new_peer()
        stream = peer.open(SERVICE + method, rig.sdk.headers | {"grpc-timeout": "1S"})
        peer.http.send_data(stream, framed(request.SerializeToString()), end_stream=True)
        peer.http.ping(bytes(8))
        peer.http.increment_flow_control_window(9, stream)
        yield peer.http.data_to_send()
