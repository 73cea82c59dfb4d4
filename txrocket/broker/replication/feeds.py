"""A master's side: its log goes out to each slave, and sends may wait for one to have it."""

from collections.abc import Callable
from typing import Final, NamedTuple, cast

from twisted.internet import tcp
from twisted.internet.defer import Deferred, gatherResults, succeed
from twisted.internet.interfaces import IPushProducer, IReactorTime
from twisted.internet.protocol import Protocol
from twisted.logger import Logger
from zope.interface import implementer

from txrocket._values import SendStatus
from txrocket.broker.config import BrokerConfig
from txrocket.broker.replication.streams import Stream, Streams
from txrocket.remoting.direct_writer import DirectWriter
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm, Repeater
from txrocket.store.lookup import Lookup
from txrocket.store.store import Store
from txrocket.wire.addresses import plain_ip
from txrocket.wire.replication import CHUNK_HEAD, REPORT, encode_chunks

_log = Logger()

MAX_SLAVES: Final = 64
_READ_BYTES: Final = 512 * 1024


class _Waiter(NamedTuple):
    log_end: int
    deadline_s: float
    done: Deferred[SendStatus]


class Feeds:
    """A `Feed` for each slave that speaks Apache's protocol, and a SYNC_MASTER's writes that wait
    for one of those, or of the `streams`, to confirm.
    """

    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        store: Store,
        may_connect: Callable[[str], bool],
        streams: Streams,
    ) -> None:
        self._clock = clock
        self._config = config
        self._lookup = store.lookup
        self._may_connect = may_connect
        self._streams = streams.by_connection.values()
        self._connected: list[Feed] = []
        self._waiters: list[_Waiter] = []
        self._alarm = Alarm(clock, self._give_up_on_late)
        self._last_warning = ""
        self._unsubscribe = store.commit_point.on_advance(self._log_grew)

    def accept(self, host: str) -> "Feed | None":
        if not self._may_connect(ip := plain_ip(host)):
            self.warn(f"Refusing {ip} on the replication port; list it in haAllowedAddresses")
        elif len(self._connected) >= MAX_SLAVES:
            self.warn(f"Refusing {ip} on the replication port, which has {MAX_SLAVES} connections")
        else:
            self._connected.append(Feed(self, self._clock, self._config, self._lookup, ip))
            return self._connected[-1]
        return None

    def warn(self, text: str) -> None:
        """Once, however often a slave comes back."""
        if text != self._last_warning:
            _log.warn("{text}", text=text)
        self._last_warning = text

    def forget(self, feed: "Feed") -> None:
        self._connected.remove(feed)

    def lags(self) -> dict[str, int]:
        end = self._lookup.committed_end
        return {f.peer: end + 1 - f.confirmed.stop for f in self._connected if f.confirmed.stop}

    def _log_grew(self) -> None:
        for feed in self._connected:
            feed.send_more()

    def copied(self, log_end: int) -> Deferred[SendStatus]:
        """Fire with the status of a send that ends there, once a slave has it or is too late."""
        slaves: list[Feed | Stream] = [*self._connected, *self._streams]
        nearest = 0
        for slave in slaves:
            if log_end in slave.confirmed:
                return succeed(SendStatus.OK)
            nearest = max(nearest, slave.confirmed.stop)
        if not nearest or log_end - nearest >= self._config.max_slave_lag_bytes:
            return succeed(SendStatus.SLAVE_NOT_AVAILABLE)
        timeout_s = self._config.slave_timeout_ms / 1000
        self._waiters.append(_Waiter(log_end, self._clock.seconds() + timeout_s, Deferred()))
        self._alarm.set_by(timeout_s)
        return self._waiters[-1].done

    def confirm(self, log_ends: range) -> None:
        self._release(lambda waiter: waiter.log_end in log_ends, SendStatus.OK)

    def _give_up_on_late(self) -> None:
        now_s = self._clock.seconds()
        self._release(lambda w: w.deadline_s <= now_s, SendStatus.FLUSH_SLAVE_TIMEOUT)
        if self._waiters:
            self._alarm.set(self._waiters[0].deadline_s - now_s)

    def _release(self, is_over: Callable[[_Waiter], bool], status: SendStatus) -> None:
        over: list[_Waiter] = []
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            (over if is_over(waiter) else self._waiters).append(waiter)
        for waiter in over:
            waiter.done.callback(status)

    async def stop(self) -> None:
        """Sends that wait for a slave get their answer first."""
        while self._waiters and (self._connected or self._streams):
            waited: Deferred[SendStatus] = Deferred()
            self._waiters.append(self._waiters[-1]._replace(done=waited))
            await waited
        self._release(bool, SendStatus.SLAVE_NOT_AVAILABLE)
        self._alarm.clear()
        self._unsubscribe()
        await gatherResults([feed.close() for feed in list(self._connected)])


@implementer(IPushProducer)
class Feed(Protocol):
    """One slave's connection. Only its first report says where to start."""

    def __init__(
        self, feeds: Feeds, clock: IReactorTime, config: BrokerConfig, lookup: Lookup, ip: str
    ) -> None:
        self._feeds = feeds
        self._clock = clock
        self._config = config
        self._lookup = lookup
        self.ip = ip
        # The log ends that this slave has confirmed, of bytes that were sent on this connection.
        self.confirmed = range(0)
        self._sent_end: int | None = None
        self._partial = b""
        self._is_open = True
        self._is_reading = self._is_full = False
        self._heard_s = clock.seconds()
        self._beats = Repeater(clock, config.ha_heartbeat_ms / 1000, self._beat)
        self._closed: Deferred[None] = Deferred()

    def connectionMade(self) -> None:
        self._socket = cast(tcp.Connection, self.transport)
        self.peer = f"{self.ip}:{self._socket.getPeer().port}"
        self._socket.setTcpNoDelay(True)
        self._writer = DirectWriter(self._socket)
        self._socket.registerProducer(self, streaming=True)
        self._beats.start()

    def connectionLost(self, reason: object = None) -> None:
        if self._sent_end is not None:
            _log.warn("The slave at {ip} is gone", ip=self.ip)
        self._is_open = False
        self._beats.stop()
        self._feeds.forget(self)
        self._closed.callback(None)

    def close(self, complaint: str = "") -> Deferred[None]:
        if complaint:
            self._feeds.warn(f"Dropping the slave at {self.ip}: {complaint}")
        if self._is_open:
            self._is_open, self.confirmed = False, range(0)
            self._socket.abortConnection()
        return self._closed

    def dataReceived(self, data: bytes) -> None:
        self._heard_s = self._clock.seconds()
        data = self._partial + data
        whole = len(data) - len(data) % REPORT.size
        self._partial = data[whole:]
        for (report,) in REPORT.iter_unpack(data[:whole]):
            if not self._is_open:
                return
            if self._sent_end is None:
                self._begin(report)
            elif report > self._sent_end:
                self.close(f"it reports offset {report}, but was sent only {self._sent_end}")
            elif report >= self.confirmed.stop:
                self.confirmed = range(self.confirmed.start, report + 1)
        self._feeds.confirm(self.confirmed)

    def _begin(self, report: int) -> None:
        log = range(self._lookup.log_start, self._lookup.committed_end + 1)
        # Apache would give an empty slave its newest file only.
        if (start := report or log.start) not in log:
            self.close(
                f"its log ends at offset {report}, and ours goes from {log.start} to {log[-1]}; "
                "start it again with an empty store"
            )
            return
        _log.info("A slave at {ip} copies the log from offset {start}", ip=self.ip, start=start)
        self._sent_end, self.confirmed = start, range(start + 1, start + 1)
        self.send_more()

    def send_more(self) -> None:
        if not self._is_reading and self._has_more():
            self._is_reading = True
            Deferred.fromCoroutine(self._send())

    def _has_more(self) -> bool:
        is_ready = self._is_open and not self._is_full
        return (
            is_ready and self._sent_end is not None and self._sent_end < self._lookup.committed_end
        )

    async def _send(self) -> None:
        try:
            while self._has_more() and (start := self._sent_end) is not None:
                size = min(self._lookup.committed_end - start, _READ_BYTES)
                data = await self._lookup.log_bytes(start, size)
                if not data:
                    self.close(f"offset {start} expired before it had copied it")
                elif self._is_open:
                    self._sent_end = start + len(data)
                    self._writer.write(encode_chunks(start, data, self._config.ha_chunk_bytes))
        except StoreUnavailable as error:
            self.close(error.remark)
        finally:
            self._is_reading = False

    def _beat(self) -> None:
        silent_s = self._clock.seconds() - self._heard_s
        if silent_s > self._config.ha_silence_ms / 1000:
            self.close(f"it has been silent for {self._config.ha_silence_ms} ms")
        elif self._sent_end is not None and not self._is_full:
            self._writer.write(CHUNK_HEAD.pack(self._sent_end, 0))

    def pauseProducing(self) -> None:
        self._is_full = True

    def resumeProducing(self) -> None:
        self._writer.note_drained()
        self._is_full = False
        self.send_more()

    def stopProducing(self) -> None:
        pass
