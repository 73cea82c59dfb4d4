"""A master's tables, which a replica takes once and then keeps up by the notes in the log."""

from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

from txrocket.broker.core import Core
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.masters_offsets import fetch_offsets, number_in
from txrocket.broker.tables.lock_table import Owned
from txrocket.runtime.slices import Pacer
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DelayOffsets, GroupTable, TopicTable

ADOPTION_COST_A_TURN: Final = 10_000


class TableSnapshot(NamedTuple):
    """It is fetched after the greeting, so it may also reflect notes beyond `notes_end`. Applying
    those again does no harm, as each states an outcome.
    """

    notes_end: int
    topics: TopicTable
    groups: GroupTable
    offsets: dict[str, dict[int, int]]
    delays: DelayOffsets
    locks: list[Owned]
    exact_at: int | None  # the log offset from which on it holds nothing that the notes do not

    async def install(self, core: Core, kept_queues: Callable[[str, str], Iterable[int]]) -> None:
        """For when the log has reached `notes_end`. It applies any later notes that are in the
        log too, and returns when the files have it all.
        """
        pacer = Pacer(core.machine.clock, ADOPTION_COST_A_TURN)
        core.topics.adopt(self.topics, [queue.key for queue in core.store.lookup.queues()])
        core.groups.adopt(self.groups)
        core.lock_table.replace(self.locks)
        core.snapshots.delays.replace(self.delays)
        for cost in core.offsets.adopt(self.offsets, True, kept_queues):
            await pacer.spend(cost)
        core.changes.go_back_to(self.notes_end)
        core.changes.replay()
        await core.changes.save_tables()
        await core.changes.save()
        await core.snapshots.delays.file.save()


async def fetch_delays(master: MasterClient) -> DelayOffsets:
    return fastjson.decode((await master.ask(requests.GetDelayOffsets())).body, DelayOffsets)


async def fetch_tables(
    core: Core, master: MasterClient, notes_end: int, delays: DelayOffsets
) -> TableSnapshot:
    """`delays` are from before the greeting: unlike the rest, they must not be ahead of the log."""
    topics = fastjson.decode((await master.ask(requests.GetAllTopics())).body, TopicTable)
    groups = fastjson.decode((await master.ask(requests.GetAllGroups())).body, GroupTable)
    offsets = await fetch_offsets(core.machine.clock, master, since="")
    locks: list[Owned] = []
    while True:
        reply = await master.ask(requests.GetLocks(len(locks)))
        if not (page := fastjson.decode(reply.body, list[Owned])):
            exact_at = number_in(reply, "logEnd")
            return TableSnapshot(notes_end, topics, groups, offsets.table, delays, locks, exact_at)
        locks += page
