"""The far end of a connection, speaking raw frames through memory."""

import itertools

from msgspec.structs import replace
from twisted.internet.address import IPv4Address, IPv6Address
from twisted.internet.testing import StringTransportWithDisconnection

from txrocket.remoting.connection import Connection
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import RESPONSE, Command, encode_frame
from txrocket.wire.signing import sign

_ports = itertools.count(40000)


class Caller:
    def ok(self, request, body=b"", **header):
        reply = self.call(request, body, **header)
        assert reply.code == ResponseCode.SUCCESS, reply.remark
        return reply


class Transport(StringTransportWithDisconnection):
    def abortConnection(self):
        self.loseConnection()


class Peer(Caller):
    def __init__(
        self,
        handlers,
        clock,
        settle=lambda: None,
        ip="127.0.0.1",
        idle_timeout_s=0,
        credentials=None,
        budget=None,
    ):
        self._credentials = credentials
        self._settle = settle
        address = IPv6Address if ":" in ip else IPv4Address
        self.transport = Transport(
            address("TCP", ip, 10911), address("TCP", ip, next(_ports) % 65536)
        )
        self.connection = self.transport.protocol = Connection(
            handlers, clock, idle_timeout_s, budget
        )
        self.connection.makeConnection(self.transport)
        self._opaques = itertools.count(1)
        self._decoder = FrameDecoder()
        self._replies = {}
        self._requests = []

    def frame(self, request, body=b"", **header):
        command = request if isinstance(request, Command) else request.command(body)
        command = replace(command, opaque=next(self._opaques), **header)
        return command.opaque, encode_frame(sign(command, self._credentials))

    def begin(self, request, body=b"", **header):
        """Send without waiting, and return the number to ask `reply` for."""
        opaque, frame = self.frame(request, body, **header)
        self.connection.dataReceived(frame)
        return opaque

    def reply(self, opaque):
        """None if there is none yet."""
        self._settle()
        return self.peek(opaque)

    def peek(self, opaque):
        self._read()
        return self._replies.pop(opaque, None)

    def call(self, request, body=b"", **header):
        reply = self.reply(self.begin(request, body, **header))
        assert reply is not None, "there is no reply"
        return reply

    def requests(self, code=None):
        """What the other end has asked since the last look."""
        self._settle()
        return self.asked(code)

    def asked(self, code=None):
        self._read()
        asked, self._requests = self._requests, []
        return [command for command in asked if code in (None, command.code)]

    def answer(self, request, code=0, body=b"", **fields):
        reply = Command(code, fields, body, opaque=request.opaque, flag=RESPONSE)
        self.connection.dataReceived(encode_frame(reply))

    def hang_up(self):
        self.transport.loseConnection()

    def _read(self):
        for command in self._decoder.feed(self.transport.value()):
            if command.flag & RESPONSE:
                self._replies[command.opaque] = command
            else:
                self._requests.append(command)
        self.transport.clear()
