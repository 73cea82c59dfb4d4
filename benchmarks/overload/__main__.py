"""Runs each case at a tenth of its size and at full size, with the broker under a 1 GiB cap."""

import argparse
import sys
import traceback
from collections.abc import Callable

from benchmarks.overload import clients, memory, store, tables
from benchmarks.overload.trial import Measurement, Trial
from txrocket.hosting.tuning import tune_process

Case = Callable[[Trial], None]

CASES: dict[str, Case] = {
    case.__name__: case for module in (memory, store, tables, clients) for case in module.CASES
}
MAX_WAIT_MS = 100
# Ten times the work may cost this many times as much, as runs differ by half on a busy machine.
MAX_GROWTH = 15
_LEAST_CPU_S = 0.1  # below that, the kernel's ticks are too coarse to compare


def run(name: str, share: float) -> tuple[Measurement, list[str]]:
    with Trial(share) as trial:
        try:
            CASES[name](trial)
        except Exception:
            trial.faults.append(traceback.format_exc(limit=-2))
    parts = trial.measurements or [Measurement(0, 0, 0, 0)]
    seconds, cpus_s, waits_ms, peaks_mib = zip(*parts, strict=True)
    total = Measurement(sum(seconds), sum(cpus_s), max(waits_ms), max(peaks_mib))
    trial.expect(total.longest_wait_ms < MAX_WAIT_MS, f"a ping waited over {MAX_WAIT_MS} ms")
    figures = "{:7.2f} {:7.2f} {:8.0f} {:8.0f}".format(*total)
    print(f"{name:26} {share:4.0%} {figures}  {'; '.join(trial.remarks)}", flush=True)
    return total, trial.faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overload", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    names, has_failed = parser.parse_args().cases, False
    tune_process()  # for enough open files
    print(f"{'case':26} size    s   CPU, s wait, ms peak, MiB")
    for name in names:
        (tenth, faults), (full, more_faults) = run(name, 0.1), run(name, 1)
        faults += more_faults
        if full.cpu_s > MAX_GROWTH * max(tenth.cpu_s, _LEAST_CPU_S):
            faults.append("CPU time grows faster than the work")
        if full.peak_mib > 10 * tenth.peak_mib:
            faults.append("memory grows faster than the work")
        for fault in dict.fromkeys(faults):
            print(f"  FAILED: {fault}", flush=True)
        has_failed |= bool(faults)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
