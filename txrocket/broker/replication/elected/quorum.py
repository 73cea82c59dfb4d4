"""Which members a master's commits wait for, and keeping etcd's list of them up to date."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from txrocket.broker.config import MAX_MEMBERS
from txrocket.broker.core import Core
from txrocket.broker.replication.elected.lease import Lease
from txrocket.broker.replication.elected.replicas import BEAT_S, PATIENCE_BEATS, Replica
from txrocket.broker.replication.elected.set_view import Seat, SetValue, SetView, seated
from txrocket.broker.replication.electors.elector import ElectorUnavailable
from txrocket.broker.replication.streams import Stream
from txrocket.runtime.coalesced import Coalesced
from txrocket.runtime.timing import Repeater, now_ms
from txrocket.store.commit_point import NO_LIMIT

_log = Logger()

_BEATS_A_RENEWAL: Final = 3
_STUCK_BEATS: Final = 14
_FRESH_MS: Final = 2000


class Quorum:
    """Moves the commit point for one elected term. Two rules keep all that it commits:

    - Nothing is committed before every counted member has confirmed it.
    - A member counts from before the swap that adds it until the swap that drops it is known to
      have landed. A swap of unknown outcome may land for as long as the revision is the same.

    Whoever is elected next is so among those counted, and stops confirming once it has won.
    `on_change` is called whenever `refusal` or `is_deposed` may have changed.
    """

    def __init__(self, core: Core, view: SetView, on_change: Callable[[], None]) -> None:
        if view.value is None or view.reading is None:
            raise RuntimeError("there is no value to be the master by")
        self._core = core
        self._point = core.store.commit_point
        self._view = view
        self._on_change = on_change
        self.value, self._reading = view.value, view.reading
        self._me = self.value.master
        self._log_ends: deque[int] = deque(maxlen=PATIENCE_BEATS + 1)
        self.replicas = {m: Replica(self._log_ends) for m in self.value.members if m != self._me}
        self._proposed: set[str] = set()  # by swaps from this revision
        self._joining: set[str] = set()
        self._counted: list[Replica] = []
        self._lease = Lease(view, self.value.lease)
        self._calls = Coalesced(lambda: Deferred.fromCoroutine(self._call_elector()))
        self._beats = Repeater(core.machine.clock, BEAT_S, self._beat)
        self._beat_count = self._stuck_beats = self._last_committed_end = 0
        self.refusal: str | None = None  # why nothing can be committed
        self.is_deposed = self._is_stopped = False

    def start(self) -> None:
        self._beats.start()
        self._review()

    def stop(self) -> None:
        if self._is_stopped:
            return
        self._is_stopped = True
        self._beats.stop()
        self._point.agree(self._point.committed_end)
        self.lease_given_up = self._lease.give_up()

    def connected(self, stream: Stream) -> None:
        self.replicas.setdefault(stream.member_id, Replica(self._log_ends)).connect(stream)
        self._review()

    def disconnected(self, stream: Stream) -> None:
        if (replica := self.replicas.get(stream.member_id)) and replica.stream is stream:
            replica.disconnect()
            self._review()

    def confirmed(self, stream: Stream) -> None:
        if (replica := self.replicas.get(stream.member_id)) is None or self._is_stopped:
            return
        replica.note_progress(stream)
        if stream.member_id not in self.value.in_sync or self.refusal or replica.is_leaving:
            self._review()
        else:
            self._commit()

    def _commit(self) -> None:
        if len(self.value.in_sync) < self._core.config.min_in_sync:
            self._point.agree(0)
        else:
            self._point.agree(min([r.confirmed_end for r in self._counted], default=NO_LIMIT))

    def _counted_ids(self) -> list[str]:
        counted = {*self.value.in_sync, *self._proposed, *self._joining}
        return [member_id for member_id in self.replicas if member_id in counted]

    @property
    def is_current(self) -> bool:
        """Whether all who could be elected have answered lately, and so cannot have been."""
        oldest_ms = now_ms(self._core.machine.clock) - _FRESH_MS
        return not self._is_stopped and all(
            replica.stream and replica.stream.progress.heard_ms >= oldest_ms
            for replica in self._counted
        )

    @property
    def gives_up(self) -> bool:
        """Whether it cannot commit for a cause that another master would not have."""
        point, store = self._point, self._core.store
        is_disk_slow = bool(self._log_ends) and point.durable_end < self._log_ends[0]
        is_own_fault = store.trouble or is_disk_slow or self._view.complaint
        return self._stuck_beats >= _STUCK_BEATS and bool(is_own_fault)

    def check(self) -> Deferred[None]:
        """Fire when etcd has been asked again."""
        return self._calls.run()

    def note_deposed(self) -> None:
        self.is_deposed = True
        self._on_change()

    def _beat(self) -> None:
        store, committed_end = self._core.store, self._point.committed_end
        self._log_ends.append(written_end := store.lookup.written_end)
        for replica in self.replicas.values():
            replica.beat()
        has_stalled = self._last_committed_end == committed_end < written_end
        self._stuck_beats = (
            self._stuck_beats + 1 if has_stalled or self.refusal or store.trouble else 0
        )
        self._last_committed_end = committed_end
        self._beat_count += 1
        is_due = self._beat_count % _BEATS_A_RENEWAL == 0
        if self._stuck_beats == _STUCK_BEATS:
            cause = self.refusal or store.trouble or "its disk or its replicas are too slow"
            _log.warn("This master cannot commit, and gives up its lease: {cause}", cause=cause)
            self._lease.give_up()
        elif is_due and self._stuck_beats < _STUCK_BEATS:
            self._lease.keep()
        self._review()
        if not (self._calls.is_running or self._is_stopped) and (is_due or self._needs_swap()):
            self._calls.run()

    def _review(self) -> None:
        if self._is_stopped or self.is_deposed:
            return
        self._joining = {
            member_id
            for member_id, replica in self.replicas.items()
            if replica.keeps_up
            and not replica.is_leaving
            and (replica.is_near or (member_id in self._joining and replica.confirmed_end))
        }
        self._counted = [self.replicas[member_id] for member_id in self._counted_ids()]
        self.refusal = self._find_refusal()
        self._commit()
        self._on_change()
        if self._needs_swap() and not (self._calls.is_running or self._view.complaint):
            self._calls.run()

    def _find_refusal(self) -> str | None:
        least, value = self._core.config.min_in_sync, self.value
        confirming = 1 + sum(r.keeps_up for m, r in self.replicas.items() if m in value.in_sync)
        if confirming < least:
            return (
                f"only {confirming} of the {len(value.members)} known members of "
                f"{self._core.config.name} can confirm a write, and minInSyncReplicas is {least}"
            )
        if self._view.complaint and not all(replica.keeps_up for replica in self._counted):
            return f"a member has failed, and cannot be dropped while {self._view.complaint}"
        return None

    def _wanted_in_sync(self) -> tuple[str, ...]:
        stored, committed_end = self.value.in_sync, self._point.committed_end
        wanted = [self._me]
        for member_id, replica in self.replicas.items():
            if member_id in stored:
                is_fit = replica.keeps_up and not replica.is_leaving
            else:
                is_fit = member_id in self._joining and replica.confirmed_end >= committed_end
            wanted += [member_id] * is_fit
        unfit = [member_id for member_id in stored if member_id not in wanted]
        unfit.sort(key=lambda m: (not self.replicas[m].keeps_up, -self.replicas[m].confirmed_end))
        missing = max(self._core.config.min_in_sync - len(wanted), 0)
        return tuple(sorted(wanted + unfit[:missing]))

    def _wanted_members(self, in_sync: tuple[str, ...]) -> dict[str, Seat]:
        """One that is absent makes way for whoever has its address, and in the end for anyone."""
        present = {m: r.stream.address for m, r in self.replicas.items() if r.stream}
        taken = {self._core.config.address, *present.values()}
        is_crowded = len(self.value.members) > MAX_MEMBERS
        members = {
            member_id: seat
            for member_id, seat in self.value.members.items()
            if member_id in in_sync
            or member_id in present
            or not (seat.address in taken or is_crowded or self.replicas[member_id].is_long_gone)
        }
        for member_id, address in present.items():
            members = seated(members, member_id, address)
        return members

    def _wanted(self) -> SetValue:
        in_sync, lease_id = self._wanted_in_sync(), self._lease.id or self.value.lease
        members = self._wanted_members(in_sync)
        return replace(self.value, in_sync=in_sync, members=members, lease=lease_id)

    def _needs_swap(self) -> bool:
        """Even for the same value, while only a new revision can rule an earlier swap out."""
        return not self._is_stopped and (bool(self._proposed) or self._wanted() != self.value)

    async def _call_elector(self) -> None:
        if self._is_stopped or self.is_deposed:
            return
        if not self._needs_swap():
            await self._view.refresh()
            self._take_reading()
        with suppress(ElectorUnavailable):
            while self._needs_swap() and not self.is_deposed:
                wanted = replace(self._wanted(), committed_end=self._point.committed_end)
                self._proposed.update(wanted.in_sync)
                await self._view.swap(self._reading, wanted)
                if not self._take_reading():
                    break
        self._review()

    def _take_reading(self) -> bool:
        """Whether the revision has changed."""
        value, reading, before = self._view.value, self._view.reading, self.value
        if reading is None or reading == self._reading or self._is_stopped:
            return False
        if value is None or value.tag != before.tag:
            self.note_deposed()
            return True
        self.value, self._reading = value, reading
        self._proposed.clear()
        for member_id in value.members.keys() - {self._me, *self.replicas}:
            self.replicas[member_id] = Replica(self._log_ends)
        self.replicas = {m: r for m, r in self.replicas.items() if r.stream or m in value.members}
        if value.in_sync != before.in_sync:
            _log.info("In sync now: {members}", members=value.addresses(list(value.in_sync)))
        self._review()
        return True
