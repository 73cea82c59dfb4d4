"""Taking the measurements of the servers."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks import usage
from benchmarks.loads import LOADS, Load, Target
from benchmarks.setups import PLAIN, Setup
from interop.harness.driver import Driver
from interop.harness.kinds import Kind, Txrocket
from interop.harness.lab import Lab
from interop.harness.process import Process
from interop.harness.servers import Broker

# Values by row title and unit.
Figures = dict[tuple[str, str], float]


RATE = "messages/s"
PURE = "pure"


@dataclass(frozen=True)
class Durations:
    warm_up_s: float
    measured_s: float

    def row_warm_up_s(self, kind: Kind) -> float:
        return self.warm_up_s / (20 if isinstance(kind, Txrocket) else 5)


def medians(samples: Sequence[Figures]) -> Figures:
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def measure_launch(kind: Kind, launches: int, scratch: Path) -> Figures:
    """Medians for `txrocket up`, or for Apache's two JVMs, started on an empty store."""
    title = "Launch to ready"
    samples: list[Figures] = []
    for _ in range(launches):
        _announce(kind, title)
        with _disposable_lab(scratch) as lab:
            servers, elapsed_s = _launch(kind, lab)
            samples.append({(title, "s"): elapsed_s, **_memory(title, *servers)})
    return medians(samples)


def measure_loads(
    kinds: dict[str, Kind],
    loads: Sequence[Load],
    driver: Driver,
    durations: Durations,
    scratch: Path,
) -> dict[str, Figures]:
    """Each setup gets a new broker of each kind. They take each load in turn, so that the
    machine's speed has little time to drift between them.
    """
    figures: dict[str, Figures] = {name: {} for name in kinds}
    for setup in dict.fromkeys(load.setup for load in loads):
        its_loads = [load for load in loads if load.setup == setup]
        with _disposable_lab(scratch) as lab:
            brokers = {
                name: _warmed(setup.start(lab, kind), setup, driver, durations)
                for name, kind in kinds.items()
                if name != PURE or any(load.also_pure for load in its_loads)
            }
            for load, (name, broker) in product(its_loads, brokers.items()):
                if name != PURE or load.also_pure:
                    _announce(broker.kind, load.title)
                    figures[name] |= _measure_load(load, Target(broker, driver, setup), durations)
            for name, broker in brokers.items() if setup == PLAIN else ():
                title = "Name server and broker, after the loads"
                figures[name] |= _memory(title, *broker.namesrvs, broker) if name != PURE else {}
    return figures


def _warmed(broker: Broker, setup: Setup, driver: Driver, durations: Durations) -> Broker:
    if not isinstance(broker.kind, Txrocket):
        _announce(broker.kind, f"warming up with {setup}")
        with LOADS["sync"].prepare(Target(broker, driver, setup)) as run:
            run(durations.warm_up_s)
    return broker


def _launch(kind: Kind, lab: Lab) -> tuple[list[Process], float]:
    if isinstance(kind, Txrocket):
        started = time.perf_counter()
        return [lab.standalone(kind)], time.perf_counter() - started
    namesrv = lab.namesrv(kind, start=False)
    broker = lab.broker(kind, namesrv, start=False)
    started = time.perf_counter()
    namesrv.launch()
    broker.start()
    return [namesrv, broker], time.perf_counter() - started


def _measure_load(load: Load, target: Target, durations: Durations) -> Figures:
    with load.prepare(target) as run:
        run(durations.row_warm_up_s(target.broker.kind))
        cpu_before_s = usage.cpu_s(target.broker)
        outcome = run(durations.measured_s)
        cpu_s = usage.cpu_s(target.broker) - cpu_before_s
    if not outcome.messages:
        raise RuntimeError(f"{load.title}: all {outcome.failed_requests} requests failed")
    values = {
        RATE: None if load.is_paced else outcome.messages / outcome.elapsed_s,
        "broker CPU µs/message": cpu_s / outcome.messages * 1e6,
        "p50 ms": outcome.p50_ms,
        "p99 ms": outcome.p99_ms,
        "p99.9 ms": outcome.p999_ms,
        "failed requests": outcome.failed_requests,
    }
    return {(load.title, unit): value for unit, value in values.items() if value is not None}


def _memory(title: str, *servers: Process) -> Figures:
    return {
        (title, "anonymous MiB"): usage.anonymous_mib(*servers),
        (title, "resident MiB"): usage.resident_mib(*servers),
    }


@contextmanager
def _disposable_lab(scratch: Path) -> Iterator[Lab]:
    """Deleting a store at once also keeps its write-back from slowing the next broker."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Lab(Path(folder)) as lab:
        yield lab


def _announce(kind: Kind, step: str) -> None:
    print(f"{kind.name}: {step}", file=sys.stderr, flush=True)
