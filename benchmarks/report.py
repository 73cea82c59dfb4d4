"""The conditions of a run, and its figures as a Markdown table."""

import os
import platform
import subprocess
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import usage
from benchmarks.runs import Plan, Results, Sample
from benchmarks.setups import APACHE, OURS
from benchmarks.workload import BODY_BYTES, QUEUES
from txrocket.loops import loops

# What a JVM on two cores needs to reach its full speed.
FULL_WARM_UP_S = 40


def machine(scratch: Path) -> str:
    cpu = usage.proc_field("/proc/cpuinfo", "model name") or platform.machine()
    memory_gib = usage.proc_mib("/proc/meminfo", "MemTotal") / 1024
    return (
        f"{len(os.sched_getaffinity(0))} cores ({cpu}), shared by load and servers; "
        f"{memory_gib:.0f} GiB; Linux {platform.release()}; stores on {_file_system(scratch)}"
    )


def _file_system(folder: Path) -> str:
    return _output("df", "--output=fstype", str(folder)).split()[-1]


def conditions(plan: Plan) -> str:
    lines = [
        machine(plan.scratch),
        f"txrocket {version('txrocket')} with {loops.NAME} loops, Twisted {version('twisted')}, "
        f"{platform.python_implementation()} {platform.python_version()}",
        f"Apache RocketMQ 4.9.7, 2 GiB broker heap, {_output('java', '--version').splitlines()[0]}",
        f"{BODY_BYTES}-byte bodies with a tag and a key, {QUEUES} queues, ASYNC_FLUSH unless named",
        f"Apache is warmed for {plan.warm_up_s:g} s; each row gets a fifth of that again, or "
        f"a twentieth on txrocket, and then {plan.runs} runs of {plan.measured_s:g} s in turn",
    ]
    if plan.warm_up_s < FULL_WARM_UP_S:
        lines.append("The warm-up is too short for a JVM: do not quote these ratios.")
    if _file_system(plan.scratch) == "tmpfs":
        lines.append("On tmpfs a flush costs nothing: point --scratch at a disk.")
    return "\n".join(lines) + "\n"


class Row(NamedTuple):
    title: str
    apache: Sequence[Sample]
    ours: Sequence[Sample]

    @property
    def rate(self) -> float:
        return median(sample.rate for sample in self.ours)

    @property
    def ratio(self) -> float:
        return self.rate / median(sample.rate for sample in self.apache)


def rows_of(results: Results, is_paced: bool = False) -> Iterator[Row]:
    for load, samples in results.samples.items():
        for contender, ours in samples.items():
            if contender is not APACHE and load.is_paced == is_paced:
                title = f"The same {contender.remark}" if contender.remark else load.title
                yield Row(title, samples.get(APACHE, ()), ours)


def rates(results: Results) -> str:
    """Medians. The ratio is that of two medians, with the least and most of single runs."""
    lines = [
        [
            *("Messages a second", "Apache", "txrocket", "Ratio", "Broker CPU, µs"),
            *("Of that in the kernel", "Client CPU, µs", "p99, ms"),
        ]
    ]
    for row in rows_of(results):
        ratios = [ours.rate / its.rate for its, ours in zip(row.apache, row.ours, strict=False)]
        failed = [sum(each.outcome.failed_requests for each in its) for its in row[1:]]
        lines.append(
            [
                row.title + (f" (failed: {failed[0]} / {failed[1]})" if any(failed) else ""),
                *(_median([sample.rate for sample in its]) for its in row[1:]),
                f"{row.ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "",
                _both(row, lambda sample: sample.broker_us),
                _both(row, lambda sample: sample.broker_kernel_us),
                _both(row, lambda sample: sample.client_us),
                _both(row, lambda sample: sample.outcome.p99_ms),
            ]
        )
    return markdown(lines, text_columns=1)


def others(results: Results) -> str:
    """Medians, with the least and the most."""
    figures = {title: (its[APACHE], its[OURS]) for title, its in results.footprints.items()}
    for row in rows_of(results, is_paced=True):
        for name, field in {"p50": "p50_ms", "p99": "p99_ms", "p99.9": "p999_ms"}.items():
            figures[f"{row.title}: {name}, ms"] = tuple(
                [getattr(sample.outcome, field) for sample in its] for its in row[1:]
            )
    lines = [[title, *map(_spread, both)] for title, both in figures.items()]
    return markdown([["", "Apache", "txrocket"], *lines], text_columns=1)


def _both(row: Row, figure: Callable[[Sample], float | None]) -> str:
    medians = [_median([n for n in map(figure, its) if n is not None]) for its in row[1:]]
    return " / ".join(filter(None, medians))


def _median(values: Sequence[float]) -> str:
    return _number(median(values)) if values else ""


def _spread(values: Sequence[float]) -> str:
    return f"{_median(values)} ({_number(min(values))} to {_number(max(values))})" if values else ""


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def markdown(rows: list[list[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width for width in widths]
    lines = []
    for row in [rows[0], rule, *rows[1:]]:
        cells = [
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
