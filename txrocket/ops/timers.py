"""Messages that wait for a time, on all the brokers that an operator can reach."""

from collections.abc import AsyncIterator

from txrocket.client import _timers
from txrocket.client._timers import Ask, Timer
from txrocket.ops.operator import Operator

__all__ = ["Timer", "cancel", "pending"]


async def _brokers(operator: Operator) -> tuple[Ask, list[str]]:
    addresses = await operator.addresses()
    return lambda broker, request: operator.call(addresses[broker], request), list(addresses)


async def pending(operator: Operator, topic: str | None) -> AsyncIterator[list[Timer]]:
    """In the order in which each broker stored them."""
    async for page in _timers.pages(operator._session, *await _brokers(operator), topic):
        yield page


async def cancel(operator: Operator, topic: str, message_id: str) -> bool:
    """Whether it was still waiting."""
    return await _timers.cancel(operator._session, *await _brokers(operator), topic, message_id)
