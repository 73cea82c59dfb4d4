"""Wires the parts of a broker together, short of its sockets."""

from contextlib import suppress

from twisted.internet.defer import Deferred

from txrocket._coalesced import Coalesced
from txrocket._errors import StartError
from txrocket._live_config import LiveConfig
from txrocket._timing import Repeater
from txrocket.broker.config import BrokerConfig
from txrocket.broker.delays import Delays
from txrocket.broker.gate import Gate
from txrocket.broker.groups import Groups
from txrocket.broker.holds import Holds
from txrocket.broker.intake import Intake, StoreHost
from txrocket.broker.locks import Locks
from txrocket.broker.members import Members
from txrocket.broker.offsets import Offsets
from txrocket.broker.open_transactions import OpenTransactions
from txrocket.broker.progress import Progress
from txrocket.broker.pull import Pulls
from txrocket.broker.queries import Queries
from txrocket.broker.readership import Readership
from txrocket.broker.registrar import Registrar
from txrocket.broker.relays import Relays
from txrocket.broker.replication.master import Slaves
from txrocket.broker.replication.role import Role
from txrocket.broker.replication.slave import Follower
from txrocket.broker.replication.tables import Tables
from txrocket.broker.replies import Replies
from txrocket.broker.retries import Retries
from txrocket.broker.routing import Routing
from txrocket.broker.selections import Selections
from txrocket.broker.send import Sends
from txrocket.broker.statistics import Statistics
from txrocket.broker.status import Status
from txrocket.broker.store_admin import StoreAdmin
from txrocket.broker.summary import Summary
from txrocket.broker.timer_admin import TimerAdmin
from txrocket.broker.timers import Timers
from txrocket.broker.topic_admin import TopicAdmin
from txrocket.broker.topics import Topics
from txrocket.broker.transactions import Transactions
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
from txrocket.store.errors import StoreUnavailable
from txrocket.store.store import Store
from txrocket.store.workers import Machine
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
        routing = Routing(clock, config, topics, lookup)
        retries = Retries(config, store, topics, groups, routing, statistics.sent_back)
        intake = Intake(config, topics, routing, retries)
        self.delays = delays = Delays(machine, config, store, routing)
        self.ledger = ledger = OpenTransactions(machine, config, store, offsets, routing)
        self.timers = timers = Timers(machine, config, store, routing)
        transactions = Transactions(machine, config, store, topics, members, routing, ledger)
        selections, locks = Selections(config), Locks(clock)

        self.handlers = Handlers()
        for part in (
            Sends(config, store, topics, intake, store_host, statistics),
            Pulls(config, store, topics, groups, members, offsets, holds, selections, statistics),
            Queries(config, lookup),
            Progress(config, lookup, topics, members, offsets, statistics.pulled),
            Readership(clock, config, lookup, topics, members, offsets),
            Status(machine, config, store, statistics, delays),
            Summary(clock, lookup, topics, members, offsets, statistics, ledger),
            StoreAdmin(store, members),
            Replies(clock, config, store, members, intake, store_host),
            Relays(config, lookup, members),
            TimerAdmin(store, timers, routing),
            TopicAdmin(config, topics, store, offsets, self.registrar, routing),
            delays,
            groups,
            locks,
            members,
            offsets,
            retries,
            selections,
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
