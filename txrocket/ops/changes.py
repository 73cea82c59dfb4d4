"""Changes to topics and groups that start from how they are now."""

from typing import NamedTuple

from txrocket.client._positions import Place
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.wire import requests
from txrocket.wire.bodies import TopicConfig
from txrocket.wire.codes import Perm


async def change_topic(
    operator: Operator,
    by_broker: dict[str, TopicConfig],
    reads: int | None,
    writes: int | None,
    permission: str | None,
) -> None:
    """`permission` has the letters r and w."""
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
        )
        await operator.call(addresses[broker], request)


class Preview(NamedTuple):
    replayed: int
    skipped: int


async def preview_reset(operator: Operator, group: str, topic: str, to: Place) -> Preview:
    held, lags = await operator.offsets(topic), await operator.lag(group, topic)
    queues = [queue for queue in held if queue in lags]
    targets = await a_few_at_a_time(operator.offset_at(queue, to) for queue in queues)
    moves = [
        at - max(lags[q].committed, held[q].start) for q, at in zip(queues, targets, strict=True)
    ]
    return Preview(-sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves))
