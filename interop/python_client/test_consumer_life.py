"""Retries that a handler times, dead letters with reasons, and consumers through changes."""

import time
from itertools import pairwise

import pytest

from interop.harness.kinds import Apache
from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox, bodies_of, dead_letters, numbered, poll_for
from txrocket import GiveUp, Message, Retry, RocketError, blocking, compat


def test_a_retry_is_timed_and_a_dead_letter_has_its_reason(
    kind, address, producer, topic, group, style
):
    def act(message):
        if message.tag == "poison":
            raise GiveUp("it is <poison> é")
        raise ValueError("no stock") if message.retry_count else Retry(after=1.2)

    inbox = Inbox(act)
    handler = style.handler(lambda message: inbox(message))
    style.start("PushConsumer", address, group, {topic: "*"}, handler, max_retries=2, backoff=[0.1])
    large = Message(topic, b"large" * 2000, tag="poison", keys="k", properties={"shop": "north"})
    sent = [producer.send(each).message_id for each in (large, Message(topic, b"slow"))]
    poison, spent = sorted(dead_letters(address, group, 2), key=lambda m: m.body)
    assert [poison.message_id, spent.message_id] == sent
    assert (poison.failure, spent.failure) == ("it is <poison> é", "ValueError: no stock")
    assert (poison.body, poison.tag, poison.keys) == (large.body, "poison", ("k",))
    assert (poison.properties["shop"], poison.properties["RETRY_TOPIC"]) == ("north", topic)
    assert (poison.retry_count, spent.retry_count) == (1, 3)
    tries = [message for message in inbox.messages if message.body == b"slow"]
    gaps_s = [(b.stored_at - a.stored_at).total_seconds() for a, b in pairwise(tries)]
    levels = [message._record.properties.get("DELAY") for message in tries[1:]]
    # Of this broker's levels, the first is 1 s and the second 2 s.
    assert levels == (["2", "1"] if isinstance(kind, Apache) else [None, None])
    assert gaps_s[0] >= 1.2
    assert gaps_s[1] >= 0.1


@pytest.mark.parametrize("count", [5, 15])
def test_a_topic_that_is_made_anew_is_read_whole(listen, producer, manager, topic, group, count):
    inbox, queue = listen(), manager.queues(topic)[0]
    producer.send_batch(numbered(topic, 10), queue=queue)
    wait_until(lambda: inbox.consumer.stats().succeeded_messages == 10, "the old messages")
    wait_until(lambda: manager.lag(group, topic)[queue].committed == 10, "commits")
    manager.delete_topic(topic)
    manager.create_topic(topic, 4)
    producer.send_batch(new := numbered(topic, count, start=100), queue=queue)
    wait_until(lambda: set(bodies_of(new)) <= set(bodies_of(inbox.messages)), "the new messages")


def test_workers_that_are_replaced_get_nothing_twice(address, producer, topic, group, running):
    inbox, revoked = Inbox(lambda _: time.sleep(0.05)), []

    def worker():
        options = {"concurrency": 2, "on_revoke": revoked.extend}
        return running(blocking.PushConsumer(address, group, {topic: "*"}, inbox, **options))

    old = worker()
    for queue in producer.queues(topic):
        producer.send_batch(numbered(topic, 75, start=75 * queue.id), queue=queue)
    for _ in range(2):
        new = worker()
        wait_until(lambda new=new: len(new.queues) == 2, "the new worker's share")
        old.stop()
        wait_until(lambda new=new: len(new.queues) == 4, "all queues")
        old = new
    wait_until(lambda: len(set(bodies_of(inbox.messages))) == 300, "all messages")
    assert (len(inbox.messages), len(revoked)) == (300, 8)


def test_a_reset_moves_a_consumer_with_assigned_queues(
    address, producer, manager, topic, group, style
):
    consumer = style.start("PullConsumer", address, group)
    consumer.assign(consumer.queues_of(topic))
    producer.send_batch(sent := numbered(topic, 10))
    assert bodies_of(poll_for(consumer, 10)) == bodies_of(sent)
    consumer.commit()
    manager.reset_offsets(group, topic, "first")
    assert bodies_of(poll_for(consumer, 10)) == bodies_of(sent)


def test_a_new_group_of_compat_reads_a_young_topic_whole(address, producer, topic, group, running):
    producer.send_batch(sent := numbered(topic, 2))
    seen, consumer = [], compat.PushConsumer(group)
    consumer.set_name_server_address(address)
    consumer.subscribe(topic, lambda m: seen.append(m.body) or compat.ConsumeStatus.CONSUME_SUCCESS)
    running(consumer)
    wait_until(lambda: sorted(seen) == bodies_of(sent), "both messages")


def test_offsets_that_a_killed_broker_had_not_saved_are_committed_again(lab, kind):
    broker = lab.broker(kind, namesrv := lab.namesrv(kind), flushConsumerOffsetInterval=3_600_000)
    with blocking.Admin(namesrv.address) as manager, blocking.Producer(namesrv.address) as producer:

        def committed():
            try:
                return sum(lag.committed for lag in manager.lag("billing", "Orders").values())
            except RocketError:
                return None

        manager.create_topic("Orders", 4)
        wait_until(lambda: committed() == 0, "the route")
        with blocking.PushConsumer(namesrv.address, "billing", {"Orders": "*"}, inbox := Inbox()):
            producer.send_batch(numbered("Orders", 20))
            wait_until(lambda: committed() == 20, "the commit")
            broker.kill()
            broker.start()
            wait_until(lambda: committed() == 20, "the second commit")
    assert len(inbox.messages) == 20
