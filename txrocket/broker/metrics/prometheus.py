"""A broker's own metrics and health."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from txrocket.broker.broker import Broker
from txrocket.hosting.monitor import gauge, histogram
from txrocket.wire.replica_status import ReplicaStatus

# Connections, clients, and calls by their method and outcome.
GrpcFigures = tuple[int, int, Mapping[tuple[str, str], int]]


def complaint(broker: Broker) -> str | None:
    """What keeps it from doing its job, if anything."""
    if broker.roles.is_elected:
        return broker.roles.status().complaint
    return broker.current_term().complaint or broker.core.store.trouble


def collect(
    broker: Broker, grpc_figures: Callable[[], GrpcFigures] | None = None
) -> Iterator[Metric]:
    core, term = broker.core, broker.current_term()
    counts, lookup = core.statistics, core.store.lookup
    timers = len(term.writes().timers.pending) if term.takes_writes else 0
    transactions = len(term.writes().open_transactions.open) if term.takes_writes else 0
    in_flight = term.writes().popping.in_flight if term.takes_writes else 0
    counts.catch_up()
    yield histogram("send_seconds", "From reading a send to answering it.", counts.send_times)
    yield histogram("fsync_seconds", "Of each sync of the commit log.", core.store.sync_times)
    for name, text, count in [
        ("stored_messages", "Records stored, with the broker's own.", counts.stored.ever.messages),
        ("pulled_messages", "Messages given to consumers.", counts.pulled.ever.messages),
        ("failed_sends", "Sends that were refused.", counts.failed_sends),
        ("throttled_sends", "Sends that a quota held back or refused.", counts.throttled_sends),
    ]:
        yield CounterMetricFamily(f"txrocket_{name}", text, count)
    for name, text, count in [
        ("held_pulls", "Pulls and pops that wait for a message.", core.holds.count),
        ("inflight_messages", "Messages popped and not yet acknowledged.", in_flight),
        ("unsynced_bytes", "Of the commit log, written but not synced.", lookup.unsynced_bytes),
        ("pending_timers", "Messages that wait for their time.", timers),
        ("open_transactions", "Transactions that await a decision.", transactions),
    ]:
        yield gauge(name, text, count)
    lags = GaugeMetricFamily(
        "txrocket_replica_lag_bytes", "Not yet confirmed by a slave.", labels=["slave"]
    )
    for slave, lag_bytes in term.replica_lags().items():
        lags.add_metric([slave], lag_bytes)
    yield lags
    yield from _of_replica_set(broker.roles.status())
    if grpc_figures:
        yield from _of_grpc(*grpc_figures())


def _of_replica_set(status: ReplicaStatus) -> Iterator[Metric]:
    uncommitted_bytes = max(status.log_end - status.committed_end, 0)
    yield gauge("master", "As /master says.", status.is_serving)
    yield gauge("epoch", "The highest that this broker knows of.", status.epoch)
    yield gauge("uncommitted_bytes", "Of the commit log, not yet readable.", uncommitted_bytes)
    if not status.is_elected:
        return
    in_sync_count = sum(member.is_in_sync for member in status.members)
    for name, text, value in [
        ("in_sync", "Whether this member is among those that may be elected.", status.is_in_sync),
        ("in_sync_replicas", "How many members are, with the master.", in_sync_count),
        ("min_in_sync_replicas", "Its minInSyncReplicas.", status.min_in_sync),
        ("etcd_up", "Whether etcd answered the last call.", status.elector_complaint is None),
    ]:
        yield gauge(name, text, value)
    yield CounterMetricFamily("txrocket_elections", "Seen since its start.", status.elections_seen)


def _of_grpc(
    connections: int, clients: int, calls: Mapping[tuple[str, str], int]
) -> Iterator[Metric]:
    yield gauge("grpc_connections", "Open to the gRPC port.", connections)
    yield gauge("grpc_clients", "Producers and consumers of the 5.x SDKs.", clients)
    answered = CounterMetricFamily("txrocket_grpc_calls", "Answered.", labels=["method", "code"])
    for labels, count in calls.items():
        answered.add_metric(labels, count)
    yield answered
