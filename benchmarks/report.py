"""The conditions of a run, and its figures as a Markdown table."""

import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

from benchmarks import usage
from benchmarks.runs import Durations, Figures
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


def conditions(durations: Durations, scratch: Path) -> str:
    lines = [
        machine(scratch),
        f"txrocket {version('txrocket')} with {loops.NAME} loops, Twisted {version('twisted')}, "
        f"{platform.python_implementation()} {platform.python_version()}",
        f"Apache RocketMQ 4.9.7, 2 GiB broker heap, {_output('java', '--version').splitlines()[0]}",
        f"{BODY_BYTES}-byte bodies with a tag and a key, {QUEUES} queues, ASYNC_FLUSH unless named",
        f"Apache is warmed for {durations.warm_up_s:g} s; each row gets a fifth of that again, or "
        f"a twentieth on txrocket, and is measured for {durations.measured_s:g} s",
    ]
    if durations.warm_up_s < FULL_WARM_UP_S:
        lines.append("The warm-up is too short for a JVM: do not quote these ratios.")
    if _file_system(scratch) == "tmpfs":
        lines.append("On tmpfs a flush costs nothing: point --scratch at a disk.")
    return "\n".join(lines) + "\n"


def table(figures: dict[str, Figures]) -> str:
    """A column for each kind of server, and for its ratio to Apache."""
    compared = [name for name in figures if name != "apache" and "apache" in figures]
    rows = [["", "", *figures, *(f"{name}/apache" for name in compared)]]
    previous_title = None
    for key in next(iter(figures.values())):
        title, unit = key
        values = {name: own.get(key) for name, own in figures.items()}
        if not any(values.values()):  # No failed request on any side.
            continue
        row = ["" if title == previous_title else title, unit, *map(_number, values.values())]
        for value in map(values.get, compared):
            is_known = value is not None and values["apache"]
            row.append(f"{value / values['apache']:.2f}" if is_known else "")
        rows.append(row)
        previous_title = title
    return markdown(rows, text_columns=2)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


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
