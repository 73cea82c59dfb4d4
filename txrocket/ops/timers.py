"""Messages that wait for a time, on all the brokers that an operator can reach."""

from collections.abc import AsyncIterator

from txrocket._errors import Unanswered
from txrocket.client import _timers
from txrocket.client._timers import Timer
from txrocket.display.text import listed
from txrocket.ops.operator import Operator

__all__ = ["Timer", "cancel", "pending"]


async def pending(operator: Operator, topic: str | None) -> AsyncIterator[list[Timer]]:
    """In the order in which each broker stored them."""
    masters = await operator.masters()
    async for page in _timers.pages(operator._session, operator.ask_master, masters, topic):
        yield page


async def cancel(operator: Operator, topic: str, message_id: str) -> bool:
    """Whether it was still waiting."""
    ask, masters = operator.ask_master, await operator.masters()
    if masters and await _timers.cancel(operator._session, ask, masters, topic, message_id):
        return True
    if others := sorted({each.name for each in operator.coverage.brokers} - set(masters)):
        raise Unanswered(
            f"nothing was cancelled; it may wait on {listed(others)}, with no master to ask"
        )
    return False
