"""Kills, pauses and partitions nodes, wipes masters, and sees that no acknowledged send is lost."""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.live.cluster import elected_run
from tests.live.cluster import run as static_run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.live.cluster", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--elected",
        action="store_true",
        help="in place of two static pairs: three members, three etcd nodes, HAProxy on "
        "masterAddress, and the Java client beside ours",
    )
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="txrocket-faults-"))
    print(f"Logs and stores are in {folder}, and stay there if the run fails", flush=True)
    logging.basicConfig(filename=folder / "clients.log", format="%(asctime)s %(message)s")
    form = elected_run if arguments.elected else static_run
    with form.Run(folder, arguments.seed, form.LONGEST_FAULT_S) as run:
        run.start()
        end_s, waiting = time.monotonic() + arguments.minutes * 60, []
        while time.monotonic() < end_s:
            waiting = waiting or run.random.sample(form.FAULTS, len(form.FAULTS))
            print(time.strftime("%X"), fault := waiting.pop(), flush=True)
            run.inflict(fault)
        verdict = run.verdict()
    for name, figure in {"faults": dict(run.faults), **verdict}.items():
        print(f"{name}: {figure}")
    if not form.has_passed(verdict):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
