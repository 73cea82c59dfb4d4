"""The life of one message, pieced together from its copies and the groups' offsets."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

import msgspec

from txrocket._received import ReceivedMessage
from txrocket.filter.sql import SqlError, compile_sql
from txrocket.filter.tags import parse_tags
from txrocket.ops.operator import Operator
from txrocket.ops.search import WAITING_TOPICS, bound_for, first_topic
from txrocket.runtime.timing import from_epoch_ms
from txrocket.wire import names
from txrocket.wire import properties as p
from txrocket.wire.bodies import Subscription, is_broadcast

Verdict = Literal["waiting", "in flight", "filtered out", "consumed", "retrying", "dead", "unknown"]
State = Literal["in its topic", "delayed", "in a transaction", "given up", "expired"]


class Fate(msgspec.Struct):
    group: str
    verdict: Verdict
    retries: int
    detail: str
    # A group's offset also passes what its filter leaves out, and what came before its start.
    is_certain: bool = True

    @property
    def word(self) -> str:
        return self.verdict if self.is_certain else "passed"


class Step(msgspec.Struct):
    at: datetime
    what: str


class Life(msgspec.Struct):
    message_id: str
    topic: str
    state: State
    steps: list[Step]
    groups: list[Fate]
    cannot_know: list[str]


async def explain(operator: Operator, copies: list[ReceivedMessage]) -> Life:
    topic = first_topic(copies[0])
    steps = [Step(copy.stored_at, _describe(copy)) for copy in copies]
    life = Life(copies[0].message_id, topic, "in its topic", steps, [], [])
    original = next((copy for copy in reversed(copies) if copy.queue.topic == topic), None)
    if original is None:
        life.state, doubt = _state_without_original(copies[-1])
        life.cannot_know += filter(None, [doubt])
    failed_in = {_failing_group(copy) for copy in copies} - {""}
    readers = await operator.readers(topic) if original else []
    for group in sorted({*readers, *failed_in}):
        retries = [copy for copy in copies if _failing_group(copy) == group]
        if retries:
            life.groups.append(await _fate_of_retries(operator, group, retries))
        elif original:
            life.groups.append(await _fate(operator, group, original, life.cannot_know))
    if not all(fate.is_certain for fate in life.groups):
        life.cannot_know.append(
            "whether a handler saw it: a group also passes a message that its filter leaves out, "
            "when its offset is reset, or when it starts at the end"
        )
    return life


def _failing_group(copy: ReceivedMessage) -> str:
    for prefix in (names.RETRY_PREFIX, names.DEAD_LETTER_PREFIX):
        if bound_for(copy).startswith(prefix):
            return bound_for(copy).removeprefix(prefix)
    return ""


def _describe(copy: ReceivedMessage) -> str:
    queue, properties, group = copy.queue, copy._record.properties, _failing_group(copy)
    if queue.topic.startswith(names.DEAD_LETTER_PREFIX):
        return f"became a dead letter of group {group}" + (
            f": {copy.failure}" if copy.failure else ""
        )
    if group and queue.topic == names.TIMER_TOPIC:
        return f"failed in group {group}; retry {copy.retry_count} waits until {_due(copy)}"
    if group and queue.topic in WAITING_TOPICS:
        return (
            f"failed in group {group}; retry {copy.retry_count} waits at delay level {queue.id + 1}"
        )
    if group:
        return f"was given to group {group} again, as retry {copy.retry_count}"
    if queue.topic == names.TIMER_TOPIC:
        return f"waits until {_due(copy)}"
    return {
        names.SCHEDULE_TOPIC: f"waits at delay level {queue.id + 1}",
        names.HALF_TOPIC: f"was sent in a transaction of group {properties.get(p.PGROUP)}",
        names.UNDECIDED_TOPIC: "was given up, as its transaction stayed undecided",
    }.get(
        queue.topic, f"is at offset {copy.queue_offset} of {queue.topic} {queue.broker}/{queue.id}"
    )


def _due(timer: ReceivedMessage) -> str:
    due = from_epoch_ms(int(timer._record.properties[p.TIMER_OUT_MS]))
    return f"{due.astimezone():%Y-%m-%d %H:%M:%S}"


def _state_without_original(last: ReceivedMessage) -> tuple[State, str | None]:
    if _failing_group(last):
        return "expired", "what the groups did in which it never failed"
    if last.queue.topic == names.HALF_TOPIC:
        return "in a transaction", "whether the transaction is still open or was rolled back"
    if last.queue.topic == names.UNDECIDED_TOPIC:
        return "given up", None
    is_timer = last.queue.topic == names.TIMER_TOPIC
    return "delayed", "whether it was cancelled; `txrocket timers list` tells" if is_timer else None


async def _ahead_of(operator: Operator, group: str, copy: ReceivedMessage) -> int:
    """How many the group has to take before it. Negative once it has passed."""
    lag = (await operator.lag(group, copy.queue.topic)).get(copy.queue)
    return copy.queue_offset - (lag.committed + lag.in_flight if lag else 0)


async def _fate_if_popped(operator: Operator, group: str, copy: ReceivedMessage) -> Fate | None:
    flight = await operator.flight(group, copy)
    if flight is None or flight.state == "unread":
        return None
    retries = copy.retry_count + flight.returns
    if flight.state == "finished":
        return Fate(
            group, "consumed", retries, "the group has acknowledged it, or passed it", False
        )
    if flight.state == "returned":
        return Fate(group, "retrying", retries, "it has returned, and waits for the next pop")
    due = from_epoch_ms(flight.due_ms).astimezone()
    return Fate(group, "in flight", retries, f"it is hidden until {due:%Y-%m-%d %H:%M:%S}")


async def _fate_of_retries(operator: Operator, group: str, copies: list[ReceivedMessage]) -> Fate:
    last = copies[-1]
    if last.queue.topic.startswith(names.DEAD_LETTER_PREFIX):
        retries = max(last.retry_count - 1, 0)
        return Fate(group, "dead", retries, f"`txrocket dlq resend {group}` gives it another go")
    if last.queue.topic in WAITING_TOPICS:
        return Fate(group, "retrying", last.retry_count, "its next try is not due yet")
    if fate := await _fate_if_popped(operator, group, last):
        return fate
    if await _ahead_of(operator, group, last) >= 0:
        return Fate(group, "retrying", last.retry_count, "its next try is in the retry queue")
    return Fate(group, "consumed", last.retry_count, "at its last retry")


async def _fate(
    operator: Operator, group: str, message: ReceivedMessage, cannot_know: list[str]
) -> Fate:
    online = await operator.connections(group)
    subscription = online.subscription_table.get(message.topic) if online else None
    if subscription and not selector(subscription)(message._record.properties):
        cannot_know.append(f"whether group {group} had another filter when it passed the message")
        return Fate(group, "filtered out", 0, f"by {subscription.sub_string}")
    if online and is_broadcast(online.message_model):
        return Fate(
            group, "unknown", 0, "each member of a broadcasting group keeps its own offsets"
        )
    if subscription is None:
        cannot_know.append(f"the filter of group {group}, as no member is reading the topic")
    if fate := await _fate_if_popped(operator, group, message):
        return fate
    ahead = await _ahead_of(operator, group, message)
    if ahead < 0:
        return Fate(group, "consumed", 0, "the group has committed past it", False)
    idle = "" if subscription else ", and no member is reading"
    return Fate(group, "waiting", 0, f"{ahead} come before it in its queue{idle}")


def selector(subscription: Subscription) -> Callable[[dict[str, str]], bool]:
    """Tells from a message's properties whether the subscription lets it through."""
    expression = subscription.sub_string or ""
    if subscription.expression_type == "SQL92":
        try:
            return compile_sql(expression).matches
        except SqlError:
            return lambda _: True  # as Apache, the only broker that would have taken it, does
    tags = parse_tags(expression)
    return lambda properties: tags is None or properties.get(p.TAGS) in tags
