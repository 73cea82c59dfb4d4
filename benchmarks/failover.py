"""The gap in acknowledged sends when an elected master fails, or hands its role over.

Three members with the example's conf, three etcd nodes and a name server run on this machine.
Each producer has its stock settings, and sends one message after another.
"""

import argparse
import itertools
import logging
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import machine, markdown
from tests.live.cluster.elected_set import ElectedSet
from tests.live.cluster.steady import OK, Clients, Send

FAULTS = ("kill", "pause", "partition")
PLANNED = ("switchover", "restart")
JAVA_VERSIONS = ("4.9.7", "5.3.3")
JAVA_ROUTE_POLL_S = 30
WARM_UP_S = 3


class Series(NamedTuple):
    events: tuple[str, ...]
    has_haproxy: bool
    our_producers: int
    java_producers: int  # of each version
    java_versions: tuple[str, ...] = JAVA_VERSIONS
    pause_s: float = 0.01


SERIES = {
    "ours": Series(FAULTS, False, 1, 0),
    "haproxy": Series(FAULTS, True, 1, 1),
    # The gap depends on when a producer next asks for its route, so several are spread over that.
    "java": Series(FAULTS, False, 0, 6, JAVA_VERSIONS[:1], pause_s=0.2),
    "planned": Series(PLANNED, False, 1, 1),
    "planned-haproxy": Series(PLANNED, True, 1, 1),
}


class Sample(NamedTuple):
    gap_s: float
    failed_sends: int


def sample(sends: list[Send], began_s: float, ended_s: float) -> Sample:
    """The longest time between two receipts, of those that reach into the event."""
    receipts_s = [send.ended_s for send in sends if send.outcome == OK]
    gaps = (b - a for a, b in itertools.pairwise(receipts_s) if b > began_s and a < ended_s)
    failed = sum(send.outcome != OK and began_s < send.ended_s < ended_s for send in sends)
    return Sample(max(gaps), failed)


@contextmanager
def happening(event: str, members: ElectedSet) -> Iterator[None]:
    """A master that has failed stays so meanwhile, or it would pass sends on."""
    master = members.master()
    if event == "kill":
        members.kill(master)
        yield
        members.revive(master)
    elif event == "pause":
        master.pause()
        yield
        master.resume()
    elif event == "partition":
        members.proxies.separate(master)
        yield
        members.proxies.heal()
    else:
        members.switch_over() if event == "switchover" else members.restart_in_turn()
        time.sleep(1)
        yield


def measure(folder: Path, series: Series, event: str, count: int) -> dict[str, list[Sample]]:
    """By client."""
    folder.mkdir()
    options = {"partitions": event == "partition", "haproxy": series.has_haproxy}
    with (
        ElectedSet(folder, etcd_size=3, **options) as members,
        Clients(folder, members.namesrv, series.pause_s) as clients,
    ):
        members.start()
        for number in range(series.our_producers):
            clients.our_sender(f"txrocket#{number}")
        for number in range(series.java_producers):
            time.sleep(JAVA_ROUTE_POLL_S / series.java_producers if number else 0)
            for version in series.java_versions:
                clients.java_sender(f"Java {version}#{number}", version=version)
        time.sleep(WARM_UP_S)
        spans = []
        for _ in range(count):
            clients.wait_for_receipts()
            time.sleep(random.uniform(1, 2))  # so as to keep in step with no timer
            began_s = time.time()
            with happening(event, members):
                clients.wait_for_receipts()
                spans.append((began_s, time.time()))
            members.wait_until_whole()
        clients.stop_sending()
        if members.tracebacks():
            raise RuntimeError(f"a server in {folder} logged a traceback")
        samples = defaultdict(list)
        for sender, span in itertools.product(clients.senders, spans):
            samples[sender.name.split("#")[0]].append(sample(sender.sends(), *span))
        return samples


def rows(scratch: Path, name: str, events: list[str], counts: dict[str, int]) -> list[list[str]]:
    series = SERIES[name]
    events = [event for event in series.events if event in events]
    # Only those that mostly idle may share the machine.
    with ThreadPoolExecutor(len(FAULTS) if name == "java" else 1) as threads:
        results = threads.map(
            lambda event: measure(scratch / f"{name}-{event}", series, event, counts[event]), events
        )
        return [
            [
                client,
                "HAProxy" if series.has_haproxy else "direct",
                event,
                str(counts[event]),
                *_figures(samples),
            ]
            for event, result in zip(events, results, strict=True)
            for client, samples in result.items()
        ]


def _figures(samples: list[Sample]) -> list[str]:
    gaps_s = [each.gap_s for each in samples]
    figures = min(gaps_s), statistics.median(gaps_s), max(gaps_s)
    return [*(f"{each:.2f}" for each in figures), str(sum(each.failed_sends for each in samples))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    parser.add_argument("--events", nargs="+", choices=FAULTS + PLANNED, default=FAULTS + PLANNED)
    parser.add_argument("--failovers", type=int, default=20, metavar="N", help="of each kind")
    parser.add_argument("--restarts", type=int, default=2, metavar="N", help="of all three members")
    parser.add_argument("--scratch", metavar="DIR", help="where the logs stay if a run fails")
    arguments = parser.parse_args()
    counts = dict.fromkeys(FAULTS + PLANNED, arguments.failovers) | {"restart": arguments.restarts}
    scratch = Path(tempfile.mkdtemp(prefix="txrocket-failover-", dir=arguments.scratch))
    logging.basicConfig(filename=scratch / "clients.log", format="%(asctime)s %(message)s")
    print(machine(scratch), flush=True)
    heading = [
        "Client",
        "Route",
        "Event",
        "Times",
        "Least, s",
        "Median, s",
        "Most, s",
        "Failed sends",
    ]
    for name in arguments.series:
        if measured := rows(scratch, name, arguments.events, counts):
            print(f"\n{markdown([heading, *measured], text_columns=3)}", flush=True)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
