"""Listing and cancelling the messages that wait for a time, which only txrocket's brokers have."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from datetime import datetime, timezone
from typing import Final, NamedTuple

from txrocket._errors import NotSupported, Refusal, RocketError
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.client._deferreds import all_of
from txrocket.client._session import Session
from txrocket.loops import loops
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command

Ask = Callable[[str, requests.Request], Awaitable[Command]]  # of a broker, by its name

_A_PAGE: Final = 256


class Timer(NamedTuple):
    """A message that waits for its time.

    Args:
        due_at: When it will be delivered.
        message: The message, whose `message_id` cancels it.
    """

    due_at: datetime
    message: ReceivedMessage


async def _ask(ask: Ask, broker: str, request: requests.Request) -> Command:
    try:
        return await ask(broker, request)
    except Refusal as error:
        if error.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
            raise NotSupported(
                f"broker {broker} has no timers; Apache 4.x has only delay levels"
            ) from None
        raise


async def pages(
    session: Session, ask: Ask, brokers: Iterable[str], topic: str | None
) -> AsyncGenerator[list[Timer], None]:
    """In the order in which each broker stored them."""
    for broker in brokers:
        offset: str | None = "0"
        while offset is not None:
            request = requests.ListTimers(topic and session.on_wire(topic), int(offset), _A_PAGE)
            reply = await _ask(ask, broker, request)
            offset, page = reply.fields.get("nextOffset"), []
            for record in loops.decode_records(reply.body):
                if session.is_in_namespace(name := record.properties[p.REAL_TOPIC]):
                    queue = Queue(
                        session.off_wire(name), broker, int(record.properties[p.REAL_QID])
                    )
                    due_s = int(record.properties[p.TIMER_OUT_MS]) / 1000
                    message = ReceivedMessage(record, queue.topic, queue)
                    page.append(Timer(datetime.fromtimestamp(due_s, timezone.utc), message))
            yield page


async def cancel(
    session: Session, ask: Ask, brokers: Iterable[str], topic: str, message_id: str
) -> bool:
    """Whether it was still waiting. All are asked, as a retried send may have reached several."""
    request = requests.CancelTimer(session.on_wire(topic), message_id)

    async def at(broker: str) -> bool | RocketError:
        try:
            await _ask(ask, broker, request)
        except RocketError as error:
            is_absent = isinstance(error, Refusal) and error.code == ResponseCode.QUERY_NOT_FOUND
            return False if is_absent else error
        return True

    outcomes = await all_of(map(at, brokers))
    errors = [each for each in outcomes if isinstance(each, RocketError)]
    if True in outcomes or not errors:
        return True in outcomes
    # One that has no timers does not have this one, so any other failure says more.
    failures = [error for error in errors if not isinstance(error, NotSupported)]
    if failures or len(errors) == len(outcomes):
        raise (failures or errors)[0]
    return False
