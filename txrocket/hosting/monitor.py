"""A server's own `/metrics`, `/health`, `/live` and `/ready`, and a broker's `/master`."""

import itertools
from collections import deque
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
_RECENT_S: Final = 300  # longer than the time between two scrapes


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"txrocket_{name}", text, value)


def histogram(name: str, text: str, times: Histogram) -> Metric:
    buckets = zip([*map(str, BOUNDS_S), "+Inf"], itertools.accumulate(times.counts), strict=True)
    return HistogramMetricFamily(f"txrocket_{name}", text, list(buckets), times.sum_s)


def exposition(metrics: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: metrics)
    return generate_latest(collector)


class LongestStall:
    """The longest of those that ended in the last `_RECENT_S`."""

    def __init__(self) -> None:
        self._stalls: deque[tuple[float, float]] = deque()  # end and length; each outdoes the next

    def observe(self, now_s: float, length_s: float) -> None:
        while self._stalls and self._stalls[-1][1] <= length_s:
            self._stalls.pop()
        self._stalls.append((now_s, length_s))
        while self._stalls[0][0] < now_s - _RECENT_S:
            self._stalls.popleft()

    @property
    def seconds(self) -> float:
        return self._stalls[0][1] if self._stalls else 0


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
        self._longest_stall = LongestStall()
        self._probe = Alarm(reactor, self._probed)

    def start(
        self,
        collect: Callable[[], Iterable[Metric]],
        complaint: Callable[[], str | None],
        unreadiness: Callable[[], str | None],
        is_master: Callable[[], bool] | None = None,
    ) -> None:
        self._collect, self._complaint = collect, complaint
        self._unreadiness = unreadiness
        # To answer is to be alive: a restart cures nothing else that can go wrong.
        self._checks = {b"/health": complaint, b"/live": lambda: None, b"/ready": unreadiness}
        if is_master:
            self._checks[b"/master"] = lambda: None if is_master() else "not the serving master"
        self._ports = adopt(self._reactor, self.sockets, site_of(self._reactor, self))
        self._send_probe()

    async def stop(self) -> None:
        self._probe.clear()
        await stop_listening(self._ports)

    def _send_probe(self) -> None:
        self._due_s = self._reactor.seconds() + _PROBE_S
        self._probe.set(_PROBE_S)

    def _probed(self) -> None:
        now_s = self._reactor.seconds()
        self._lateness.observe(late_s := max(now_s - self._due_s, 0))
        self._longest_stall.observe(now_s, late_s)
        self._send_probe()

    def _metrics(self) -> Iterator[Metric]:
        yield histogram("reactor_lag_seconds", "How late timers run.", self._lateness)
        yield gauge(
            "reactor_longest_stall_seconds",
            "The latest that a timer ran in the last five minutes.",
            self._longest_stall.seconds,
        )
        yield gauge("connections", "Open now.", self._capacity.connections)
        yield gauge("healthy", "As /health says.", self._complaint() is None)
        yield gauge("ready", "As /ready says.", self._unreadiness() is None)
        yield from self._collect()

    def render_GET(self, request: Request) -> bytes:
        request.setHeader(b"content-type", METRICS_TYPE)
        request.setHeader(b"x-content-type-options", b"nosniff")
        if request.path == b"/metrics":
            return exposition(self._metrics())
        if (check := self._checks.get(request.path or b"")) is None:
            request.setResponseCode(404)
            return b"there are only /metrics, %s\n" % b", ".join(self._checks)
        complaint = check()
        request.setResponseCode(503 if complaint else 200)
        return f"{complaint or 'ok'}\n".encode()

    render_OPTIONS = render_GET  # which HAProxy's checks send unless told otherwise
