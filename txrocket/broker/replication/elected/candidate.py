"""When a member may make itself the master, and the swap by which it does."""

from typing import Final

from msgspec.structs import replace

from txrocket.broker.core import Core
from txrocket.broker.replication.elected.lease import LEASE_S
from txrocket.broker.replication.elected.peers import Peers
from txrocket.broker.replication.elected.set_view import SetValue, SetView, seated
from txrocket.broker.replication.electors.elector import Reading
from txrocket.broker.replication.membership import Membership
from txrocket.runtime.timing import now_ms
from txrocket.wire.replica_status import ReplicaStatus

# For how many looks it leaves the role to a member that would save others a cut.
_COURTESY_ROUNDS: Final = 5
_REMEMBERED_CLAIMS: Final = 1000


class Candidate:
    """Its methods that stand return why it did not, or None, and may raise ElectorUnavailable.

    Even then the swap may land, so `has_won` has to be asked after each reading.
    """

    def __init__(self, core: Core, view: SetView, membership: Membership, peers: Peers) -> None:
        self._core = core
        self._config = core.config
        self._lookup = core.store.lookup
        self._view = view
        self._membership = membership
        self._peers = peers
        self._claims: list[str] = []  # the tags of the epochs that it has tried to begin
        self._courtesies = ("", 0)
        self.is_retired = False

    def retire(self) -> None:
        self.is_retired = True

    def has_won(self) -> SetValue | None:
        """Only once, so that no epoch is begun twice. A forced value may be of another set."""
        value = self._view.stored
        if value and value.tag in self._claims and value.master == self._membership.now.member_id:
            self._claims.clear()
            return value
        return None

    def _handicap(self, value: SetValue) -> str | None:
        me = self._membership.now
        if self.is_retired or self._core.store.trouble:
            return self._core.store.trouble or "it is stopping"
        if me.member_id not in value.in_sync:
            eligible = value.addresses(list(value.in_sync))
            # Its address may be among them, for the store that it had before.
            cause = "is not in sync" if me.member_id in value.members else "has a new store"
            return f"it {cause}; only {eligible} may be elected"
        if not me.may_have_lost and self._lookup.written_end < value.committed_end:
            return "its log is shorter than what was committed"
        return None

    def obstacle(self, value: SetValue) -> str | None:
        """What keeps it from standing by itself."""
        is_marked = self._membership.now.may_have_lost
        return self._handicap(value) or (
            "it may have lost what it confirmed" if is_marked else None
        )

    async def stand(self, value: SetValue, reading: Reading, silent: str | None) -> str | None:
        """In place of a master that is gone. `silent` is an address not worth waiting for."""
        if handicap := self._handicap(value):
            return handicap
        others = await self._others(value, silent)
        if objection := self._handicap(value) or self._objection(value, others):
            return objection
        in_sync = [m for m in value.in_sync if m != value.master or m == self._me]
        is_enough = len(in_sync) >= self._config.min_in_sync
        await self._claim(reading, replace(value, in_sync=tuple(in_sync)) if is_enough else value)
        return None

    async def _others(self, value: SetValue, silent: str | None) -> list[ReplicaStatus]:
        """Members that are new or have moved are not in the value, but name servers have them."""
        listed = {seat.address for seat in value.members.values()}
        statuses = await self._peers.statuses(each for each in listed if each != silent)
        is_short = 1 + sum(map(bool, statuses)) < self._config.min_in_sync
        if is_short or self._membership.now.may_have_lost:
            registered = await self._peers.registered() or {}
            statuses += await self._peers.statuses(registered.keys() - listed)
        # By id, as a name server may list one member under another address than its own.
        found = {s.member_id: s for s in statuses if s and s.set_id in ("", value.set_id)}
        return [status for member_id, status in found.items() if member_id != self._me]

    @property
    def _me(self) -> str:
        return self._membership.now.member_id

    def _objection(self, value: SetValue, others: list[ReplicaStatus]) -> str | None:
        members = [each for each in others if each.set_id]
        for each in members:
            if (each.epoch, each.swap_count) > (value.epoch, value.swap_count):
                self._membership.hear_of(each.epoch, each.swap_count)
                return f"{each.address} knows of a later value than etcd gave"
            is_comparable = each.log_epoch >= value.forced_epoch
            if is_comparable and each.committed_end > self._lookup.written_end:
                return f"{each.address} has committed messages that it lacks"
        if (count := 1 + len(others)) < self._config.min_in_sync:
            return (
                f"only {count} of the {len(value.members)} known members can be reached, "
                f"and minInSyncReplicas is {self._config.min_in_sync}"
            )
        last = self._membership.last_epoch
        own_length = last.number if last else 0, self._lookup.written_end
        rivals = {each.member_id: each for each in members if each.member_id in value.in_sync}
        longer = [r for r in rivals.values() if (r.log_epoch, r.log_end) > own_length]
        if self._membership.now.may_have_lost:
            return self._objection_if_marked(value, rivals, longer)
        tag, count = self._courtesies
        self._courtesies = value.tag, count + 1 if tag == value.tag else 1
        if any(each.can_stand for each in longer) and self._courtesies[1] <= _COURTESY_ROUNDS:
            return "another member has a longer log"
        return None

    def _objection_if_marked(
        self, value: SetValue, rivals: dict[str, ReplicaStatus], longer: list[ReplicaStatus]
    ) -> str | None:
        if absent := [m for m in value.in_sync if m not in rivals and m != self._me]:
            return (
                "it may have lost what it confirmed, and waits to compare its log with that of "
                + value.addresses(absent)
            )
        if longer or not all(each.may_have_lost for each in rivals.values()):
            return "it may have lost what it confirmed, and another member has more"
        return None

    async def succeed(self, value: SetValue, reading: Reading) -> str | None:
        """At the wish of a master that lives on, and so stays in sync."""
        if obstacle := self.obstacle(value):
            return obstacle
        await self._claim(reading, value)
        return None

    async def found(self, reading: Reading, registered: dict[str, int]) -> str | None:
        """Make the first value. This store must be empty, or have been the static master's."""
        statuses = await self._peers.statuses(registered)
        is_empty = not self._lookup.written_end
        for status in statuses:
            if status and status.set_id:
                return f"{status.address} belongs to a set of which etcd has no value"
            if is_empty and (status is None or status.log_end):
                return "this store is empty, and another broker of its name may have messages"
        await self._claim(reading, self._alone(self._core.machine.new_id(), statuses))
        return None

    async def force(self, reading: Reading) -> None:
        stored = self._view.stored
        addresses = [seat.address for seat in stored.members.values()] if stored else []
        statuses = await self._peers.statuses([*addresses, *(await self._peers.registered() or ())])
        set_id = self._membership.now.set_id or (stored and stored.set_id)
        value = self._alone(set_id or self._core.machine.new_id(), statuses)
        await self._claim(reading, replace(value, forced_epoch=value.epoch + 1))

    def _alone(self, set_id: str, statuses: list[ReplicaStatus | None]) -> SetValue:
        """A value with only this member in sync, and as late as any that is known to anyone."""
        stored, me = self._view.stored, self._membership.now
        known = [(each.epoch, each.swap_count) for each in (me, stored, *statuses) if each]
        epoch, swap_count = max(known)
        members = seated(stored.members if stored else {}, self._me, self._config.address)
        return SetValue(set_id, epoch, "", self._me, (self._me,), members, 0, swap_count)

    async def _claim(self, reading: Reading, value: SetValue) -> None:
        view, machine = self._view, self._core.machine
        await self._membership.file.save()  # its id, before etcd has it
        claim = replace(
            value,
            epoch=value.epoch + 1,
            tag=machine.new_id(),
            master=self._me,
            members=seated(value.members, self._me, self._config.address),
            lease=await view.ask(view.elector.grant_lease(LEASE_S)),
            committed_end=min(
                max(value.committed_end, self._lookup.committed_end), self._lookup.written_end
            ),
            began_ms=now_ms(machine.clock),
        )
        self._claims = [*self._claims[-_REMEMBERED_CLAIMS:], claim.tag]
        await view.swap(reading, claim)
