"""The server's TLS layer, against a client made of memory buffers."""

import ssl
from contextlib import suppress

from twisted.internet.protocol import Protocol
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from txrocket.remoting.tls_server import ServerTls
from txrocket.settings.server import ServerConfig


def test_the_records_of_one_read_arrive_as_one_piece():
    pieces, protocol, socket = [], Protocol(), StringTransport()
    protocol.dataReceived = pieces.append
    layer = ServerTls(ServerConfig()).wrap(Clock(), protocol)
    layer.makeConnection(socket)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(incoming, outgoing)

    def exchange():
        layer.dataReceived(outgoing.read())
        incoming.write(socket.value())
        socket.clear()

    for _ in range(2):
        with suppress(ssl.SSLWantReadError):
            client.do_handshake()
        exchange()
    for request in (b"one", b"two", b"three"):
        client.write(request)
    exchange()
    assert pieces == [b"onetwothree"]

    client.write(b"last")
    protocol.transport.write(b"answer")
    exchange()
    assert (pieces[1:], client.read()) == ([b"last"], b"answer")
