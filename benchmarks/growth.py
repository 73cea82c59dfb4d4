"""How the servers' CPU time for one piece of work changes as the work around it grows."""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchmarks import usage
from benchmarks.pipelined import send_pipelined
from tests.support.broker import pull_request, send_request
from tests.support.live import LiveBroker, LiveClient
from txrocket.hosting.tuning import tune_process
from txrocket.wire import requests

Rows = Iterator[tuple[str, float]]
MEASURED_S = 2
BODY = os.urandom(1024)


@contextmanager
def new_broker(queues: int = 4) -> Iterator[tuple[LiveBroker, LiveClient]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveBroker(folder, Path(folder) / "log", flushDiskType="ASYNC_FLUSH") as broker,
    ):
        broker.start()
        (client := broker.connect()).create_topic("Orders", queues)
        yield broker, client


def cost_us(broker: LiveBroker, step: Callable[[], int], seconds: float = MEASURED_S) -> float:
    """`step` does some work, and returns how many pieces that was."""
    step()
    count, cpu_s, end_s = 0, usage.cpu_s(broker.process), time.perf_counter() + seconds
    while time.perf_counter() < end_s:
        count += step()
    return (usage.cpu_s(broker.process) - cpu_s) / count * 1e6


def sender(client: LiveClient, body: bytes) -> Callable[[], int]:
    def step() -> int:
        keyed = (
            {"KEYS": f"order-{n}", "TAGS": "paid"} for n in itertools.count(next(turns) * burst)
        )
        sends = [(send_request(properties=next(keyed)), body) for _ in range(burst)]
        return sum(reply.code == 0 for reply in client.call_all(sends))

    burst = min(max(2**20 // len(body), 1), 128)
    turns = itertools.count()
    return step


def reader(client: LiveClient, **options: str) -> Callable[[], int]:
    """Reads queue 0 again and again, and counts the messages that it gets past."""

    def step() -> int:
        nonlocal offset
        fields, before = client.call(pull_request(offset=offset, **options)).fields, offset
        offset = int(fields["nextBeginOffset"]) % int(fields["maxOffset"])
        return int(fields["nextBeginOffset"]) - before

    offset = 0
    return step


def bodies() -> Rows:
    for size in (128, 1024, 64 * 1024, 4 * 1024 * 1024):
        with new_broker() as (broker, client):
            yield f"send of {size:,} bytes", cost_us(broker, sender(client, os.urandom(size)))
            yield f"message of {size:,} bytes pulled", cost_us(broker, reader(client))


def queues() -> Rows:
    """The brokers take turns, as the machine's speed drifts. Each is idle at the next's turn."""
    with ExitStack() as stack:
        brokers = {count: stack.enter_context(new_broker(count)) for count in (10, 1000, 10_000)}
        rounds: dict[int, list[tuple[float, float]]] = {count: [] for count in brokers}
        for seconds in (1, 6, 6, 6, 6, 6):  # the first creates the queues' files
            for count, (broker, client) in brokers.items():
                cpu_s = usage.cpu_s(broker.process)
                sent = send_pipelined(broker.address, "Orders", seconds, count)
                cost_s = (usage.cpu_s(broker.process) - cpu_s) / sent.messages
                rounds[count].append((sent.messages / sent.elapsed_s, cost_s))
                client.ok(requests.CleanExpiredQueues())  # a checkpoint
    for count, measured in rounds.items():
        rates, costs_s = zip(*measured[1:], strict=True)
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        title = f"send, over {count:,} queues, at {median(rates):,.0f} a second ({spread})"
        yield title, median(costs_s) * 1e6


def waking(broker: LiveBroker, client: LiveClient, places: list[tuple[int, str]]) -> float:
    """Each place, a queue and a group, has a connection with a held pull."""

    def hold(number: int) -> None:
        queue, group = places[number]
        pull = pull_request(queue=queue, offset=ends[queue], group=group, hold_s=100)
        connections[number].begin_all([(pull, b"")])

    def step() -> int:
        client.send(BODY, queue=(queue := next(turns)))
        ends[queue] += 1
        for number in waiting[queue]:
            while not connections[number].receive():
                pass
            hold(number)
        return len(waiting[queue])

    connections, waiting = [broker.connect() for _ in places], dict[int, list[int]]()
    for number, (queue, _) in enumerate(places):
        waiting.setdefault(queue, []).append(number)
    ends, turns = dict.fromkeys(waiting, 0), itertools.cycle(list(waiting)[:10])
    for number in range(len(places)):
        hold(number)
    return cost_us(broker, step)


def connections() -> Rows:
    for count in (10, 500, 5000):
        with new_broker(count) as (broker, client):
            places = [(queue, "billing") for queue in range(count)]
            yield f"send and delivery, with {count:,} held pulls", waking(broker, client, places)


def groups() -> Rows:
    for count in (1, 10, 50):
        with new_broker() as (broker, client):
            places = [(0, f"group-{number}") for number in range(count)]
            yield f"delivery, to each of {count} groups", waking(broker, client, places)


def filters() -> Rows:
    with new_broker() as (broker, client):
        labels = [{"TAGS": "rare", "n": "1"}] + [{"TAGS": "usual", "n": "0"}] * 999
        for _ in range(20):
            client.call_all([(send_request(properties=its), BODY) for its in labels])
        yield "message passed over by a tag", cost_us(broker, reader(client, tags="rare"))
        by_sql = reader(client, tags="n > 0", expression_type="SQL92")
        yield "message passed over by SQL92", cost_us(broker, by_sql)


def topics() -> Rows:
    for count in (10, 10_000):
        with new_broker() as (broker, client), LiveClient(broker.namesrv) as namesrv:
            creations = [(requests.UpdateTopic(f"topic-{n}", 4, 4), b"") for n in range(count)]
            client.call_all(creations)
            look_ups = [(requests.GetRoute(f"topic-{n % count}"), b"") for n in range(100)]
            yield (
                f"route look-up, among {count:,} topics",
                cost_us(broker, lambda asked=look_ups: len(namesrv.call_all(asked))),
            )
            names = (f"new-{number}" for number in itertools.count())
            yield (
                f"topic created, beside {count:,}",
                cost_us(broker, lambda new=names: client.create_topic(next(new)) or 1, 0.5),
            )


SERIES = {each.__name__: each for each in (bodies, queues, connections, groups, filters, topics)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    tune_process()  # for enough open files
    for name in parser.parse_args().series:
        for title, microseconds in SERIES[name]():
            print(f"{microseconds:10,.2f} µs a {title}", flush=True)


if __name__ == "__main__":
    main()
