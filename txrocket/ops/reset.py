"""Moving a group in a topic, to the very offsets that were previewed."""

from datetime import datetime
from typing import Final, NamedTuple

from txrocket._errors import InvalidArgument, RocketError
from txrocket._values import Queue
from txrocket.client.consuming.positions import Place
from txrocket.display.text import counted
from txrocket.ops import overview
from txrocket.ops.explain import selector
from txrocket.ops.operator import Operator, a_few_at_a_time
from txrocket.ops.reach import Reach
from txrocket.runtime.timing import epoch_ms, from_epoch_ms
from txrocket.wire import requests
from txrocket.wire.bodies import Subscription, is_broadcast
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import quoted

# What a preview reads at most, to count the messages that the group's filter lets through.
MOST_COUNTED: Final = 10_000
_MOST_BYTES_COUNTED: Final = 64 * 1024 * 1024
_END_OF_QUEUE: Final = -1  # as a time


class NoSuchGroup(InvalidArgument):
    pass


async def require_group(operator: Operator, name: str) -> None:
    if name not in await operator.groups() and not await operator.lag(name):
        raise NoSuchGroup(f"there is no group {quoted(name)}{operator.coverage.caveat}")


class Effect(NamedTuple):
    replayed: dict[Queue, range]
    skipped: dict[Queue, range]
    in_flight: int  # whose handles it makes void

    @property
    def counts(self) -> tuple[int, int]:
        return sum(map(len, self.replayed.values())), sum(map(len, self.skipped.values()))

    def __str__(self) -> str:
        replayed, skipped = self.counts
        voided = f", and takes back the {self.in_flight:,} in flight" if self.in_flight else ""
        if not (replayed or skipped or voided):
            return "replays nothing and skips nothing"
        return f"replays {counted(replayed, 'message')} and skips {skipped:,}{voided}"


class Reset:
    def __init__(self, operator: Operator, group: str, topic: str, to: Place) -> None:
        self._operator = operator
        self.group, self.topic = group, topic
        is_future = isinstance(to, datetime) and to.timestamp() > operator.now_s
        self.to: Place = "last" if is_future else to
        self._targets: dict[Queue, int] = {}
        # By broker, a time just after its newest message, as running consumers move by time.
        self._ends_ms: dict[str, int] = {}

    async def plan(self) -> Effect:
        """Fixes where the group will go, whatever is sent from now on."""
        operator = self._operator
        await require_group(operator, self.group)
        rows = await overview.queues(operator, self.topic)
        queues = [Queue(self.topic, row.broker, row.queue_id) for row in rows]
        if self.to != "last":
            offsets = await a_few_at_a_time(operator.offset_at(q, self.to) for q in queues)
        else:
            for row in rows:
                after_ms = epoch_ms(row.last_stored_at) + 1 if row.last_stored_at else 1
                self._ends_ms[row.broker] = max(self._ends_ms.get(row.broker, 0), after_ms)
            by_time = await a_few_at_a_time(map(self._offset_by_time, queues))
            offsets = [max(row.end, at) for row, at in zip(rows, by_time, strict=True)]
        self._targets = dict(zip(queues, offsets, strict=True))
        return await self._effect(self._targets)

    async def _offset_by_time(self, queue: Queue) -> int:
        at = from_epoch_ms(self._ends_ms[queue.broker])
        return await self._operator.offset_at(queue, at)

    async def _effect(self, targets: dict[Queue, int]) -> Effect:
        operator, effect = self._operator, Effect({}, {}, 0)
        held, lags = await operator.offsets(self.topic), await operator.lag(self.group, self.topic)
        for queue in (queues := targets.keys() & held.keys() & lags.keys()):
            stands_at = max(lags[queue].committed, held[queue].start)
            effect.replayed[queue] = range(max(targets[queue], held[queue].start), stands_at)
            effect.skipped[queue] = range(stands_at, targets[queue])
        return effect._replace(in_flight=sum(lags[queue].in_flight for queue in queues))

    async def remark_on(self, effect: Effect) -> str:
        """What the group's kind and filter make of those counts. It may be empty."""
        online = await self._operator.connections(self.group)
        if online and is_broadcast(online.message_model):
            return (
                "Each member of this broadcast group keeps its own offsets, so counts may differ."
            )
        if not any(effect.counts):
            return ""
        subscription = online.subscription_table.get(self.topic) if online else None
        if subscription is None:
            return "No member is reading, so the counts include any that its filter leaves out."
        if (expression := (subscription.sub_string or "*").strip()) == "*":
            return ""
        replayed = await self._count_selected(effect.replayed, subscription)
        skipped = await self._count_selected(effect.skipped, subscription)
        if replayed is None or skipped is None:
            return f"The counts include those that its filter `{expression}` leaves out."
        return (
            f"Its filter `{expression}` lets through {replayed:,} of those replayed "
            f"and {skipped:,} of those skipped."
        )

    async def _count_selected(
        self, stretches: dict[Queue, range], subscription: Subscription
    ) -> int | None:
        """None if there is too much to read."""
        if sum(map(len, stretches.values())) > MOST_COUNTED:
            return None
        selects, count, size = selector(subscription), 0, 0
        for queue, offsets in stretches.items():
            async for records in self._operator.pages(queue, offsets):
                count += sum(selects(record.properties) for record in records)
                if (size := size + sum(len(r.body) for r in records)) > _MOST_BYTES_COUNTED:
                    return None
        return count

    async def carry_out(self) -> Effect:
        """Returns what it has done, as the group may have read on since the plan."""
        await require_group(self._operator, self.group)
        reach = Reach(self._operator)
        masters = await reach.find_masters()
        targets = {queue: at for queue, at in self._targets.items() if queue.broker in masters}
        effect = await self._effect(targets)
        ahead = {q.broker for q, offsets in effect.replayed.items() if offsets}
        ahead -= {q.broker for q, offsets in effect.skipped.items() if offsets}
        if ahead and self.to == "last":
            # Going back to where the end was would only replay what has been handled since.
            targets = {queue: at for queue, at in targets.items() if queue.broker not in ahead}
            effect = await self._effect(targets)
        planned_for = {queue.broker for queue in self._targets}
        unplanned = {q.broker for q in await self._operator.queues(self.topic)} - planned_for

        async def move_on(broker: str) -> None:
            if broker in unplanned:
                raise RocketError("the preview did not cover it")
            await self._move({q: at for q, at in targets.items() if q.broker == broker}, broker)

        await reach.on_each((planned_for | unplanned).intersection(masters), move_on)
        reach.conclude(f"Moved {self.group}, which {effect},")
        return effect

    async def _move(self, targets: dict[Queue, int], broker: str) -> None:
        if not targets:
            return
        operator, time_ms = self._operator, await self._time_for(targets, broker)
        await a_few_at_a_time(operator.commit(self.group, *each) for each in targets.items())
        request = requests.ResetOffsets(self.topic, self.group, time_ms, is_force=True)
        await operator.ask_if_known(broker, request, ResponseCode.CONSUMER_NOT_ONLINE)

    async def _time_for(self, targets: dict[Queue, int], broker: str) -> int:
        if self.to != "last":
            return epoch_ms(self.to) if isinstance(self.to, datetime) else 0
        # Apache 4 finds the message nearest to a time, and never the end of a queue.
        if await a_few_at_a_time(map(self._offset_by_time, targets)) != list(targets.values()):
            ends = await a_few_at_a_time(self._operator.offset_at(q, "last") for q in targets)
            if ends == list(targets.values()):
                return _END_OF_QUEUE
        return self._ends_ms[broker]
