"""Java 5.3.3's DefaultMQPushConsumer, which pops once mqadmin has told the broker so."""

import pytest

from interop.harness.clients import receive
from interop.harness.marks import clients
from interop.harness.mqadmin_5 import mqadmin_5
from interop.harness.waiting import wait_until
from interop.python_client.inbox import bodies_of, numbered
from txrocket import Message

pytestmark = clients("5.3.3")


@pytest.fixture
def set_mode(broker, topic, group):
    def set_mode(mode):
        arguments = "-b", broker.address, "-t", topic, "-g", group, "-m", mode, "-q", "8"
        assert "success" in mqadmin_5(broker, "setConsumeMode", *arguments)

    return set_mode


@pytest.fixture
def member(java, topic, group):
    def start(expression="*", **settings):
        settings |= {"clientRebalance": False, "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET"}
        return java.listener(topic, expression, group=group, **settings)

    return start


def is_popped(message):
    return "POP_CK" in message.properties


def test_two_members_share_one_queue(broker, topic, group, producer, set_mode, member):
    broker.create_topic(topic, queues=1)
    set_mode("POP")
    members, received, sent = [member(), member()], [[], []], []

    def each_has_some():
        producer.send_batch(more := numbered(topic, 10, len(sent)))
        sent.extend(more)
        return collect() and all(received)

    def collect():
        for one, its in zip(members, received, strict=True):
            its += one.poll(50)
        return sum(map(len, received)) >= len(sent)

    wait_until(each_has_some, "both members to get messages")
    everything = [message for its in received for message in its]
    assert sorted(bodies_of(everything)) == bodies_of(sent)
    assert all(map(is_popped, everything))
    wait_until(lambda: broker.committed_offset(group, topic) == len(sent), "the acks")


def test_tags_and_a_failure_that_comes_again(topic, producer, set_mode, member):
    set_mode("POP")
    for tag in ("new", "paid", "new"):
        producer.send(Message(topic, tag, tag=tag), order_key=1)
    first, again = receive(member("paid", failures=1), 2, timeout_s=60)
    assert (first.body, first.reconsume_times, again.reconsume_times) == (b"paid", 0, 1)
    assert (again.body, again.topic, again.message_id) == (b"paid", topic, first.message_id)


def test_a_group_moves_from_pull_to_pop_and_back(topic, producer, set_mode, member):
    def send_until_one_comes(popped):
        def has_come():
            producer.send(message := Message(topic, str(len(sent))))
            sent.append(message)
            received.extend(consumer.poll(200))
            return received and is_popped(received[-1]) == popped

        wait_until(has_come, "the member to change over")

    def has_all():
        received.extend(consumer.poll(200))
        return set(bodies_of(received)) == set(bodies_of(sent))

    consumer, sent, received = member(), [], []
    send_until_one_comes(popped=False)
    set_mode("POP")
    send_until_one_comes(popped=True)
    set_mode("PULL")
    send_until_one_comes(popped=False)
    wait_until(has_all, "every message", timeout_s=100)
