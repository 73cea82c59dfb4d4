"""The offsets that consumers commit to a static slave, on their way to its master."""

from collections.abc import Iterable
from typing import Final

from txrocket.broker.core import Core
from txrocket.broker.replication.master_client import MasterClient
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import Pacer
from txrocket.store.derived.queues import QueueKey
from txrocket.wire import requests

_COST_A_TURN: Final = 5000


class SlaveOffsets:
    def __init__(self, core: Core, master: MasterClient) -> None:
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._offsets = core.offsets
        self._master = master
        # By group and topic, then queue id: those that the master may not know.
        self._committed: dict[tuple[str, str], dict[int, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._committed)

    def commit(self, group: str, key: QueueKey, offset: int) -> None:
        if self._offsets.are_unknown:
            raise StoreUnavailable("this slave has not yet copied its master's offsets")
        # What lies beyond a slave's end may be lost with its master, and its offsets reused.
        offset = min(offset, self._lookup.offsets(*key).stop)
        if offset != self._offsets.of(group, key[0]).get(key[1]):
            self._offsets.commit(group, key, offset)
            self._committed.setdefault((group, key[0]), {})[key[1]] = offset

    def queues(self, group: str, topic: str) -> Iterable[int]:
        return self._committed.get((group, topic), ())

    async def hand_back(self, masters: dict[str, dict[int, int]]) -> None:
        """Tell the master how far groups have read here, and bring `masters` up to date."""
        pacer = Pacer(self._clock, _COST_A_TURN)
        for (group, topic), ours in list(self._committed.items()):
            theirs = masters.setdefault(f"{topic}@{group}", {})
            for queue_id, offset in list(ours.items()):
                is_wanted = queue_id in self._offsets.of(group, topic)  # unless deleted since
                if is_wanted and offset > theirs.get(queue_id, 0):
                    await self._master.ask(requests.CommitOffset(topic, queue_id, group, offset))
                    theirs[queue_id] = offset
                if ours[queue_id] == offset:
                    del ours[queue_id]
                await pacer.spend()
            if not ours:
                del self._committed[group, topic]
