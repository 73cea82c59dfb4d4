"""Slow workers drain a topic of four queues. As they pop, forty are ten times as fast as four."""

import asyncio
import time
from contextlib import AsyncExitStack

from txrocket import Message
from txrocket.aio import Admin, Producer, PushConsumer

BACKLOG, WORK_S = 200, 0.2


async def drain(workers):
    """Returns the seconds from the first job's start to the last one's end."""
    starts, ends, done = [], [], asyncio.Event()
    all_have_joined = asyncio.Event()

    async def work(message):
        await all_have_joined.wait()
        starts.append(time.monotonic())
        await asyncio.sleep(WORK_S)
        ends.append(time.monotonic())
        if len(ends) == BACKLOG:
            done.set()

    async with AsyncExitStack() as running:
        for _ in range(workers):  # each could be a process of its own
            wanted = None, f"billing-{workers}", {"Invoices": "*"}, work
            worker = PushConsumer(*wanted, pop=True, concurrency=1, start_from="first")
            await running.enter_async_context(worker)
        all_have_joined.set()
        await done.wait()
    return ends[-1] - starts[0]


async def main():
    async with Admin() as admin, Producer() as producer:
        await admin.create_topic("Invoices", 4)
        await asyncio.gather(*(producer.send(Message("Invoices", str(n))) for n in range(BACKLOG)))
    few_s, many_s = await drain(4), await drain(40)
    print(f"{few_s:.1f} s with 4, {many_s:.2f} s with 40: {few_s / many_s:.1f} times as fast")


asyncio.run(main())
