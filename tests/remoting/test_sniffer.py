from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from txrocket.remoting.receive_window import NARROW_BYTES
from txrocket.remoting.tls_server import Sniffer


def test_the_first_read_is_no_wider_than_what_every_connection_has():
    transport = StringTransport()
    Sniffer(Clock(), tls=None, timeout_s=0, build=None, on_done=None).makeConnection(transport)
    assert transport.bufferSize == NARROW_BYTES
