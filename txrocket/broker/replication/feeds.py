"""A master's side: its log goes out to each slave, and sends may wait for one to have it."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, cast

from twisted.internet import tcp
from twisted.internet.defer import Deferred, gatherResults, succeed
from twisted.internet.interfaces import IPushProducer, IReactorTime
from twisted.internet.protocol import Protocol, ServerFactory
from twisted.logger import Logger
from zope.interface import implementer

from txrocket.broker.config import BrokerConfig
from txrocket.remoting.direct_writer import DirectWriter
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm, Repeater
from txrocket.store.lookup import Lookup
from txrocket.store.store import Store
from txrocket.wire.addresses import plain_ip
from txrocket.wire.codes import ResponseCode
from txrocket.wire.replication import CHUNK_HEAD, REPORT, encode_chunks

_log = Logger()

MAX_SLAVES: Final = 64
_READ_BYTES: Final = 512 * 1024
_COPIED: Final = ResponseCode.SUCCESS.value


class _Waiter(NamedTuple):
    log_end: int
    deadline_s: float
    done: Deferred[int]


class Slaves(ServerFactory):
    noisy = False

    def __init__(
        self,
        clock: IReactorTime,
        config: BrokerConfig,
        store: Store,
        may_connect: Callable[[str], bool],
    ) -> None:
        self._clock = clock
        self._config = config
        self._lookup = store.lookup
        self._may_connect = may_connect
        self.feeds: list[Feed] = []
        self._waiters: list[_Waiter] = []
        self._alarm = Alarm(clock, self._give_up_on_late)
        self._last_warning = ""
        store.on_log_growth(self._log_grew)
        if config.role == "SYNC_MASTER":
            store.copied = self.copied

    def buildProtocol(self, addr: Any) -> "Feed | None":
        if not self._may_connect(ip := plain_ip(addr.host)):
            self.warn(f"Refusing {ip} on the replication port; list it in haAllowedAddresses")
        elif len(self.feeds) >= MAX_SLAVES:
            self.warn(f"Refusing {ip} on the replication port, which has {MAX_SLAVES} connections")
        else:
            self.feeds.append(Feed(self, self._clock, self._config, self._lookup, ip))
            return self.feeds[-1]
        return None

    def warn(self, text: str) -> None:
        """Once, however often a slave comes back."""
        if text != self._last_warning:
            _log.warn("{text}", text=text)
        self._last_warning = text

    def _log_grew(self) -> None:
        for feed in self.feeds:
            feed.send_more()

    def copied(self, log_end: int) -> Deferred[int]:
        """Fire with the status of a send that ends there, once a slave has it or is too late."""
        if any(log_end in feed.confirmed for feed in self.feeds):
            return succeed(_COPIED)
        nearest = max((feed.confirmed.stop for feed in self.feeds), default=0)
        if not nearest or log_end - nearest >= self._config.max_slave_lag_bytes:
            return succeed(ResponseCode.SLAVE_NOT_AVAILABLE.value)
        timeout_s = self._config.slave_timeout_ms / 1000
        self._waiters.append(_Waiter(log_end, self._clock.seconds() + timeout_s, Deferred()))
        self._alarm.set_by(timeout_s)
        return self._waiters[-1].done

    def confirm(self, log_ends: range) -> None:
        self._release(lambda waiter: waiter.log_end in log_ends, _COPIED)

    def _give_up_on_late(self) -> None:
        now_s = self._clock.seconds()
        self._release(lambda w: w.deadline_s <= now_s, ResponseCode.FLUSH_SLAVE_TIMEOUT.value)
        if self._waiters:
            self._alarm.set(self._waiters[0].deadline_s - now_s)

    def _release(self, is_over: Callable[[_Waiter], bool], code: int) -> None:
        if over := list(filter(is_over, self._waiters)):
            self._waiters = [waiter for waiter in self._waiters if not is_over(waiter)]
            for waiter in over:
                waiter.done.callback(code)

    async def stop(self) -> None:
        """Sends that wait for a slave get their answer first."""
        while self._waiters and self.feeds:
            waited: Deferred[int] = Deferred()
            self._waiters.append(self._waiters[-1]._replace(done=waited))
            await waited
        self._release(bool, ResponseCode.SLAVE_NOT_AVAILABLE.value)
        self._alarm.clear()
        await gatherResults([feed.close() for feed in list(self.feeds)])


@implementer(IPushProducer)
class Feed(Protocol):
    """One slave's connection. Only its first report says where to start."""

    def __init__(
        self, slaves: Slaves, clock: IReactorTime, config: BrokerConfig, lookup: Lookup, ip: str
    ) -> None:
        self._slaves = slaves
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
        self._slaves.feeds.remove(self)
        self._closed.callback(None)

    def close(self, complaint: str = "") -> Deferred[None]:
        if complaint:
            self._slaves.warn(f"Dropping the slave at {self.ip}: {complaint}")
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
        self._slaves.confirm(self.confirmed)

    def _begin(self, report: int) -> None:
        log = range(self._lookup.log_start, self._lookup.log_end + 1)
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
        return is_ready and self._sent_end is not None and self._sent_end < self._lookup.log_end

    async def _send(self) -> None:
        try:
            while self._has_more() and (start := self._sent_end) is not None:
                data = await self._lookup.log_bytes(start, _READ_BYTES)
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
