"""A topic on two masters: unequal numbers of read and write queues, and ordered topics."""

import pytest

from interop.harness.clients import Clients, receive, unique_name
from interop.harness.marks import one_client
from interop.harness.messages import contents, numbered
from interop.harness.waiting import wait_until


@pytest.fixture(scope="module")
def masters(shared_lab, kind):
    namesrv = shared_lab.namesrv(kind, orderMessageEnable=True)
    brokers = [shared_lab.broker(kind, namesrv, brokerName=f"broker-{name}") for name in "ab"]
    yield brokers
    shared_lab.end(*brokers, namesrv)


@pytest.fixture
def java(driver, masters):
    with Clients(driver, masters[0].namesrvs[0].address) as clients:
        yield clients


def create_topic(masters, write_queues, read_queues):
    topic = unique_name("topic")
    for broker in masters:
        broker.create_topic(topic, write_queues, read_queues)
    return topic


def place(queue):
    return queue["brokerName"], queue["queueId"]


def send_in_turn(producer, messages):
    """Returns the messages by the place that each went to."""
    sent = {}
    queues = producer.writableQueues(messages[0].topic)
    for number, message in enumerate(messages):
        result = producer.send(message, queues[number % len(queues)])
        sent.setdefault(place(result["messageQueue"]), []).append(message)
    return sent


def test_with_two_write_queues_and_one_read_queue_only_queue_0_is_consumed(java, masters):
    topic = create_topic(masters, write_queues=2, read_queues=1)
    sent = send_in_turn(java.producer(), numbered(topic, 16))
    assert set(sent) == {("broker-a", 0), ("broker-a", 1), ("broker-b", 0), ("broker-b", 1)}

    member = java.listener(topic)
    readable = sorted(sent["broker-a", 0] + sent["broker-b", 0], key=lambda each: each.body)
    assert contents(receive(member, 8)) == readable
    assert [place(queue) for queue in member.share()] == [("broker-a", 0), ("broker-b", 0)]


def test_with_one_write_queue_and_two_read_queues_everything_is_consumed(java, masters):
    topic = create_topic(masters, write_queues=1, read_queues=2)
    messages = numbered(topic, 16)
    assert set(send_in_turn(java.producer(), messages)) == {("broker-a", 0), ("broker-b", 0)}

    member = java.listener(topic)
    assert contents(receive(member, 16)) == messages
    wait_until(lambda: len(member.share()) == 4, "the member to read the empty queues too")


@one_client
def test_an_ordered_topic_keeps_its_queues_while_a_master_is_down(java, masters):
    topic = create_topic(masters, write_queues=2, read_queues=2)
    java.admin().createOrUpdateOrderConf(topic, "broker-b:1;broker-a:2", True)
    fixed = [("broker-b", 0), ("broker-a", 0), ("broker-a", 1)]
    assert list(send_in_turn(java.producer(), numbered(topic, 6))) == fixed

    [namesrv] = masters[1].namesrvs
    masters[1].kill()
    try:
        wait_until(lambda: len(namesrv.listed_brokers()) == 1, "the master to be dropped")
        assert [place(queue) for queue in java.producer().writableQueues(topic)] == fixed
    finally:
        masters[1].start()
