"""A program's handler, with its middleware around it and its bodies decoded."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace, UnionType
from typing import Any, TypeAlias, TypeVar

from txrocket import _typed
from txrocket._errors import GiveUp, InvalidArgument, UndecodableBody
from txrocket._received import ReceivedMessage
from txrocket.client._chain import Chain
from txrocket.client._deferreds import log

Body = TypeVar("Body", bound="_typed.Model")

SingleHandler: TypeAlias = (
    Callable[[ReceivedMessage], object]
    | Callable[[Body], object]
    | Callable[[Body, ReceivedMessage], object]
)
BatchHandler: TypeAlias = (
    Callable[[list[ReceivedMessage]], object]
    | Callable[[list[Body]], object]
    | Callable[[list[Body], list[ReceivedMessage]], object]
)
Handler: TypeAlias = Callable[..., object]


class PartlyFailed(Exception):
    """The messages of a batch have not all fared alike. Those that it leaves out have succeeded."""

    def __init__(self, errors: dict[ReceivedMessage, BaseException]) -> None:
        super().__init__("; ".join(dict.fromkeys(map(repr, errors.values()))))
        self.errors = errors


def error_for(message: ReceivedMessage, error: BaseException | None) -> BaseException | None:
    """What a call's failure means for one of its messages."""
    return error.errors.get(message) if isinstance(error, PartlyFailed) else error


class Handlers:
    """`plain` and `awaiting` each take what the consumer has, a message or a list of them."""

    def __init__(self, handler: Handler, takes_lists: bool, chain: Chain) -> None:
        self._handler = handler
        self._takes_lists = takes_lists
        self._chain = chain
        self._body_type, self._wants_messages = _wishes_of(handler, takes_lists)
        self._is_bare = self._body_type is None and not chain.links

    @property
    def plain(self) -> Callable[[Any], object]:
        return self._handler if self._is_bare else self._call

    @property
    def awaiting(self) -> Callable[[Any], object]:
        return self._handler if self._is_bare else self._call_and_wait

    def _call(self, given: Any) -> None:
        with self._around(given) as arguments:
            if arguments:
                self._handler(*arguments)

    async def _call_and_wait(self, given: Any) -> None:
        with self._around(given) as arguments:
            if arguments and isinstance(outcome := self._handler(*arguments), Awaitable):
                await outcome

    @contextmanager
    def _around(self, given: Any) -> Iterator[Sequence[object]]:
        """Gives the handler's arguments, or none if it is not to be called."""
        messages: list[ReceivedMessage] = given if self._takes_lists else [given]
        has_yielded = False
        with ExitStack() as stack:
            handling = self._chain.enter_handling(stack, messages)
            fitting, bodies, errors = self._decode([] if handling.skip else messages)
            try:
                has_yielded = True
                yield self._arguments(fitting, bodies)
            except Exception as error:
                if not errors:
                    raise
                errors |= dict.fromkeys(fitting, error)
            if errors:
                raise PartlyFailed(errors) if self._takes_lists else errors[given]
        if not has_yielded:  # middleware has swallowed an error from before the call
            yield ()

    def _decode(
        self, messages: list[ReceivedMessage]
    ) -> tuple[list[ReceivedMessage], list[Any], dict[ReceivedMessage, BaseException]]:
        if self._body_type is None:
            return messages, messages, {}
        bodies, errors = {}, dict[ReceivedMessage, BaseException]()
        for message in messages:
            try:
                bodies[message] = message.decode(self._body_type)
            except UndecodableBody as error:
                errors[message] = GiveUp(str(error))
        return list(bodies), list(bodies.values()), errors

    def _arguments(self, messages: list[ReceivedMessage], bodies: list[Any]) -> Sequence[object]:
        lists = [bodies, messages] if self._wants_messages else [bodies]
        if not messages:
            return ()
        return lists if self._takes_lists else [each[0] for each in lists]


def _wishes_of(handler: Handler, takes_lists: bool) -> tuple[Any, bool]:
    """The type that its bodies are to have, if any, and whether it takes their messages too."""
    try:
        first, *others = _parameters(handler)
    except (TypeError, ValueError):  # a built-in, or it takes nothing and will fail as it is
        return None, False
    wanted = _resolved(first.annotation, handler)
    is_list = typing.get_origin(wanted) in (list, Sequence)
    kind = next(iter(typing.get_args(wanted)), None) if is_list else wanted
    is_union = typing.get_origin(kind) in (typing.Union, UnionType)
    if not all(map(_typed.is_model, typing.get_args(kind) if is_union else [kind])):
        return None, False
    if is_list != takes_lists:
        raise InvalidArgument("a handler takes a list if batch_size is given, and only then")
    _typed.check_decodable(kind)
    return kind, any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in others)


def _parameters(handler: Any) -> list[inspect.Parameter]:
    """A decorator that names its parameters may decode for itself, so only those count."""
    own = list(inspect.signature(handler, follow_wrapped=False).parameters.values())
    passes_on = any(each.kind is each.VAR_POSITIONAL for each in own[:1])
    return list(inspect.signature(handler).parameters.values()) if passes_on else own


def _resolved(annotation: object, handler: Any) -> Any:
    """Only the one annotation, as the others may name what is imported for type checkers alone."""
    while hasattr(handler, "func"):  # of a partial
        handler = handler.func
    function = inspect.unwrap(handler if inspect.isroutine(handler) else type(handler).__call__)
    holder = SimpleNamespace(__annotations__={"first": annotation})
    try:
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}))["first"]
    except Exception as error:
        if "Message" not in str(annotation):
            log.warning("The handler gets messages, not bodies of type %s: %s", annotation, error)
        return None
