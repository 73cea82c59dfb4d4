"""Spreads a large backlog, killing the command half-way, and sees that nothing is lost."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import usage
from benchmarks.workload import BODY_BYTES, QUEUES
from tests.support.live import TXROCKET, LiveBroker
from txrocket import Message, blocking

SPREAD = "backlog spread Orders --group billing --factor 10 --yes"


def fill(address: str, count: int) -> None:
    padding = os.urandom(BODY_BYTES - 8)
    with blocking.PullConsumer(address, "billing", {"Orders": "*"}):
        pass
    with blocking.Producer(address) as producer:
        queues = producer.queues("Orders")
        for start in range(0, count, 1000):
            numbers = range(start, min(start + 1000, count))
            batch = [
                Message("Orders", b"%8d" % n + padding, tag="paid", keys=f"order-{n}")
                for n in numbers
            ]
            producer.send_batch(batch, queue=queues[start // 1000 % QUEUES])


def spread_until(address: str, left: int) -> tuple[float, list[float]]:
    """The seconds until at most `left` were unread, and the command's memory on the way."""
    began_s, memory_mib = time.perf_counter(), []
    command = [TXROCKET, *SPREAD.split(), "-n", address]
    with (
        blocking.Admin(address) as admin,
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as process,
    ):
        while sum(lag.unread for lag in admin.lag("billing", "Orders").values()) > left:
            if process.poll():
                raise RuntimeError("the command failed")
            memory_mib.append(usage.proc_mib(f"/proc/{process.pid}/status", "RssAnon"))
            time.sleep(0.25)
        if left:
            process.kill()
    return time.perf_counter() - began_s, memory_mib


def count_copies(address: str, count: int) -> bytearray:
    copies, topic = bytearray(count), "Orders-spread-billing"
    with blocking.Admin(address) as admin:
        remaining = sum(map(len, admin.offsets(topic).values()))
    with blocking.PullConsumer(address, "billing-drain", {topic: "*"}) as consumer:
        while remaining:
            for message in consumer.poll(max_messages=4096):
                copies[int(message.body[:8])] += 1
                remaining -= 1
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backlog", description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveBroker(folder, Path(folder) / "log") as broker,
    ):
        broker.start()
        fill(broker.namesrv, count)
        runs = [spread_until(broker.namesrv, left) for left in (count // 2, 0)]
        copies = count_copies(broker.namesrv, count)
    rate = count / sum(seconds for seconds, _ in runs)
    print(f"{rate:,.0f} messages a second, both starts included")
    for _, memory_mib in runs:
        quarters = [memory_mib[(len(memory_mib) - 1) * n // 4] for n in (1, 2, 3)]
        print(
            "MiB at each quarter of a run:",
            *(f"{mib:.0f}" for mib in quarters),
            f"most {max(memory_mib):.0f}",
        )
    print(f"{copies.count(0):,} lost, {sum(copies) - count + copies.count(0):,} stored twice")
    raise SystemExit(copies.count(0) > 0)


if __name__ == "__main__":
    main()
