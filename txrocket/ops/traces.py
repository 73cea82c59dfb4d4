"""What clients have traced of a message."""

from contextlib import suppress
from datetime import datetime

from txrocket._errors import TopicNotFound, UndecodableBody
from txrocket.ops.explain import Life, Step
from txrocket.ops.operator import Operator
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire.names import TRACE_TOPIC

_SENT = "was sent by"


class Handled(Step):
    group: str


async def timeline(operator: Operator, life: Life) -> list[Step]:
    """Its steps, with those that clients traced. Many fall in one millisecond."""
    steps = [*life.steps, *await _traced(operator, life.message_id)]
    return sorted(steps, key=lambda step: (step.at, not step.what.startswith(_SENT)))


async def _traced(operator: Operator, message_id: str) -> list[Step]:
    """Anyone may write to the trace topic, so what cannot be read is passed over."""
    try:
        traces = await operator.messages_by_key(TRACE_TOPIC, message_id)
    except TopicNotFound:
        return []
    found: list[Step] = []
    for trace in traces:
        with suppress(UndecodableBody):
            for line in trace.body.decode(errors="replace").split("\x02"):
                with suppress(ValueError, IndexError, OverflowError, OSError):
                    found += filter(None, [_step(line.split("\x01"), message_id, trace.sent_at)])
    return found


def _step(fields: list[str], message_id: str, written_at: datetime) -> Step | None:
    kind = fields[0]
    if kind == "Pub" and fields[5] == message_id:
        return Step(_time(fields[1]), f"{_SENT} group {fields[3]}, in {fields[10]} ms")
    if kind == "SubBefore" and fields[5] == message_id:
        return Step(_time(fields[1]), f"reached a handler of group {fields[3]}")
    if kind == "SubAfter" and fields[2] == message_id:
        outcome = "was handled" if fields[4] == "true" else "failed"
        if len(fields) < 9:  # older clients say neither when nor who
            return Step(written_at, f"{outcome} after {fields[3]} ms")
        at, what = _time(fields[7]), f"{outcome} in group {fields[8]} after {fields[3]} ms"
        return Handled(at, what, fields[8]) if fields[4] == "true" else Step(at, what)
    return None


def _time(text: str) -> datetime:
    return from_epoch_ms(int(text))
