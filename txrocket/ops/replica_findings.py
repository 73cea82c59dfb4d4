"""The doctor's findings about replica sets."""

from collections.abc import Iterator

from txrocket.ops.finding import Finding
from txrocket.ops.replica_sets import ReplicaSet, advice_without_master


def diagnose_set(found: ReplicaSet) -> Iterator[Finding]:
    """A static pair's lack of a master or a slave is found from its settings instead."""
    if found.rivals:
        routed = found.master.row.address if found.master else "another"
        yield Finding(
            "two-masters",
            found.name,
            f"Routes name {routed}, and {', '.join(found.rivals)} also runs as its master. A "
            "client with an older route may store messages there that no consumer reads.",
            "Stop the one that should not be master, and bring it back as a slave.",
        )
    if found.is_elected:
        yield from _service(found)
        yield from _etcd(found)
    yield from _members(found)


def _service(found: ReplicaSet) -> Iterator[Finding]:
    if found.master is None:
        problem = f"Nobody is elected, so it takes no sends: {found.why_no_master}."
        yield Finding("no-master", found.name, problem, advice_without_master(found))
    elif found.master.status and not found.is_serving:
        status = found.master.status
        problem = f"Its master takes no sends: {status.complaint or 'it waits for its replicas'}."
        if found.in_sync_count < status.min_in_sync:
            cure = "Start or mend the other members, or lower minInSyncReplicas."
            yield Finding("too-few-in-sync", found.name, problem, cure)
        elif status.complaint:
            yield Finding("master-not-serving", found.name, problem, "See `txrocket replicas`.")


def _etcd(found: ReplicaSet) -> Iterator[Finding]:
    if problems := found.etcd_problems:
        yield Finding(
            "etcd-unreachable",
            found.name,
            f"{', '.join(problems)} cannot use etcd: {next(iter(problems.values()))}. If a member "
            "fails or the master restarts meanwhile, sends are refused until etcd is back.",
            "Mend etcd or the way to it, and restart no member until then.",
        )


def _members(found: ReplicaSet) -> Iterator[Finding]:
    for member in found.members:
        row, subject = member.row, f"{found.name} at {member.row.address}"
        if row.role == "unreachable":
            # Or else it is found as broker-unreachable or broker-missing.
            if found.is_elected and not member.is_registered:
                cure = "Start it again. It catches up by itself."
                yield Finding("member-down", subject, row.problem or "", cure)
        elif found.master is None or member is found.master or member.status is None:
            continue
        elif row.problem or (found.is_elected and not row.in_sync):
            behind = f"it is {row.lag_bytes or 0:,} bytes behind, and cannot be elected"
            yield Finding(
                "member-out-of-sync",
                subject,
                f"It does not keep up with its master: {row.problem or behind}.",
                "If it is catching up, wait. If not, its log has more.",
            )
