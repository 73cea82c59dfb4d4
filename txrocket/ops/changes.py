"""Changes to topics and groups, which first look at how things are."""

import random
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from txrocket._errors import InvalidArgument, TopicNotFound
from txrocket._values import Message
from txrocket.client.consuming.positions import Place
from txrocket.client.producing.outgoing import Encoder
from txrocket.ops.forward import Copy, Forwarder
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.wire import requests
from txrocket.wire.attributes import MessageType, edit_for
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.codes import Perm
from txrocket.wire.records import BatchEntry


async def _on_masters(
    operator: Operator, topic: str, brokers: Iterable[str] | None
) -> dict[str, TopicConfig | None]:
    held = (await operator.topic_settings()).get(topic, {})
    return {broker.name: held.get(broker.name) for broker in await operator._masters(brokers)}


async def create_topic(
    operator: Operator,
    name: str,
    queues: int,
    brokers: Iterable[str] | None = None,
    message_type: MessageType | None = None,
) -> list[str]:
    """Returns the brokers, once clients can find it on all of them."""
    wanted = await _on_masters(operator, name, brokers)
    if taken := [broker for broker, settings in wanted.items() if settings]:
        raise InvalidArgument(f"topic {name} is on {taken[0]} already; use `txrocket topic update`")
    await operator.create_topic(name, queues, brokers=wanted, message_type=message_type)
    await operator.wait_for_route(name, set(wanted))
    return list(wanted)


async def holders(
    operator: Operator, name: str, brokers: Iterable[str] | None = None
) -> dict[str, TopicConfig]:
    wanted = await _on_masters(operator, name, brokers)
    if held := {broker: settings for broker, settings in wanted.items() if settings}:
        return held
    raise TopicNotFound(f"there is no topic {name} to change; use `txrocket topic create`")


async def send(operator: Operator, message: Message) -> None:
    queue = random.choice(await operator.writable_queues(message.topic))
    encoder = Encoder("zlib", await operator.max_message_bytes())
    outgoing = encoder.single(message, operator.now_s)
    entry = BatchEntry(0, outgoing.body, outgoing.properties)
    await Forwarder(operator).store([queue], [Copy(0, entry, outgoing.sys_flag)])


async def change_topic(
    operator: Operator,
    by_broker: dict[str, TopicConfig],
    reads: int | None,
    writes: int | None,
    permission: str | None,
    message_type: MessageType | None = None,
) -> None:
    """`permission` has the letters r and w."""
    if message_type:
        (name,) = {topic.topic_name for topic in by_broker.values()}
        await operator._check_message_type(name, message_type, list(by_broker))
    addresses = await operator.addresses()
    for broker, topic in by_broker.items():
        perm = topic.perm
        if permission is not None:
            perm = (
                perm & ~Perm.READ_WRITE
                | Perm.READ * ("r" in permission)
                | Perm.WRITE * ("w" in permission)
            )
        request = requests.UpdateTopic(
            topic.topic_name,
            reads or topic.read_queue_nums,
            writes or topic.write_queue_nums,
            perm,
            "MULTI_TAG" if topic.topic_filter_type == "MULTI_TAG" else "SINGLE_TAG",
            topic.topic_sys_flag,
            topic.order,
            attributes=edit_for(message_type),
        )
        await operator.call(addresses[broker], request)


async def create_group(operator: Operator, name: str, fifo: bool, max_retries: int) -> None:
    if name in await operator.groups():
        raise InvalidArgument(f"group {name} exists already; use `txrocket group update`")
    await operator.create_group(name, max_retries=max_retries, fifo=fifo)


async def change_group(
    operator: Operator, name: str, fifo: bool | None, max_retries: int | None, enabled: bool | None
) -> None:
    """None leaves a setting as it is. A broker that lacks the group gets it as another has it."""
    held = (await operator.group_settings()).get(name)
    if not held:
        raise InvalidArgument(f"there is no group {name} to change; use `txrocket group create`")
    given = {"retry_max_times": max_retries, "consume_enable": enabled}
    changed = {key: value for key, value in given.items() if value is not None}
    by_broker = {
        broker.name: replace(held.get(broker.name) or held[min(held)], **changed)
        for broker in await operator._masters(wants_all=True)
    }
    await operator._set_group(by_broker, fifo)


class Preview(NamedTuple):
    replayed: int
    skipped: int
    in_flight: int = 0  # whose handles it makes void


async def preview_reset(operator: Operator, group: str, topic: str, to: Place) -> Preview:
    held, lags = await operator.offsets(topic), await operator.lag(group, topic)
    queues = [queue for queue in held if queue in lags]
    targets = await a_few_at_a_time(operator.offset_at(queue, to) for queue in queues)
    moves = [
        at - max(lags[q].committed, held[q].start) for q, at in zip(queues, targets, strict=True)
    ]
    return Preview(
        -sum(min(move, 0) for move in moves),
        sum(max(move, 0) for move in moves),
        sum(lags[queue].in_flight for queue in queues),
    )
