"""The clients' statistics as Prometheus metrics."""

from collections.abc import Iterator
from typing import Final, Protocol

import attrs
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from txrocket import ConsumerStats, Health, ProducerStats

__all__ = ["ClientCollector"]

# The other fields only grow.
_GAUGES: Final = {"in_flight", "buffered_messages", "handlers_at_work", "queues", "lag"}


class _Reporting(Protocol):
    @property
    def health(self) -> Health: ...

    def stats(self) -> ProducerStats | ConsumerStats: ...


class ClientCollector(Collector):
    """Register one with `prometheus_client`, for all the producers and consumers of a program.

    Each field of `ProducerStats` and `ConsumerStats` becomes a metric, such as
    `txrocket_producer_sent_messages_total` or `txrocket_consumer_lag`, and so does `healthy`.

    Args:
        clients: Producers and consumers of any style. Each one's keyword is its `client` label.
    """

    def __init__(self, **clients: _Reporting) -> None:
        self._clients = clients

    def collect(self) -> Iterator[Metric]:
        """Prometheus calls this at each scrape. It never waits for a broker."""
        metrics: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for label, client in self._clients.items():
            stats = client.stats()
            role = "producer" if isinstance(stats, ProducerStats) else "consumer"
            for field, value in (attrs.asdict(stats) | {"healthy": bool(client.health)}).items():
                if (name := f"txrocket_{role}_{field}") not in metrics:
                    is_gauge = field in _GAUGES or field == "healthy"
                    kind = GaugeMetricFamily if is_gauge else CounterMetricFamily
                    text = f"A txrocket {role}: {field.replace('_', ' ')}."
                    metrics[name] = kind(name, text, labels=["client"])
                if value is not None:
                    metrics[name].add_metric([label], value)
        return iter(metrics.values())
