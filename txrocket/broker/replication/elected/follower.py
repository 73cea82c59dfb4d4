"""An elected set's replica: it makes its log a part of the master's, and copies the rest."""

from collections.abc import Callable
from typing import Final, NamedTuple

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import InvalidArgument, Refusal, RocketError, Unanswered
from txrocket.broker.core import Core
from txrocket.broker.replication import epochs
from txrocket.broker.replication.elected.master_term import SILENCE_S
from txrocket.broker.replication.log_copy import LogCopy
from txrocket.broker.replication.log_match import (
    Diverged,
    LeftBehind,
    check_file_size,
    find_difference,
)
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.replication.stream_copy import StreamCopy
from txrocket.broker.replication.stream_link import StreamLink
from txrocket.broker.replication.table_snapshot import TableSnapshot, fetch_delays, fetch_tables
from txrocket.remoting.errors import Disconnected, PortClosed
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import within
from txrocket.runtime.waiters import Waiters
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.log_stream import Greeting, News

_log = Logger()

_FIRST_RETRY_S: Final = 0.01
_LAST_RETRY_S: Final = 0.4
# What halted it may be mended on the master's side, so it looks again now and then.
_RECHECK_S: Final = 5
_QUIET_S: Final = 1


class Master(NamedTuple):
    address: str
    set_id: str
    epoch: int


class ElectedFollower:
    """Follows whichever master it is told to. `on_change` is called when it may have lost that
    master, or has found it serving.

    It confirms nothing before its log is a part of that master's and it has saved that master's
    history. It is never cancelled, as a cut must run to its end; its link is closed instead.
    """

    def __init__(
        self,
        core: Core,
        client: MasterClient,
        membership: Membership,
        role_file: RoleFile,
        on_change: Callable[[], None],
    ) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._lookup = core.store.lookup
        self._client = client
        self._membership = membership
        self._role_file = role_file
        self._on_change = on_change
        self.master: Master | None = None
        self._link: StreamLink | None = None
        self._wakes = Waiters()
        self._retry_s = _FIRST_RETRY_S
        self._hopeful_until_s = 0.0
        self.is_port_closed = False
        self.halt: str | None = None  # what an operator has to mend
        self.setback: str | None = None  # why the last attempt ended
        self._has_copied = self._is_serving = self._is_leaving = self._is_stopped = False

    def start(self) -> None:
        self._running = Deferred.fromCoroutine(self._run())

    async def stop(self) -> None:
        """It confirms nothing from this call on."""
        self._is_stopped = True
        self._client.close_link("this broker copies no more")
        self._wakes.wake_all()
        await self._running

    def follow(self, master: Master | None) -> None:
        if master != self.master:
            self.master, self._retry_s = master, _FIRST_RETRY_S
            self._hopeful_until_s = self._clock.seconds() + _QUIET_S
            self.is_port_closed = self._has_copied = False
            self.halt = self.setback = None
            self._client.close_link("the master has changed")
            self._wakes.wake_all()

    def leave(self) -> None:
        """Ask to be dropped from those in sync, and go on confirming meanwhile."""
        self._is_leaving = True
        if self._link:
            self._link.report(self._link.progress._replace(is_leaving=True))

    @property
    def news(self) -> News | None:
        """The master's latest, unless it has gone quiet."""
        link = self._link
        is_recent = link and link.is_open and self._clock.seconds() - link.heard_s < _QUIET_S
        return link.news if link and is_recent else None

    @property
    def is_copying(self) -> bool:
        return bool(self.news and self._link and self._link.progress.has_matched)

    @property
    def trusts_master(self) -> bool:
        """Whether to leave the master be, even if its lease has ended."""
        if news := self.news:
            return not news.gives_up
        is_new = self.master is not None and self._clock.seconds() < self._hopeful_until_s
        return is_new and not self.is_port_closed

    @property
    def has_lost_master(self) -> bool:
        """Whether it has copied from this master, and now hears nothing from it."""
        return self._has_copied and self.news is None

    async def _run(self) -> None:
        while not self._is_stopped:
            master, pause_s = self.master, float(_RECHECK_S)
            if master:
                try:
                    await self._attempt(master)
                except Exception as error:
                    pause_s = self._note_failure(error) if master is self.master else 0
                self._client.forget_link()
                self._link, self._is_serving = None, False
                self._on_change()
            if master is self.master and not self._is_stopped:
                await within(self._clock, pause_s, self._wakes.wait())

    def _note_failure(self, error: Exception) -> float:
        """Returns how long to wait before the next attempt."""
        if self._is_stopped:
            return 0
        if not isinstance(error, RocketError):
            _log.failure("Replication failed")
        self.is_port_closed = isinstance(error, PortClosed)
        is_busy = isinstance(error, Refusal) and error.code == ResponseCode.SERVICE_NOT_AVAILABLE
        if isinstance(error, Unanswered) or (is_busy and not isinstance(error, StoreUnavailable)):
            if self.setback is None and self._link and self._link.progress.has_matched:
                _log.warn("Cannot copy, and will keep trying: {error}", error=error)
            self.setback = str(error)
            self._retry_s = min(self._retry_s * 2, _LAST_RETRY_S)
            return self._retry_s
        if self.halt != (halt := f"replication has stopped: {error}"):
            _log.error("Replication has stopped: {error}", error=error)
        self.halt = halt
        if isinstance(error, Diverged):
            self._role_file.note(RoleHistory(was_slave=True, divergence=str(error)))
            self._role_file.file.save_quietly()
        return _RECHECK_S

    async def _attempt(self, master: Master) -> None:
        core, client, me = self._core, self._client, self._membership.now
        client.move_to(master.address, "")
        self._link = link = await client.open_link(SILENCE_S)
        self.is_port_closed = False
        delays = await fetch_delays(client)
        follow = requests.Follow(core.config.address, me.member_id, me.set_id, me.epoch)
        greeting = await client.greeting(follow)
        await self._accept(greeting, master)
        await self._match(greeting)
        snapshot = None
        if greeting.lineage != self._membership.lineage:
            self._membership.note_lineage("")
            snapshot = await fetch_tables(core, client, greeting.notes_end, delays)
        if not link.is_open:
            raise Disconnected("the connection to the master was closed")
        _log.info("Copying from {at}, in epoch {n}", at=quoted(master.address), n=greeting.epoch)
        self.halt, self.setback, self._retry_s = None, None, _FIRST_RETRY_S
        self._has_copied = True
        link.on_news(self._take_news)
        link.report(link.progress._replace(is_leaving=self._is_leaving))
        if link.news:
            self._take_news(link.news)
        await self._copy(link, greeting, snapshot)

    async def _accept(self, greeting: Greeting, master: Master) -> None:
        membership = self._membership
        known_epoch = max(master.epoch, membership.now.epoch if membership.now.set_id else 0)
        if greeting.set_id != master.set_id or greeting.epoch < known_epoch:
            raise Unanswered(f"{master.address} is not the master of epoch {known_epoch}")
        check_file_size(greeting, self._core.config.log_file_bytes)
        if greeting.has_twin:
            _log.warn("Another broker has a copy of this store, so this one joins as a new member")
            membership.take_new_id()
            await membership.file.save()
            raise Unanswered("this broker has taken a new id")
        if self._lookup.written_end < greeting.committed_end:
            # If etcd lists it as in sync all the same, its disk has been rolled back.
            membership.change(may_have_lost=True)

    async def _match(self, greeting: Greeting) -> None:
        core, membership = self._core, self._membership
        lookup = self._lookup
        is_within = lookup.written_end >= greeting.log_start
        if is_within and (common_end := await self._common_end(greeting)) < lookup.written_end:
            await self._cut(common_end, greeting)
        if 0 < lookup.written_end < greeting.log_start:
            await self._start_over(greeting)
        core.store.commit_point.agree(self._lookup.committed_end)
        core.changes.replay()
        await core.changes.save()
        self._role_file.note(RoleHistory(was_slave=True))
        await self._role_file.file.save()
        if not membership.now.set_id:
            membership.change(set_id=greeting.set_id, epoch=greeting.epoch)
        membership.hear_of(greeting.epoch)
        membership.change(history=greeting.history, committed_end=self._lookup.committed_end)
        await membership.file.save()

    async def _start_over(self, greeting: Greeting) -> None:
        """All that it has has expired on the master, if it came from this set."""
        membership, last = self._membership, self._membership.last_epoch
        extent = (
            f"this log ends at {self._lookup.written_end}, and the master's now begins at "
            f"{greeting.log_start}"
        )
        if last is None or last.is_foreign:
            raise LeftBehind(f"{extent}. {self._advice}")
        _log.warn("Starting with an empty log, as {extent}", extent=extent)
        membership.note_lineage("")
        membership.change(committed_end=0, may_have_lost=True)
        await membership.file.save()
        await self._core.truncate(0)

    async def _common_end(self, greeting: Greeting) -> int:
        lookup, last = self._lookup, self._membership.last_epoch
        end, history = lookup.written_end, self._membership.now.history
        common = epochs.common_end(history, end, greeting.history, greeting.log_end)
        # What was written outside the set may have been copied from this master all the same.
        for candidate in (end, common) if last is None or last.is_foreign else (common,):
            if candidate is None or candidate < lookup.log_start:
                continue
            has_expired = candidate == common and candidate <= greeting.log_start
            if has_expired or not await find_difference(lookup, self._client, candidate):
                return candidate
        if common is None and not await find_difference(lookup, self._client, end):
            return end
        raise Diverged(
            f"this log is not a part of the master's, and nothing is cut. {self._advice}"
        )

    @property
    def _advice(self) -> str:
        config = self._core.config
        return (
            "If the master's is the one to keep, move this broker's store aside and start it "
            f"empty; if not, run `txrocket switchover {config.name} --to {config.address} --force`"
        )

    async def _cut(self, log_offset: int, greeting: Greeting) -> None:
        core, lookup, me = self._core, self._lookup, self._membership.now
        followed = max((epoch.number for epoch in me.history), default=0)
        was_forced = any(each.is_forced and each.number > followed for each in greeting.history)
        if log_offset < lookup.committed_end and not was_forced:
            raise Diverged(
                f"this log is committed up to {lookup.committed_end}, but parts from the master's "
                f"at {log_offset}, so nothing is cut. {self._advice}"
            )
        last, size = self._membership.last_epoch, lookup.written_end - log_offset
        path = await core.store.keep_tail(log_offset, last.number if last else 0)
        _log.warn(
            "Cutting {size} bytes that the master lacks off the log, and keeping them in {path}",
            size=size,
            path=path,
        )
        self._membership.note_lineage("")
        self._membership.change(committed_end=min(lookup.committed_end, log_offset))
        await self._membership.file.save()
        try:
            await core.truncate(log_offset)
        except InvalidArgument as error:
            raise Malformed(
                f"the log cannot be cut where the master's parts from it: {error}"
            ) from None

    async def _copy(
        self, link: StreamLink, greeting: Greeting, snapshot: TableSnapshot | None
    ) -> None:
        copy = LogCopy(self._core)

        async def note_ready() -> None:
            await copy.copier.synced()
            if snapshot and snapshot.exact_at:
                self._membership.note_lineage(greeting.lineage)
            self._membership.change(may_have_lost=False)
            await self._membership.file.save()
            self._on_change()

        try:
            await StreamCopy(self._core, copy, link, greeting, snapshot, note_ready).run()
        except Exception:  # the only way in which copying ends
            link.close()
            self._on_change()
            copy.copier.close("this broker copies no more")
            await copy.copier.drain()
            raise

    def _take_news(self, news: News) -> None:
        self._core.store.commit_point.agree(news.committed_end)
        if news.is_serving != self._is_serving or self._is_leaving:
            self._is_serving = news.is_serving
            self._on_change()
