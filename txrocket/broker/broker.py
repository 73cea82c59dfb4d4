"""Wires the parts of a broker together, short of its sockets."""

from txrocket._errors import StartError
from txrocket._timing import Repeater
from txrocket.broker.config import BrokerConfig
from txrocket.broker.groups import Groups
from txrocket.broker.holds import Holds
from txrocket.broker.intake import Intake, StoreHost
from txrocket.broker.members import Members
from txrocket.broker.offsets import Offsets
from txrocket.broker.pull import Pulls
from txrocket.broker.queries import Queries
from txrocket.broker.registrar import Registrar
from txrocket.broker.send import Sends
from txrocket.broker.topic_admin import TopicAdmin
from txrocket.broker.topics import Topics
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool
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
        clock = machine.clock
        self.store = store = Store(machine, config)
        lookup = store.lookup
        try:
            self.topics = topics = Topics(machine, config, store.ignores_case)
            offsets = Offsets(machine, config, lookup)
            groups = Groups(machine, config, offsets)
            topics.restore(queue.key for queue in lookup.queues())
            if not store.was_stopped_cleanly:
                offsets.pull_back()
            if not offsets.file.is_saved:
                offsets.file.save_now()
        except OSError as error:
            store.abandon()
            raise StartError(f"cannot open the store {config.root}: {error}") from None
        self.registrar = Registrar(clock, config, topics, pool)
        self.members = members = Members(clock, config, groups, topics)
        self.holds = holds = Holds(clock)
        store.on_growth(holds.queue_grew)
        store.retention.count_unread = offsets.count_unread
        topics.on_change(offsets.topic_changed)

        self.handlers = Handlers()
        for part in (
            Sends(config, store, topics, Intake(config, topics), store_host),
            Pulls(config, lookup, topics, groups, members, offsets, holds),
            Queries(lookup),
            TopicAdmin(config, topics, store, offsets, self.registrar),
            groups,
            members,
            offsets,
        ):
            part.serve(self.handlers)
        config_version = fastjson.encode(DataVersion(0, topics.version.timestamp)).decode()
        self.handlers.add(
            requests.GetBrokerConfig,
            lambda *_: response(config.as_properties(), version=config_version),
        )

        self._state_files = [topics.file, groups.file, offsets.file]
        self._repeaters = [
            members.scanner,
            Repeater(clock, config.offset_save_interval_ms / 1000, self._save_state),
        ]

    def start(self) -> None:
        self.store.start()
        for repeater in self._repeaters:
            repeater.start()
        self._save_state()
        self.registrar.start()

    def _save_state(self) -> None:
        for file in self._state_files:
            file.save_quietly()

    async def stop(self) -> None:
        """For when no more requests come in. Those that wait for the disk still get answers."""
        for repeater in self._repeaters:
            repeater.stop()
        for file in self._state_files:
            await file.save_quietly()
        await self.store.close()
