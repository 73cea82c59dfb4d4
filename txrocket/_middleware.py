"""What a program can put around its sends and its handlers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import attrs

from txrocket._received import ReceivedMessage
from txrocket._values import Message, SendResult


@attrs.define(eq=False)
class Sending:
    """One call of a producer that sends.

    Args:
        messages: Copies of what the program gave, so that middleware may change or replace them.
        group: The producer's group.
        client_id: The producer's id.
        namespace: The producer's namespace, if it has one.
        is_transaction: Whether the message is a transaction's, and so awaits a decision.
        results: One for each message, once they are stored. A one-way send or a request has none.
    """

    messages: list[Message]
    group: str
    client_id: str
    namespace: str | None = None
    is_transaction: bool = False
    results: list[SendResult] = attrs.Factory(list)


@attrs.define(eq=False)
class Handling:
    """One call of a push consumer's handler.

    Args:
        messages: What the handler is to get.
        group: The consumer's group.
        client_id: The consumer's id.
        namespace: The consumer's namespace, if it has one.
        skip: Set it to acknowledge the messages without calling the handler, as for a duplicate.
    """

    messages: Sequence[ReceivedMessage]
    group: str
    client_id: str
    namespace: str | None = None
    skip: bool = False


class Middleware:
    """Subclass it, override either method, and give instances to a client as `middleware`.

    Each method returns a context manager, which is entered in the thread or task that sends or
    handles, so one class serves all three styles and can use context variables. It must not block
    an event loop. The first of a client's middleware is the outermost.
    """

    def around_send(self, sending: Sending) -> AbstractContextManager[object]:
        """Raising before the send prevents it. A failed send raises, whatever is done here.

        Args:
            sending: The messages, and afterwards their results.
        """
        return nullcontext()

    def around_handler(self, handling: Handling) -> AbstractContextManager[object]:
        """What comes out counts as the handler's: an error fails the messages, and swallowing
        the handler's error acknowledges them.

        Args:
            handling: The messages, and whose they are.
        """
        return nullcontext()
