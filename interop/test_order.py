"""Queue locks, and orderly consumers."""

from interop.harness.clients import Clients, receive, unique_name
from interop.harness.messages import numbered
from interop.harness.waiting import wait_until


def test_a_lock_belongs_to_one_client_of_a_group(tools, namesrv, broker, topic, group):
    first, second, third = (broker.queue(topic, queue_id) for queue_id in range(3))
    with Clients(tools, namesrv.address) as java:
        locks = java.open("QueueLocks", broker.address)
        assert locks.lock(group, "ann", [first, second]) == [first, second]

    # The locks have outlived their connection.
    with Clients(tools, namesrv.address) as java:
        locks = java.open("QueueLocks", broker.address)
        assert locks.lock(group, "bob", [second, third]) == [third]
        assert locks.lock(group, "ann", [first, second, third]) == [first, second]
        assert locks.lock(unique_name("group"), "bob", [first]) == [first]

        locks.unlock(group, "bob", [first])
        locks.unlock(group, "ann", [second])
        assert locks.lock(group, "bob", [first, second]) == [second]


def test_an_orderly_consumer_waits_for_a_queue_that_another_holds(
    java, tools, namesrv, broker, topic, queue, group
):
    messages = numbered(topic, 3)
    producer = java.producer()
    for message in messages:
        producer.send(message, queue)
    with Clients(tools, namesrv.address) as rival:
        locks = rival.open("QueueLocks", broker.address)
        locks.lock(group, "rival", [queue])
        member = java.listener(topic, group=group, orderly=True)
        wait_until(lambda: len(member.share()) == 3, "the member to take the free queues")
        assert member.poll(300) == []
        locks.unlock(group, "rival", [queue])
    assert [record.message for record in receive(member, 3)] == messages


def test_two_orderly_consumers_each_read_their_queues_in_order(java, broker, topic, group):
    members = [java.listener(topic, group=group, orderly=True) for _ in range(2)]
    wait_until(lambda: [len(each.share()) for each in members] == [2, 2], "equal shares")
    messages = numbered(topic, 100)
    producer = java.producer()
    for number, message in enumerate(messages):
        producer.send(message, broker.queue(topic, number % 4))

    by_queue = {}
    for member in members:
        for record in receive(member, 50):
            by_queue.setdefault(record.queue_id, []).append(record.message)
    assert by_queue == {queue_id: messages[queue_id::4] for queue_id in range(4)}
