"""A broker's time as the master that its replica set has elected."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar
from txrocket.broker.replication.elected.quorum import Quorum
from txrocket.broker.replication.elected.replicas import BEAT_S, PATIENCE_BEATS
from txrocket.broker.replication.elected.set_view import SetView
from txrocket.broker.replication.master_term import MasterTerm
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.streams import Stream
from txrocket.broker.tables.admin import TableAdmin
from txrocket.broker.tables.changes import Change
from txrocket.broker.write_services import WriteServices
from txrocket.remoting.connection import Connection
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Alarm
from txrocket.store.writer import Writer
from txrocket.wire import requests
from txrocket.wire.errors import BadRequest
from txrocket.wire.log_stream import Greeting

_log = Logger()

SILENCE_S: Final = 3
_RETRY_S: Final = 1


class ElectedMasterTerm(MasterTerm):
    """Its first record is a note of its epoch. It serves once that is committed, and with it all
    that it has of earlier epochs, so its schedulers begin from a log that is wholly visible.

    `on_change` is called whenever `takes_writes`, or its quorum's state, may have changed.
    """

    def __init__(
        self,
        core: Core,
        registrar: Registrar,
        membership: Membership,
        view: SetView,
        on_change: Callable[[], None],
    ) -> None:
        refusal = f"{core.config.address} has just been elected, and waits for its replicas"
        super().__init__(core, registrar, refusal, BEAT_S, SILENCE_S)
        self._membership = membership
        self._on_change = on_change
        self.quorum = Quorum(core, view, self._review)
        self.epoch = self.quorum.value.epoch
        self._opener = Alarm(core.machine.clock, lambda: Deferred.fromCoroutine(self._open()))
        self._is_holding = False

    def _open_writer(self) -> Writer:
        config = self._core.config
        return self._core.store.open_agreed_writer(lambda: config.slave_timeout_ms / 1000)

    def start(self) -> None:
        core = self._core
        super().start()
        self._lineage = self._membership.lineage or core.machine.new_id()
        self._membership.note_lineage("")  # as a master's tables run ahead of its notes
        self._notebook.open()
        core.topics.restore(queue.key for queue in core.store.lookup.queues())
        core.offsets.pull_back()
        self._announce(takes_sends=True)
        self.quorum.start()
        Deferred.fromCoroutine(self._open())

    async def _open(self) -> None:
        writer = self._log.writer
        try:
            self._notebook.write([Change(epoch=self.epoch)])
            await writer.synced()
            writer.check_open()
        except StoreUnavailable:  # the store has said why, or the term is over
            if writer.is_open:
                self._opener.set(_RETRY_S)
            return
        self._start_writes()
        _log.info("Serving as the master of epoch {epoch}", epoch=self.epoch)
        self._review()
        self._core.members.notify_all()

    def _review(self) -> None:
        is_able = self._writes is not None and self._log.writer.is_open and not self.quorum.refusal
        takes_writes = is_able and not (self._is_holding or self.quorum.is_deposed)
        has_changed, self.takes_writes = takes_writes != self.takes_writes, takes_writes
        self._on_change()
        if has_changed:
            self.streams.tell_all()

    async def hold(self) -> None:
        """Take no more sends, and return once all so far is committed, offsets included."""
        self._is_holding = True
        if self._writes:
            self._writes.popping.pause("this master is handing its role over")
        self._review()
        await self._log.writer.in_time(self._notebook.gather())
        await self._log.writer.latest_commit()

    def resume(self) -> None:
        self._is_holding = False
        if self._writes and self._log.writer.is_open:
            self._writes.popping.resume()
        self._review()

    async def stop(self, reason: str) -> None:
        self.takes_writes = False
        self._opener.clear()
        self.quorum.stop()
        self.streams.stop()
        await super().stop(reason)

    def greet(self, request: requests.Follow, connection: Connection) -> Greeting:
        if not request.member_id:
            return super().greet(request, connection)
        value = self.quorum.value
        if request.set_id not in ("", value.set_id):
            raise BadRequest("this master is of another replica set")
        if request.set_id and request.epoch > self.epoch:
            self.quorum.check()
            raise StoreUnavailable(f"this master's epoch, {self.epoch}, is over")
        history = self._membership.now.history
        greeting = replace(
            self._greeting(), set_id=value.set_id, history=history, lineage=self._lineage
        )
        replica = self.quorum.replicas.get(request.member_id)
        earlier = replica.stream if replica else None
        is_elsewhere = earlier and earlier.address != request.address
        if request.member_id == value.master or (
            earlier and is_elsewhere and earlier.silent_beats < PATIENCE_BEATS
        ):
            return replace(greeting, has_twin=True)
        self.quorum.connected(self.streams.open(connection, request.address, request.member_id))
        if earlier:
            self.streams.close(earlier)
        return greeting

    def stream_moved(self, stream: Stream) -> None:
        self.quorum.confirmed(stream)

    def stream_closed(self, stream: Stream) -> None:
        self.quorum.disconnected(stream)

    def news_for(self, stream: Stream) -> tuple[int, bool, bool, bool]:
        value, gives_up = self.quorum.value, self.quorum.gives_up
        return value.swap_count, stream.member_id in value.in_sync, self.takes_writes, gives_up

    def _check_able(self) -> None:
        if self.quorum.refusal:
            raise StoreUnavailable(self.quorum.refusal)
        if self._writes is None:
            raise StoreUnavailable(self._refusal)

    def _check_master(self) -> None:
        self._check_able()
        if not self.quorum.is_current:
            raise StoreUnavailable("this master has not heard from all its replicas lately")

    def writes(self) -> WriteServices:
        self._check_able()
        return super().writes()

    def table_admin(self) -> TableAdmin:
        self._check_able()
        return super().table_admin()

    @property
    def has_whole_log(self) -> bool:
        return self._writes is not None and self.quorum.is_current

    @property
    def complaint(self) -> str | None:
        return self.quorum.refusal

    async def may_delete(self, stretch: range, is_expired: bool) -> bool:
        """Only once the progress that lets it go is committed, as that might else be cut off."""
        with suppress(RocketError):
            if await super().may_delete(stretch, is_expired):
                return bool(await self._log.writer.latest_commit())
        return False
