"""Runs a client's middleware, in the same way for each style."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import attrs

from txrocket._errors import InvalidArgument
from txrocket._middleware import Handling, Middleware, Sending
from txrocket._received import ReceivedMessage
from txrocket._values import Message, SendResult

_T = TypeVar("_T")


class Chain:
    def __init__(
        self,
        middleware: Iterable[Middleware],
        group: str,
        namespace: str | None,
        client_id: Callable[[], str],
    ) -> None:
        self.links = tuple(middleware) if isinstance(middleware, Iterable) else (None,)
        if not all(isinstance(each, Middleware) for each in self.links):
            raise InvalidArgument("middleware is a list of instances of txrocket.Middleware")
        self._group = group
        self._namespace = namespace
        self._client_id = client_id

    @contextmanager
    def sending(
        self, messages: Iterable[Message], is_transaction: bool = False
    ) -> Iterator[Sending]:
        copies = [attrs.evolve(each, properties=dict(each.properties)) for each in messages]
        sending = Sending(copies, self._group, self._client_id(), self._namespace, is_transaction)
        failure = None
        with ExitStack() as stack:
            try:
                for link in self.links:
                    stack.enter_context(link.around_send(sending))
                yield sending
            except BaseException as error:
                failure = error
                raise
        if failure:  # swallowed, but the caller must not take the message for sent
            raise failure

    @contextmanager
    def sending_call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Iterator["Sent"]:
        """For a producer's method whose one positional argument is a message, or several."""
        name = "messages" if "messages" in keywords else "message"
        subject = arguments[0] if arguments else keywords.pop(name, None)
        is_single = isinstance(subject, Message)
        with self.sending([subject] if is_single else subject) as sending:
            yield Sent(sending, sending.messages[0] if is_single else sending.messages)

    def enter_handling(self, stack: ExitStack, messages: Sequence[ReceivedMessage]) -> Handling:
        handling = Handling(messages, self._group, self._client_id(), self._namespace)
        for link in self.links:
            stack.enter_context(link.around_handler(handling))
        return handling


@attrs.frozen
class Sent:
    _sending: Sending
    subject: Any  # to pass on in place of the program's

    def note(self, outcome: _T) -> _T:
        if isinstance(outcome, SendResult):
            self._sending.results.append(outcome)
        elif isinstance(outcome, list):
            self._sending.results.extend(outcome)
        return outcome
