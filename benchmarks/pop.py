"""Pop and ack beside Apache 5.3.3, and what a million messages in flight cost."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import usage
from benchmarks.__main__ import LOAD_JVM_OPTIONS
from benchmarks.pipelined import send_pipelined
from benchmarks.workload import QUEUES
from interop.harness import maven, own_network
from interop.harness.clients import unique_name
from interop.harness.driver import Driver
from interop.harness.kinds import Apache, Kind, Txrocket
from interop.harness.lab import Lab
from interop.harness.servers import Broker
from tests.support.live import LiveClient
from tests.support.popping import batch_ack, jobs_in, mode_request, pop_request
from txrocket import aio
from txrocket.wire import requests

KINDS: dict[str, Kind] = {
    "apache": Apache(("-Xms2g", "-Xmx2g", "-XX:+UseG1GC"), "5.3.3"),
    "txrocket": Txrocket(),
}
TOPIC = "Orders"
INVISIBLE_S = 10
# Apache matches acks to pops once their invisible time is over, which is part of their cost.
AFTERMATH_S = INVISIBLE_S + 5
MILLION = 1_000_000

# Drains so many messages as a new group, and returns the seconds that this took.
Drain = Callable[[Broker, str, int], float]


def fill(broker: Broker, least: int) -> int:
    broker.create_topic(TOPIC)
    count = 0
    while count < least:
        count += send_pipelined(broker.address, TOPIC, 0.1).messages
    return count


def drain_with_java(driver: Driver, broker: Broker, group: str, count: int) -> float:
    with LiveClient(broker.address) as client:
        client.ok(*mode_request(group=group))
    settings = {
        "namesrvAddr": broker.namesrvs[0].address,
        "consumerGroup": group,
        "popInvisibleTime": INVISIBLE_S * 1000,
        "popThresholdForQueue": 2000,  # at the stock 96 it mostly sleeps
    }
    with closing(driver.open("PopLoad", TOPIC, settings)) as load:
        seconds: float = load.drain(count)
        time.sleep(1)  # for its last acks
    return seconds


def drain_with_ours(broker: Broker, group: str, count: int) -> float:
    async def handle(messages: list[object]) -> None:
        nonlocal count
        times.append(time.perf_counter())
        if (count := count - len(messages)) <= 0:
            done.set()

    async def run() -> None:
        wanted = broker.namesrvs[0].address, group, {TOPIC: "*"}, handle
        options = {"invisible_for": INVISIBLE_S, "start_from": "first", "batch_size": 32}
        async with aio.PushConsumer(*wanted, pop=True, **options):
            await done.wait()

    times, done = list[float](), asyncio.Event()
    asyncio.run(run())
    return times[-1] - times[0]


def log_end(broker: Broker) -> int:
    with LiveClient(broker.address) as client:
        return int(client.json(requests.GetBrokerStatus())["table"]["commitLogMaxOffset"])


def measure(drain: Drain, broker: Broker, count: int) -> tuple[float, float, float]:
    """Messages a second, and for each the broker's CPU µs and the bytes added to its log."""
    cpu_s, log_bytes = usage.cpu_s(broker), log_end(broker)
    seconds = drain(broker, unique_name("workers"), count)
    time.sleep(AFTERMATH_S if isinstance(broker.kind, Apache) else 1)
    cpu_s, log_bytes = usage.cpu_s(broker) - cpu_s, log_end(broker) - log_bytes
    return count / seconds, cpu_s / count * 1e6, log_bytes / count


def spread(values: Sequence[float], unit: str, digits: int) -> str:
    least, median, most = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{median} {unit} ({least} to {most})"


def compare(lab: Lab, arguments: argparse.Namespace) -> None:
    driver = lab.driver("5.3.3", LOAD_JVM_OPTIONS, 600)
    drains: dict[str, Drain] = {
        "Java, an ack for each message": partial(drain_with_java, driver),
        "txrocket, batch acks": drain_with_ours,
    }
    for name in arguments.servers:
        broker = lab.broker(KINDS[name], lab.namesrv(KINDS[name]))
        count = fill(broker, arguments.messages)
        for title, drain in drains.items():
            runs = [measure(drain, broker, count) for _ in range(1 + arguments.runs)][1:]  # warm
            figures = map(spread, zip(*runs, strict=True), ("a second", "µs", "bytes"), (0, 1, 2))
            print(f"{name} broker; {title}: {', '.join(figures)}", flush=True)
        lab.end(broker, *broker.namesrvs)


def hide(client: LiveClient, group: str, count: int) -> None:
    pop = pop_request(group=group, hidden_s=3600), b""
    while count > 0:
        replies = client.call_all([pop] * min(count // 32 + 1, 64))
        count -= sum(len(jobs_in(reply)) for reply in replies)


def cost_of_a_pop_us(broker: Broker, client: LiveClient, group: str, count: int = 2400) -> float:
    """Of 32 messages, with their batch ack."""
    cpu_s = usage.cpu_s(broker)
    for _ in range(count // 20):
        replies = client.call_all([(pop_request(group=group), b"")] * 20)
        acks = client.call_all([batch_ack(jobs_in(reply, group)) for reply in replies])
        if any(reply.code for reply in acks):
            raise RuntimeError("an ack was refused")
    return (usage.cpu_s(broker) - cpu_s) / count * 1e6


def hold_a_million(lab: Lab) -> None:
    kind = KINDS["txrocket"]
    broker = lab.broker(kind, lab.namesrv(kind), maxInFlightPerGroup=2 * MILLION)
    fill(broker, MILLION + 500_000)
    broker.stop()  # or the pops would reuse the memory that the sends have left
    broker.start()
    with LiveClient(broker.address) as client:
        for queue in range(QUEUES):  # so that both groups go on to read the same messages
            client.commit((MILLION - 1000) // QUEUES, TOPIC, queue, "few")
        hide(client, "few", 1000)
        before_mib = usage.anonymous_mib(broker)
        hide(client, "many", MILLION)
        print(f"A million in flight: {before_mib:.0f} MiB, then {usage.anonymous_mib(broker):.0f}")
        costs_us: dict[str, list[float]] = {"few": [], "many": []}
        for group in ("few", "many", "many", "few") * 3:
            costs_us[group].append(cost_of_a_pop_us(broker, client, group))
    for title, group in (("a thousand", "few"), ("a million", "many")):
        print(f"A pop and its ack with {title} in flight: {spread(costs_us[group], 'µs', 0)}")
    broker.kill()
    began_s = time.perf_counter()
    broker.start()
    with LiveClient(broker.address) as client:
        client.pop(group="many")
    took_s, mib = time.perf_counter() - began_s, usage.anonymous_mib(broker)
    print(f"From a kill to the next pop: {took_s:.1f} s, in {mib:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pop", description=__doc__)
    parser.add_argument("--servers", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--messages", type=int, default=300_000, help="in the backlog")
    parser.add_argument("--runs", type=int, default=3, help="after one to warm up")
    parser.add_argument("--no-million", action="store_true")
    arguments = parser.parse_args()
    if not own_network.is_here():
        maven.build()
        command = own_network.python_command("-m", "benchmarks.pop", *sys.argv[1:])
        os.execvp(command[0], command)
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        compare(lab, arguments)
        if not arguments.no_million:
            hold_a_million(lab)


if __name__ == "__main__":
    main()
