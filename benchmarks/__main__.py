"""The command line."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.loads import LOADS
from benchmarks.runs import Durations, Figures, measure_launch, measure_loads
from interop.harness import maven
from interop.harness.driver import TOOLS_VERSION
from interop.harness.kinds import Apache, Kind, Txrocket
from interop.harness.lab import Lab

KINDS: dict[str, Kind] = {
    "apache": Apache(broker_jvm_options=("-Xms2g", "-Xmx2g", "-XX:+UseG1GC")),
    "txrocket": Txrocket(),
}
ROWS = [*LOADS, "launch"]
LOAD_JVM_OPTIONS = ("-Xms512m", "-Xmx512m", "-XX:+UseParallelGC", "-Drocketmq.client.logLevel=WARN")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure txrocket and Apache RocketMQ 4.9.7, one broker at a time.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="what to measure")
    add("--servers", nargs="+", choices=KINDS, default=list(KINDS), help="whom to measure")
    add("--seconds", type=positive, default=10, help="how long each load is measured")
    add(
        "--warm-up",
        type=positive,
        default=report.FULL_WARM_UP_S,
        help="seconds of load on each new broker; each row first gets a fifth of this again",
    )
    add("--launches", type=int, choices=range(1, 21), default=3, metavar="N", help="starts to time")
    add("--scratch", type=Path, help="where stores go, instead of the system's temporary folder")
    return parser.parse_args()


def positive(text: str) -> float:
    if not 0 < (seconds := float(text)) <= 3600:
        raise argparse.ArgumentTypeError("must be above 0 and at most 3600")
    return seconds


def main() -> None:
    arguments = parse_arguments()
    if sys.platform != "linux":
        sys.exit("The benchmarks need Linux, as they read CPU time and memory from /proc.")
    if missing := maven.missing_tools():
        sys.exit(f"The benchmarks need a JDK and Maven; not found: {', '.join(missing)}")
    maven.build()

    durations = Durations(arguments.warm_up, arguments.seconds)
    loads = [load for name, load in LOADS.items() if name in arguments.rows]
    figures: dict[str, Figures] = {name: {} for name in KINDS if name in arguments.servers}
    with (
        tempfile.TemporaryDirectory(prefix="txrocket-bench-", dir=arguments.scratch) as folder,
        Lab(scratch := Path(folder).resolve()) as lab,
    ):
        print(report.conditions(durations, scratch), flush=True)
        if "launch" in arguments.rows:
            for name, own in figures.items():
                own.update(measure_launch(KINDS[name], arguments.launches, scratch))
        if loads:
            timeout_s = durations.warm_up_s + durations.measured_s + 60
            driver = lab.driver(TOOLS_VERSION, LOAD_JVM_OPTIONS, timeout_s)
            for name, own in figures.items():
                own.update(measure_loads(KINDS[name], loads, driver, durations, scratch))
    print(report.table(figures))


if __name__ == "__main__":
    main()
