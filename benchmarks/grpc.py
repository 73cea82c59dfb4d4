"""The Java gRPC SDK against txrocket, and against Apache 5.3.3's broker and proxy in one JVM."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import usage
from benchmarks.__main__ import LOAD_JVM_OPTIONS
from benchmarks.pipelined import send_pipelined
from benchmarks.pop import AFTERMATH_S, INVISIBLE_S, KINDS, spread
from benchmarks.workload import BODY_BYTES, QUEUES, Outcome
from interop.harness import maven, own_network
from interop.harness.lab import Lab
from interop.sdks.cluster import Cluster, start_cluster
from interop.sdks.drivers import SdkDriver
from tests.support.live import LiveClient

SENT, BACKLOG = "Orders", "Backlog"
RECEIVING_THREADS = 8
# More than either server delivers in a second, as a receive that finds nothing spoils a run.
BACKLOG_PER_S = 30_000


class Figures(NamedTuple):
    rate: float
    cpu_us: float
    memory_mib: float
    p99_ms: float
    client_cpu_us: float  # which sets the rate where the client has too few cores
    failed_requests: int


@dataclass(frozen=True)
class Bench:
    """One make's servers, and the JVM that loads them."""

    cluster: Cluster
    driver: SdkDriver
    is_plaintext: bool

    def send(self, threads: int, seconds: float) -> Figures:
        with closing(self.driver.open("SdkSendLoad", self._access, SENT, BODY_BYTES)) as load:
            return self._measure(partial(load.run, threads, seconds), aftermath_s=1)

    def fill(self, count: int) -> None:
        while count > 0:
            count -= send_pipelined(self.cluster.masters[0], BACKLOG, 0.1).messages

    def receive(self, seconds: float) -> Figures:
        """As a new group, from the start of the backlog."""
        wanted = {"group": self.cluster.group(), "topic": BACKLOG}
        with LiveClient(self.cluster.masters[0]) as client:
            for queue in range(QUEUES):
                client.commit(0, BACKLOG, queue, wanted["group"])
        with closing(self.driver.open("SdkReceiveLoad", self._access, wanted, INVISIBLE_S)) as load:
            aftermath_s = AFTERMATH_S if self.cluster.is_apache else 1
            figures = self._measure(partial(load.run, RECEIVING_THREADS, seconds), aftermath_s)
            if load.emptyReceives():
                raise RuntimeError("a receive found nothing; the backlog may be too short")
        return figures

    @property
    def _access(self) -> dict[str, object]:
        return {"endpoints": self.cluster.endpoints, "plaintext": self.is_plaintext}

    def _measure(self, run: Callable[[], dict], aftermath_s: float) -> Figures:
        servers = (broker := self.cluster.brokers[0]), *broker.namesrvs
        began_cpu_s = sum(map(usage.cpu_s, servers))
        began_client_cpu_s = usage.cpu_s(self.driver)
        outcome = Outcome(**run())
        client_us = (usage.cpu_s(self.driver) - began_client_cpu_s) / outcome.messages * 1e6
        memory_mib = usage.anonymous_mib(*servers)
        time.sleep(aftermath_s)
        cpu_us = (sum(map(usage.cpu_s, servers)) - began_cpu_s) / outcome.messages * 1e6
        rate = outcome.messages / outcome.elapsed_s
        return Figures(rate, cpu_us, memory_mib, outcome.p99_ms, client_us, outcome.failed_requests)


LOADS: dict[str, tuple[str, Callable[..., Figures]]] = {
    "send": ("Sends from 32 threads", partial(Bench.send, threads=32)),
    "send-one": ("Sends from one thread", partial(Bench.send, threads=1)),
    "receive": (f"Receive and ack from {RECEIVING_THREADS} threads", Bench.receive),
}


def start_bench(lab: Lab, name: str, arguments: argparse.Namespace) -> Bench:
    cluster = start_cluster(lab, KINDS[name], flushDiskType=arguments.flush)
    for topic in (SENT, BACKLOG):
        cluster.topic("NORMAL", topic, QUEUES)
    longest_s = max(arguments.seconds, arguments.warm_up)
    options = [*LOAD_JVM_OPTIONS, "-Drocketmq.log.level=warn"]
    driver = lab.start(
        "sdk-java", partial(SdkDriver, "java", jvm_options=options, call_timeout_s=longest_s + 90)
    )
    return Bench(cluster, driver, arguments.plaintext)


def summary(runs: list[Figures]) -> str:
    *columns, failures = zip(*runs, strict=True)
    units = "a second", "µs of CPU each", "MiB", "ms at p99", "µs of client CPU"
    return f"{', '.join(map(spread, columns, units, (0, 0, 0, 1, 0)))}, {sum(failures)} failed"


def compare(lab: Lab, arguments: argparse.Namespace) -> None:
    benches = {name: start_bench(lab, name, arguments) for name in arguments.servers}
    transport = "plaintext" if arguments.plaintext else "TLS"
    print(f"{BODY_BYTES}-byte bodies, {transport}, {arguments.flush}")
    print("CPU and anonymous memory are those of the broker and its name server.")
    for key in arguments.loads:
        title, load = LOADS[key]
        for bench in benches.values():
            if key == "receive":
                bench.fill(int(BACKLOG_PER_S * max(arguments.seconds, arguments.warm_up)))
            load(bench, seconds=arguments.warm_up)
        runs: dict[str, list[Figures]] = {name: [] for name in benches}
        for _ in range(arguments.runs):
            for name, bench in benches.items():
                runs[name].append(load(bench, seconds=arguments.seconds))
        for name in benches:
            print(f"{title}; {name}: {summary(runs[name])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grpc", description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--runs", type=int, default=3, help="of each server, in turn")
    parser.add_argument("--seconds", type=float, default=10, help="of a run")
    parser.add_argument("--warm-up", type=float, default=30, help="seconds before each load's runs")
    parser.add_argument("--flush", choices=["ASYNC_FLUSH", "SYNC_FLUSH"], default="ASYNC_FLUSH")
    parser.add_argument("--plaintext", action="store_true", help="not the SDK's default of TLS")
    arguments = parser.parse_args()
    if not own_network.is_here():
        maven.build()
        command = own_network.python_command("-m", "benchmarks.grpc", *sys.argv[1:])
        os.execvp(command[0], command)
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        compare(lab, arguments)


if __name__ == "__main__":
    main()
