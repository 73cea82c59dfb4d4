"""Runs any number of histories, or replays one."""

import argparse
import gc
import multiprocessing
import sys
import traceback
from functools import partial

from twisted.logger import globalLogBeginner, textFileLogObserver

from tests.simulation.failovers import run_failovers
from tests.simulation.history import run_history
from tests.simulation.role_changes import run_role_changes
from tests.simulation.truncations import run_truncation

KINDS = {
    "crashes": run_history,
    "roles": run_role_changes,
    "truncations": run_truncation,
    "failovers": run_failovers,
}


def outcome(kind, seed):
    try:
        KINDS[kind](seed)
    except Exception:
        return f"seed {seed}: {traceback.format_exc(limit=-2)}"
    return None


def discard_log():
    globalLogBeginner.beginLoggingTo([], redirectStandardIO=False)


def prepare_worker():
    discard_log()
    gc.freeze()
    gc.set_threshold(200_000)  # a history's objects nearly all live until it ends


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("kind", nargs="?", choices=KINDS, default="crashes")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, showing its log")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        observer = textFileLogObserver(sys.stderr)
        globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)
        KINDS[arguments.kind](arguments.replay)
        return
    seeds, failed = range(arguments.first, arguments.first + arguments.count), 0
    with multiprocessing.Pool(arguments.jobs, prepare_worker) as pool:
        for complaint in filter(
            None, pool.imap(partial(outcome, arguments.kind), seeds, chunksize=20)
        ):
            print(complaint, flush=True)
            failed += 1
    print(f"{len(seeds) - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
