"""The console's requests: who may ask, and with which headers they are answered."""

import base64
import hmac
import secrets
from contextlib import suppress
from importlib import resources
from typing import Final

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request
from twisted.web.template import flattenString

from txrocket._errors import RocketError
from txrocket.console.desk import Desk, Done
from txrocket.console.downloads import stream
from txrocket.console.failures import failure_page, status_of
from txrocket.console.layout import layout
from txrocket.console.routes import answer_to, page_for_failure, route_of
from txrocket.console.visit import Download, Visit, read_path
from txrocket.console.watch import Watch
from txrocket.hosting.web import BodyLimit, HttpError, check_loopback_host
from txrocket.ops.operator import Operator

_log = Logger()

# Room for the largest body that a form sends, with each byte escaped.
FORM_LIMIT: Final = BodyLimit(
    2 * 1024 * 1024,
    b"A form holds at most 2 MiB, so nothing was done. The Back button leads to what you typed.\n",
)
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
        self._desk = Desk()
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
        path = read_path((request.path or b"").decode("latin-1"))
        if len(path) == 2 and path[0] == "static" and path[1] in _STATIC:
            request.setHeader(b"content-type", _STATIC[path[1]])
            return resources.files(__package__).joinpath("static").joinpath(path[1]).read_bytes()
        given: dict[bytes, list[bytes]] = request.args or {}
        arguments = {
            k.decode(errors="replace"): v[-1].decode(errors="replace") for k, v in given.items()
        }
        visit = Visit(self._operator, self._watch, self._desk, path, arguments, self._token)
        method = request.method.decode("latin-1")
        try:
            if method == "POST" and route_of(method, visit):
                self._check_change(request, visit)
            answer = await answer_to(method, visit)
        except RocketError as error:
            request.setResponseCode(status_of(error))
            visit, answer = await page_for_failure(method, visit, error)
        except Exception as error:
            _log.failure("A console page failed")
            request.setResponseCode(500)
            cause = f"{type(error).__name__} in the console; its log has the details"
            answer = failure_page(visit, RocketError(cause))
        if isinstance(answer, Done):
            request.setResponseCode(303)
            request.setHeader(b"location", visit.url_showing(answer))
            return b""
        if isinstance(answer, Download):
            await stream(request, answer, is_gone)
            return b""
        page: bytes = await flattenString(None, layout(visit, answer))
        return b"<!doctype html>" + page
