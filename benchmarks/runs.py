"""Taking the measurements of the servers."""

import mmap
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import usage
from benchmarks.loads import LOADS, Load, Run, Target
from benchmarks.setups import APACHE, OURS, PLAIN, Contender
from benchmarks.workload import Outcome
from interop.harness.driver import Driver
from interop.harness.lab import Lab
from interop.harness.process import Process

_MOST_WRITTEN_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Plan:
    contenders: Sequence[Contender]
    runs: int
    warm_up_s: float
    measured_s: float
    scratch: Path

    def row_warm_up_s(self, contender: Contender) -> float:
        return self.warm_up_s / (5 if contender is APACHE else 20)


class Sample(NamedTuple):
    """One run of one load. CPU times are in µs a message."""

    outcome: Outcome
    broker_us: float
    broker_kernel_us: float
    client_us: float

    @property
    def rate(self) -> float:
        return self.outcome.messages / self.outcome.elapsed_s


class Results:
    def __init__(self) -> None:
        self.samples: dict[Load, dict[Contender, list[Sample]]] = defaultdict(dict)
        # By title. Each has a value for each launch, or for each group of loads.
        self.footprints: dict[str, dict[Contender, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )


def measure_launches(plan: Plan, results: Results) -> None:
    """`txrocket up`, or Apache's two JVMs, started on an empty store."""
    for _ in range(plan.runs):
        for contender in (each for each in plan.contenders if each in (APACHE, OURS)):
            _announce(contender, "launch")
            with _disposable_lab(plan.scratch) as lab:
                servers, elapsed_s = _launch(contender, lab)
                memory_mib = usage.anonymous_mib(*servers)
            results.footprints["Launch to ready, s"][contender].append(elapsed_s)
            results.footprints["Anonymous memory then, MiB"][contender].append(memory_mib)


def measure_group(loads: Sequence[Load], driver: Driver, plan: Plan, results: Results) -> None:
    """On new brokers, which take each run in turn so that the machine has little time to drift."""
    setup = loads[0].setup
    wanted = [each for each in plan.contenders if any(each in load.contenders for load in loads)]
    with _disposable_lab(plan.scratch) as lab:
        brokers = {contender: setup.start(lab, contender) for contender in wanted}
        if APACHE in brokers:
            _announce(APACHE, f"warming up with {setup}")
            with LOADS["sync"].prepare(Target(brokers[APACHE], driver, setup)) as run:
                run(plan.warm_up_s)
        for load in loads:
            its = [each for each in wanted if each in load.contenders]
            targets = {each: Target(brokers[each], driver, setup) for each in its}
            results.samples[load] = _measure_load(load, targets, plan)
        for contender in (each for each in wanted if setup == PLAIN and each in (APACHE, OURS)):
            memory_mib = usage.anonymous_mib(brokers[contender], *brokers[contender].namesrvs)
            title = "Anonymous memory of name server and broker after load, MiB"
            results.footprints[title][contender].append(memory_mib)


def _measure_load(
    load: Load, targets: dict[Contender, Target], plan: Plan
) -> dict[Contender, list[Sample]]:
    samples: dict[Contender, list[Sample]] = {contender: [] for contender in targets}
    with ExitStack() as stack:
        runs = {each: stack.enter_context(load.prepare(target)) for each, target in targets.items()}
        for contender, run in runs.items():
            _announce(contender, load.title)
            run(plan.row_warm_up_s(contender))
        for _ in range(plan.runs):
            for contender, run in runs.items():
                samples[contender].append(_sample(load, run, targets[contender], plan.measured_s))
    return samples


def _sample(load: Load, run: Run, target: Target, seconds: float) -> Sample:
    def cpu_times_s() -> tuple[float, float, float]:
        user_s, kernel_s = usage.user_and_kernel_s(target.broker)
        return user_s + kernel_s, kernel_s, usage.cpu_s(target.driver) + time.process_time()

    _level_the_ground()
    stored, before = target.stored(), cpu_times_s()
    outcome = run(seconds)
    after = cpu_times_s()
    if not outcome.messages:
        raise RuntimeError(f"{load.title}: all {outcome.failed_requests} requests failed")
    if load.is_checked:
        target.check_growth(stored, outcome.messages)
    costs_us = ((b - a) / outcome.messages * 1e6 for a, b in zip(before, after, strict=True))
    return Sample(outcome, *costs_us)


def _level_the_ground() -> None:
    """One broker's write-back must not slow the next. And a virtual machine's host may take free
    memory back, after which a new page of the log costs several times a send, in some runs and not
    in others. So as much as a run can write is used and freed just before it.
    """
    os.sync()
    with mmap.mmap(-1, _MOST_WRITTEN_BYTES, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def _launch(contender: Contender, lab: Lab) -> tuple[list[Process], float]:
    if contender is OURS:
        started = time.perf_counter()
        return [lab.standalone(contender.kind)], time.perf_counter() - started
    namesrv = lab.namesrv(contender.kind, start=False)
    broker = lab.broker(contender.kind, namesrv, start=False)
    started = time.perf_counter()
    namesrv.launch()
    broker.start()
    return [namesrv, broker], time.perf_counter() - started


@contextmanager
def _disposable_lab(scratch: Path) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Lab(Path(folder)) as lab:
        yield lab


def _announce(contender: Contender, step: str) -> None:
    print(f"{contender.name}: {step}", file=sys.stderr, flush=True)
