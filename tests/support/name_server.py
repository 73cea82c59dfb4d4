"""A name server played by hand."""

from twisted.internet.address import IPv4Address
from twisted.internet.testing import StringTransportWithDisconnection

from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire import requests
from txrocket.wire.frames import RESPONSE, Command, encode_frame
from txrocket.wire.hashing import masked_crc
from txrocket.wire.registration import decode_registration


class FakeNameServer:
    """Accepts the broker's newest attempt to connect to `host`."""

    def __init__(self, rig, host):
        factory = attempts(rig, host)[-1]
        self.protocol = factory.buildProtocol(IPv4Address("TCP", "127.0.0.1", 9876))
        self.transport = StringTransportWithDisconnection()
        self.transport.protocol = self.protocol
        self.protocol.makeConnection(self.transport)

    def take(self, reply_body=b""):
        """Answer the requests that have come, and return them."""
        commands = FrameDecoder().feed(self.transport.value())
        self.transport.clear()
        for command in commands:
            reply = Command(0, body=reply_body, opaque=command.opaque, flag=RESPONSE)
            self.protocol.dataReceived(encode_frame(reply))
        return commands

    def take_table(self):
        (command,) = self.take()
        request = requests.read_request(command, requests.RegisterBroker)
        assert (request.broker_addr, request.broker_name) == ("127.0.0.1:10911", "broker-a")
        assert request.body_crc32 == masked_crc(command.body)
        return decode_registration(command.body, request.compressed).table


def attempts(rig, host):
    return [factory for to, _, factory, *_ in rig.network.tcpClients if to == host]
