"""What a broker does as master, however it came by the role."""

from collections.abc import Mapping

from txrocket.broker.core import Core
from txrocket.broker.popping.ledger import Ledger
from txrocket.broker.popping.ledgers import Ledgers
from txrocket.broker.popping.waits import Waits
from txrocket.broker.registrar import Registrar, Registration, Standing
from txrocket.broker.replication.feeds import Feeds
from txrocket.broker.replication.streams import Stream, Streams
from txrocket.broker.tables.admin import TableAdmin
from txrocket.broker.tables.locks import Locks
from txrocket.broker.tables.notebook import Notebook
from txrocket.broker.term import Term
from txrocket.broker.term_log import TermLog
from txrocket.broker.write_services import WriteServices
from txrocket.remoting.connection import Connection
from txrocket.store.derived.queues import QueueKey
from txrocket.store.writer import Writer
from txrocket.wire import requests
from txrocket.wire.addresses import LOOPBACK, pack_host
from txrocket.wire.log_stream import Greeting
from txrocket.wire.names import MASTER_ID


class MasterTerm(Term):
    """Owns the store's one `Writer`, and all that uses it. It also gives locks and serves replicas:
    txrocket's by `streams`, and Apache's by `feeds`.
    """

    def __init__(
        self, core: Core, registrar: Registrar, refusal: str, beat_s: float, silence_s: float
    ) -> None:
        super().__init__(refusal)
        machine, config, store = core.machine, core.config, core.store
        self._core = core
        self._registrar = registrar
        self.epoch = 0
        self.streams = Streams(core, self, beat_s, silence_s)
        self.feeds = Feeds(machine.clock, config, store, core.access.may_replicate, self.streams)
        writer, own_host = self._open_writer(), pack_host(LOOPBACK, config.port)
        self._log = TermLog(
            machine.clock, machine.aging, store.lookup, store.commit_point, writer, own_host
        )
        self._table_admin = TableAdmin(
            self._log, core.topics, core.groups, core.changes, registrar.caught_up
        )
        self._notebook = Notebook(
            self._log,
            core.topics,
            core.groups,
            core.offsets,
            core.changes,
            self._table_admin.between_changes,
            config.log_file_bytes,
        )
        self._locks = Locks(machine.clock, core.lock_table, self._notebook, self._check_master)
        self._ledgers = Ledgers(config, core.offsets, Waits(machine.clock, core.holds))
        self._writes: WriteServices | None = None

    def _open_writer(self) -> Writer:
        raise NotImplementedError

    def _check_master(self) -> None:
        """Raise StoreUnavailable if another broker may have taken the role."""

    def start(self) -> None:
        self._core.changes.replay()
        self._core.offsets.give_up_unknown()
        self._locks.start()

    def _start_writes(self) -> None:
        self._writes = WriteServices(self._core, self._log, self._ledgers, self._save_tables)
        self._writes.start()

    async def _save_tables(self) -> None:
        await self._notebook.gather()
        await self._core.changes.save_tables()

    def _announce(self, takes_sends: bool) -> None:
        self._registrar.announce(Standing(MASTER_ID, takes_sends, self.epoch), self._registered)

    def _registered(self, registration: Registration) -> None:
        if registration.ordered_topics is not None and self._log.writer.is_open:
            self._core.topics.mark_ordered(registration.ordered_topics)

    async def stop(self, reason: str) -> None:
        if self._writes:
            self._writes.popping.pause(reason)
        self._log.writer.close(reason)
        self._notebook.close()
        self._locks.stop(reason)
        await self._table_admin.idle()
        if self._writes:
            await self._writes.stop()
        await self._log.writer.drain()
        await self.feeds.stop()
        self.streams.stop()

    def greet(self, request: requests.Follow, connection: Connection) -> Greeting:
        """Open a stream to a replica that has no vote."""
        self.streams.open(connection, request.address, member_id="")
        self._notebook.open()
        return self._greeting()

    def _greeting(self) -> Greeting:
        lookup = self._log.lookup
        expired: dict[str, dict[int, int]] = {}
        for queue in lookup.queues():
            if queue.start == queue.end:
                expired.setdefault(queue.key[0], {})[queue.key[1]] = queue.end
        return Greeting(
            self._core.config.log_file_bytes,
            lookup.log_start,
            lookup.written_end,
            lookup.committed_end,
            self._core.changes.applied_end,
            self.epoch,
            expired,
        )

    def note_tables(self) -> int | None:
        """The log's end once it states all that the tables have, if that needs no wait."""
        is_noted = self._notebook.gather().called and not self._core.offsets.count_unnoted()
        return self._log.lookup.written_end if is_noted else None

    def stream_moved(self, stream: Stream) -> None:
        self.feeds.confirm(stream.confirmed)

    def stream_closed(self, stream: Stream) -> None:
        pass

    def news_for(self, stream: Stream) -> tuple[int, bool, bool, bool]:
        return 0, False, self.takes_writes, False

    def writes(self) -> WriteServices:
        return self._writes or super().writes()

    def table_admin(self) -> TableAdmin:
        return self._table_admin

    def locks(self) -> Locks:
        return self._locks

    def provide_group(self, name: str) -> None:
        self._core.groups.provide(name)

    def provide_topic(self, name: str, queues: int, sys_flag: int = 0) -> None:
        self._core.topics.ensure(name, queues, sys_flag)

    def commit_offset(self, group: str, key: QueueKey, offset: int) -> None:
        self._core.offsets.commit(group, key, offset)
        if offset >= 0:
            self._ledgers.overrule(group, key)

    def is_popping(self, group: str, topic: str) -> bool:
        return self._ledgers.find(group, topic) is not None

    def ledgers_of(self, group: str, topic: str) -> Mapping[int, Ledger]:
        return self._ledgers.of(group, topic)

    def admit_pull(self, group: str, key: QueueKey, offset: int, commit: int | None) -> int | None:
        if commit is not None:
            self.commit_offset(group, key, commit)
        return None

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        if self._writes is None or not await self._core.changes.may_delete(stretch.stop):
            return False
        return await self._writes.may_delete(stretch.stop, for_room=not is_expired)

    def end_deleting(self) -> None:
        if self._writes:
            self._writes.popping.end_deleting()

    def count_unread(self, stretches: dict[QueueKey, range]) -> int:
        return self._core.offsets.count_unread(stretches)

    def replica_lags(self) -> dict[str, int]:
        end = self._log.lookup.written_end
        return self.feeds.lags() | {
            stream.address: end - stream.progress.durable_end
            for stream in self.streams.by_connection.values()
            if stream.progress.has_matched
        }
