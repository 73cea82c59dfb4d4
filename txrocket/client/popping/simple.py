"""The simple consumer."""

from typing import Any

from txrocket._errors import InvalidArgument
from txrocket._received import ReceivedMessage
from txrocket._values import Credentials, Tls
from txrocket.client._deferreds import deferred
from txrocket.client.consuming.member import GroupMember, Subscriptions
from txrocket.client.consuming.positions import Place
from txrocket.client.popping.popper import Popper
from txrocket.client.popping.receipts import Receipts, checked_ms
from txrocket.client.popping.source import PopContext
from txrocket.wire.failures import failure_text


class SimpleConsumer(GroupMember):
    """Receives single messages, of which any number of consumers can share a queue.

    Each is hidden from the rest of the group for `invisible_for` seconds. Unless it is acknowledged
    by then it comes again, up to `max_retries` times or else the group's limit, and then becomes a
    dead letter. `ack`, `retry`, `give_up` and `extend` raise HandleExpired when they are too late.

    Args:
        group: The consumer group, whose members share the messages.
        subscriptions: For each topic, `"*"`, tags joined by `||`, or an `Sql` expression.
        invisible_for: The seconds for which a received message is hidden from the group.
        start_from: Where a new group starts: `"first"`, `"last"` or a datetime.
        max_retries: How often a message comes again, in place of the group's limit.
    """

    _consume_type = "CONSUME_ACTIVELY"

    def __init__(
        self,
        namesrv: str | None,
        group: str,
        subscriptions: Subscriptions,
        invisible_for: float = 30,
        *,
        start_from: Place = "last",
        max_retries: int | None = None,
        namespace: str | None = None,
        credentials: Credentials | None = None,
        tls: Tls | bool | None = None,
        reactor: Any = None,
    ) -> None:
        super().__init__(namesrv, group, subscriptions, False, namespace, credentials, tls, reactor)
        if max_retries is not None and max_retries < 0:
            raise InvalidArgument("max_retries cannot be below 0")
        self._require_subscriptions()
        self._subscribe_to_retries()
        invisible_ms = checked_ms(invisible_for, "invisible_for", least_s=0.01)
        session, routes = self._session, self._routes
        self._receipts = Receipts(session, routes, group, self._send_backs, self._counts)
        context = PopContext(
            session, routes, self._presence, self._receipts, group, invisible_ms, max_retries
        )
        self._popper = Popper(context, self._subscriptions, start_from)

    def _gauges(self) -> dict[str, Any]:
        return {"queues": len(self._popper.queues)}

    def _faults(self) -> list[str]:
        return self._popper.faults()

    async def _start(self) -> None:
        await self._look_up_queues()
        await self._presence.beat_all()
        await self._popper.start()

    async def _stop(self) -> None:
        await self._popper.stop()
        await self._receipts.idle()
        self._presence.stop()

    @deferred
    async def receive(
        self, max_messages: int = 32, timeout: float | None = None
    ) -> list[ReceivedMessage]:
        """Wait for at least one message. The list is empty after `timeout`, or on a stop.

        Args:
            max_messages: The most messages to return. A call never returns more than 32.
            timeout: The most seconds to wait. None waits for as long as the consumer runs.
        """
        self._require()
        if max_messages < 1 or not (timeout or 0) >= 0:
            raise InvalidArgument("max_messages must be above 0, and timeout cannot be below 0")
        messages = await self._popper.take(lambda: max_messages, timeout)
        self._counts.received += len(messages)
        return messages

    @deferred
    async def ack(self, message: ReceivedMessage) -> None:
        """Finish a message. Calls that are open at the same time share a request.

        Args:
            message: A message that this consumer has received.
        """
        self._require()
        await self._receipts.ack(message)
        self._counts.succeeded += 1

    @deferred
    async def retry(self, message: ReceivedMessage, after: float = 0) -> None:
        """Count this attempt at a message as failed, and have the message come again.

        Args:
            message: A message that this consumer has received.
            after: The seconds from now until it comes again, up to 7 days.
        """
        self._require()
        await self._receipts.give_back(message, checked_ms(after, "after"))
        self._counts.failed += 1

    @deferred
    async def give_up(self, message: ReceivedMessage, reason: str) -> None:
        """Make a dead letter of a message now, whatever retries it has left.

        Args:
            message: A message that this consumer has received.
            reason: Why, for whoever finds the dead letter. It becomes that message's `failure`.
        """
        self._require()
        await self._receipts.set_aside(message, failure_text(str(reason)))
        self._counts.failed += 1

    @deferred
    async def extend(self, message: ReceivedMessage, seconds: float) -> None:
        """Keep a message hidden from the group for longer.

        Args:
            message: A message that this consumer has received.
            seconds: The seconds from now until it comes again, up to 7 days.
        """
        self._require()
        await self._receipts.extend(message, checked_ms(seconds, "seconds", least_s=0.01))
