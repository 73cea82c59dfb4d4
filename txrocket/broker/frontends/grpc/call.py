"""A gRPC call as its handler sees it."""

import math
from collections.abc import Callable, Coroutine
from typing import Any, Final, Protocol

import attrs

from txrocket._errors import Refusal
from txrocket.broker.clients.session import ClientSession
from txrocket.grpc.connection import GrpcConnection
from txrocket.grpc.stream import Stream
from txrocket.wire import names
from txrocket.wire.errors import BadRequest
from txrocket.wire.grpc_codes import Code
from txrocket.wire.grpc_schema import Proto

OK: Final = {"code": Code.OK.value, "message": "OK"}


@attrs.define(eq=False)
class Call:
    """One that another broker has relayed has no `stream`. On Telemetry, each message is a call."""

    method: str
    session: ClientSession
    client_id: str
    born_host: bytes
    stream: Stream | None
    request: Proto = None

    @property
    def is_wanted(self) -> bool:
        """False once it has been cancelled, or its time is over."""
        return self.stream is None or self.stream.is_open

    @property
    def deadline_s(self) -> float:
        return self.stream.deadline_s if self.stream else math.inf

    def header(self, name: bytes) -> str:
        return self.stream.headers.get(name, b"").decode(errors="replace") if self.stream else ""


# It returns the call's replies, or raises a `Refusal`. The first has the status.
Handler = Callable[[Call], Coroutine[Any, Any, list[Proto]]]


class GrpcFront(Protocol):
    """Where the test kit stands between clients and handlers."""

    async def intercept(self, call: Call, handle: Handler) -> list[Proto]: ...

    def disconnected(self, connection: GrpcConnection) -> None: ...


def topic_name(resource: Proto) -> str:
    """As on Apache, its namespace is ignored."""
    return _checked(resource.name, names.check_topic_name, Code.ILLEGAL_TOPIC)


def group_name(resource: Proto) -> str:
    return _checked(resource.name, names.check_group_name, Code.ILLEGAL_CONSUMER_GROUP)


def _checked(name: str, check: Callable[[str], None], code: Code) -> str:
    try:
        check(name)
    except BadRequest as error:
        raise Refusal(code, error.remark) from None
    return name
