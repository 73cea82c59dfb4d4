"""Kills, pauses and partitions nodes, wipes masters, and sees that no acknowledged send is lost."""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.live.cluster.run import FAULTS, Run, has_passed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.live.cluster", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="txrocket-faults-"))
    print(f"Logs and stores are in {folder}, and stay there if the run fails", flush=True)
    logging.basicConfig(filename=folder / "clients.log", format="%(asctime)s %(message)s")
    with Run(folder, arguments.seed, longest_fault_s=5) as run:
        run.start()
        end_s, waiting = time.monotonic() + arguments.minutes * 60, []
        while time.monotonic() < end_s:
            waiting = waiting or run.random.sample(FAULTS, len(FAULTS))
            print(time.strftime("%X"), fault := waiting.pop(), flush=True)
            run.inflict(fault)
        verdict = run.verdict()
    for name, figure in {"faults": dict(run.faults), **verdict}.items():
        print(f"{name}: {figure}")
    if not has_passed(verdict):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
