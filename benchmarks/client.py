"""The Python client's rates against Apache's broker."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from twisted.internet.defer import DeferredQueue
from twisted.internet.task import deferLater, react

from benchmarks.workload import BODY_BYTES, Outcome
from interop.harness import maven
from interop.harness.driver import TOOLS_VERSION, JavaObject
from interop.harness.kinds import Apache
from interop.harness.lab import Lab
from txrocket import Message, ReceivedMessage, blocking, client

MESSAGE = Message("Bench", os.urandom(BODY_BYTES))
# In a topic of its own, so that the backlog to consume does not depend on it.
GATHERED = Message("GatheredBench", MESSAGE.body)
JAVA_TOPIC = "JavaBench"
IN_FLIGHT = 256
LINGER_S = 0.001
JAVA_THREADS = 32
ROUNDS = 3
WARM_UP_S = 10


async def send_pipelined(address: str, seconds: float, linger: float | None = None) -> int:
    def send_next(_: object = None) -> None:
        nonlocal count
        count += 1
        if time.perf_counter() < end:
            producer.send(message).addCallbacks(send_next, finished.put)
        else:
            finished.put(None)

    message = MESSAGE if linger is None else GATHERED
    count, finished = -IN_FLIGHT, DeferredQueue[Any]()
    async with client.Producer(address, linger=linger) as producer:
        end = time.perf_counter() + seconds
        for _ in range(IN_FLIGHT):
            send_next()
        for _ in range(IN_FLIGHT):
            await finished.get()  # raises what a send failed with
    return count


async def consumed_a_second(reactor: Any, address: str, backlog: int) -> float:
    count, started = 0, time.perf_counter()

    def handle(message: ReceivedMessage) -> None:
        nonlocal count
        count += len(message.body) == BODY_BYTES

    topics = {MESSAGE.topic: "*"}
    async with client.PushConsumer(address, f"bench-{backlog}", topics, handle, start_from="first"):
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


def javas_a_second(java: JavaObject, threads: int, seconds: float) -> float:
    outcome = Outcome(**java.run(threads, 1, seconds))
    return outcome.messages / outcome.elapsed_s


async def measure(reactor: Any, address: str, java: JavaObject, seconds: float) -> None:
    java.run(JAVA_THREADS, 1, 2 * WARM_UP_S)
    backlog = await send_pipelined(address, WARM_UP_S)
    await send_pipelined(address, WARM_UP_S / 2, LINGER_S)
    for _ in range(ROUNDS):  # in turns, as a machine's speed drifts
        backlog += (sent := await send_pipelined(address, seconds))
        print(f"pipelined sends a second  {sent / seconds:,.0f}")
        ours = await send_pipelined(address, seconds, LINGER_S) / seconds
        javas = javas_a_second(java, JAVA_THREADS, seconds)
        print(f"with linger               {ours:,.0f}; Java's {JAVA_THREADS} threads {javas:,.0f}")
        consumed = await consumed_a_second(reactor, address, backlog)
        print(f"consumed a second         {consumed:,.0f}")
        ours, javas = blocking_sends_a_second(address, seconds), javas_a_second(java, 1, seconds)
        backlog += int(ours * seconds)
        print(f"blocking sends a second   {ours:,.0f}; Java {javas:,.0f}; ratio {ours / javas:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.client", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="how long sends are measured")
    seconds = parser.parse_args().seconds
    maven.build()
    apache = Apache(broker_jvm_options=("-Xms2g", "-Xmx2g", "-XX:+UseG1GC"))
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        namesrv = lab.namesrv(apache)
        broker = lab.broker(apache, namesrv, flushDiskType="ASYNC_FLUSH")
        for topic in (MESSAGE.topic, GATHERED.topic, JAVA_TOPIC):
            broker.create_topic(topic, 8)
        settings = {"namesrvAddr": namesrv.address}
        java = lab.driver(TOOLS_VERSION, ()).open("SendLoad", JAVA_TOPIC, BODY_BYTES, settings)
        react(measure, [namesrv.address, java, seconds])


if __name__ == "__main__":
    main()
