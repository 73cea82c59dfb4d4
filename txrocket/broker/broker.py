"""Wires the parts of a broker together, short of its sockets."""

from contextlib import suppress

from twisted.internet.defer import Deferred

from txrocket._errors import StartError
from txrocket.broker.clients.access_control import Gate
from txrocket.broker.clients.members import Members
from txrocket.broker.config import BrokerConfig
from txrocket.broker.consuming.filters import Filters
from txrocket.broker.consuming.group_progress import Progress
from txrocket.broker.consuming.holds import Holds
from txrocket.broker.consuming.pulls import Pulls
from txrocket.broker.consuming.queries import Queries
from txrocket.broker.consuming.retries import Retries
from txrocket.broker.frontends.remoting.admin.consumers import Relays
from txrocket.broker.frontends.remoting.admin.groups import Readership
from txrocket.broker.frontends.remoting.admin.runtime_info import Status
from txrocket.broker.frontends.remoting.admin.store import StoreAdmin
from txrocket.broker.frontends.remoting.sends import Sends
from txrocket.broker.metrics.statistics import Statistics
from txrocket.broker.metrics.summary import Summary
from txrocket.broker.publishing.admission import Admission, StoreHost
from txrocket.broker.publishing.request_reply import Replies
from txrocket.broker.publishing.transactions import Transactions
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.feeds import Slaves
from txrocket.broker.replication.follower import Follower
from txrocket.broker.replication.roles import Role
from txrocket.broker.replication.table_sync import Tables
from txrocket.broker.scheduling.delays import Delays
from txrocket.broker.scheduling.open_transactions import OpenTransactions
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.scheduling.timer_admin import TimerAdmin
from txrocket.broker.scheduling.timers import Timers
from txrocket.broker.tables.admin import TopicAdmin
from txrocket.broker.tables.groups import Groups
from txrocket.broker.tables.locks import Locks
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.hosting.live_config import LiveConfig
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.timing import Repeater
from txrocket.store.store import Store
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion
from txrocket.wire.frames import response


class Broker:
    """Creating one opens its store, which blocks and may raise StartError."""

    def __init__(
        self, machine: Machine, config: BrokerConfig, pool: ConnectionPool, store_host: StoreHost
    ) -> None:
        self.gate = Gate(machine, config)
        self.store = Store(machine, config)
        try:
            self._wire(machine, config, pool, store_host)
            self._wire_replication(machine, config, pool)
        except OSError as error:
            self.store.abandon()
            raise StartError(f"cannot open the store {config.root}: {error}") from None

    def _wire(
        self, machine: Machine, config: BrokerConfig, pool: ConnectionPool, store_host: StoreHost
    ) -> None:
        clock, store, lookup = machine.clock, self.store, self.store.lookup
        self.topics = topics = Topics(machine, config, store.ignores_case, lookup.unsaved_deletions)
        topics.restore(queue.key for queue in lookup.queues())
        self.offsets = offsets = Offsets(machine, config, lookup)
        if not store.is_as_left:
            offsets.pull_back()
        self.groups = groups = Groups(machine, config, offsets)
        self.members = members = Members(clock, config, groups, topics)
        self.registrar = Registrar(clock, config, topics, pool)
        self.holds = holds = Holds(clock)
        store.on_growth(holds.queue_grew)
        store.retention.count_unread = offsets.count_unread
        topics.on_change(offsets.topic_changed)

        self.statistics = statistics = Statistics(clock, store)
        parking = Parking(clock, config, topics, lookup)
        retries = Retries(config, store, topics, groups, parking, statistics.sent_back)
        admission = Admission(config, topics, parking, retries)
        self.delays = delays = Delays(machine, config, store, parking)
        self.ledger = ledger = OpenTransactions(machine, config, store, offsets, parking)
        self.timers = timers = Timers(machine, config, store, parking)
        transactions = Transactions(machine, config, store, topics, members, parking, ledger)
        filters, locks = Filters(config), Locks(clock)

        self.handlers = Handlers()
        for part in (
            Sends(config, store, topics, admission, store_host, statistics),
            Pulls(config, store, topics, groups, members, offsets, holds, filters, statistics),
            Queries(config, lookup),
            Progress(config, lookup, topics, members, offsets, statistics.pulled),
            Readership(clock, config, lookup, topics, members, offsets),
            Status(machine, config, store, statistics, delays),
            Summary(clock, lookup, topics, members, offsets, statistics, ledger),
            StoreAdmin(store, members),
            Replies(clock, config, store, members, admission, store_host),
            Relays(config, lookup, members),
            TimerAdmin(store, timers, parking),
            TopicAdmin(config, topics, store, offsets, self.registrar, parking),
            delays,
            groups,
            locks,
            members,
            offsets,
            retries,
            filters,
            transactions,
        ):
            part.serve(self.handlers)
        self.handlers.add(
            requests.UpdateBrokerConfig, LiveConfig(machine, config, self._follow_config).update
        )
        self.gate.fit(self.handlers, lookup, self.registrar, transactions)
        config_version = fastjson.encode(DataVersion(0, topics.version.timestamp)).decode()
        self.handlers.add(
            requests.GetBrokerConfig,
            lambda *_: response(config.as_properties(), version=config_version),
        )

        self.transactions = transactions
        self._schedulers: tuple[Delays, Timers, OpenTransactions] = delays, timers, ledger
        self._progress_saves = Coalesced(lambda: Deferred.fromCoroutine(self._save_progress()))
        self._state_files = [topics.file, groups.file, offsets.file]
        self._repeaters = (
            members.scanner,
            locks.sweeper,
            statistics.sampler,
            Repeater(clock, config.offset_save_interval_ms / 1000, self._save_state),
            Repeater(clock, config.progress_save_interval_ms / 1000, self._progress_saves.run),
        )

    def _wire_replication(
        self, machine: Machine, config: BrokerConfig, pool: ConnectionPool
    ) -> None:
        clock, store = machine.clock, self.store
        self._role = Role(machine, config, store, self.offsets)
        self._state_files.append(self._role.file)
        self.registrar.is_writable = store.write_ban is None
        self.slaves = Slaves(clock, config, store, self.gate.may_replicate)
        self.follower: Follower | None = None
        if config.is_slave:
            self.follower = Follower(clock, config, store, pool, self.registrar)
            tables = self.topics, self.groups, self.offsets, self.delays
            self._tables = Tables(clock, store, self.follower, *tables)
            self._state_files.append(self.delays.file)

    def start(self) -> None:
        for part in (self.store, self.gate, *self._repeaters):
            part.start()
        self._role.when_writable(self._begin_writing)
        self._save_state()
        self.registrar.start()
        if self.follower:
            self.follower.start()

    def _begin_writing(self) -> None:
        for part in (*self._schedulers, self.transactions):
            part.start()
        if not self.registrar.is_writable:
            self.registrar.is_writable = True
            self.topics.note_change()  # or name servers would not read the permissions again
            self.registrar.register_now()
            self._save_state()

    def _follow_config(self) -> None:
        self.topics.follow_config()
        self.registrar.register_now()
        self.store.retention.run()

    def _save_state(self) -> None:
        for file in self._state_files:
            file.save_quietly()

    async def _save_progress(self) -> None:
        for scheduler in () if self.store.write_ban else self._schedulers:
            with suppress(StoreUnavailable):  # logged where it arose, and the log has it all
                await scheduler.save()

    async def stop(self) -> None:
        """For when no more requests come in. Those that wait for the disk still get answers."""
        for repeater in self._repeaters:
            repeater.stop()
        self._role.stop()
        if self.follower:
            self.follower.stop()
            self._tables.stop()
        await self.gate.stop()
        # These two may be waiting on a scheduler, so they end first.
        await self.store.retention.stop()
        await self.transactions.stop()
        for scheduler in self._schedulers:
            await scheduler.stop()
        await self._progress_saves.run()
        for file in self._state_files:
            await file.save_quietly()
        await self.store.close()
        await self.slaves.stop()
