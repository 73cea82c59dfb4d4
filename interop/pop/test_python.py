"""txrocket's consumers that pop."""

import asyncio
import time

import pytest

from interop.harness.waiting import wait_until
from interop.python_client.inbox import bodies_of, dead_letters, numbered
from txrocket import GiveUp, HandleExpired, Message, Retry, Sql, aio, blocking


@pytest.fixture
def simple(running, address, topic, group):
    def start(expression="*", **options):
        return running(blocking.SimpleConsumer(address, group, {topic: expression}, **options))

    return start


def receive(consumer, count):
    messages = []
    while len(messages) < count:
        more = consumer.receive(count - len(messages), timeout=60)
        assert more, f"only {len(messages)} of {count} messages came"
        messages += more
    return messages


def test_ack_retry_extend_and_expiry(simple, producer, topic):
    consumer = simple(invisible_for=3)
    producer.send_batch(numbered(topic, 4))
    done, failed, slow, forgotten = receive(consumer, 4)
    consumer.ack(done)
    consumer.retry(failed, after=1)
    consumer.extend(slow, 120)
    again = []
    for _ in range(2):
        again += receive(consumer, 1)
        consumer.ack(again[-1])
    assert {(m.body, m.topic, m.message_id, m.retry_count) for m in again} == {
        (m.body, topic, m.message_id, 1) for m in (failed, forgotten)
    }
    with pytest.raises(HandleExpired):
        consumer.ack(forgotten)
    consumer.ack(slow)
    assert consumer.receive(timeout=1) == []


@pytest.mark.parametrize("expression", ["paid", Sql("amount > 5")], ids=["tag", "SQL92"])
def test_filters(simple, producer, topic, expression):
    consumer = simple(expression)
    for tag, amount in (("new", "1"), ("paid", "9"), ("new", "2")):
        producer.send(Message(topic, amount, tag=tag, properties={"amount": amount}), order_key=1)
    assert bodies_of(receive(consumer, 1)) == [b"9"]
    assert consumer.receive(timeout=0.5) == []


def test_acks_that_share_a_request_are_all_taken(address, producer, topic, group):
    async def work():
        async with aio.SimpleConsumer(address, group, {topic: "*"}, 2) as consumer:
            await asyncio.to_thread(producer.send_batch, numbered(topic, 50))
            count = 0
            while count < 50:
                count += len(messages := await consumer.receive(timeout=30))
                await asyncio.gather(*(consumer.ack(m) for m in messages if m.body != b"00007"))
            return await consumer.receive(timeout=60), await consumer.receive(timeout=1)

    again, more = asyncio.run(work())
    assert (bodies_of(again), more) == ([b"00007"], [])


def test_more_workers_than_queues_all_get_work(broker, listen, producer, topic):
    broker.create_topic(topic, queues=1)
    inboxes = [listen(act=lambda _: time.sleep(0.1), pop=True, concurrency=1) for _ in range(4)]
    producer.send_batch(sent := numbered(topic, 60))
    wait_until(lambda: sum(len(inbox.messages) for inbox in inboxes) >= 60, "60 messages", 60)
    assert sorted(m.body for inbox in inboxes for m in inbox.messages) == bodies_of(sent)
    assert all(inbox.messages for inbox in inboxes)


def test_a_message_stays_hidden_while_it_is_handled(listen, producer, topic):
    inbox = listen(act=lambda _: time.sleep(5), pop=True, invisible_for=2)
    producer.send(Message(topic, "slow"))
    inbox.wait_for(1)
    time.sleep(6)
    assert inbox.retry_counts == [0]


@pytest.mark.parametrize("pop", [True, False], ids=["pop", "pull"])
def test_a_spent_message_becomes_a_dead_letter(
    listen, running, address, producer, broker, topic, group, pop
):
    listen(act=lambda _: 1 / 0, pop=pop, max_retries=0)
    sent = producer.send(Message(topic, "poison"))
    broker.wait_for_route(dead_letters := f"%DLQ%{group}")
    wait_until(lambda: broker.max_offset(dead_letters), "the dead letter")
    reader = running(
        blocking.PullConsumer(address, "reader", {dead_letters: "*"}, start_from="first")
    )
    assert [(m.body, m.message_id) for m in reader.poll(30)] == [(b"poison", sent.message_id)]


def test_a_handler_times_its_retry_and_gives_up_with_a_reason(
    address, listen, producer, topic, group
):
    def act(message):
        raise GiveUp("no such order") if message.retry_count else Retry(after=1)

    inbox = listen(act=act, pop=True)
    sent = producer.send(Message(topic, b"poison"))
    (letter,) = dead_letters(address, group, 1)
    assert (letter.message_id, letter.failure) == (sent.message_id, "no such order")
    assert (inbox.retry_counts, letter.properties["RETRY_TOPIC"]) == ([0, 1], topic)


def test_a_simple_consumer_gives_up_with_a_reason(address, simple, producer, topic, group):
    consumer = simple(invisible_for=2)
    producer.send(Message(topic, b"poison"))
    consumer.give_up(*receive(consumer, 1), "no such order")
    assert [m.failure for m in dead_letters(address, group, 1)] == ["no such order"]
    assert consumer.receive(timeout=3) == []
