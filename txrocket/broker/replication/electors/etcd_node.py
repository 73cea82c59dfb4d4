"""Requests to one etcd node's v3 JSON gateway, and what its failures mean."""

from collections.abc import Mapping
from typing import Any, Final, TypeVar
from urllib.parse import urlsplit

import msgspec
from twisted.internet import error as network_errors
from twisted.internet.defer import Deferred, succeed
from twisted.internet.endpoints import HostnameEndpoint
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import Agent, HTTPConnectionPool, ResponseDone
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers
from twisted.web.iweb import IAgentEndpointFactory, IBodyProducer
from zope.interface import implementer

from txrocket.remoting.tls import Secure
from txrocket.wire.errors import quoted

_T = TypeVar("_T")

MAX_ANSWER_BYTES: Final = 256 * 1024
_NOT_ETCD: Final = "does not answer as etcd's v3 JSON gateway does"
_NO_USER: Final = "user name is empty"
_TOKEN_FAULTS: Final = ("invalid auth token", "revision of auth store is old", _NO_USER)
_UNAVAILABLE: Final = 14  # gRPC's code

# By a piece of what etcd or OpenSSL says.
_REFUSALS: Final = {
    "authentication failed": "rejects etcdUser and etcdPassword",
    _NO_USER: "wants a user, so set etcdUser and etcdPassword",
    "permission denied": "denies permission; etcdUser needs to read and write under etcdKeyPrefix",
    "CommonName of client": "takes no client certificate with a common name while it has users",
    "to an HTTPS server": "wants TLS, so its address needs https://",
    "certificate verify failed": "has a certificate that is not trusted; see etcdTrustCertPath",
    "VerificationError": "has a certificate for another name or address",
    "certificate required": "wants a client certificate; see etcdCertPath",
    "bad certificate": "wants a client certificate that it trusts; see etcdCertPath",
    "unknown ca": "wants a client certificate that it trusts; see etcdCertPath",
    "wrong version number": "does not speak TLS, so its address needs http://",
    "ParseError": _NOT_ETCD,
}


class NodeFailure(Exception):
    """`cause` reads on from the node's address. `said` is etcd's own message, if it gave one."""

    def __init__(self, cause: str, said: str = "", *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.said, self.may_pass = cause, said, may_pass


class _StreamError(msgspec.Struct):
    message: str = ""
    grpc_code: int = 0
    code: int = 0


class _Error(msgspec.Struct):
    error: str | _StreamError = ""
    message: str = ""
    code: int = 0


class _Token(msgspec.Struct):
    token: str


class EtcdNode:
    """Its calls raise NodeFailure, and have no timeout: the caller cancels them."""

    def __init__(
        self, reactor: Any, url: str, secure: Secure | None, user: str, password: str
    ) -> None:
        self.url = url
        parts = urlsplit(url)
        host = parts.hostname or ""
        endpoint: Any = _Quiet(HostnameEndpoint(reactor, host, parts.port or 0))
        if secure and parts.scheme == "https":
            endpoint = secure(host, endpoint)
        self._pool = HTTPConnectionPool(reactor)
        self._agent = Agent.usingEndpointFactory(reactor, _Quiet(endpoint), self._pool)
        self._account = {"name": user, "password": password} if user else None
        self._token: str | None = None

    async def call(self, path: str, request: Mapping[str, object], answer: type[_T]) -> _T:
        if self._account is None:
            return await self._post(path, request, answer, "")
        if self._token is not None:
            try:
                return await self._post(path, request, answer, self._token)
            except NodeFailure as failure:
                if not any(fault in failure.said for fault in _TOKEN_FAULTS):
                    raise
        self._token = token = await self._log_in(self._account)
        return await self._post(path, request, answer, token)

    async def _log_in(self, account: Mapping[str, str]) -> str:
        try:
            return (await self._post("auth/authenticate", account, _Token, "")).token
        except NodeFailure as failure:
            if "authentication is not enabled" not in failure.said:
                raise
            return ""  # so that brokers can be given their user before etcd begins to ask for one

    async def _post(
        self, path: str, request: Mapping[str, object], answer: type[_T], token: str
    ) -> _T:
        # With `hasleader`, a node that has none says so at once rather than waiting for one.
        headers = Headers(
            {"Content-Type": ["application/json"], "Grpc-Metadata-hasleader": ["true"]}
        )
        if token:
            headers.addRawHeader("Authorization", token)
        url, body = f"{self.url}/v3/{path}".encode(), _Bytes(msgspec.json.encode(request))
        try:
            response = await self._agent.request(b"POST", url, headers, body)
            reader = _BoundedReader()
            response.deliverBody(reader)
            data = await reader.finished
        except NodeFailure:
            raise
        except Exception as error:  # Twisted and OpenSSL have no common base for theirs
            raise _broken(error) from None
        try:
            return msgspec.json.decode(data, type=answer, strict=False)  # int64 comes as text
        except (ValueError, RecursionError):
            raise _refused(response.code, data) from None

    def close(self) -> Deferred[None]:
        pool = self._pool
        pool.persistent = False
        closed: Deferred[None] = pool.closeCachedConnections()
        return closed


def _known(text: str) -> str | None:
    return next((cause for piece, cause in _REFUSALS.items() if piece in text), None)


def _broken(error: BaseException) -> NodeFailure:
    while reasons := getattr(error, "reasons", None):
        error = reasons[0].value
    if isinstance(error, network_errors.ConnectionRefusedError):
        return NodeFailure("refuses connections")
    if isinstance(error, network_errors.DNSLookupError):
        return NodeFailure("has a host name that is unknown")
    if isinstance(error, network_errors.ConnectError):
        return NodeFailure(f"cannot be reached: {str(error).rstrip('.')}")
    if cause := _known(repr(error)):
        return NodeFailure(cause)
    if isinstance(error, network_errors.ConnectionClosed):
        cause = "closes the connection, as it does if http:// and https:// are mixed up"
        return NodeFailure(cause, may_pass=True)
    return NodeFailure(f"fails with {quoted(repr(error))}", may_pass=True)


def _refused(status: int, data: bytes) -> NodeFailure:
    try:
        body = msgspec.json.decode(data, type=_Error)
    except (ValueError, RecursionError):
        body = _Error()
    said, code = body.message, body.code
    if isinstance(body.error, _StreamError):
        said, code = body.error.message, body.error.grpc_code or body.error.code
    if not (said and code):
        return NodeFailure(_known(data.decode("latin-1")) or f"{_NOT_ETCD} (HTTP {status})")
    cause = "has no leader" if "no leader" in said else _known(said) or f"says {quoted(said)}"
    return NodeFailure(cause, said, may_pass=code == _UNAVAILABLE)


@implementer(IAgentEndpointFactory, IStreamClientEndpoint)
class _Quiet:
    """One endpoint for all requests, so that TLS is set up once. It logs no connection."""

    def __init__(self, endpoint: Any) -> None:
        self._endpoint = endpoint

    def endpointForURI(self, uri: Any) -> Any:
        return self

    def connect(self, protocolFactory: Any) -> Any:
        protocolFactory.noisy = False
        return self._endpoint.connect(protocolFactory)


@implementer(IBodyProducer)
class _Bytes:
    """Twisted's FileBodyProducer would install the global reactor."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.length = len(data)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self._data)
        return succeed(None)

    def pauseProducing(self) -> None:
        """All is written at once."""

    resumeProducing = stopProducing = pauseProducing


class _BoundedReader(Protocol):
    def __init__(self) -> None:
        self._data = bytearray()
        self.finished: Deferred[bytes] = Deferred(lambda _: self._hang_up())

    def dataReceived(self, data: bytes) -> None:
        if self.finished.called:
            return
        self._data += data
        if len(self._data) > MAX_ANSWER_BYTES:
            self._hang_up()
            self.finished.errback(NodeFailure(f"gives an answer of over {MAX_ANSWER_BYTES} bytes"))

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self.finished.called:
            return
        if reason.check(ResponseDone, PotentialDataLoss):
            self.finished.callback(bytes(self._data))
        else:
            self.finished.errback(reason)

    def _hang_up(self) -> None:
        if self.transport:
            self.transport.loseConnection()
