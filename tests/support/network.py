"""Brokers on fake machines, joined by wires in memory."""

from twisted.internet.address import IPv4Address
from twisted.internet.error import ConnectionRefusedError
from twisted.internet.testing import StringTransportWithDisconnection
from twisted.python.failure import Failure

from tests.support.broker import ROOT, Rig
from txrocket.remoting.connection import Connection
from txrocket.wire.log_stream import FEATURE

REPLICATION_PORT = 10912
AS_MASTER = {"brokerRole": "ASYNC_MASTER", "brokerId": 0}
AS_SLAVE = {"brokerRole": "SLAVE", "brokerId": 1, "haMasterAddress": "127.0.0.1:10912"}


def log_of(rig):
    folder = ROOT / "commitlog"
    return {name: rig.disk.read_all(folder / name) for name in rig.disk.names(folder)}


class Socket(StringTransportWithDisconnection):
    def __init__(self, protocol, peer_ip="127.0.0.1"):
        super().__init__(IPv4Address("TCP", "127.0.0.1", 1), IPv4Address("TCP", peer_ip, 2))
        self.protocol = protocol
        protocol.makeConnection(self)

    def setTcpNoDelay(self, enabled):
        pass

    def abortConnection(self):
        self.loseConnection()

    def take(self):
        data = self.value()
        self.clear()
        return data


class Pair:
    """Either broker may be replaced, and `master` may be None for one that is down.

    Without `has_streams` the master keeps quiet about log streams, and so passes for Apache's.
    """

    def __init__(self, master=None, slave=None, piece_bytes=1 << 20, has_streams=True):
        self._has_streams = has_streams
        self.master = master or Rig(brokerRole="SYNC_MASTER")
        self.slave = slave or Rig(**AS_SLAVE)
        self.is_log_held = False
        self._piece_bytes = piece_bytes
        self._wires = []
        self.settle()

    def cut(self):
        for _, *sockets in self._wires:
            for socket in sockets:
                socket.loseConnection()
        self._wires.clear()

    def settle(self):
        while True:
            for rig in filter(None, (self.master, self.slave)):
                rig.settle()
            if not (self._connect() | self._carry()):
                return

    def advance(self, seconds):
        for _ in range(int(seconds * 2)):
            self.settle()
            for rig in filter(None, (self.master, self.slave)):
                rig.advance(0.5)
        self.settle()

    def send(self, request, body=b"hello"):
        """The master's reply, after all that needs no time has happened."""
        opaque = self.master.client.begin(request, body)
        self.settle()
        return self.master.client.reply(opaque)

    def _connect(self):
        attempts = self.slave.network.tcpClients[:]
        self.slave.network.tcpClients.clear()
        for _, port, factory, *_ in attempts:
            if theirs := self.master and self._accept(port):
                ours = factory.buildProtocol(None)
                self._wires.append((port, Socket(theirs), Socket(ours)))
            else:
                factory.clientConnectionFailed(None, Failure(ConnectionRefusedError()))
        return bool(attempts)

    def _accept(self, port):
        broker = self.master.broker
        if port == REPLICATION_PORT:
            return broker.roles.port.buildProtocol(IPv4Address("TCP", "127.0.0.1", 2))
        return Connection(self.master.front_end.dispatcher(), self.master.clock, 0)

    def _carry(self):
        has_moved = False
        for port, *sockets in self._wires:
            if self.is_log_held and (port == REPLICATION_PORT or self._has_streams):
                continue
            for source, target in (sockets, sockets[::-1]):
                data = source.take()
                if not self._has_streams:
                    data = data.replace(FEATURE.encode(), FEATURE.upper().encode())
                for at in range(0, len(data), self._piece_bytes):
                    if target.connected:
                        target.protocol.dataReceived(data[at : at + self._piece_bytes])
                if data or source.connected != target.connected:
                    has_moved = True
                if not source.connected:
                    target.loseConnection()
        return has_moved
