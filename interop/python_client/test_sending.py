"""Every kind of send, with Java at the other end where it can be."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from interop.harness import jvm
from interop.harness import messages as java_messages
from interop.harness.clients import Clients, receive, unique_name
from interop.harness.driver import TOOLS_VERSION
from interop.harness.marks import one_client
from interop.harness.shared_conf import delay_ms
from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox, bodies_of, numbered
from txrocket import Message, NotSupported, SendStatus, Unanswered, blocking

BINARY = bytes.fromhex("ffd8ffdb0043")
LARGE = b"compressible " * 540


@one_client
def test_java_reads_what_python_sends(java, producer, topic):
    result = producer.send(
        Message(topic, BINARY, tag="标签", keys=["a", "b"], properties={"é": "ü"})
    )
    producer.send_oneway(Message(topic, "one way"))
    batch = producer.send_batch(numbered(topic, 3))

    got = {record.body: record for record in receive(java.consumer("PullConsumer", topic), 5)}
    assert got[BINARY].message == java_messages.Message(
        topic, BINARY, "标签", ("a", "b"), {"é": "ü"}
    )
    assert result.status is SendStatus.OK
    assert (got[BINARY].message_id, got[BINARY].queue_id) == (result.message_id, result.queue.id)
    assert b"one way" in got
    assert [(r.message_id, r.queue_offset) for r in batch] == [
        (got[body].message_id, got[body].queue_offset) for body in bodies_of(numbered(topic, 3))
    ]


@one_client
def test_python_reads_what_java_sends(java, listen, topic):
    inbox, sender = listen(), java.producer()
    result = sender.send(java_messages.Message(topic, BINARY, "标签", ("a", "b"), {"é": "ü"}))
    [got] = inbox.wait_for(1)
    assert (got.body, got.tag, got.keys, got.properties) == (BINARY, "标签", ("a", "b"), {"é": "ü"})
    assert (got.message_id, got.offset_message_id) == (result["msgId"], result["offsetMsgId"])
    sender.sendBatch([java_messages.Message(topic, body) for body in (b"1", b"2")])
    assert inbox.bodies(3) == [b"1", b"2", BINARY]


@pytest.mark.parametrize("codec", ["zlib", "lz4", "zstd"])
def test_each_compressor_crosses_both_ways(lab, running, address, listen, topic, codec):
    options = (*jvm.LIGHT, f"-Drocketmq.message.compressType={codec.upper()}")
    java = running(Clients(lab.driver(TOOLS_VERSION, options), address))
    inbox = listen()
    running(blocking.Producer(address, compression=codec)).send(Message(topic, b"python" + LARGE))
    java.producer().send(java_messages.Message(topic, b"java" + LARGE))
    records = receive(java.consumer("PullConsumer", topic), 2)
    expected = [b"java" + LARGE, b"python" + LARGE]
    assert inbox.bodies(2) == java_messages.bodies(records) == expected
    assert max(record.store_size for record in records) < 1000


def test_sends_go_round_the_queues_unless_told_where(producer, topic):
    queues = producer.queues(topic)
    assert sorted(producer.send(m).queue for m in numbered(topic, 4)) == queues
    message = Message(topic, "x")
    # "order-7".hashCode() is -1207111304, so Java's selector takes queue 0.
    assert {producer.send(message, order_key="order-7").queue for _ in range(3)} == {queues[0]}
    assert producer.send(message, queue=queues[2]).queue == queues[2]
    assert producer.send(message, selector=lambda its, _: its[-1]).queue == queues[3]


def test_a_batch_is_split_to_fit_and_keeps_its_order(running, address, topic):
    producer = running(blocking.Producer(address, max_message_bytes=2000))
    results = producer.send_batch(numbered(topic, 40))
    assert [result.queue_offset for result in results] == list(range(40))
    assert len({result.queue for result in results}) == 1


def test_threads_share_a_producer_within_its_bound(running, address, topic):
    producer = running(blocking.Producer(address, max_in_flight=2))
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(producer.send, numbered(topic, 200)))
    assert len({(result.queue, result.queue_offset) for result in results}) == 200


def test_a_dead_name_server_in_the_list_is_passed_over(lab, kind, running, address, topic):
    dead = lab.namesrv(kind, start=False).address
    producer = running(blocking.Producer(f"{dead}; {address.replace('127.0.0.1', 'localhost')}"))
    assert producer.send(Message(topic, "x")).status is SendStatus.OK


def test_a_delay_level_is_kept(producer, listen, topic):
    inbox = listen()
    producer.send(Message(topic, "later", delay_level=1))
    [got] = inbox.wait_for(1)
    assert got.stored_at - got.sent_at >= timedelta(milliseconds=delay_ms(1))


def test_deliver_at_is_kept_or_refused(kind, producer, listen, topic):
    inbox, due = listen(), datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=2)
    if kind.name == "apache":
        with pytest.raises(NotSupported, match="no timers"):
            producer.send(Message(topic, "later", deliver_at=due))
    else:
        producer.send(Message(topic, "later", deliver_at=due))
        assert inbox.wait_for(1)[0].stored_at >= due


def test_a_transaction_commits_rolls_back_or_is_checked(running, address, listen, topic):
    inbox, checked = listen(), []
    producer = running(
        blocking.Producer(
            address, unique_name("shop"), check_transaction=lambda m: not checked.append(m.body)
        )
    )
    with pytest.raises(ValueError, match="no"), producer.transaction(Message(topic, "failed")):
        raise ValueError("no")
    with pytest.raises(KeyboardInterrupt), producer.transaction(Message(topic, "interrupted")):
        raise KeyboardInterrupt
    with producer.transaction(Message(topic, "done")):
        assert b"done" not in bodies_of(inbox.messages)
    assert inbox.bodies(2) == [b"done", b"interrupted"]
    assert set(checked) == {b"interrupted"}


@one_client
def test_requests_and_replies_cross_both_ways(java, producer, listen, topic):
    inbox = listen(act=lambda request: producer.reply(request, b"python: " + request.body))
    requester = java.producer()
    requester.startRequest(java_messages.Message(topic, b"one"), 20_000)
    assert requester.awaitReplyText() == "python: one"
    inbox.consumer.stop()

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(producer.request, Message(topic, "two"), timeout=20)
        requests = {r.body: r for r in receive(java.consumer("PullConsumer", topic), 2)}
        requester.reply(requests[b"two"].properties, b"java: two")
        assert asking.result().body == b"java: two"


def test_a_request_that_nobody_answers_says_so(producer, topic):
    with pytest.raises(Unanswered, match="no reply came"):
        producer.request(Message(topic, "anyone?"), timeout=0.5)


@one_client
def test_a_namespace_is_the_one_that_java_uses(java, broker, running, address, topic, group):
    broker.create_topic(f"shop%{topic}")
    inbox = Inbox()
    running(blocking.PushConsumer(address, group, {topic: "*"}, inbox, namespace="shop"))
    java.producer(namespace="shop").send(java_messages.Message(topic, b"java"))
    running(blocking.Producer(address, namespace="shop")).send(Message(topic, "python"))
    assert inbox.bodies(2) == [b"java", b"python"]
    assert {message.topic for message in inbox.messages} == {topic}


def test_traces_are_found_by_message_id(running, address, manager, listen, topic):
    inbox = listen(trace=True)
    with blocking.Producer(address, trace=True) as producer:
        message_id = producer.send(Message(topic, "traced")).message_id
    inbox.wait_for(1)
    inbox.consumer.stop()

    def kinds():
        found = manager.messages_by_key("RMQ_SYS_TRACE_TOPIC", message_id)
        return {line.split(b"\x01")[0] for m in found for line in m.body.split(b"\x02") if line}

    wait_until(lambda: kinds() == {b"Pub", b"SubBefore", b"SubAfter"}, "three traces")


def test_no_send_fails_when_one_of_three_masters_is_killed(lab, kind, running):
    namesrv = lab.namesrv(kind)
    brokers = [lab.broker(kind, namesrv, brokerName=f"broker-{n}") for n in "abc"]
    for broker in brokers:
        broker.create_topic("Orders")
    producer = running(blocking.Producer(namesrv.address))
    with ThreadPoolExecutor(8) as threads:
        sends = [threads.submit(producer.send, message) for message in numbered("Orders", 3000)]
        sends[500].result()
        brokers[1].kill()
        used = [send.result().queue.broker for send in sends]
    assert set(used[:500]) == {"broker-a", "broker-b", "broker-c"}

    namesrv.kill()
    after = {producer.send(message).queue.broker for message in numbered("Orders", 24)}
    assert after == {"broker-a", "broker-c"}
