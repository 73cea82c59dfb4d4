"""A broker's own metrics and health."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from txrocket.broker.broker import Broker
from txrocket.broker.replication.follower import State
from txrocket.hosting.monitor import gauge, histogram


def complaint(broker: Broker) -> str | None:
    """What keeps it from doing its job, if anything."""
    if broker.follower and broker.follower.state is not State.FOLLOWING:
        return "this slave is not copying from its master"
    return broker.store.trouble


def collect(broker: Broker) -> Iterator[Metric]:
    counts, lookup = broker.statistics, broker.store.lookup
    counts.catch_up()
    yield histogram("send_seconds", "From reading a send to answering it.", counts.send_times)
    yield histogram("fsync_seconds", "Of each sync of the commit log.", broker.store.sync_times)
    for name, text, count in [
        ("stored_messages", "Records stored, with the broker's own.", counts.stored.ever.messages),
        ("pulled_messages", "Messages given to consumers.", counts.pulled.ever.messages),
        ("failed_sends", "Sends that were refused.", counts.failed_sends),
    ]:
        yield CounterMetricFamily(f"txrocket_{name}", text, count)
    for name, text, count in [
        ("held_pulls", "Pulls that wait for a message.", broker.holds.count),
        ("unsynced_bytes", "Of the commit log, written but not synced.", lookup.unsynced_bytes),
        ("pending_timers", "Messages that wait for their time.", len(broker.timers.pending)),
        ("open_transactions", "Transactions that await a decision.", len(broker.ledger.open)),
    ]:
        yield gauge(name, text, count)
    lags = GaugeMetricFamily(
        "txrocket_replica_lag_bytes", "Not yet confirmed by a slave.", labels=["slave"]
    )
    for feed in broker.slaves.feeds:
        if feed.confirmed.stop:
            lags.add_metric([feed.peer], lookup.log_end + 1 - feed.confirmed.stop)
    yield lags
