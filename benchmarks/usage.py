"""CPU time and memory of running processes, from Linux's /proc."""

import os
from pathlib import Path

from interop.harness.process import Process


def cpu_s(process: Process) -> float:
    return sum(user_and_kernel_s(process))


def user_and_kernel_s(process: Process) -> tuple[float, float]:
    """The CPU time of all its threads so far."""
    fields_after_name = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields_after_name[11:13])
    return user_ticks / os.sysconf("SC_CLK_TCK"), system_ticks / os.sysconf("SC_CLK_TCK")


def anonymous_mib(*processes: Process) -> float:
    return sum(_status_mib(process, "RssAnon") for process in processes)


def proc_field(path: str, name: str) -> str | None:
    """The first value called `name` in a file of `name: value` lines."""
    for line in Path(path).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None


def proc_mib(path: str, name: str) -> float:
    if (value := proc_field(path, name)) is None:
        raise LookupError(f"{path} has no {name}")
    return int(value.removesuffix("kB")) / 1024


def _status_mib(process: Process, name: str) -> float:
    return proc_mib(f"/proc/{process.pid}/status", name)
