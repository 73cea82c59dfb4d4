"""Where a group that pops begins in each queue."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from txrocket.broker.popping.ledgers import Readership

if TYPE_CHECKING:
    from txrocket.broker.core import Core


class Starts:
    """A group's first pop of a topic fixes its place in every queue, and a queue that is added
    later is read whole. `save_tables` returns once those places would outlive a crash.
    """

    def __init__(self, core: "Core", save_tables: Callable[[], Awaitable[None]]) -> None:
        self._core = core
        self._offsets = core.offsets
        self._save_tables = save_tables

    def are_fixed(self, readership: Readership, queue_ids: range) -> bool:
        stored = self._offsets.of(readership.group, readership.topic)
        return not readership.unsaved_starts and all(map(stored.__contains__, queue_ids))

    async def fix(self, readership: Readership, from_oldest: bool) -> None:
        core, group, name = self._core, readership.group, readership.topic
        topic, known = core.topics.require(name), self._offsets.of(group, name)
        starts = {}
        for queue_id in range(topic.read_queue_nums):
            if from_oldest or known:
                starts[queue_id] = core.store.lookup.offsets(name, queue_id).start
            else:
                starts[queue_id] = await core.group_offsets.latest_start((name, queue_id))
        if core.topics.by_name.get(name) is not topic:
            await self.fix(readership, from_oldest)
            return
        for queue_id, start in starts.items():
            if queue_id not in self._offsets.of(group, name):
                self._offsets.commit(group, (name, queue_id), start)
                readership.unsaved_starts += 1
        while unsaved := readership.unsaved_starts:
            await self._save_tables()
            if readership.unsaved_starts == unsaved:
                readership.unsaved_starts = 0
