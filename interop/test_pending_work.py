"""Delays, timers, retries and commits that are under way when the broker ends."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.harness.clients import Clients, receive
from interop.harness.driver import JavaError
from interop.harness.messages import Message, bodies
from interop.harness.waiting import now_ms, wait_until

pytestmark = pytest.mark.txrocket_only("Apache makes no such promise")

TOPIC = "Orders"
# Long enough for the test to be watching by the time the last message is due.
DELAY_S = 2


@pytest.fixture
def broker(lab, kind):
    broker = lab.broker(
        kind,
        lab.namesrv(kind),
        messageDelayLevel=f"{DELAY_S}s",
        transactionTimeOut=500,
        transactionCheckInterval=200,
        transactionCheckMax=1000,
        # Progress saved ahead of the work that it stands for would lose messages.
        flushConsumerOffsetInterval=50,
    )
    broker.create_topic(TOPIC, queues=1)
    return broker


@pytest.fixture
def java(tools, broker):
    with Clients(tools, broker.namesrvs[0].address) as clients:
        yield clients


def send_numbers(java, count, properties):
    """Returns the bodies, sorted."""
    messages = [Message(TOPIC, b"%05d" % n, properties=properties) for n in range(count)]
    producer = java.producer()
    for start in range(0, count, 500):
        results = producer.sendAsync(messages[start : start + 500])
        assert {result["sendStatus"] for result in results} == {"SEND_OK"}
    return [message.body for message in messages]


def receive_each(consumer, expected_bodies):
    """Poll until each of the bodies has come, however many come twice."""
    records = []
    missing = set(expected_bodies)

    def all_came():
        records.extend(batch := consumer.poll(50))
        missing.difference_update(record.body for record in batch)
        return not missing

    with contextlib.suppress(TimeoutError):
        wait_until(all_came, "every message")
    assert sorted(missing) == []
    return records


def read_all(java, expected_bodies):
    consumer = java.listener(TOPIC, consumeMessageBatchMaxSize=32)
    return [*receive_each(consumer, expected_bodies), *receive(consumer, 0)]


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize(
    ("properties", "count"),
    [({"DELAY": "1"}, 10_000), ({"TIMER_DELAY_SEC": str(DELAY_S)}, 5000)],
    ids=["level", "timer"],
)
def test_an_end_during_delivery_loses_nothing_and_a_clean_one_repeats_nothing(
    java, broker, properties, count, ending
):
    sent = send_numbers(java, count, properties)
    wait_until(lambda: broker.max_offset(TOPIC) > 0, "delivery to begin")
    getattr(broker, ending)()
    ended_ms = now_ms()
    broker.start()

    records = read_all(java, sent)
    assert {record.store_timestamp_ms > ended_ms for record in records} == {False, True}
    if ending == "stop":
        assert bodies(records) == sent
        assert broker.max_offset(TOPIC) == count


def test_a_kill_during_retries_loses_nothing(java, tools, broker, group):
    sent = send_numbers(java, 2000, {})
    with Clients(tools, broker.namesrvs[0].address) as failing:
        # The pause between pulls leaves work undone when the first offsets have been saved.
        failing.listener(TOPIC, group=group, failures=99, retry_level=1, pullInterval=50)
        wait_until(lambda: broker.max_offset(f"%RETRY%{group}") > 0, "the first retries")
        wait_until(lambda: (broker.saved_offsets(TOPIC, group) or {}).get("0"), "a saved offset")
        broker.kill()
    broker.start()

    records = receive_each(java.listener(TOPIC, group=group), sent)
    first_tries = {record.body for record in records if record.reconsume_times == 0}
    assert len(first_tries) < len(sent), "some messages should have survived only as retries"


def test_a_kill_during_commits_loses_nothing(java, broker):
    producer = java.transaction_producer(TOPIC, sendMsgTimeout=3000)
    producer.answerChecksWith("COMMIT_MESSAGE")
    # What is left unknown stands for a commit that the kill cuts off.
    decisions = itertools.cycle(["COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "COMMIT_MESSAGE", "UNKNOW"])

    def transact_until_refused():
        acknowledged = []
        with contextlib.suppress(JavaError):
            for number, decision in enumerate(decisions):
                message = Message(TOPIC, b"%05d" % number)
                producer.send(message, decision)
                acknowledged.append((message.body, decision))
        return acknowledged

    with ThreadPoolExecutor() as pool:
        stream = pool.submit(transact_until_refused)
        try:
            wait_until(lambda: broker.max_offset(TOPIC) >= 300, "many commits")
        finally:
            broker.kill()
    broker.start()

    acknowledged = stream.result()
    kept = [body for body, decision in acknowledged if decision != "ROLLBACK_MESSAGE"]
    delivered = set(bodies(read_all(java, kept)))
    # A rollback is one-way, so the last few may not have reached the broker.
    undone = {body for body, decision in acknowledged[:200] if decision == "ROLLBACK_MESSAGE"}
    assert len(undone) == 50
    assert delivered.isdisjoint(undone)
