"""A static slave's log: seeing that it agrees with the master's, and copying the rest."""

import enum
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registration
from txrocket.broker.replication.link import Link
from txrocket.broker.replication.log_copy import LogCopy
from txrocket.broker.replication.log_match import (
    Diverged,
    LeftBehind,
    check_file_size,
    find_difference,
)
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.masters_offsets import fetch_offsets
from txrocket.broker.replication.membership import Membership
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.replication.slave_offsets import SlaveOffsets
from txrocket.broker.replication.stream_copy import StreamCopy
from txrocket.broker.replication.table_snapshot import fetch_delays, fetch_tables
from txrocket.broker.replication.table_sync import INTERVAL_S, TableSync
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Repeater
from txrocket.wire import requests
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.replication import ChunkDecoder

_log = Logger()

RETRY_S: Final = 0.5
# What halted it may be mended on the master's side, so it looks again now and then.
RECHECK_S: Final = 30


class State(enum.Enum):
    SEARCHING = enum.auto()
    FOLLOWING = enum.auto()
    HALTED = enum.auto()  # by something that needs an operator


class Follower:
    """Finds the master, compares the two logs, and copies until that fails; then starts again.

    It takes a log stream from a master that has them, and else speaks Apache's protocol.
    """

    def __init__(
        self,
        core: Core,
        master: MasterClient,
        role_file: RoleFile,
        membership: Membership,
        own_offsets: SlaveOffsets,
        on_offsets: Callable[[], None],
    ) -> None:
        self._core = core
        self._clock = core.machine.clock
        self._config = core.config
        self._lookup = core.store.lookup
        self._master = master
        self._role_file = role_file
        self._membership = membership
        self._own_offsets = own_offsets
        self._on_offsets = on_offsets
        self._tables = TableSync(core, master, own_offsets, on_offsets)
        self._copy = LogCopy(core)
        self._copier = self._copy.copier
        self._unsubscribe = core.store.commit_point.on_advance(self._report)
        self._hand_backs = Coalesced(lambda: Deferred.fromCoroutine(self._hand_back()))
        self._hand_backer = Repeater(self._clock, INTERVAL_S, self._hand_backs.run)
        self.state = State.SEARCHING
        self._complaint = ""
        self._halted_until_s = 0.0
        self._link: Link | None = None
        self._has_caught_up = False  # with what the master had when copying last began
        self._may_have_master = True

    @property
    def shortfall(self) -> str | None:
        """Why it lacks what a master that is still there has had for some time, if it does."""
        if self.state is State.HALTED:
            return self._complaint
        if self._has_caught_up or not (self._may_have_master or self.state is State.FOLLOWING):
            return None
        return "this slave has not yet caught up with its master"

    def start(self) -> None:
        self._running = Deferred.fromCoroutine(self._run())

    async def stop(self, reason: str) -> None:
        self._copier.close(reason)
        self._tables.stop()
        self._hand_backer.stop()
        self._unsubscribe()
        self._running.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
        await self._copier.drain()

    def registered(self, registration: Registration) -> None:
        self._hear_of(registration.highest_epoch)
        self._may_have_master = registration.master is not None
        if registration.master and self._master.move_to(*registration.master):
            self._halted_until_s = 0
            self._master.close_link(reason := f"the master is now {quoted(registration.master[0])}")
            if self._link:
                self._link.close(reason)

    def _hear_of(self, epoch: int) -> None:
        """So that a promotion takes a higher one."""
        self._membership.hear_of(epoch)
        self._membership.file.save_quietly()

    async def _run(self) -> None:
        while self._copier.is_open:
            try:
                if self._clock.seconds() >= self._halted_until_s:
                    await self._follow()
            except (Diverged, LeftBehind, Malformed, StoreUnavailable) as error:
                self._halt(error)
            except RocketError as error:
                if self.state is not State.HALTED:
                    self._enter(State.SEARCHING, f"Cannot copy, and will keep trying: {error}")
            except CancelledError:
                raise
            except Exception as error:
                _log.failure("Replication failed")
                self._halt(error)
            self._master.forget_link()
            self._hand_backer.stop()
            self._master.look_for_master()
            await deferLater(self._clock, RETRY_S)

    def _halt(self, error: Exception) -> None:
        self._halted_until_s = self._clock.seconds() + RECHECK_S
        self._enter(State.HALTED, f"Replication has stopped: {error}")
        if isinstance(error, Diverged):
            self._note_divergence(str(error))

    def _note_divergence(self, finding: str | None) -> None:
        self._role_file.note(RoleHistory(was_slave=True, divergence=finding))
        self._role_file.file.save_quietly()

    def _enter(self, state: State, complaint: str) -> None:
        if state is State.HALTED and complaint != self._complaint:
            _log.error("{complaint}", complaint=complaint)
        elif state is State.SEARCHING and complaint != self._complaint:
            _log.warn("{complaint}", complaint=complaint)
        self.state, self._complaint = state, complaint

    async def _follow(self) -> None:
        await self._copier.synced()  # so that our last record can be read, and reported
        self._core.changes.replay()
        await self._core.changes.save()
        if finding := await find_difference(self._lookup, self._master, self._copier.end):
            raise Diverged(
                f"{finding}. The logs have diverged. If the master's is the one to keep, stop this "
                "slave, move its store aside and start it empty; if not, stop the master and "
                "promote this slave"
            )
        self._note_divergence(None)
        if await self._master.has_streams():
            await self._follow_stream()
        else:
            await self._follow_feed()

    async def _follow_stream(self) -> None:
        core, master, own_offsets = self._core, self._master, self._own_offsets
        link = await master.open_link(self._config.ha_silence_ms / 1000)
        delays = await fetch_delays(master)
        greeting = await master.greeting(requests.Follow(self._config.address))
        check_file_size(greeting, self._config.log_file_bytes)
        self._hear_of(greeting.epoch)
        snapshot = await fetch_tables(core, master, greeting.notes_end, delays)
        await own_offsets.hand_back(snapshot.offsets)
        self._hand_backer.start()
        self._has_caught_up = False
        self._note_following(master.address)
        await StreamCopy(
            core, self._copy, link, greeting, snapshot, self._note_ready, own_offsets.queues
        ).run()

    async def _note_ready(self) -> None:
        self._has_caught_up = True
        self._on_offsets()

    async def _hand_back(self) -> None:
        if self._own_offsets:
            with suppress(RocketError):  # the next round tries again
                masters = await fetch_offsets(self._clock, self._master, since="")
                await self._own_offsets.hand_back(masters.table)

    async def _follow_feed(self) -> None:
        link, decoder = Link(self._clock, self._config), ChunkDecoder()
        await self._master.dial_feed(link)
        self._link = link
        self._copy.begin()
        try:
            self._report()
            with self._tables.running():
                while True:
                    await self._copy.add(decoder.feed(await link.read()))
                    self._has_caught_up = self._copy.received_end >= self._master.stated_log_end
                    self._note_following(self._master.feed_address)
        except Exception:  # the only way in which copying ends
            self._link = None
            link.close()
            raise

    def _note_following(self, address: str | None) -> None:
        if self.state is not State.FOLLOWING:
            _log.info("Copying from the master at {at}", at=quoted(address or ""))
            self._enter(State.FOLLOWING, "")

    def _report(self) -> None:
        if self._link:
            self._link.report(self._lookup.committed_end)
