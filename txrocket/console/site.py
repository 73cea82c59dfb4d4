"""The console's requests: who may ask, which page answers, and with which headers."""

import base64
import hmac
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import resources
from typing import Any, Final
from urllib.parse import unquote

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IPushProducer
from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request
from twisted.web.template import flattenString
from twisted.web.template import tags as t
from zope.interface import implementer

from txrocket._errors import InvalidArgument, RocketError, TopicNotFound
from txrocket.console import metrics
from txrocket.console.layout import layout
from txrocket.console.markup import notice
from txrocket.console.pages import (
    dead_letters,
    groups,
    messages,
    overview,
    replicas,
    topics,
    waiting,
)
from txrocket.console.visit import Answer, Download, Page, Redirect, Visit
from txrocket.console.watch import Watch
from txrocket.hosting.web import HttpError, check_loopback_host
from txrocket.ops.operator import Operator

_log = Logger()

# A * stands for a name, which the page is given.
ROUTES: Final[dict[str, Callable[..., Awaitable[Answer]]]] = {
    "GET /": overview.show,
    "GET /findings": overview.findings,
    "GET /topics": topics.show_all,
    "POST /topics": topics.create,
    "GET /topics/*": topics.show,
    "GET /topics/*/tail": topics.tail,
    "POST /topics/*/send": topics.send,
    "POST /topics/*/change": topics.change_queues,
    "POST /topics/*/delete": topics.delete,
    "GET /groups": groups.show_all,
    "GET /groups/*": groups.show,
    "GET /groups/*/reset": groups.preview,
    "POST /groups/*/reset": groups.reset,
    "GET /messages": messages.find,
    "GET /message": messages.show,
    "GET /waiting": waiting.show,
    "POST /waiting": waiting.cancel,
    "GET /dead-letters": dead_letters.show_all,
    "GET /dead-letters/*": dead_letters.show,
    "GET /dead-letters/*/export": dead_letters.export,
    "POST /dead-letters/*/resend": dead_letters.resend,
    "GET /replicas": replicas.show,
    "GET /metrics": metrics.scrape,
}
_STATIC: Final = {
    "console.css": b"text/css",
    "console.js": b"text/javascript",
    "icon.svg": b"image/svg+xml",
}
_HEADERS: Final = {
    b"content-security-policy": (
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        b"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
    b"content-type": b"text/html; charset=utf-8",
}
_GUESS_DELAY_S: Final = 0.5


class Console(Resource):
    isLeaf = True

    def __init__(
        self, operator: Operator, password: str | None = None, is_read_only: bool = False
    ) -> None:
        super().__init__()
        self._operator = operator
        self._watch = Watch(operator)
        self._password = password
        self._token = None if is_read_only else secrets.token_urlsafe()

    def render(self, request: Request) -> int:
        def abandon(_: object) -> None:
            is_gone.append(True)

        def fail(failure: Failure) -> None:
            _log.failure("A console request failed", failure)
            request.setResponseCode(500)

        is_gone: list[bool] = []
        request.notifyFinish().addErrback(abandon)
        for name, value in _HEADERS.items():
            request.setHeader(name, value)
        serving = Deferred.fromCoroutine(self._serve(request, is_gone))
        serving.addErrback(fail)
        serving.addCallback(lambda _: is_gone or request.finish())
        return NOT_DONE_YET

    async def _serve(self, request: Request, is_gone: list[bool]) -> None:
        try:
            await self._admit(request)
        except HttpError as error:  # before anything about the cluster is shown
            request.setResponseCode(error.status)
            request.setHeader(b"content-type", b"text/plain; charset=utf-8")
            body = f"{error}\n".encode()
        else:
            body = await self._body(request, is_gone)
        if not is_gone:
            request.write(body)

    async def _admit(self, request: Request) -> None:
        if self._password is None:
            check_loopback_host(request)
            return
        given = b""
        with suppress(ValueError):
            given = base64.b64decode(
                (request.getHeader(b"authorization") or b"").partition(b" ")[2]
            )
        if not hmac.compare_digest(given.partition(b":")[2], self._password.encode()):
            await self._operator.sleep(_GUESS_DELAY_S if given else 0)
            request.setHeader(b"www-authenticate", b'Basic realm="txrocket", charset="UTF-8"')
            raise HttpError(401, "give the console's password, with any user name")

    def _check_change(self, request: Request, visit: Visit) -> None:
        if self._token is None:
            raise HttpError(403, "this console is read-only")
        is_ours = request.getHeader(b"sec-fetch-site") in (None, b"same-origin")
        if not (
            is_ours and hmac.compare_digest(visit.text("token").encode(), self._token.encode())
        ):
            raise HttpError(
                403, "this form is from another site or an earlier run; load the page again"
            )

    async def _body(self, request: Request, is_gone: list[bool]) -> bytes:
        path = tuple(
            unquote(part) for part in (request.path or b"").decode("latin-1").split("/") if part
        )
        if len(path) == 2 and path[0] == "static" and path[1] in _STATIC:
            request.setHeader(b"content-type", _STATIC[path[1]])
            return resources.files(__package__).joinpath("static").joinpath(path[1]).read_bytes()
        given: dict[bytes, list[bytes]] = request.args or {}
        arguments = {
            k.decode(errors="replace"): v[-1].decode(errors="replace") for k, v in given.items()
        }
        visit = Visit(self._operator, self._watch, path, arguments, self._token)
        answer, warnings = await self._answer(request, visit)
        if isinstance(answer, Redirect):
            request.setResponseCode(303)
            request.setHeader(b"location", answer.to)
            return b""
        if isinstance(answer, Download):
            await _stream(request, answer, is_gone)
            return b""
        page: bytes = await flattenString(None, layout(visit, answer, warnings))
        return b"<!doctype html>" + page

    async def _answer(self, request: Request, visit: Visit) -> tuple[Answer, list[str]]:
        method, warnings = request.method.decode("latin-1"), []
        pattern = "/".join("*" if at == 1 else part for at, part in enumerate(visit.path))
        try:
            if (page := ROUTES.get(f"{method} /{pattern}")) is None:
                raise HttpError(404, "there is no such page")
            if method == "POST":
                self._check_change(request, visit)
            if page is metrics.scrape:
                self._watch.snapshot.forget()
            rows = [facts.row for facts in (await self._watch.snapshot.get()).brokers]
            warnings = [
                f"Broker {r.broker} at {r.address} cannot be asked: {r.error}"
                for r in rows
                if r.error
            ]
            try:
                return await page(visit, *visit.path[1:2]), warnings
            finally:
                if method == "POST":
                    self._watch.forget()
        except RocketError as error:
            status, text = _status_of(error), str(error)
        except Exception as error:
            _log.failure("A console page failed")
            status, text = 500, f"{type(error).__name__} in the console; its log has the details"
        request.setResponseCode(status)
        title = {404: "Not found", 503: "The cluster did not answer"}.get(
            status, "That did not work"
        )
        return Page(
            title,
            [
                notice(text[:1].upper() + text[1:], tone="bad"),
                t.p(t.a("To the overview", href="/")),
            ],
        ), warnings


def _status_of(error: RocketError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return (
        404
        if isinstance(error, TopicNotFound)
        else 400
        if isinstance(error, InvalidArgument)
        else 503
    )


async def _stream(request: Request, download: Download, is_gone: list[bool]) -> None:
    request.setHeader(b"content-type", download.media_type)
    if download.file_name:
        name = re.sub(r"[^A-Za-z0-9._-]", "_", download.file_name)
        request.setHeader(b"content-disposition", f'attachment; filename="{name}"')
    pace = _Pace()
    request.registerProducer(pace, True)
    try:
        async for part in download.parts:
            if is_gone:
                return
            request.write(part)
            await pace.room()
    except RocketError as error:
        _log.warn("A download was cut short: {error}", error=error)
        transport: Any = request.transport
        transport.abortConnection()  # so that the browser does not take it for whole
        is_gone.append(True)
    finally:
        if not is_gone:
            request.unregisterProducer()


@implementer(IPushProducer)
class _Pace:
    def __init__(self) -> None:
        self._room: Deferred[None] | None = None

    async def room(self) -> None:
        if self._room:
            await self._room

    def pauseProducing(self) -> None:
        self._room = self._room or Deferred()

    def resumeProducing(self) -> None:
        room, self._room = self._room, None
        if room:
            room.callback(None)

    def stopProducing(self) -> None:
        self.resumeProducing()
