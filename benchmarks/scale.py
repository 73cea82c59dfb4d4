"""How memory, start time and send latency hold up as a store grows, and with many timers."""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.pipelined import send_pipelined
from benchmarks.usage import proc_mib
from benchmarks.workload import BODY_BYTES, QUEUES
from tests.support.broker import pull_request, send_request
from tests.support.live import LiveBroker, LiveClient
from txrocket.wire.requests import ListTimers

TOPIC = "Backlog"
PROBES_A_SECOND = 500
PROBE_S = 8
STARTS = 3


def anonymous_mib(broker: LiveBroker) -> float:
    return proc_mib(f"/proc/{broker.process.pid}/status", "RssAnon")


def stored(client: LiveClient) -> int:
    return sum(client.offsets(TOPIC, queue)[1] for queue in range(QUEUES))


def fill(broker: LiveBroker, count: int) -> float:
    """Returns the most memory seen on the way."""
    client, most_mib = broker.connect(), 0.0
    client.create_topic(TOPIC, QUEUES)
    while stored(client) < count:
        if send_pipelined(broker.address, TOPIC, seconds=1).failed_requests:
            raise RuntimeError("the broker refused sends")
        most_mib = max(most_mib, anonymous_mib(broker))
    return most_mib


def clean_start_s(broker: LiveBroker) -> float:
    return statistics.median(broker.stop() or broker.start() for _ in range(STARTS))


def slowest_start_after_kill_s(broker: LiveBroker) -> float:
    """Each kill comes in the middle of a full load, with as much unsaved as there can be."""
    seconds = []
    for _ in range(STARTS):
        send_pipelined(broker.address, TOPIC, seconds=random.uniform(1, 2))
        broker.kill()
        seconds.append(broker.start())
    return max(seconds)


def send_p99_ms(broker: LiveBroker) -> float:
    client, body, latencies_ms = broker.connect(), os.urandom(BODY_BYTES), []
    for _ in range(PROBES_A_SECOND * PROBE_S):
        started = time.perf_counter()
        client.send(body, "Probe")
        latencies_ms.append((time.perf_counter() - started) * 1000)
        time.sleep(max(started + 1 / PROBES_A_SECOND - time.perf_counter(), 0))
    return statistics.quantiles(latencies_ms, n=100)[-1]


def read_backlog(address: str, store: Path, stop: Event, count: "Synchronized[int]") -> None:
    """As fast as one consumer can, a queue at a time, each from a cold cache."""
    with LiveClient(address) as client:
        for queue in range(QUEUES):
            evict(store)
            offset = 0
            while (
                not stop.is_set()
                and (reply := client.call(pull_request(TOPIC, queue, offset))).code == 0
            ):
                count.value += int(reply.fields["nextBeginOffset"]) - offset
                offset = int(reply.fields["nextBeginOffset"])


def evict(store: Path) -> None:
    """Take the log and the queues out of the page cache."""
    for path in (*store.glob("commitlog/*"), *store.glob("consumequeue/*/*/*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def send_p99_beside_cold_reader(broker: LiveBroker) -> tuple[float, float]:
    """The p99, and the messages a second that the reader got."""
    evict(broker.store)  # the first time takes longest
    stop, count = multiprocessing.Event(), multiprocessing.Value("q", 0)
    reader = multiprocessing.Process(
        target=read_backlog, args=(broker.address, broker.store, stop, count)
    )
    started = time.perf_counter()
    reader.start()
    try:
        return send_p99_ms(broker), count.value / (time.perf_counter() - started)
    finally:
        stop.set()
        reader.join()


def measure_store(folder: Path, counts: list[int]) -> None:
    with LiveBroker(folder / "messages", folder / "log") as broker:
        broker.start()
        for count in counts:
            most_mib = fill(broker, count)
            print(f"{stored(broker.connect()):,} messages of {BODY_BYTES} bytes, SYNC_FLUSH")
            print(f"  most anonymous memory while filling  {most_mib:.0f} MiB")
            killed_s = slowest_start_after_kill_s(broker)
            print(f"  start after a kill, slowest of {STARTS}     {killed_s:.2f} s")
            print(f"  clean start, median of {STARTS}             {clean_start_s(broker):.2f} s")
            quiet_ms = send_p99_ms(broker)
            busy_ms, rate = send_p99_beside_cold_reader(broker)
            print(f"  send p99, quiet                      {quiet_ms:.2f} ms")
            print(
                f"  send p99, beside a cold reader       {busy_ms:.2f} ms ({rate:,.0f} read/s)",
                flush=True,
            )


def measure_timers(folder: Path, count: int) -> None:
    """Against as many plain messages, whose keys take the same memory in the index."""
    for kind in ("plain messages", "pending timers"):
        with LiveBroker(folder / kind.replace(" ", "-"), folder / "log") as broker:
            broker.start()
            client = broker.connect()
            for first in range(0, count, 500):
                sends = [
                    _timer_send(n, kind == "pending timers") for n in range(first, first + 500)
                ]
                if any(reply.code for reply in client.call_all(sends)):
                    raise RuntimeError("the broker refused sends")
            filled_mib, start_s = anonymous_mib(broker), clean_start_s(broker)
            pending = int(broker.connect().ok(ListTimers()).fields["pendingCount"])
            time.sleep(2)  # for the look at every block that follows a start
            print(f"{count:,} {kind} ({pending:,} timers listed)")
            print(f"  anonymous memory after sending       {filled_mib:.0f} MiB")
            print(f"  anonymous memory after a restart     {anonymous_mib(broker):.0f} MiB")
            print(f"  clean start, median of {STARTS}             {start_s:.2f} s", flush=True)


def _timer_send(number: int, is_timed: bool) -> tuple[object, bytes]:
    properties = {"UNIQ_KEY": f"{number:032X}"}
    if is_timed:
        properties["TIMER_DELAY_SEC"] = str(random.randint(3600, 365 * 86400))
    return send_request(TOPIC, number % QUEUES, properties), bytes(100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--messages", type=int, nargs="*", default=[10**6, 10**7], metavar="N")
    parser.add_argument("--timers", type=int, default=10**6, metavar="N")
    parser.add_argument("--scratch", metavar="DIR", help="needs 1.3 GB for a million messages")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        measure_store(Path(folder), arguments.messages)
        if arguments.timers:
            measure_timers(Path(folder), arguments.timers)


if __name__ == "__main__":
    main()
