"""The Python client's rates against Apache's broker."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.task import deferLater, react

from benchmarks.workload import BODY_BYTES
from interop.harness import maven
from interop.harness.kinds import Apache
from interop.harness.lab import Lab
from txrocket import Message, blocking, client

MESSAGE = Message("Bench", os.urandom(BODY_BYTES))
IN_FLIGHT = 256
WARM_UP_S = 10


async def send_pipelined(address: str, seconds: float) -> int:
    async def keep_sending() -> int:
        count = 0
        while time.perf_counter() < end:
            await producer.send(MESSAGE)
            count += 1
        return count

    async with client.Producer(address) as producer:
        end = time.perf_counter() + seconds
        senders = [Deferred.fromCoroutine(keep_sending()) for _ in range(IN_FLIGHT)]
        return sum(await gatherResults(senders))


async def consumed_a_second(reactor: Any, address: str, backlog: int) -> float:
    count, started = 0, time.perf_counter()

    def handle(message: object) -> None:
        nonlocal count
        count += 1

    topics = {MESSAGE.topic: "*"}
    async with client.PushConsumer(address, "bench", topics, handle, start_from="first"):
        while count < backlog:
            await deferLater(reactor, 0.01)
        return count / (time.perf_counter() - started)


def blocking_sends_a_second(address: str, seconds: float) -> float:
    with blocking.Producer(address) as producer:
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            producer.send(MESSAGE)
            count += 1
    return count / seconds


async def measure(reactor: Any, address: str, seconds: float) -> None:
    backlog = await send_pipelined(address, WARM_UP_S)
    sent = await send_pipelined(address, seconds)
    print(f"pipelined sends a second  {sent / seconds:,.0f}")
    consumed = await consumed_a_second(reactor, address, backlog + sent)
    print(f"consumed a second         {consumed:,.0f}")
    print(f"blocking sends a second   {blocking_sends_a_second(address, seconds):,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.client", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="how long sends are measured")
    seconds = parser.parse_args().seconds
    maven.build()
    apache = Apache(broker_jvm_options=("-Xms2g", "-Xmx2g", "-XX:+UseG1GC"))
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        namesrv = lab.namesrv(apache)
        lab.broker(apache, namesrv, flushDiskType="ASYNC_FLUSH").create_topic(MESSAGE.topic, 8)
        react(measure, [namesrv.address, seconds])


if __name__ == "__main__":
    main()
