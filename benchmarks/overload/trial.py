"""One broker under a cap on memory, and what another client sees of it while a case runs."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks import usage
from tests.support.live import LiveBroker, LiveClient
from txrocket.wire import requests

MEMORY_CAP_BYTES = 1024**3
_PING_INTERVAL_S = 0.005


class Measurement(NamedTuple):
    seconds: float
    cpu_s: float
    longest_wait_ms: float  # of another connection's ping
    peak_mib: float  # anonymous memory, sampled with each ping


class Trial(ExitStack):
    """What a case is given. It starts a broker, prepares, and does its work under `measured`."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="txrocket-")))
        self.measurements: list[Measurement] = []
        self.remarks: list[str] = []  # further figures to print
        self.faults: list[str] = []  # what fell short

    def scaled(self, full_count: int) -> int:
        return max(round(full_count * self._share), 1)

    def start_broker(self, max_open_files: int | None = None, **keys: object) -> LiveBroker:
        keys = {"flushDiskType": "ASYNC_FLUSH"} | keys
        self.broker = LiveBroker(self.folder, self.folder / "log", max_open_files, **keys)
        self.enter_context(self.broker)
        self.start_again()
        return self.broker

    def start_again(self) -> float:
        """After a stop or a kill. Returns the seconds that it took."""
        seconds = self.broker.start()
        resource.prlimit(self.broker.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
        return seconds

    def expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self.faults.append(otherwise)

    @contextmanager
    def measured(self) -> Iterator[None]:
        """The broker must run throughout. A case may have several such parts."""
        process = self.broker.process
        ours, theirs = multiprocessing.Pipe()
        # Not forked, or it would keep the case's sockets open.
        pinger = multiprocessing.get_context("spawn").Process(
            target=_ping, args=(self.broker.address, process.pid, theirs), daemon=True
        )
        pinger.start()
        theirs.close()
        ours.recv()
        began_s, cpu_s = time.perf_counter(), usage.cpu_s(process)
        try:
            yield
            seconds, cpu_s = time.perf_counter() - began_s, usage.cpu_s(process) - cpu_s
            ours.send("stop")
            self.measurements.append(Measurement(seconds, cpu_s, *ours.recv()))
        finally:
            pinger.kill()
            pinger.join()


def _ping(address: str, pid: int, parent: Connection) -> None:
    """In a process of its own, so that the load does not delay it."""
    longest_s = peak_mib = 0.0
    with LiveClient(address) as client:
        client.ok(ping := requests.GetMaxOffset("ping", 0))
        parent.send("ready")
        while not parent.poll(_PING_INTERVAL_S):
            began_s = time.perf_counter()
            client.ok(ping)
            longest_s = max(longest_s, time.perf_counter() - began_s)
            peak_mib = max(peak_mib, usage.proc_mib(f"/proc/{pid}/status", "RssAnon"))
    parent.send((longest_s * 1000, peak_mib))
