"""The command line."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import plot, report
from benchmarks.loads import LOADS
from benchmarks.runs import PURE, Durations, Figures, measure_launch, measure_loads, medians
from interop.harness import maven
from interop.harness.driver import TOOLS_VERSION
from interop.harness.kinds import Apache, Kind, Txrocket
from interop.harness.lab import Lab

KINDS: dict[str, Kind] = {
    "apache": Apache(broker_jvm_options=("-Xms2g", "-Xmx2g", "-XX:+UseG1GC")),
    "txrocket": Txrocket(),
    PURE: Txrocket(is_pure=True),
}
ROWS = [*LOADS, "launch"]
LOAD_JVM_OPTIONS = ("-Xms512m", "-Xmx512m", "-XX:+UseParallelGC", "-Drocketmq.client.logLevel=WARN")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure txrocket and Apache RocketMQ 4.9.7, in turns.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help="what to measure")
    add("--servers", nargs="+", choices=KINDS, default=list(KINDS), help="whom to measure")
    add("--seconds", type=positive, default=8, help="how long each load is measured")
    add(
        "--warm-up",
        type=positive,
        default=report.FULL_WARM_UP_S,
        help="seconds of load on each new Apache broker",
    )
    add("--launches", type=int, choices=range(1, 21), default=3, metavar="N", help="starts to time")
    add("--runs", type=int, choices=range(1, 21), default=1, metavar="N", help="give their medians")
    add("--plot", type=Path, metavar="FILE", help="draw the rates there, as SVG")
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
    kinds = {name: kind for name, kind in KINDS.items() if name in arguments.servers}
    runs: list[dict[str, Figures]] = []
    with (
        tempfile.TemporaryDirectory(prefix="txrocket-bench-", dir=arguments.scratch) as folder,
        Lab(scratch := Path(folder).resolve()) as lab,
    ):
        print(report.conditions(durations, scratch), flush=True)
        timeout_s = durations.warm_up_s + durations.measured_s + 60
        driver = lab.driver(TOOLS_VERSION, LOAD_JVM_OPTIONS, timeout_s)
        for _ in range(arguments.runs):
            runs.append(measure_loads(kinds, loads, driver, durations, scratch))
            for name in [name for name in kinds if name != PURE and "launch" in arguments.rows]:
                runs[-1][name] |= measure_launch(kinds[name], arguments.launches, scratch)
            print(report.table(runs[-1]), end="\n\n", flush=True)
    figures = {name: medians([run[name] for run in runs]) for name in kinds}
    if len(runs) > 1:
        print(f"Medians of {len(runs)} runs\n\n{report.table(figures)}")
    if arguments.plot and "apache" in figures:
        arguments.plot.write_text(plot.chart(figures))


if __name__ == "__main__":
    main()
