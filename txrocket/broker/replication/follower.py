"""A slave's side of the log: seeing that it agrees with the master's, and copying the rest."""

import enum
from typing import Final

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registration
from txrocket.broker.replication.link import Link
from txrocket.broker.replication.master_client import MasterClient
from txrocket.broker.replication.role_file import RoleFile, RoleHistory
from txrocket.broker.replication.table_sync import TableSync
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.slices import Pacer
from txrocket.store.log.assembler import Assembler, Copy
from txrocket.wire.errors import Malformed, quoted
from txrocket.wire.records import Record
from txrocket.wire.replication import ChunkDecoder

_log = Logger()

RETRY_S: Final = 0.5
# What halted it may be mended on the master's side, so it looks again now and then.
RECHECK_S: Final = 30
_NOTES_A_TURN: Final = 100


class State(enum.Enum):
    SEARCHING = enum.auto()
    FOLLOWING = enum.auto()
    HALTED = enum.auto()  # by something that needs an operator


class LeftBehind(RocketError):
    """The master no longer has the part of the log at which ours ends."""


class Diverged(RocketError):
    """The master has shown that its log differs from ours."""


class Follower:
    """Finds the master, compares the two logs, and copies until that fails; then starts again."""

    def __init__(
        self, core: Core, master: MasterClient, role_file: RoleFile, tables: TableSync
    ) -> None:
        self._clock = core.machine.clock
        self._config = core.config
        self._lookup = core.store.lookup
        self._changes = core.changes
        self._master = master
        self._role_file = role_file
        self._tables = tables
        self._note_pacer = Pacer(self._clock, _NOTES_A_TURN)
        self._copier = core.store.open_copier(self._apply_note)
        self._unsubscribe = core.store.commit_point.on_advance(self._report)
        self.state = State.SEARCHING
        self._complaint = ""
        self._halted_until_s = 0.0
        self._link: Link | None = None

    def start(self) -> None:
        self._running = Deferred.fromCoroutine(self._run())

    async def stop(self, reason: str) -> None:
        self._copier.close(reason)
        self._unsubscribe()
        self._running.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
        await self._copier.drain()

    def registered(self, registration: Registration) -> None:
        if registration.master and self._master.move_to(*registration.master):
            self._halted_until_s = 0
            if self._link:
                self._link.close(f"the master is now {quoted(registration.master[0])}")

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
        await self._changes.save()
        await self._compare_logs()
        self._note_divergence(None)
        link = Link(self._clock, self._config)
        await self._master.dial_feed(link)
        self._link = link
        try:
            self._report()
            with self._tables.running():
                await self._copy(link)
        except Exception:  # the only way in which copying ends
            self._link = None
            link.close()
            raise

    def _report(self) -> None:
        if self._link:
            self._link.report(self._lookup.committed_end)

    async def _compare_logs(self) -> None:
        """The replication protocol would add one log to another without a word."""
        log_offset = await self._lookup.last_log_offset()
        if log_offset is None:
            return
        ours, theirs = (
            await self._lookup.stored_at(log_offset),
            await self._master.record_at(log_offset),
        )
        if ours is None:
            raise StoreUnavailable(f"our own record at log offset {log_offset} cannot be read")
        if theirs == bytes(ours):
            return
        finding = "has another record"
        if theirs is None:
            log = await self._master.log_range()
            extent = f"its log goes from {log.start} to {log.stop}"
            if log_offset < log.start:
                raise LeftBehind(
                    f"this slave's last record is at log offset {log_offset}, which has expired on "
                    f"the master: {extent}. Move this slave's store aside and start it empty"
                )
            finding = f"has no record ({extent})"
        raise Diverged(
            f"this slave's last record is at log offset {log_offset}, where the master {finding}. "
            "The logs have diverged. If the master's is the one to keep, stop this slave, move its "
            "store aside and start it empty; if not, stop the master and promote this slave"
        )

    async def _copy(self, link: Link) -> None:
        decoder, copier = ChunkDecoder(), self._copier
        assembler = Assembler(copier.end, self._config.log_file_bytes)
        while True:
            chunks = decoder.feed(await link.read())
            copies: list[Copy] = []
            try:
                for log_offset, data in chunks:
                    if log_offset != assembler.received_end:
                        assembler = self._begin_at(log_offset, assembler.received_end)
                    assembler.feed(data, copies)
            finally:
                await copier.copy(copies)
            if self.state is not State.FOLLOWING:
                at = quoted(self._master.feed_address or "")
                _log.info("Copying from the master at {at}", at=at)
                self._enter(State.FOLLOWING, "")
            if copier.is_congested:
                await copier.room()

    def _begin_at(self, log_offset: int, expected: int) -> Assembler:
        file_bytes = self._config.log_file_bytes
        if expected or log_offset % file_bytes:
            raise Malformed(
                f"the master sent log offset {log_offset} where {expected} was due; see that "
                "both brokers have the same mappedFileSizeCommitLog"
            )
        self._copier.begin_at(log_offset)
        return Assembler(log_offset, file_bytes)

    async def _apply_note(self, note: Record) -> None:
        if self._changes.apply(note).deleted_topic:  # its successor's messages may come next
            await self._changes.save()
        await self._note_pacer.spend()
