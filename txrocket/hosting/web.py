"""HTTP: listening with limits, and telling a local program from a web page."""

import re
from functools import partial
from typing import Any, Final, NamedTuple

from twisted.internet.interfaces import IListeningPort
from twisted.web.resource import IResource
from twisted.web.server import Request, Site

from txrocket._errors import RocketError
from txrocket.remoting.server import adopt, bind
from txrocket.runtime import twisted_internals
from txrocket.wire.addresses import LOOPBACK

MAX_BODY_BYTES: Final = 64 * 1024

_LOOPBACK_HOST: Final = re.compile(rb"(127(\.\d+){3}|\[::1\]|localhost)(:\d+)?", re.IGNORECASE)


class BodyLimit(NamedTuple):
    size_bytes: int
    refusal: bytes  # the body of the answer to a larger one


_JSON_LIMIT: Final = BodyLimit(
    MAX_BODY_BYTES, b'{"error":"a body has at most %d bytes"}\n' % MAX_BODY_BYTES
)


class HttpError(RocketError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def check_loopback_host(request: Request) -> None:
    """Any site can point a name of its own at loopback, and then read what is served there."""
    if not _LOOPBACK_HOST.fullmatch(request.getHeader(b"host") or b""):
        raise HttpError(403, "the Host header must be 127.0.0.1 or localhost")


def check_local_program(request: Request) -> None:
    """A page on any site can make a browser send requests to loopback."""
    check_loopback_host(request)
    typed_by_hand = request.getHeader(b"sec-fetch-site") in (None, b"none")
    if request.getHeader(b"origin") is not None or not typed_by_hand:
        raise HttpError(403, "requests from web pages are refused")
    media_type = (request.getHeader(b"content-type") or b"").partition(b";")[0].strip().lower()
    if request.method == b"POST" and media_type != b"application/json":
        raise HttpError(415, "a POST needs the header Content-Type: application/json")


class _BoundedRequest(Request):
    """Twisted would take in a body of any size before showing it to anyone."""

    def __init__(self, limit: BodyLimit, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._limit = limit
        self._body_bytes = 0

    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)
        if length and length > self._limit.size_bytes:
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        if self._body_bytes + len(data) <= self._limit.size_bytes:
            self._body_bytes += len(data)
            super().handleContentChunk(data)
        elif self._body_bytes <= self._limit.size_bytes:
            self._refuse()

    def _refuse(self) -> None:
        self._body_bytes = self._limit.size_bytes + 1
        text = self._limit.refusal
        head = b"HTTP/1.1 413 Content Too Large\r\nContent-Length: %d\r\n\r\n" % len(text)
        twisted_internals.answer_before_body(self, head + text)

    def process(self) -> None:
        if self._body_bytes <= self._limit.size_bytes:
            super().process()


class _QuietSite(Site):
    noisy = False

    def log(self, request: object) -> None:
        pass


def site_of(reactor: Any, resource: IResource, limit: BodyLimit = _JSON_LIMIT) -> Site:
    return _QuietSite(resource, partial(_BoundedRequest, limit), reactor=reactor)


def listen_on_loopback(reactor: Any, resource: IResource, port: int) -> IListeningPort:
    """Raises StartError."""
    (sockets,) = bind([LOOPBACK], port)
    return adopt(reactor, sockets, site_of(reactor, resource))[0]
