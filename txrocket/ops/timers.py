"""Messages that wait for a time, which only txrocket's brokers have."""

from collections.abc import AsyncIterator
from datetime import datetime, timezone
from typing import NamedTuple

from txrocket._errors import NotSupported, Refusal
from txrocket._received import ReceivedMessage
from txrocket._values import Queue
from txrocket.loops import loops
from txrocket.ops.operator import Operator
from txrocket.wire import properties as p
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command


class Timer(NamedTuple):
    due_at: datetime
    message: ReceivedMessage


async def _ask(operator: Operator, broker: str, address: str, request: requests.Request) -> Command:
    try:
        return await operator.call(address, request)
    except Refusal as error:
        if error.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED:
            raise NotSupported(
                f"broker {broker} has no timers; Apache 4.x has only delay levels"
            ) from None
        raise


async def pending(operator: Operator, topic: str | None) -> AsyncIterator[list[Timer]]:
    """In the order in which each broker stored them."""
    for broker, address in (await operator.addresses()).items():
        offset: str | None = "0"
        while offset is not None:
            reply = await _ask(
                operator, broker, address, requests.ListTimers(topic, int(offset), 256)
            )
            offset, page = reply.fields.get("nextOffset"), []
            for record in loops.decode_records(reply.body):
                queue = Queue(
                    record.properties[p.REAL_TOPIC], broker, int(record.properties[p.REAL_QID])
                )
                due_s = int(record.properties[p.TIMER_OUT_MS]) / 1000
                message = ReceivedMessage(record, queue.topic, queue)
                page.append(Timer(datetime.fromtimestamp(due_s, timezone.utc), message))
            yield page


async def cancel(operator: Operator, topic: str, message_id: str) -> bool:
    """Whether it was still waiting."""
    was_waiting = False
    for broker, address in (await operator.addresses()).items():
        try:
            await _ask(operator, broker, address, requests.CancelTimer(topic, message_id))
            was_waiting = True
        except Refusal as error:
            if error.code != ResponseCode.QUERY_NOT_FOUND:
                raise
    return was_waiting
