"""A replica's end of a log stream."""

from collections.abc import Callable
from typing import Final

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime

from txrocket.remoting.connection import Connection
from txrocket.remoting.errors import Disconnected
from txrocket.runtime.timing import Repeater
from txrocket.wire import requests
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import ONEWAY, Command, encode_frame, encode_notice
from txrocket.wire.log_stream import News, Progress, decode_news

Chunk = tuple[int, bytes]  # with its log offset

_LOOKS_A_SILENCE: Final = 4


class StreamLink:
    """It answers the master's beats whatever the replica is busy with, and hangs up on silence."""

    def __init__(
        self,
        clock: IReactorTime,
        connection: Connection,
        sign: Callable[[Command], Command],
        silence_s: float,
    ) -> None:
        self._clock = clock
        self.connection = connection
        self._sign = sign
        self._silence_s = silence_s
        self._silent_looks = 0
        self._looks = Repeater(clock, silence_s / _LOOKS_A_SILENCE, self._look)
        self._on_news: Callable[[News], None] = lambda _: None
        self._unread: list[Chunk] = []
        self._reader: Deferred[list[Chunk]] | None = None
        self._loss: str | None = None
        self.progress = Progress()
        self.news: News | None = None
        self.heard_s = clock.seconds()
        self._looks.start()
        connection.closed.addCallback(lambda _: self._end("the master closed the connection"))

    @property
    def is_open(self) -> bool:
        return self._loss is None

    def on_news(self, observer: Callable[[News], None]) -> None:
        self._on_news = observer

    def take_news(self, bodies: list[bytes]) -> None:
        """All that one read has brought, so that it is written and confirmed together."""
        for body in bodies:
            if self._loss:
                return
            try:
                self.news, data = decode_news(body)
            except Malformed as error:
                self.close(str(error))
                return
            self.heard_s, self._silent_looks = self._clock.seconds(), 0
            self._on_news(self.news)
            if data:
                self._unread.append((self.news.log_offset, data))
            else:
                self.report(self.progress)
        if not self._unread:
            return
        reader, self._reader = self._reader, None
        if reader and not reader.called:
            reader.callback(self._take_unread())

    def _take_unread(self) -> list[Chunk]:
        unread, self._unread = self._unread, []
        return unread

    def read(self) -> Deferred[list[Chunk]]:
        """Fire with what has come since the last read, or fail with Disconnected."""
        if self._loss:
            return fail(Disconnected(self._loss))
        if self._unread:
            return succeed(self._take_unread())
        self._reader = Deferred()
        return self._reader

    def report(self, progress: Progress) -> None:
        self.progress = progress
        if self._loss is None:
            body = progress.encode(heard_ms=self.news.sent_ms if self.news else 0)
            code = requests.TakeProgress.code
            signed = self._sign(Command(code, {}, body, flag=ONEWAY, binary=True))
            frame = encode_frame(signed) if signed.fields else encode_notice(code, body)
            self.connection.write(frame, at_once=True)

    def _look(self) -> None:
        self._silent_looks += 1
        if self._silent_looks > _LOOKS_A_SILENCE:
            self.close(f"the master has been silent for {self._silence_s:g} s")

    def close(self, reason: str = "the connection to the master was closed") -> None:
        if self._loss is None:
            self._loss = reason
            self.connection.abort()
            self._end(reason)

    def _end(self, reason: str) -> None:
        self._loss = self._loss or reason
        self._looks.stop()
        reader, self._reader = self._reader, None
        if reader and not reader.called:
            reader.errback(Disconnected(self._loss))
