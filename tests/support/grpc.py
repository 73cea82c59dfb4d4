"""A gRPC client that speaks HTTP/2 through memory, and what an SDK would do with it."""

import hmac
import itertools
from collections import defaultdict

import jh2.events as events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.settings import SettingCodes, Settings
from twisted.internet.address import IPv4Address

from tests.support.broker import STORE_HOST, Rig
from tests.support.peer import Transport
from txrocket.broker.frontends.grpc.front_end import SERVICE
from txrocket.broker.frontends.grpc.port import GrpcPort
from txrocket.grpc.framing import framed, unframed
from txrocket.remoting.capacity import Capacity
from txrocket.wire.grpc_codes import ClientType, Code, GrpcStatus
from txrocket.wire.grpc_schema import messages

_numbers = itertools.count(40000)


class Answer:
    """What has come on one stream so far."""

    def __init__(self):
        self.headers, self.data = {}, b""
        self.is_over, self.reset_code = False, None

    @property
    def status(self):
        return int(self.headers[b"grpc-status"]) if b"grpc-status" in self.headers else None

    @property
    def reason(self):
        return self.headers.get(b"grpc-message", b"").decode()


class Http2Peer:
    """While `is_reading` is false it opens no window, though it still takes what was sent."""

    def __init__(self, connection, settle, ip="127.0.0.1"):
        self.connection, self._settle = connection, settle
        peer = IPv4Address("TCP", ip, next(_numbers) % 65536)
        self.transport = Transport(IPv4Address("TCP", "127.0.0.1", 8081), peer)
        self.transport.protocol = connection
        connection.makeConnection(self.transport)
        self.http = H2Connection(H2Configuration(client_side=True))
        self.http.local_settings = Settings(
            initial_values={SettingCodes.INITIAL_WINDOW_SIZE: 65535}
        )
        self.http.remote_settings = Settings(False, {SettingCodes.INITIAL_WINDOW_SIZE: 65535})
        self.http.initiate_connection()
        self.answers = defaultdict(Answer)
        self.goodbye = None
        self.is_reading = True
        self._unsent, self._unread = {}, []

    def open(self, path, headers=None):
        stream = self.http.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":authority": "broker", ":path": path}
        fields |= {"content-type": "application/grpc"} | (headers or {})
        self.http.send_headers(stream, [(k, v) for k, v in fields.items() if v is not None])
        return stream

    def write(self, stream, data, ends=True):
        """It goes out as the server's windows allow."""
        self._unsent[stream] = self._unsent.get(stream, (b"",))[0] + data, ends

    def unsent_bytes(self, stream):
        return len(self._unsent.get(stream, (b"",))[0])

    def cancel(self, stream):
        self.http.reset_stream(stream, 8)
        self.exchange()

    def hang_up(self):
        self.transport.loseConnection()
        self._settle()

    def exchange(self):
        """Until neither end has more to say."""
        while self._send() | self._receive():
            pass

    def _send(self):
        http = self.http
        for stream, (data, ends) in list(self._unsent.items()):
            while data and (size := min(http.local_flow_control_window(stream), 16384)):
                http.send_data(stream, data[:size])
                data = data[size:]
            self._unsent[stream] = data, ends
            if not data and self._unsent.pop(stream)[1]:
                http.end_stream(stream)
        while self.is_reading and self._unread:
            http.acknowledge_received_data(*self._unread.pop())
        if (data := http.data_to_send()) and self.transport.connected:
            self.connection.dataReceived(data)
        return bool(data)

    def _receive(self):
        self._settle()
        data = self.transport.value()
        self.transport.clear()
        for event in self.http.receive_data(self._without_goodbye(data)):
            answer = self.answers[getattr(event, "stream_id", 0)]
            match event:
                case events.ResponseReceived() | events.TrailersReceived():
                    answer.headers |= dict(event.headers)
                case events.DataReceived():
                    answer.data += event.data
                    self._unread.append((event.flow_controlled_length, event.stream_id))
                case events.StreamEnded() | events.StreamReset():
                    answer.is_over, answer.reset_code = True, getattr(event, "error_code", None)
                    self._unsent.pop(event.stream_id, None)
        return bool(data)

    def _without_goodbye(self, data):
        """The library would take no frame after it."""
        frames = []
        while data:
            end = 9 + int.from_bytes(data[:3], "big")
            frame, data = data[:end], data[end:]
            if frame[3] == 7:
                self.goodbye = int.from_bytes(frame[13:17], "big"), frame[17:].decode()
            else:
                frames.append(frame)
        return b"".join(frames)


def time(seconds):
    return {"seconds": int(seconds), "nanos": round(seconds % 1 * 1000) * 1_000_000}


def message(body=b"hello", topic="Orders", properties=None, **system):
    system = {"message_id": f"ID{next(_numbers)}"} | system
    return messages.Message(
        topic={"name": topic}, body=body, user_properties=properties, system_properties=system
    )


def receive_request(
    count=32, hidden_s=30, wait_s=0, topic="Orders", group="billing", queue=0, tags="*", **fields
):
    fields = {"filter_expression": {"type": 1, "expression": tags}} | fields
    if not fields.get("auto_renew"):
        fields["invisible_duration"] = time(hidden_s)
    return messages.ReceiveMessageRequest(
        group={"name": group},
        message_queue={"topic": {"name": topic}, "id": queue},
        batch_size=count,
        long_polling_timeout=time(wait_s),
        **fields,
    )


def received_in(replies):
    assert replies[0].status.code in (Code.OK, Code.MESSAGE_NOT_FOUND), replies[0].status
    return [reply.message for reply in replies if reply.HasField("message")]


def bodies_of(received):
    return [each.body for each in received]


class Sdk:
    """One client. Several may share a `peer`."""

    def __init__(self, peer, client_id=None, credentials=None, language="JAVA", version="5.2.2"):
        self.peer, self.client_id = peer, client_id or f"host@{next(_numbers)}"
        self.headers = {
            "x-mq-client-id": self.client_id,
            "x-mq-language": language,
            "x-mq-client-version": version,
            "x-mq-date-time": (date := "20260101T000000Z"),
        }
        if credentials:
            signature = hmac.digest(credentials.secret_key.encode(), date.encode(), "sha1")
            self.headers["authorization"] = (
                f"MQv2-HMAC-SHA1 Credential={credentials.access_key}, "
                f"SignedHeaders=x-mq-date-time, Signature={signature.hex().upper()}"
            )
        self._types = {}
        self._telemetry = None

    def begin(self, request, timeout_s=None):
        """Returns the stream to ask `replies` for."""
        method = type(request).__name__.removesuffix("Request")
        timeout = timeout_s and f"{int(timeout_s * 1000)}m"
        stream = self.peer.open(SERVICE + method, self.headers | {"grpc-timeout": timeout})
        self._types[stream] = getattr(messages, f"{method}Response")
        self.peer.write(stream, framed(request.SerializeToString()))
        self.peer.exchange()
        return stream

    def replies(self, stream):
        """None if there are none yet."""
        self.peer.exchange()
        if not (answer := self.peer.answers[stream]).is_over:
            return None
        assert answer.status == GrpcStatus.OK, answer.reason
        return [self._types[stream].FromString(data) for data in unframed(answer.data)]

    def call(self, request):
        replies = self.replies(self.begin(request))
        assert replies, "there is no reply"
        return replies[0]

    def code(self, request):
        return Code(self.call(request).status.code)

    def ok(self, request):
        reply = self.call(request)
        assert reply.status.code == Code.OK, reply.status
        return reply

    def send(self, *arguments, **keywords):
        return self.ok(sending(message(*arguments, **keywords))).entries[0]

    def receive(self, *arguments, **keywords):
        return received_in(self.replies(self.begin(receive_request(*arguments, **keywords))))

    def ack(self, *received):
        self.ok(acking(*received))

    def tell_settings(self, **settings):
        """Returns the broker's."""
        if self._telemetry is None:
            self._telemetry = self.peer.open(SERVICE + "Telemetry", self.headers)
        command = messages.TelemetryCommand(settings=settings)
        self.peer.write(self._telemetry, framed(command.SerializeToString()), ends=False)
        (reply,) = self.commands()
        return reply

    def start_producer(self, *topics):
        publishing = {"topics": [{"name": name} for name in topics]}
        return self.tell_settings(client_type=ClientType.PRODUCER, publishing=publishing).settings

    def start_consumer(self, group="billing", topics=("Orders",), kind=ClientType.PUSH_CONSUMER):
        wanted = [{"topic": {"name": name}, "expression": {"expression": "*"}} for name in topics]
        subscription = {"group": {"name": group}, "subscriptions": wanted}
        return self.tell_settings(client_type=kind, subscription=subscription).settings

    @property
    def telemetry(self):
        self.peer.exchange()
        return self.peer.answers[self._telemetry]

    def commands(self):
        """What has come on Telemetry since the last look."""
        data, self.telemetry.data = self.telemetry.data, b""
        return [messages.TelemetryCommand.FromString(each) for each in unframed(data)]


def sending(*drafts):
    return messages.SendMessageRequest(messages=drafts)


def _naming(received, group):
    return {"group": {"name": group}, "topic": received.topic}


def handle_of(received):
    return received.system_properties.receipt_handle


def acking(*received, group="billing"):
    entries = [{"receipt_handle": handle_of(each)} for each in received]
    return messages.AckMessageRequest(entries=entries, **_naming(received[0], group))


def changing(received, seconds, group="billing", **fields):
    return messages.ChangeInvisibleDurationRequest(
        receipt_handle=handle_of(received),
        invisible_duration=time(seconds),
        **_naming(received, group) | fields,
    )


def giving_up(received, group="billing"):
    return messages.ForwardMessageToDeadLetterQueueRequest(
        receipt_handle=handle_of(received), **_naming(received, group)
    )


def ending(receipt, resolution=1, topic="Orders", **fields):
    ids = {"message_id": receipt.message_id, "transaction_id": receipt.transaction_id}
    return messages.EndTransactionRequest(
        topic={"name": topic}, resolution=resolution, **ids | fields
    )


def heartbeat(group="billing", kind=ClientType.PUSH_CONSUMER):
    return messages.HeartbeatRequest(group={"name": group}, client_type=kind)


class GrpcRig(Rig):
    """With a topic Orders, and a client `sdk`."""

    def __init__(self, *arguments, budget_bytes=416 << 20, **keys):
        big_files = {"mappedFileSizeCommitLog": 16 << 20, "serverChannelMaxIdleTimeSeconds": 0}
        super().__init__(*arguments, **big_files | keys)
        self.capacity = Capacity(self.clock, budget_bytes=budget_bytes)
        self.port = GrpcPort(self.broker, self.capacity, STORE_HOST, has_fixed_host=True)
        if "Orders" not in self.core.topics.by_name and not self.config.acl_enabled:
            self.client.create_topic()
        self.sdk = self.new_sdk()

    def new_peer(self, ip="127.0.0.1"):
        return Http2Peer(self.port.new_connection(), self.settle, ip)

    def new_sdk(self, ip="127.0.0.1", **keywords):
        return Sdk(self.new_peer(ip), **keywords)

    def reopened(self, disk=None, later_s=0, **keys):
        return GrpcRig(disk or self.disk, self.clock.seconds() + later_s, **(self.keys | keys))
