"""The stage as a JSON API over HTTP, for tests in any language."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec
from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request

from txrocket._errors import InvalidArgument, RocketError, StartError
from txrocket._received import ReceivedMessage
from txrocket.display.message_json import as_json
from txrocket.hosting.web import HttpError, check_local_program, listen_on_loopback
from txrocket.testing._journal import Narrowing
from txrocket.testing._rules import Rule
from txrocket.testing._stage import Stage
from txrocket.testing._views import WaitTimedOut
from txrocket.wire.errors import quoted

_log = Logger()
_T = TypeVar("_T")

_WAIT_S: Final = 10


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Wait(_Arguments, kw_only=True):
    count: int = 0
    timeout: float = _WAIT_S


class _OfTopic(_Wait):
    topic: str


class _OfGroup(_Wait):
    group: str


class _Lag(_Arguments):
    group: str
    topic: str | None = None
    wait: bool = False
    timeout: float = _WAIT_S


class _Requests(_Arguments):
    kind: str | None = None
    topic: str | None = None
    broker: str | None = None


class _Advance(_Arguments):
    seconds: float


class _Clear(_Arguments):
    id: int | None = None


class _OfBroker(_Arguments):
    broker: str | None = None


class ControlledStage:
    """A stage with its API, as `txrocket up --control-port` runs it."""

    def __init__(self, reactor: Any, stage: Stage, port: int, scratch: Path | None) -> None:
        self._listen = partial(listen_on_loopback, reactor, Control(stage, scratch), port)
        self._stage = stage

    async def start(self) -> None:
        await self._stage.start()
        try:
            self._port: Any = self._listen()
        except StartError:
            await self._stage.stop()
            raise

    async def stop(self) -> None:
        await self._port.stopListening()
        await self._stage.stop()

    def addresses(self) -> dict[str, Any]:
        address = self._port.getHost()
        return self._stage.servers.addresses() | {
            "control": f"http://{address.host}:{address.port}"
        }


class Control(Resource):
    """`scratch` is the data folder if it may be emptied."""

    isLeaf = True

    def __init__(self, stage: Stage, scratch: Path | None) -> None:
        super().__init__()
        self._stage = stage
        self._scratch = scratch
        self.routes: dict[str, tuple[type[Any], Callable[[Any], Awaitable[object]]]] = {
            "GET /cluster": (_Arguments, self._cluster),
            "GET /faults": (_Arguments, self._faults),
            "POST /faults": (Rule, self._add_fault),
            "DELETE /faults": (_Clear, lambda given: stage.clear(given.id)),
            "POST /disconnect": (_OfBroker, self._disconnect),
            "POST /advance": (_Advance, lambda given: stage.advance(given.seconds)),
            "POST /reset": (_Arguments, self._reset),
            "GET /messages": (_OfTopic, self._messages),
            "GET /dead-letters": (_OfGroup, self._dead_letters),
            "GET /delayed": (_Wait, self._delayed),
            "GET /lag": (_Lag, self._lag),
            "GET /requests": (_Requests, self._requests),
            "POST /kill-master": (
                _OfBroker,
                lambda given: _master(stage.kill_master(given.broker)),
            ),
            "POST /revive": (_OfBroker, lambda given: stage.revive(given.broker)),
            "POST /switch-over": (
                _OfBroker,
                lambda given: _master(stage.switch_over(given.broker)),
            ),
        }

    def render(self, request: Request) -> int:
        gone: list[object] = []
        request.notifyFinish().addBoth(gone.append)

        def finish(outcome: tuple[int, object]) -> None:
            if not gone:
                request.setResponseCode(outcome[0])
                request.setHeader(b"content-type", b"application/json")
                request.setHeader(b"x-content-type-options", b"nosniff")
                request.write(msgspec.json.encode(outcome[1]) + b"\n")
                request.finish()

        Deferred.fromCoroutine(self._answer(request)).addCallback(finish)
        return NOT_DONE_YET

    async def _answer(self, request: Request) -> tuple[int, object]:
        try:
            check_local_program(request)
            route = (request.method + b" " + (request.path or b"")).decode(errors="replace")
            if route not in self.routes:
                known = ", ".join(self.routes)
                raise HttpError(404, f"there is no {quoted(route)}; there are {known}")
            shape, handle = self.routes[route]
            result = await handle(_read_arguments(request, shape))
        except HttpError as error:
            return error.status, {"error": str(error)}
        except WaitTimedOut as error:
            return 417, {"error": str(error)}
        except RocketError as error:
            return 400 if isinstance(error, InvalidArgument) else 503, {"error": str(error)}
        except Exception as error:
            _log.failure("A control request failed")
            return 500, {"error": f"{type(error).__name__} in the server; see its log"}
        return 200, {} if result is None else result

    async def _cluster(self, _: _Arguments) -> object:
        return self._stage.servers.addresses()

    async def _faults(self, _: _Arguments) -> object:
        return self._stage.rules

    async def _add_fault(self, rule: Rule) -> object:
        if rule.kind is None and rule.action in ("drop_replies", "deliver_twice"):
            rule.kind = "send"
        return self._stage.add(rule)

    async def _disconnect(self, given: _OfBroker) -> None:
        self._stage.disconnect(given.broker)

    async def _reset(self, _: _Arguments) -> None:
        if self._scratch is None:
            raise HttpError(409, "a reset deletes every message, so it needs `txrocket up --temp`")
        await self._stage.reset(self._scratch)

    async def _messages(self, given: _OfTopic) -> object:
        what = f"messages in topic {quoted(given.topic)}"
        return await self._listed(lambda: self._stage.views.messages(given.topic), what, given)

    async def _dead_letters(self, given: _OfGroup) -> object:
        what = f"dead letters of group {quoted(given.group)}"
        return await self._listed(lambda: self._stage.views.dead_letters(given.group), what, given)

    async def _delayed(self, given: _Wait) -> object:
        return await self._listed(lambda: self._stage.views.delayed(), "delayed messages", given)

    async def _listed(
        self, look: Callable[[], Awaitable[list[ReceivedMessage]]], what: str, wait: _Wait
    ) -> object:
        found = await self._stage.views.wait_for(look, what, wait.count, wait.timeout)
        return list(map(as_json, found))

    async def _lag(self, given: _Lag) -> object:
        if given.wait:
            await self._stage.views.wait_until_caught_up(given.group, given.topic, given.timeout)
        return {"lag": self._stage.views.lag(given.group, given.topic)}

    async def _requests(self, given: _Requests) -> object:
        is_code = given.kind and given.kind.isdecimal() and len(given.kind) < 10
        kind = int(given.kind or 0) if is_code else given.kind
        found = self._stage.requests(Narrowing(kind, given.topic, given.broker))
        return [request._asdict() for request in found]


async def _master(change: Awaitable[str | None]) -> object:
    return {"master": await change}


def _read_arguments(request: Request, shape: type[_T]) -> _T:
    try:
        if request.method == b"POST":
            body = request.content.read() if request.content else b""
            return msgspec.json.decode(body or b"{}", type=shape)
        query = {name.decode(): texts[-1].decode() for name, texts in (request.args or {}).items()}
        return msgspec.convert(query, shape, strict=False)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidArgument(f"the arguments cannot be read: {error}") from None
