"""A broker's part in an elected replica set, from its start to its stop."""

from collections.abc import Callable
from typing import Any, Final
from zlib import crc32

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket._errors import RocketError
from txrocket.broker.core import Core
from txrocket.broker.registrar import Registrar, Standing
from txrocket.broker.replication.elected import switchover
from txrocket.broker.replication.elected.candidate import Candidate
from txrocket.broker.replication.elected.follower import Master
from txrocket.broker.replication.elected.master_term import ElectedMasterTerm
from txrocket.broker.replication.elected.peers import Peers
from txrocket.broker.replication.elected.replica_term import ElectedReplicaTerm
from txrocket.broker.replication.elected.set_view import SetValue, SetView
from txrocket.broker.replication.elected.status import describe
from txrocket.broker.replication.electors.elector import IElector, Reading
from txrocket.broker.replication.replica_term import ReplicaTerm
from txrocket.broker.replication.role_file import RoleHistory
from txrocket.broker.replication.roles import CHANGING, Roles
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.timing import Repeater, within
from txrocket.runtime.waiters import Waiters
from txrocket.store.commit_point import NO_LIMIT
from txrocket.wire.errors import BadRequest
from txrocket.wire.log_stream import Epoch
from txrocket.wire.names import MASTER_ID
from txrocket.wire.replica_status import ReplicaStatus

_log = Logger()

_CALM_LOOK_S: Final = 1
_EAGER_LOOK_S: Final = 0.1
# After this long without a master nobody is likely to be elected soon, so waiting is of no use.
_EAGER_FOR_S: Final = 8
_HOLD_S: Final = 2.5  # a Java producer gives a send 3 s in all
_LEAVE_S: Final = 1
_SAVE_INTERVAL_S: Final = 5


class ReplicaSet(Roles):
    """One loop decides every change of term: it reads the set's value, follows the master that is
    named there, and stands if that is gone. As master it only waits to be deposed.

    Until the set has a value, it copies from a static master if one is registered.
    """

    is_elected = True

    def __init__(self, core: Core, registrar: Registrar, network: Any, elector: IElector) -> None:
        super().__init__(core, registrar, network)
        self._clock = core.machine.clock
        self._view = SetView(elector, self._membership, core.config.name)
        self._peers = Peers(core, network)
        self._candidate = Candidate(core, self._view, self._membership, self._peers)
        self._saver = Repeater(self._clock, _SAVE_INTERVAL_S, self._save_commit_point)
        self._changes = Waiters()
        self._change_count = 0
        self._standing: Standing | None = None
        self._impasse: str | None = None  # why it has not taken a role that is free
        self._logged_impasse: str | None = None
        self._had_master_s = self._clock.seconds()
        self._is_handing_over = self._is_stopped = False
        me = self._membership.now
        core.store.hold_back(me.committed_end if me.set_id else NO_LIMIT)

    def start(self) -> None:
        self._begin_replica_term()
        self._saver.start()
        self._running = Deferred.fromCoroutine(self._run())

    async def stop(self) -> None:
        self._is_stopped = True
        self._candidate.retire()
        self._saver.stop()
        if isinstance(term := self.term, ElectedMasterTerm):
            term.quorum.stop()
            await within(self._clock, _LEAVE_S, term.quorum.lease_given_up)
        self._changed()
        await self._view.close()
        await self._peers.close()
        await self._running
        await super().stop()
        if self._membership.now.set_id and not self._core.store.lookup.unsynced_bytes:
            self._membership.change(stopped_at=self._core.store.lookup.written_end)
            await self._save_commit_point()

    def _save_commit_point(self) -> Deferred[None]:
        if self._membership.now.set_id:
            self._membership.change(committed_end=self._core.store.lookup.committed_end)
        return self._membership.file.save_quietly()

    def _changed(self) -> None:
        self._change_count += 1
        self._changes.wake_all()

    async def _wait_until(self, is_done: Callable[[], object], timeout_s: float) -> None:
        deadline_s = self._clock.seconds() + timeout_s
        while not (is_done() or self._is_stopped):
            if (left_s := deadline_s - self._clock.seconds()) < 1e-4:
                return
            await within(self._clock, left_s, self._changes.wait())

    # The loop

    async def _run(self) -> None:
        while not self._is_stopped:
            seen = self._change_count
            try:
                await self._look()
            except RocketError as error:  # etcd or the disk, each of which has logged it
                self._impasse = str(error)
            except Exception:
                _log.failure("Taking part in the replica set failed, and will be tried again")
            is_calm = self._master_elsewhere() or self._has_waited_long()
            pause_s = _CALM_LOOK_S if is_calm else _EAGER_LOOK_S
            if self._change_count == seen:
                await within(self._clock, pause_s, self._changes.wait())

    async def _look(self) -> None:
        view = self._view
        await view.refresh()
        if not (won := self._candidate.has_won()):
            await self._take_part()
        if not self._is_stopped and (won := won or self._candidate.has_won()):
            await self._lead(won)

    async def _take_part(self) -> None:
        view = self._view
        if view.stored or view.conflict:
            if not isinstance(self.term, ElectedReplicaTerm):
                await self._end_term(CHANGING)
                self._begin_replica_term()
            await self._follow_or_stand()
        elif not self._membership.now.set_id:
            await self._before_first_value()

    async def _follow_or_stand(self) -> None:
        view, term, address = self._view, self.term, self._core.config.address
        value, reading = view.value, view.reading
        if not isinstance(term, ElectedReplicaTerm):
            return
        self._announce_replica()
        follower, is_own_address = term.follower, value and value.master_address == address
        if value is None or reading is None or is_own_address:
            follower.follow(None)
        else:
            follower.follow(Master(value.master_address, value.set_id, value.epoch))
        if value is None or reading is None or follower.trusts_master or view.complaint:
            self._impasse = None
            return
        if is_own_address:  # it has restarted, and the others need not wait for its lease
            await view.ask(view.elector.revoke_lease(value.lease))
        elif not follower.is_port_closed and await view.ask(view.elector.has_lease(value.lease)):
            self._impasse = None
            return
        silent = value.master_address if follower.has_lost_master else None
        obstacle = await self._candidate.stand(value, reading, silent)
        self._note_impasse(
            obstacle
            and f"the master is gone, and {address} does not stand: {obstacle}. If nobody is "
            f"elected, start the missing members or see `txrocket switchover "
            f"{self._core.config.name} --force`"
        )

    async def _before_first_value(self) -> None:
        config, reading = self._core.config, self._view.reading
        if (registered := await self._peers.registered()) is None:
            self._note_impasse("no name server answers, so this broker cannot begin a replica set")
            return
        is_empty = not self._core.store.lookup.written_end
        was_master = not (is_empty or self._role_file.history.was_slave or config.role == "SLAVE")
        if MASTER_ID in registered.values():
            if was_master:
                self._note_impasse(f"another static master of {config.name} is registered")
            elif not isinstance(self.term, ReplicaTerm):
                await self._copy_from_static_master()
        elif not (is_empty or was_master):
            self._note_impasse(
                "this was a slave, and waits for its master to be given etcdEndpoints. If that is "
                f"gone for good, run `txrocket switchover {config.name} --force`"
            )
        elif reading and not (self._view.complaint or self._candidate.is_retired):
            self._note_impasse(await self._candidate.found(reading, registered))

    async def _copy_from_static_master(self) -> None:
        self._note_slave()
        await self._role_file.file.save()
        await self._end_term(CHANGING)
        self._core.store.commit_point.agree(NO_LIMIT)
        self._impasse = self._standing = None
        core, number = self._core, self._number()
        self._begin(
            ReplicaTerm(
                core, self._registrar, self._role_file, self._membership, self._network, number
            )
        )

    def _note_impasse(self, impasse: str | None) -> None:
        if impasse and self._has_waited_long() and impasse != self._logged_impasse:
            self._logged_impasse = impasse
            _log.error("There is no master: {impasse}", impasse=impasse)
        self._impasse = impasse

    async def _lead(self, value: SetValue) -> None:
        """Ending the replica's term fences the old master, which cannot commit without it."""
        membership, lookup = self._membership, self._core.store.lookup
        await self._end_term(CHANGING)
        try:
            await self._begin_epoch(value)
            if self._is_stopped or self._view.value != value:
                return
            _log.info(
                "Elected for epoch {n}, from offset {at}", n=value.epoch, at=lookup.written_end
            )
            self._impasse = self._standing = self._logged_impasse = None
            term = ElectedMasterTerm(
                self._core, self._registrar, membership, self._view, self._changed
            )
            self._begin(term)
            while not (term.quorum.is_deposed or self._is_stopped):
                await self._changes.wait()
            if not self._is_stopped:
                self.was_master_s = self._clock.seconds()
                _log.warn("No longer the master, as epoch {n} is over", n=value.epoch)
                await self._end_term("another broker has become the master")
                self._core.members.notify_all()
        except StoreUnavailable as error:
            self._impasse = str(error)
        if not self._is_stopped:
            self._had_master_s = self._clock.seconds()
            self._begin_replica_term()
            self._changed()

    async def _begin_epoch(self, value: SetValue) -> None:
        membership, store = self._membership, self._core.store
        if store.lookup.unsynced_bytes:
            raise StoreUnavailable(store.trouble or "the log cannot be synced")
        store.commit_point.agree(store.lookup.committed_end)
        is_forced = value.forced_epoch == value.epoch
        membership.begin(Epoch(value.epoch, value.tag, store.lookup.written_end, is_forced))
        membership.hear_of(value.epoch, value.swap_count)
        membership.change(
            set_id=value.set_id, may_have_lost=False, committed_end=store.lookup.committed_end
        )
        self._role_file.note(RoleHistory())
        saved_role = self._role_file.file.save_quietly()
        await membership.file.save()
        await saved_role

    def _begin_replica_term(self) -> None:
        core = self._core
        core.store.commit_point.agree(core.store.lookup.committed_end)
        self._begin(
            ElectedReplicaTerm(
                core,
                self._registrar,
                self._role_file,
                self._membership,
                self._network,
                self._changed,
            )
        )
        self._announce_replica()

    def _number(self) -> int:
        """Until the master has given it one, a number that is unlikely to be anyone else's."""
        value, address = self._view.value, self._core.config.address
        seat = value and value.members.get(self._membership.now.member_id)
        return seat.number if seat else 1000 + crc32(address.encode()) % 10**9

    def _announce_replica(self) -> None:
        """Not before a successor is registered, so that routes are never without a master."""
        standing = Standing(self._number(), takes_sends=False, relays=True)
        if standing != self._standing and not self._is_handing_over:
            self._standing = standing
            self._registrar.announce(standing, lambda _: None)

    # For front ends

    def _master_elsewhere(self) -> str | None:
        """The address of the master that it copies from, if that takes sends."""
        term, address = self.term, None
        if isinstance(term, ElectedReplicaTerm) and (master := term.follower.master):
            news = term.follower.news
            address = master.address if news and news.is_serving else None
        elif isinstance(term, ReplicaTerm) and term.complaint is None:
            address = term.master_address
        if address:
            self._had_master_s, self._logged_impasse = self._clock.seconds(), None
        return address

    def _has_waited_long(self) -> bool:
        return self._clock.seconds() - self._had_master_s > _EAGER_FOR_S

    def _complaint(self) -> str | None:
        view = self._view
        own = self._impasse or self.term.complaint
        if own and not isinstance(self.term, ElectedMasterTerm):
            own = view.complaint or own  # the likelier cause
        return view.conflict or self._core.store.trouble or own

    def status(self) -> ReplicaStatus:
        value = self._view.value
        status = describe(self._core, self._view, self._membership, self.term, self._complaint())
        status.can_stand = value is not None and self._candidate.obstacle(value) is None
        return status

    def _is_hopeless(self) -> bool:
        if isinstance(self.term, ElectedMasterTerm):
            return self.term.quorum.refusal is not None
        return self._has_waited_long() and isinstance(self.term, ElectedReplicaTerm | ReplicaTerm)

    async def find_master(self) -> str | None:
        await self._wait_until(
            lambda: self.is_serving or self._master_elsewhere() or self._is_hopeless(), _HOLD_S
        )
        if self.is_serving:
            return None
        if address := self._master_elsewhere():
            return address
        name = self._core.config.name
        raise StoreUnavailable(self._complaint() or f"no master of {name} takes sends at present")

    async def hand_over(self, address: str | None) -> str:
        if not isinstance(term := self.term, ElectedMasterTerm):
            raise BadRequest(f"{self._core.config.address} is not the master at present")
        if self._is_handing_over:
            raise BadRequest("a switchover is under way already")
        successor = switchover.choose_successor(term, address)
        _log.info("Handing the master's role to {successor}", successor=successor)
        self._is_handing_over = True
        try:
            await switchover.pass_role(term, self._peers, successor)
        except RocketError:
            self._end_hand_over()
            raise
        self._end_hand_over()
        await switchover.see_it_serve(self._clock, self._peers, successor)
        return successor

    def _end_hand_over(self) -> None:
        self._is_handing_over = False
        if isinstance(self.term, ElectedReplicaTerm):
            self._announce_replica()
        self._changed()

    async def take_over(self, force: bool) -> None:
        address = self._core.config.address
        if isinstance(self.term, ElectedMasterTerm):
            raise BadRequest(f"{address} is the master already")
        await self._view.refresh()
        if obstacle := await self._claim_role(self._view.reading, force):
            raise BadRequest(f"{address} cannot take over: {obstacle}")
        self._changed()
        await self._wait_until(lambda: isinstance(self.term, ElectedMasterTerm), _HOLD_S)
        if not isinstance(self.term, ElectedMasterTerm):
            raise StoreUnavailable(f"{address} was not elected; see `txrocket replicas`")
        await self._registrar.caught_up()

    async def _claim_role(self, reading: Reading | None, force: bool) -> str | None:
        view, candidate = self._view, self._candidate
        if reading is None or view.complaint:
            return view.complaint
        if view.value and not (force and candidate.obstacle(view.value)):
            return await candidate.succeed(view.value, reading)
        if not force or candidate.is_retired or self._core.store.trouble:
            return self._complaint() or "it is stopping, or its set has no value"
        _log.warn("Taking the master's role by force")
        await candidate.force(reading)
        return None

    async def retire(self) -> bool:
        self._candidate.retire()
        await self._wait_until(lambda: not self._is_handing_over, switchover.TAKE_OVER_S)
        if isinstance(self.term, ElectedMasterTerm):
            try:
                await self.hand_over(None)
            except RocketError as error:
                _log.warn("Stopping without a successor: {error}", error=error)
        if isinstance(term := self.term, ElectedReplicaTerm):
            follower = term.follower
            follower.leave()
            await self._wait_until(
                lambda: not (follower.news and follower.news.is_in_sync), _LEAVE_S
            )
        return self._master_elsewhere() is not None
