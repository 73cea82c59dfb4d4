"""Taking the measurements of one kind of server."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import usage
from benchmarks.loads import LOADS, Load, Target
from interop.harness.driver import Driver
from interop.harness.kinds import Kind, Txrocket
from interop.harness.lab import Lab
from interop.harness.process import Process

# Values by row title and unit.
Figures = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Durations:
    warm_up_s: float
    measured_s: float

    @property
    def row_warm_up_s(self) -> float:
        return self.warm_up_s / 5


def measure_launch(kind: Kind, launches: int, scratch: Path) -> Figures:
    """Medians for `txrocket up`, or for Apache's two JVMs, started on an empty store."""
    title = "Launch to ready"
    samples: list[Figures] = []
    for _ in range(launches):
        _announce(kind, title)
        with _disposable_lab(scratch) as lab:
            servers, elapsed_s = _launch(kind, lab)
            samples.append({(title, "s"): elapsed_s, **_memory(title, *servers)})
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def measure_loads(
    kind: Kind, loads: Sequence[Load], driver: Driver, durations: Durations, scratch: Path
) -> Figures:
    """Each setup gets a new broker, which is warmed and then takes its loads in turn."""
    figures: Figures = {}
    for setup in dict.fromkeys(load.setup for load in loads):
        with _disposable_lab(scratch) as lab:
            broker = setup.start(lab, kind)
            (namesrv,) = broker.namesrvs
            idle = _memory("Name server and broker, idle", namesrv, broker)

            _announce(kind, f"warming up with {setup}")
            with LOADS["sync"].prepare(Target(broker, driver, setup)) as run:
                run(durations.warm_up_s)
            for load in loads:
                if load.setup == setup:
                    _announce(kind, load.title)
                    figures |= _measure_load(load, Target(broker, driver, setup), durations)

            loaded = _memory("Name server and broker, after the loads", namesrv, broker)
            if setup == loads[0].setup:  # The first broker takes the most load.
                memory = idle | loaded
    return figures | memory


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
        run(durations.row_warm_up_s)
        cpu_before_s = usage.cpu_s(target.broker)
        outcome = run(durations.measured_s)
        cpu_s = usage.cpu_s(target.broker) - cpu_before_s
    if not outcome.messages:
        raise RuntimeError(f"{load.title}: all {outcome.failed_requests} requests failed")
    values = {
        "messages/s": outcome.messages / outcome.elapsed_s,
        "broker CPU µs/message": cpu_s / outcome.messages * 1e6,
        "p99 ms": outcome.p99_ms,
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
