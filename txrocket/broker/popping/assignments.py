"""For clients that let the broker share out the queues, and say whether to pull or to pop them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Final

from txrocket._errors import Refusal
from txrocket._values import Queue
from txrocket.broker.clients.session import ClientSession
from txrocket.broker.commits import wait_for
from txrocket.broker.popping.bookkeeper import Bookkeeper
from txrocket.broker.popping.gate import Gate
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.tables.offsets import MAX_TOPIC_GROUP_PAIRS
from txrocket.wire.allocation import Allocate, allocate_averagely, allocate_in_circle
from txrocket.wire.bodies import Route, is_broadcast
from txrocket.wire.codes import ALL_QUEUES, Perm, ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.names import RETRY_PREFIX, check_topic_name
from txrocket.wire.pop import Assignment, AssignmentQuery

if TYPE_CHECKING:
    from txrocket.broker.core import Core

_STRATEGIES: Final[dict[str, Allocate]] = {
    "AVG": allocate_averagely,
    "AVG_BY_CIRCLE": allocate_in_circle,
}


class Assignments:
    def __init__(
        self,
        core: "Core",
        gate: Gate,
        ledgers: Ledgers,
        bookkeeper: Bookkeeper,
        save_tables: Callable[[], Awaitable[None]],
    ) -> None:
        self._core = core
        self._gate = gate
        self._ledgers = ledgers
        self._bookkeeper = bookkeeper
        self._save_tables = save_tables

    async def set_mode(
        self, session: ClientSession, group: str, topic: str, sharing: int | None
    ) -> str | None:
        """Pop if there is a `sharing`, and else pull. Returns a remark, if there is one."""
        session.require_admin()
        check_topic_name(topic)
        if topic.startswith(RETRY_PREFIX):
            raise Refusal(ResponseCode.NO_PERMISSION, "a retry topic's mode is always PULL")
        await self._gate.opened()
        is_new = self._ledgers.find(group, topic) is None
        if is_new and self._ledgers.readership_count >= MAX_TOPIC_GROUP_PAIRS:
            raise BadRequest(f"modes are kept for {MAX_TOPIC_GROUP_PAIRS} subscriptions only")
        self._core.groups.provide(group)
        self._core.groups.require(group)
        await self._save_tables()  # as a mode goes with its group
        self._gate.check()
        self._ledgers.set_mode(group, topic, sharing)
        commit = self._bookkeeper.commit_changes()
        self._core.members.notify(group)
        await commit.wait(for_sync=True)
        return await wait_for(commit, "the mode is set")

    async def of_member(
        self,
        session: ClientSession,
        query: AssignmentQuery,
        route_of: Callable[[str], Awaitable[Route | None]],
    ) -> list[Assignment] | None:
        """None if that is not known yet, on which a client keeps the queues that it has."""
        group, topic = query.consumer_group, query.topic
        session.require_reader(group, topic)
        broadcasts = is_broadcast(query.message_model)
        if query.strategy_name not in _STRATEGIES and not broadcasts:
            raise BadRequest(
                f"this broker shares out queues by {' or '.join(_STRATEGIES)}, "
                f"not by {quoted(query.strategy_name)}"
            )
        await self._gate.opened()
        route = await route_of(topic)
        readership, online = self._ledgers.find(group, topic), self._core.members.consumers
        sharing = readership.sharing if readership else None
        members = sorted(self._core.members.client_ids(session, group) if group in online else ())
        if route is None or not (broadcasts or query.client_id in members):
            return None
        queues: Sequence[Queue] = sorted(
            Queue(topic, broker.broker_name, queue_id)
            for broker in route.queue_datas
            for queue_id in range(broker.read_queue_nums if broker.perm & Perm.READ else 0)
        )
        if queues and not broadcasts:
            allocate = _STRATEGIES[query.strategy_name]
            queues = _share(allocate, query.client_id, members, queues, sharing)
        return [Assignment.of(queue, pops=sharing is not None) for queue in queues]


def _share(
    allocate: Allocate, me: str, members: list[str], queues: Sequence[Queue], sharing: int | None
) -> Sequence[Queue]:
    """To pop, a member gets its own queues and those of the next `sharing` members."""
    if sharing is None:
        return allocate(me, members, queues)
    if not 0 < sharing < len(members) - 1:
        return sorted({Queue(queue.topic, queue.broker, ALL_QUEUES) for queue in queues})
    place = members.index(me)
    if len(members) > len(queues):
        return [queues[place % len(queues)]]
    neighbours = (members[at % len(members)] for at in range(place, place + sharing + 1))
    return sorted({queue for each in neighbours for queue in allocate(each, members, queues)})
