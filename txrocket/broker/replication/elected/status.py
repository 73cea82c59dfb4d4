"""A member's account of its replica set."""

from txrocket.broker.core import Core
from txrocket.broker.replication.elected.master_term import ElectedMasterTerm
from txrocket.broker.replication.elected.set_view import SetView
from txrocket.broker.replication.membership import Membership
from txrocket.broker.term import Term
from txrocket.wire.replica_status import MemberStatus, ReplicaStatus


def describe(
    core: Core, view: SetView, membership: Membership, term: Term, complaint: str | None
) -> ReplicaStatus:
    config, lookup, me = core.config, core.store.lookup, membership.now
    value, last = view.value, membership.last_epoch
    status = ReplicaStatus(
        config.name,
        config.address,
        role="master" if isinstance(term, ElectedMasterTerm) else "replica",
        is_elected=True,
        is_serving=term.takes_writes,
        epoch=me.epoch,
        log_end=lookup.written_end,
        committed_end=lookup.committed_end,
        members=[MemberStatus(config.address, is_in_sync=False)],
        complaint=complaint,
        set_id=me.set_id,
        member_id=me.member_id,
        swap_count=me.swap_count,
        min_in_sync=config.min_in_sync,
        log_epoch=last.number if last else 0,
        may_have_lost=me.may_have_lost,
        known_committed_end=max(lookup.committed_end, value.committed_end if value else 0),
        elector_complaint=view.complaint,
        elections_seen=view.elections_seen,
    )
    if value is None:
        return status
    status.master, status.epoch_began_ms = value.master_address, value.began_ms
    status.is_in_sync = me.member_id in value.in_sync
    lags = {me.member_id: 0} if status.role == "master" else {}
    if isinstance(term, ElectedMasterTerm):
        for member_id, replica in term.quorum.replicas.items():
            if replica.stream and replica.stream.progress.has_matched:
                lags[member_id] = lookup.written_end - replica.confirmed_end
    seats = sorted(value.members.items(), key=lambda item: item[1].number)
    listed = [MemberStatus(seat.address, m in value.in_sync, lags.get(m)) for m, seat in seats]
    status.members = listed if me.member_id in value.members else listed + status.members
    return status
