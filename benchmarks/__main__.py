"""The command line."""

import argparse
import sys
import tempfile
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from benchmarks import plot, report
from benchmarks.loads import LOADS
from benchmarks.runs import Plan, Results, measure_group, measure_launches
from benchmarks.setups import APACHE, CONTENDERS
from interop.harness import maven
from interop.harness.driver import TOOLS_VERSION
from interop.harness.lab import Lab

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
    add(
        "--servers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="whom to measure"
    )
    add("--seconds", type=positive, default=4, help="how long each run is")
    add(
        "--warm-up",
        type=positive,
        default=report.FULL_WARM_UP_S,
        help="seconds of load on each new Apache broker",
    )
    add("--runs", type=int, choices=range(1, 21), default=5, metavar="N", help="of each load")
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

    loads = [load for name, load in LOADS.items() if name in arguments.rows]
    contenders = [each for name, each in CONTENDERS.items() if name in arguments.servers]
    results = Results()
    with (
        tempfile.TemporaryDirectory(prefix="txrocket-bench-", dir=arguments.scratch) as folder,
        Lab(scratch := Path(folder).resolve()) as lab,
    ):
        plan = Plan(contenders, arguments.runs, arguments.warm_up, arguments.seconds, scratch)
        print(report.conditions(plan), flush=True)
        driver = lab.driver(TOOLS_VERSION, LOAD_JVM_OPTIONS, plan.warm_up_s + plan.measured_s + 60)
        try:
            for _, group in groupby(loads, attrgetter("group")):
                measure_group(list(group), driver, plan, results)
            if "launch" in arguments.rows:
                measure_launches(plan, results)
        finally:  # a failure late in a long run need not cost what came before
            print(f"{report.rates(results)}\n\n{report.others(results)}")
    if arguments.plot and APACHE in contenders:
        arguments.plot.write_text(plot.chart(list(report.rows_of(results))))


if __name__ == "__main__":
    main()
