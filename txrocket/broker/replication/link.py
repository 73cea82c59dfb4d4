"""A slave's connection to its master's replication port."""

from typing import Final, cast

from twisted.internet import tcp
from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.internet.protocol import Protocol

from txrocket.broker.config import BrokerConfig
from txrocket.remoting.direct_writer import DirectWriter
from txrocket.remoting.errors import Disconnected
from txrocket.runtime.timing import Repeater
from txrocket.wire.replication import REPORT

_MAX_UNREAD_BYTES: Final = 1024 * 1024


class Link(Protocol):
    """Repeats the last report when idle, and hangs up on a master that has gone silent."""

    def __init__(self, clock: IReactorTime, config: BrokerConfig) -> None:
        self._clock = clock
        self._silence_s = config.ha_silence_ms / 1000
        self._beats = Repeater(clock, config.ha_heartbeat_ms / 1000, self._beat)
        self._unread = bytearray()
        self._reader: Deferred[bytes] | None = None
        self._reported: int | None = None
        self._loss: str | None = None

    def connectionMade(self) -> None:
        self._socket = cast(tcp.Connection, self.transport)
        self._socket.setTcpNoDelay(True)
        self._writer = DirectWriter(self._socket)
        self._heard_s = self._clock.seconds()
        self._beats.start()

    def connectionLost(self, reason: object = None) -> None:
        self._end("the master closed the replication connection")

    def close(self, reason: str = "the replication connection was closed") -> None:
        if self._loss is None:
            self._end(reason)
            self._socket.abortConnection()

    def _end(self, reason: str) -> None:
        self._loss = self._loss or reason
        self._beats.stop()
        reader, self._reader = self._reader, None
        if reader and not reader.called:
            reader.errback(Disconnected(self._loss))

    def dataReceived(self, data: bytes) -> None:
        self._heard_s = self._clock.seconds()
        reader, self._reader = self._reader, None
        if reader and not reader.called:
            reader.callback(data)
            return
        self._unread += data
        if len(self._unread) > _MAX_UNREAD_BYTES:
            self._socket.pauseProducing()

    def read(self) -> Deferred[bytes]:
        """Fire with what has come since the last read, or fail with Disconnected."""
        if self._unread:
            data, self._unread = bytes(self._unread), bytearray()
            if self._loss is None:
                self._heard_s = self._clock.seconds()
                self._socket.resumeProducing()
            return succeed(data)
        if self._loss:
            return fail(Disconnected(self._loss))
        self._reader = Deferred()
        return self._reader

    def report(self, log_end: int) -> None:
        if log_end != self._reported and self._loss is None:
            self._reported = log_end
            self._writer.write(REPORT.pack(log_end))

    def _beat(self) -> None:
        if not self._unread and self._clock.seconds() - self._heard_s > self._silence_s:
            self.close(f"the master has been silent for {self._silence_s:g} s")
        elif self._reported is not None:
            self._writer.write(REPORT.pack(self._reported))
