"""The push consumer, alone and in a group with Java's."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.harness.clients import unique_name
from interop.harness.marks import one_client
from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox, bodies_of, numbered, poll_for
from txrocket import Message, Refusal, Sql, blocking


def fail(message):
    raise ValueError("not now")


def test_a_new_group_starts_at_the_end_and_an_old_one_where_it_stopped(producer, listen, topic):
    producer.send_batch(numbered(topic, 10))
    first = listen()
    producer.send(Message(topic, "second"))
    assert first.bodies(1) == [b"second"]
    first.consumer.stop()
    producer.send(Message(topic, "third"))
    assert listen().bodies(1) == [b"third"]


def test_it_can_start_from_the_first(producer, listen, topic):
    producer.send_batch(numbered(topic, 100))
    inbox = listen(start_from="first", max_buffered=3)
    assert inbox.bodies(100) == bodies_of(numbered(topic, 100))


def test_it_waits_for_its_topic_and_misses_nothing(broker, running, address, producer, group):
    topic, inbox = unique_name("late"), Inbox()
    running(blocking.PushConsumer(address, group, {topic: "*"}, inbox))
    broker.create_topic(topic)
    producer.send(Message(topic, "first"))
    assert inbox.bodies(1) == [b"first"]


@pytest.mark.parametrize("expression", ["Aa || paid", Sql("amount > 5")], ids=["tags", "sql"])
def test_filters(producer, listen, topic, expression):
    inbox = listen(expression)
    # "BB" has the hash of "Aa".
    for tag, amount in [("BB", "1"), ("new", "5"), ("Aa", "6"), ("paid", "7")]:
        producer.send(Message(topic, tag, tag=tag, properties={"amount": amount}), order_key="")
    assert inbox.bodies(2) == [b"Aa", b"paid"]


def test_bad_sql_fails_the_start(listen):
    with pytest.raises(Refusal):
        listen(Sql("amount >"))


def test_a_handler_can_take_batches(running, address, producer, topic, group):
    producer.send_batch(numbered(topic, 10))
    batches = []
    options = {"batch_size": 4, "start_from": "first"}
    running(blocking.PushConsumer(address, group, {topic: "*"}, batches.append, **options))
    wait_until(lambda: sum(map(len, batches)) == 10, "ten messages")
    assert sorted(map(len, batches)) == [2, 4, 4]


def test_a_failed_message_is_retried_and_then_dead(
    running, address, producer, listen, topic, group
):
    inbox = listen(act=fail, max_retries=1)
    sent = producer.send(Message(topic, "poison"))
    assert {(m.topic, m.message_id) for m in inbox.wait_for(2)} == {(topic, sent.message_id)}
    graveyard = {f"%DLQ%{group}": "*"}
    reader = running(blocking.PullConsumer(address, f"{group}-dead", graveyard, start_from="first"))
    assert bodies_of(poll_for(reader, 1)) == [b"poison"]
    assert inbox.retry_counts == [0, 1]


def test_a_handler_that_outstays_its_time_is_retried(producer, listen, topic):
    release = threading.Event()
    inbox = listen(act=lambda m: m.retry_count or release.wait(30), handler_timeout=0.2)
    producer.send(Message(topic, "slow"))
    inbox.wait_for(2)
    release.set()
    assert inbox.retry_counts == [0, 1]


def test_an_orderly_consumer_retries_in_place(producer, listen, topic):
    inbox = listen(act=lambda m: m.body != b"00001" or m.retry_count or fail(m), orderly=True)
    producer.send_batch(numbered(topic, 3))
    assert bodies_of(inbox.wait_for(4)) == [b"00000", b"00001", b"00001", b"00002"]


def test_nothing_is_committed_past_an_unfinished_message(broker, producer, listen, topic, group):
    release = threading.Event()
    inbox = listen(act=lambda message: message.body != b"00002" or release.wait(30))
    queue = producer.send_batch(numbered(topic, 6))[0].queue
    inbox.wait_for(6)
    wait_until(lambda: broker.committed_offset(group, topic, queue.id) == 2, "a commit of 2")
    threading.Timer(0.2, release.set).start()
    inbox.consumer.stop()
    assert broker.committed_offset(group, topic, queue.id) == 6


def test_broadcast_reaches_all_and_resumes_from_its_file(producer, listen, topic, tmp_path):
    keeping = {"broadcast": True, "offsets_file": tmp_path / "offsets.json"}
    one, other = listen(**keeping), listen(broadcast=True)
    producer.send(Message(topic, "first"))
    assert one.bodies(1) == other.bodies(1) == [b"first"]
    one.consumer.stop()
    producer.send(Message(topic, "second"))
    assert listen(**keeping).bodies(1) == [b"second"]


@one_client
@pytest.mark.parametrize("orderly", [False, True], ids=["concurrent", "orderly"])
def test_python_and_java_share_a_group(java, broker, running, address, producer, group, orderly):
    broker.create_topic(topic := unique_name("shared"), 16)
    inboxes, java_seen = [], defaultdict(list)

    def join():
        inboxes.append(inbox := Inbox())
        options = {"orderly": orderly, "start_from": "first"}
        return running(blocking.PushConsumer(address, group, {topic: "*"}, inbox, **options))

    settings = {"orderly": orderly, "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET"}
    javas = [java.listener(topic, group=group, **settings) for _ in range(2)]
    pythons = [join(), join()]

    def shares():
        of_java = [[queue["queueId"] for queue in member.share()] for member in javas]
        return of_java + [[queue.id for queue in member.queues] for member in pythons]

    # Java asks again for a lock that it was refused only after 20 s.
    wait_until(lambda: [len(share) for share in shares()] == [4] * 4, "equal shares", 60)
    assert sorted(number for share in shares() for number in share) == list(range(16))

    def send_all():
        for start in range(0, 10_000, 10):
            producer.send_batch(numbered(topic, 10, start))

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send_all)
        for _ in range(3):
            inboxes[-1].wait_for(1)
            pythons.pop().stop()
            pythons.append(join())
        sending.result()

    def sequences():
        for number, member in enumerate(javas):
            java_seen[number] += [(r.queue_id, int(r.body)) for r in member.poll(20)]
        of_python = ([(m.queue.id, int(m.body)) for m in inbox.messages[:]] for inbox in inboxes)
        return [*java_seen.values(), *of_python]

    wait_until(lambda: len({n for seen in sequences() for _, n in seen}) == 10_000, "all", 90)
    if orderly:
        for seen in sequences():
            for queue_id in range(16):
                numbers = [number for its_queue, number in seen if its_queue == queue_id]
                assert numbers == sorted(numbers)
