"""A server's own `/metrics` and `/health`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, Final

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from twisted.logger import Logger
from twisted.web.resource import Resource
from twisted.web.server import Request

from txrocket.hosting.web import site_of
from txrocket.remoting.capacity import Capacity
from txrocket.remoting.server import adopt, bind, port_of, stop_listening
from txrocket.runtime.histogram import BOUNDS_S, Histogram
from txrocket.runtime.timing import Alarm
from txrocket.settings.server import ServerConfig

_log = Logger()

METRICS_TYPE: Final = b"text/plain; version=0.0.4; charset=utf-8"
_PROBE_S: Final = 0.1


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"txrocket_{name}", text, value)


def histogram(name: str, text: str, times: Histogram) -> Metric:
    buckets = zip([*map(str, BOUNDS_S), "+Inf"], itertools.accumulate(times.counts), strict=True)
    return HistogramMetricFamily(f"txrocket_{name}", text, list(buckets), times.sum_s)


def exposition(metrics: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: metrics)
    return generate_latest(collector)


class Monitor(Resource):
    """Creating one takes its port, and may raise StartError."""

    isLeaf = True

    def __init__(self, reactor: Any, config: ServerConfig, capacity: Capacity) -> None:
        super().__init__()
        self._reactor = reactor
        self._capacity = capacity
        (self.sockets,) = bind(config.bind_hosts, config.metrics_port or 0)
        config.metrics_port = port_of(self.sockets)
        _log.info("Metrics and health on port {port}", port=config.metrics_port)
        self._lateness = Histogram()
        self._probe = Alarm(reactor, self._probed)

    def start(
        self, collect: Callable[[], Iterable[Metric]], complaint: Callable[[], str | None]
    ) -> None:
        self._collect, self._complaint = collect, complaint
        self._ports = adopt(self._reactor, self.sockets, site_of(self._reactor, self))
        self._send_probe()

    async def stop(self) -> None:
        self._probe.clear()
        await stop_listening(self._ports)

    def _send_probe(self) -> None:
        self._due_s = self._reactor.seconds() + _PROBE_S
        self._probe.set(_PROBE_S)

    def _probed(self) -> None:
        self._lateness.observe(max(self._reactor.seconds() - self._due_s, 0))
        self._send_probe()

    def _metrics(self) -> Iterator[Metric]:
        yield histogram("reactor_lag_seconds", "How late timers run.", self._lateness)
        yield gauge("connections", "Open now.", self._capacity.connections)
        yield gauge("healthy", "As /health says.", self._complaint() is None)
        yield from self._collect()

    def render_GET(self, request: Request) -> bytes:
        request.setHeader(b"content-type", METRICS_TYPE)
        request.setHeader(b"x-content-type-options", b"nosniff")
        if request.path == b"/metrics":
            return exposition(self._metrics())
        if request.path != b"/health":
            request.setResponseCode(404)
            return b"there are only /metrics and /health\n"
        complaint = self._complaint()
        request.setResponseCode(503 if complaint else 200)
        return f"{complaint or 'ok'}\n".encode()
