"""A master's side of the log streams, by which txrocket's own replicas copy it."""

from collections.abc import Sequence
from typing import Final, Protocol

from twisted.logger import Logger

from txrocket.broker.core import Core
from txrocket.broker.tables.lock_table import Owned
from txrocket.remoting.connection import Connection
from txrocket.runtime.eager import start_eagerly
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.store.commit_point import Unsubscribe
from txrocket.wire import requests
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import encode_notice
from txrocket.wire.log_stream import News, Progress, decode_progress

_log = Logger()

MAX_STREAMS: Final = 64
LOCKS_A_PAGE: Final = 2000
_READ_BYTES: Final = 512 * 1024
_WINDOW_BYTES: Final = 4 * 1024 * 1024


class Listener(Protocol):
    """What the master's term makes of its streams."""

    def stream_moved(self, stream: "Stream") -> None: ...

    def stream_closed(self, stream: "Stream") -> None: ...

    def news_for(self, stream: "Stream") -> tuple[int, bool, bool, bool]:
        """The last four fields of `News`."""


class Streams:
    """A `Stream` for each replica that follows. Silence is counted in beats rather than seconds,
    so that a master that has itself been paused does not blame them.
    """

    def __init__(self, core: Core, listener: Listener, beat_s: float, silence_s: float) -> None:
        self._core = core
        self._listener = listener
        self._silent_beats = max(round(silence_s / beat_s), 1)
        self.by_connection: dict[Connection, Stream] = {}
        self._beats = Repeater(core.machine.clock, beat_s, self._beat)
        self._subscriptions: list[Unsubscribe] = []

    def open(self, connection: Connection, address: str, member_id: str) -> "Stream":
        """A member of the set is sent what is written, and any other only what is committed."""
        if connection in self.by_connection:
            raise BadRequest("this connection follows the log already")
        if len(self.by_connection) >= MAX_STREAMS:
            raise StoreUnavailable(f"{MAX_STREAMS} replicas follow this broker already")
        if not self.by_connection:
            self._watch_log()
        stream = Stream(self._core, self._listener, connection, address, member_id)
        self.by_connection[connection] = stream
        connection.serve_to_the_end()
        connection.closed.addCallback(lambda _: self._forget(connection))
        return stream

    def _watch_log(self) -> None:
        point = self._core.store.commit_point
        self._subscriptions = [
            point.on_write(self._feed_members),
            point.on_advance(self._feed_others),
        ]
        self._beats.start()

    def _forget(self, connection: Connection) -> None:
        if (stream := self.by_connection.pop(connection, None)) is None:
            return
        if not self.by_connection:
            self._beats.stop()
            for unsubscribe in self._subscriptions:
                unsubscribe()
        self._listener.stream_closed(stream)

    def of(self, connection: Connection) -> "Stream":
        if connection not in self.by_connection:
            raise BadRequest("this connection does not follow the log")
        return self.by_connection[connection]

    def _feed_members(self) -> None:
        for stream in list(self.by_connection.values()):
            if stream.member_id:
                stream.send_more()

    def _feed_others(self) -> None:
        for stream in list(self.by_connection.values()):
            if not stream.member_id:
                stream.send_more()

    def _beat(self) -> None:
        for stream in list(self.by_connection.values()):
            if stream.count_silent_beat() > self._silent_beats:
                self.close(stream, "it has gone silent")
        self.tell_all()

    def tell_all(self) -> None:
        for stream in list(self.by_connection.values()):
            stream.tell()

    def close(self, stream: "Stream", complaint: str = "") -> None:
        stream.close(complaint)
        self._forget(stream.connection)

    def stop(self) -> None:
        for stream in list(self.by_connection.values()):
            self.close(stream)


class Stream:
    """One replica's connection. The log goes out once its `progress` says that it has matched."""

    def __init__(
        self, core: Core, listener: Listener, connection: Connection, address: str, member_id: str
    ) -> None:
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._listener = listener
        self.connection = connection
        self.address = address
        self.member_id = member_id
        self.progress = Progress()
        # The log ends that it has confirmed, of bytes that were sent on this connection.
        self.confirmed = range(0)
        self.silent_beats = 0
        self._locks: Sequence[Owned] = list(core.lock_table.owners.items())
        self._start = self._sent_end = 0
        self._is_reading = False

    def locks(self, first: int) -> Sequence[Owned]:
        """A page of them as they were at the greeting, for the replica's snapshot."""
        return self._locks[first : first + LOCKS_A_PAGE]

    def count_silent_beat(self) -> int:
        self.silent_beats += 1
        return self.silent_beats

    def close(self, complaint: str) -> None:
        if complaint and self.connection.is_open:
            _log.warn("Dropping the replica at {at}: {why}", at=quoted(self.address), why=complaint)
        self.confirmed = range(0)
        self.connection.abort()

    def take_progress(self, body: bytes) -> None:
        progress, self.silent_beats = decode_progress(body), 0
        if progress.has_matched:
            if not self.progress.has_matched and not self._begin(progress.durable_end):
                return
            if progress.durable_end > self._sent_end:
                self.close(f"it confirms {progress.durable_end}, but was sent {self._sent_end}")
                return
            self.confirmed = range(self._start + 1, progress.durable_end + 1)
        self.progress = progress
        self._listener.stream_moved(self)
        self.send_more()

    def _begin(self, log_end: int) -> bool:
        log = range(self._lookup.log_start, self._sendable_end + 1)
        if (start := log_end or log.start) not in log:
            self.close(f"its log ends at {log_end}, and ours goes from {log.start} to {log[-1]}")
            return False
        _log.info("The replica at {at} copies from offset {n}", at=quoted(self.address), n=start)
        self._start = self._sent_end = start
        self._locks = ()
        return True

    @property
    def _sendable_end(self) -> int:
        return self._lookup.written_end if self.member_id else self._lookup.committed_end

    def _has_more(self) -> bool:
        return (
            self._sent_end < self._sendable_end
            and self.progress.has_matched
            and self._sent_end - max(self.progress.received_end, self._start) < _WINDOW_BYTES
            and self.connection.is_open
        )

    def send_more(self) -> None:
        if not self._is_reading and self._has_more():
            self._is_reading = True
            start_eagerly(self._send())

    async def _send(self) -> None:
        try:
            while self._has_more():
                start = self._sent_end
                size = min(self._sendable_end - start, _READ_BYTES)
                if data := await self._lookup.log_bytes(start, size):
                    self.tell(data)
                else:
                    self.close(f"offset {start} expired before it had copied it")
        except StoreUnavailable as error:
            self.close(error.remark)
        self._is_reading = False

    def tell(self, data: bytes | memoryview = b"") -> None:
        lookup, start = self._lookup, self._sent_end
        if self.connection.is_open:
            about_set = self._listener.news_for(self)
            news = News(
                start, lookup.committed_end, lookup.log_start, now_ms(self._clock), *about_set
            )
            self._sent_end += len(data)
            frame = encode_notice(requests.TakeNews.code, news.encode(data))
            self.connection.write(frame, at_once=True)
