"""Changes to topics and groups. Each returns the servers that it reached, or raises PartlyDone."""

import random
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from txrocket._errors import InvalidArgument, RocketError, TopicNotFound
from txrocket._values import Message, Queue
from txrocket.client._deferreds import all_of
from txrocket.client.producing.outgoing import Encoder
from txrocket.ops import overview
from txrocket.ops.forward import Copy, Forwarder
from txrocket.ops.operator import Operator
from txrocket.ops.reach import Reach
from txrocket.wire import requests
from txrocket.wire.attributes import MessageType, edit_for
from txrocket.wire.bodies import GroupConfig, TopicConfig
from txrocket.wire.codes import Perm
from txrocket.wire.errors import quoted
from txrocket.wire.properties import UNIQ_KEY
from txrocket.wire.records import BatchEntry

_NAME_SERVER = "name server "


async def create_topic(
    operator: Operator,
    name: str,
    queues: int,
    brokers: Iterable[str] | None = None,
    message_type: MessageType | None = None,
) -> list[str]:
    """It returns once clients can find the topic."""
    reach, held = Reach(operator), (await operator.topic_settings()).get(operator.checked(name), {})
    masters = await reach.find_masters(brokers, with_missing=False)
    if taken := [broker for broker in masters if broker in held]:
        remedy = "use `txrocket topic update`"
        if others := [broker for broker in masters if broker not in held]:
            remedy = f"`txrocket topic create {name} --broker {others[0]}` adds it to that one"
        raise InvalidArgument(f"topic {name} is on {taken[0]} already; {remedy}")
    if message_type:
        await operator._check_message_type(name, message_type, masters)
    request = requests.UpdateTopic(
        name, queues, queues, Perm.READ_WRITE, attributes=edit_for(message_type)
    )
    await reach.on_each(masters, lambda broker: operator.ask_master(broker, request))
    if reach.done:
        await operator.wait_for_route(name, set(reach.done))
    return reach.conclude(f"Created {name}")


class TopicChange:
    """None leaves a setting as it is. `permission` has the letters r and w."""

    def __init__(
        self,
        operator: Operator,
        name: str,
        reads: int | None,
        writes: int | None,
        permission: str | None,
        message_type: MessageType | None = None,
    ) -> None:
        self._operator = operator
        self._name = name
        self._reads, self._writes = reads, writes
        self._permission = permission
        self._message_type = message_type
        self._reach = Reach(operator)
        self._held: dict[str, TopicConfig] = {}

    async def plan(self, brokers: Iterable[str] | None = None) -> int | None:
        """How many messages would no longer be read. None if no queue goes."""
        operator, name, reads = self._operator, self._name, self._reads
        masters = await self._reach.find_masters(brokers)
        held = (await operator.topic_settings()).get(name, {})
        self._held = {broker: held[broker] for broker in masters if broker in held}
        if not self._held:
            raise TopicNotFound(
                f"there is no topic {name} to change{operator.coverage.caveat}; "
                "use `txrocket topic create`"
            )
        dropped = {
            (broker, queue_id)
            for broker, its in self._held.items()
            for queue_id in range(reads or its.read_queue_nums, its.read_queue_nums)
        }
        rows = await overview.queues(operator, name) if dropped else []
        hidden = sum(row.messages for row in rows if (row.broker, row.queue_id) in dropped)
        return hidden if dropped else None

    async def carry_out(self) -> list[str]:
        if message_type := self._message_type:
            await self._operator._check_message_type(self._name, message_type, list(self._held))
        await self._reach.on_each(self._held, self._change_on)
        return self._reach.conclude(f"Updated {self._name}")

    async def _change_on(self, broker: str) -> None:
        topic, letters = self._held[broker], self._permission
        perm = topic.perm
        if letters is not None:
            perm = (
                perm & ~Perm.READ_WRITE
                | Perm.READ * ("r" in letters)
                | Perm.WRITE * ("w" in letters)
            )
        request = requests.UpdateTopic(
            topic.topic_name,
            self._reads or topic.read_queue_nums,
            self._writes or topic.write_queue_nums,
            perm,
            "MULTI_TAG" if topic.topic_filter_type == "MULTI_TAG" else "SINGLE_TAG",
            topic.topic_sys_flag,
            topic.order,
            attributes=edit_for(self._message_type),
        )
        await self._operator.ask_master(broker, request)


async def count_held(operator: Operator, name: str) -> int:
    """A topic that was partly deleted may be left with brokers but no route, or the reverse."""
    held = (await operator.topic_settings()).get(operator.checked(name), {})
    if not held and not any(
        await all_of(_routes(operator, at, name) for at in operator.name_servers)
    ):
        raise TopicNotFound(f"there is no topic {name}{operator.coverage.caveat}")
    addresses = await operator.addresses()
    answers = await all_of(
        overview.ranges_on(operator, broker, addresses[broker], name, its.read_queue_nums)
        for broker, its in held.items()
    )
    return sum(its.max_offset - its.min_offset for ranges in answers for its in ranges.values())


async def _routes(operator: Operator, name_server: str, topic: str) -> bool:
    with suppress(RocketError):
        await operator.ask_name_server(name_server, requests.GetRoute(topic, only_existing=True))
        return True
    return False


async def delete_topic(operator: Operator, name: str) -> list[str]:
    reach, request = Reach(operator), requests.DeleteTopic(operator.checked(name))
    await reach.on_each(await reach.find_masters(), lambda b: operator.ask_master(b, request))
    if brokers := list(reach.done):
        removal = requests.DeleteRoute(name)
        await reach.on_each(
            operator.name_servers, lambda at: operator.ask_name_server(at, removal), _NAME_SERVER
        )
    reach.conclude(f"Deleted {name}")
    return brokers


async def send(operator: Operator, message: Message) -> tuple[str, Queue]:
    """Returns its id and where it was stored."""
    queue = random.choice(await operator.writable_queues(message.topic))
    encoder = Encoder("zlib", await operator.max_message_bytes())
    outgoing = encoder.single(message, operator.now_s)
    entry = BatchEntry(0, outgoing.body, outgoing.properties)
    await Forwarder(operator).store([queue], [Copy(0, entry, outgoing.sys_flag)])
    return outgoing.properties[UNIQ_KEY], queue


async def create_group(operator: Operator, name: str, fifo: bool, max_retries: int) -> list[str]:
    if name in await operator.groups():
        raise InvalidArgument(f"group {name} exists already; use `txrocket group update`")
    settings = GroupConfig(operator._session.checked_group(name), retry_max_times=max_retries)
    masters = await (reach := Reach(operator)).find_masters(with_missing=False)
    await _set_group(operator, reach, dict.fromkeys(masters, settings), fifo)
    return reach.conclude(f"Created {name}")


async def change_group(
    operator: Operator, name: str, fifo: bool | None, max_retries: int | None, enabled: bool | None
) -> list[str]:
    """None leaves a setting as it is. A broker that lacks the group gets it as another has it."""
    held = (await operator.group_settings()).get(name)
    if not held:
        raise InvalidArgument(
            f"there is no group {name} to change{operator.coverage.caveat}; "
            "use `txrocket group create`"
        )
    given = {"retry_max_times": max_retries, "consume_enable": enabled}
    changed = {key: value for key, value in given.items() if value is not None}
    reach = Reach(operator)
    by_broker = {
        broker: replace(held.get(broker) or held[min(held)], **changed)
        for broker in await reach.find_masters()
    }
    await _set_group(operator, reach, by_broker, fifo)
    return reach.conclude(f"Updated {name}")


async def _set_group(
    operator: Operator, reach: Reach, by_broker: dict[str, GroupConfig], fifo: bool | None
) -> None:
    bodies, request = await operator._group_bodies(by_broker, fifo), requests.UpdateGroup()
    await reach.on_each(bodies, lambda broker: operator.ask_master(broker, request, bodies[broker]))


async def delete_group(operator: Operator, name: str) -> list[str]:
    reach, request = Reach(operator), requests.DeleteGroup(name, True, True)
    await reach.on_each(await reach.find_masters(), lambda b: operator.ask_master(b, request))
    return reach.conclude(f"Deleted {name}")


async def forget_broker(operator: Operator, name: str) -> None:
    """Stop counting the missing brokers of that name, as after they were retired."""
    if not any(each.name == name and each.missing_since_ms for each in operator.coverage.brokers):
        raise InvalidArgument(f"no broker called {quoted(name)} is missing")

    # Apache's name servers remember none, and would not even refuse the request.
    silent = (address for address, problem in operator.coverage.name_servers.items() if problem)
    reach, request = Reach(operator), requests.ForgetBroker(name)
    asked = {*operator.roll.remembering, *silent}
    await reach.on_each(asked, lambda at: operator.ask_name_server(at, request), _NAME_SERVER)
    operator.roll.forget(name)
    reach.conclude(f"Forgot {name}")
