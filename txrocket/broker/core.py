"""The parts of a broker that last as long as its process, whatever its role."""

from txrocket._errors import StartError
from txrocket.broker.clients.access_control import AccessControl
from txrocket.broker.clients.members import Members
from txrocket.broker.clients.session import Channel
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.consuming.group_offsets import GroupOffsets
from txrocket.broker.consuming.group_progress import GroupProgress
from txrocket.broker.consuming.holds import Holds
from txrocket.broker.consuming.pulls import Pulls
from txrocket.broker.consuming.queries import Queries
from txrocket.broker.consuming.read_checks import ReadChecks
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.metrics.summary import Summary
from txrocket.broker.scheduling.snapshots import Snapshots
from txrocket.broker.tables.changes import TableChanges
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.lock_table import LockTable
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.broker.term import CurrentTerm
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.runtime.timing import Repeater
from txrocket.store.store import Store


class Core:
    """The store, the tables, the connected clients, and the services that only read.

    None of these adds to the log. Whatever depends on the role they ask of `term()`. Creating one
    opens the store, which blocks and may raise StartError.
    """

    def __init__(self, machine: Machine, config: BrokerConfig, term: CurrentTerm) -> None:
        self.machine = machine
        self.config = config
        self.access = AccessControl(machine, config)
        self.store = Store(machine, config, term)
        try:
            self._open_tables()
        except OSError as error:
            self.store.abandon()
            raise StartError(f"cannot open the store {config.root}: {error}") from None
        self._build_services(term)

    def _open_tables(self) -> None:
        machine, config, store = self.machine, self.config, self.store
        self.topics = Topics(machine, config, store.ignores_case, store.lookup.unsaved_deletions)
        self.groups = Groups(machine, config)
        self.offsets = Offsets(machine, config, store.lookup)
        self.lock_table = LockTable(machine, config)
        self.changes = TableChanges(
            machine, config, store, self.topics, self.groups, self.offsets, self.lock_table
        )
        self.snapshots = Snapshots(machine, config, store.lookup, self.offsets)
        self.changes.replay()
        for file in self._fit_to_log(may_be_shorter=store.was_adopted or not store.was_clean):
            file.save_now()
        self.topics.on_change(self.offsets.topic_changed)

    def _fit_to_log(self, may_be_shorter: bool) -> list[StateFile]:
        """Returns the files to save before the log grows, which would make them look right."""
        self.topics.restore(queue.key for queue in self.store.lookup.queues())
        self.changes.fit_to_log()
        self.snapshots.fit_to_log()
        if may_be_shorter:
            self.offsets.pull_back()
        files = self.offsets.file, self.changes.file, *self.snapshots.files
        return [file for file in files if not file.is_saved]

    def _build_services(self, term: CurrentTerm) -> None:
        clock, config, lookup = self.machine.clock, self.config, self.store.lookup
        topics, groups, offsets = self.topics, self.groups, self.offsets
        self.members = members = Members(clock, config, groups, self.lock_table, term)
        self.statistics = statistics = Statistics(clock, self.store.commit_point)
        self.holds = holds = Holds(clock)
        self.store.commit_point.on_growth(holds.queues_grew)
        self.filters = filters = Filters(config)
        self.read_checks = checks = ReadChecks(config, topics, groups, term)
        self.pulls = Pulls(
            config, lookup, checks, groups, members, holds, filters, statistics, term
        )
        self.queries = Queries(config, lookup, topics)
        self.group_offsets = GroupOffsets(config, lookup, members, offsets, term)
        self.group_progress = GroupProgress(
            clock, config, lookup, topics, groups, members, offsets, statistics.pulled, term
        )
        self.summary = Summary(clock, lookup, topics, members, offsets, statistics, term)
        self._files = topics.file, groups.file, offsets.file, *self.snapshots.files
        self._repeaters = (
            members,
            statistics.sampler,
            Repeater(clock, config.offset_save_interval_ms / 1000, self._save_tables),
        )

    def start(self) -> None:
        for part in (self.store, self.access, *self._repeaters):
            part.start()
        self._save_tables()

    def disconnected(self, channel: Channel) -> None:
        self.holds.disconnected(channel)
        self.members.disconnected(channel)

    def _save_tables(self) -> None:
        for file in self._files:
            file.save_quietly()
        self.changes.save_quietly()

    async def truncate(self, log_offset: int) -> None:
        """`Store.truncate`, with all that counts the log's records. For between two terms."""
        await self.changes.save()
        await self.snapshots.forget_from(log_offset)
        await self.store.truncate(log_offset)
        for file in self._fit_to_log(may_be_shorter=True):
            await file.save()

    async def stop(self) -> None:
        """For when the last term has ended."""
        for repeater in self._repeaters:
            repeater.stop()
        self.pulls.warnings.flush()
        await self.access.stop()
        await self.changes.save_quietly()
        for file in self._files:
            await file.save_quietly()
        await self.store.close()
