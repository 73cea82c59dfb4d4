"""The same client from Twisted and asyncio, in forks, and behind the classes of `compat`."""

import asyncio
import gc
import multiprocessing
import os
import threading
import weakref

import pytest
import pytest_twisted
from twisted.internet.defer import Deferred, gatherResults

from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox, bodies_of, numbered
from txrocket import Message, NotRunning, aio, blocking, client, compat


@pytest_twisted.ensureDeferred
async def test_twisted(address, topic, group):
    arrived, sent = Deferred(), numbered(topic, 50)
    consumer = client.PushConsumer(address, group, {topic: "paid"}, arrived.callback)
    async with consumer:
        async with client.Producer(address, max_in_flight=4) as producer:
            await producer.send(Message(topic, "wanted", tag="paid"))
            unfinished = gatherResults([producer.send(message) for message in sent])
        assert unfinished.called  # stopping waited for them
        assert len(await unfinished) == 50
        assert (await arrived).body == b"wanted"


def test_asyncio(address, topic, group):
    async def main():
        arrived, thread = asyncio.Queue(), threading.current_thread()

        async def handle(message):
            await arrived.put((message.body, threading.current_thread()))

        async with (
            aio.Producer(address) as producer,
            aio.PushConsumer(address, group, {topic: "*"}, handle),
            aio.PullConsumer(address, f"{group}-pull", {topic: "*"}) as reader,
        ):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(reader.poll(), 0.1)
            async with producer.transaction(Message(topic, "hello")):
                pass
            assert await arrived.get() == (b"hello", thread)
            async for message in reader:
                polled.append(message.body)
                break

    polled = []
    asyncio.run(asyncio.wait_for(main(), 60))
    assert polled == [b"hello"]


def test_a_consumer_that_nobody_refers_to_keeps_working(address, producer, topic, group):
    inbox = Inbox()

    def start():
        consumer = blocking.PushConsumer(address, group, {topic: "*"}, inbox)
        consumer.start()
        return consumer._reactor_thread, weakref.ref(consumer._client)

    loop, its_client = start()
    gc.collect()
    producer.send(Message(topic, "still here"))
    assert inbox.bodies(1) == [b"still here"]
    loop.submit(its_client().stop).result()
    loop.release()


def test_a_producer_carries_on_in_a_fork_and_a_consumer_does_not(producer, listen, topic):
    def in_child(message):
        producer.send(Message(topic, b"child of " + message.body, tag="child"))
        with pytest.raises(NotRunning):
            inbox.consumer.queues  # noqa: B018

    def fork(message):
        if message.tag != "child":
            child = multiprocessing.get_context("fork").Process(target=in_child, args=[message])
            child.start()
            child.join()
            exit_codes.append(child.exitcode)

    exit_codes = []
    inbox = listen(act=fork, concurrency=1)
    producer.send_batch(sent := numbered(topic, 10))
    assert inbox.bodies(20) == bodies_of(sent) + [b"child of " + m.body for m in sent]
    inbox.consumer.stop()
    assert exit_codes == [0] * 10


def test_200_starts_and_stops_leave_nothing_behind(address, topic, group):
    def in_use():
        return threading.active_count(), len(os.listdir("/dev/fd"))

    before = in_use()
    for _ in range(200):
        with blocking.PushConsumer(address, group, {topic: "*"}, print):
            pass
    wait_until(lambda: all(map(int.__le__, in_use(), before)), f"no more than {before}")
    inbox = Inbox()
    with (
        blocking.PushConsumer(address, group, {topic: "*"}, inbox),
        blocking.Producer(address) as p,
    ):
        p.send(Message(topic, "last"))
        assert inbox.bodies(1) == [b"last"]


def test_the_classes_of_rocketmq_client_python(running, address, topic, group):
    def message(body):
        made = compat.Message(topic)
        made.set_body(body)
        made.set_keys("one two")
        made.set_tags(b"paid")
        made.set_property("shop", "north")
        return made

    def handle(received):
        seen.append(received)
        is_put_off = received.body == b"again" and not received.reconsume_times
        return compat.ConsumeStatus(is_put_off)

    seen = []
    consumer = compat.PushConsumer(group)
    consumer.subscribe(topic, handle, "paid")
    producer = compat.TransactionMQProducer(group, lambda _: compat.TransactionStatus.COMMIT)
    for each in (consumer, producer):
        each.set_name_server_address(address)
        running(each)

    result = producer.send_sync(message("plain"))
    producer.send_orderly_with_sharding_key(message("again"), "key")
    for status in compat.TransactionStatus:
        producer.send_message_in_transaction(
            message(status.name), lambda half, _: compat.TransactionStatus[str(half)]
        )
    wait_until(lambda: len(seen) >= 5, "five calls")
    assert sorted(bodies_of(seen)) == [b"COMMIT", b"UNKNOWN", b"again", b"again", b"plain"]
    [plain] = [received for received in seen if received.body == b"plain"]
    assert result == (compat.SendStatus.OK, plain.id, plain.queue_offset)
    assert (plain.topic, plain.tags, plain.keys) == (topic, b"paid", b"one two")
    assert (plain["shop"], plain.store_size > len(plain.body)) == (b"north", True)
