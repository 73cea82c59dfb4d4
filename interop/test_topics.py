"""Creating, changing and deleting topics, and what their permissions allow."""

import pytest

from interop.harness import probe
from interop.harness.clients import Clients, receive, unique_name
from interop.harness.codes import Code, refused_with
from interop.harness.driver import JavaError
from interop.harness.messages import Message, contents, numbered
from interop.harness.waiting import wait_until

READ, WRITE = 4, 2


def shape(config):
    return config["readQueueNums"], config["writeQueueNums"], config["perm"]


@pytest.fixture
def configure(admin, namesrv, broker):
    """Creates or changes a topic, and waits until its route shows the change."""

    def configure(topic, read, write, perm):
        config = {"topicName": topic, "readQueueNums": read, "writeQueueNums": write, "perm": perm}
        admin.createAndUpdateTopicConfig(broker.address, config)
        wait_until(lambda: probe.routed_brokers(namesrv.address, topic), "a route")
        wait_until(
            lambda: shape(admin.examineTopicRouteInfo(topic)["queueDatas"][0]) == shape(config),
            "the route to change",
        )

    return configure


@pytest.mark.parametrize(("asked", "created"), [(3, 3), (20, 8)])
def test_a_first_send_creates_the_topic(java, admin, namesrv, asked, created):
    topic = unique_name("unknown")
    messages = numbered(topic, 1)
    java.producer(defaultTopicQueueNums=asked).send(messages[0])
    wait_until(lambda: probe.routed_brokers(namesrv.address, topic), "the new topic's route")

    [queues] = admin.examineTopicRouteInfo(topic)["queueDatas"]
    assert shape(queues) == (created, created, READ | WRITE)
    assert contents(receive(java.consumer("PushConsumer", topic), 1)) == messages


def test_no_topic_is_created_when_auto_creation_is_off(lab, kind, tools):
    namesrv = lab.namesrv(kind)
    lab.broker(kind, namesrv, autoCreateTopicEnable=False)
    with Clients(tools, namesrv.address) as java, pytest.raises(JavaError, match="No route info"):
        java.producer().send(Message("Unknown", b"hello"))


def test_create_and_update_a_topic(java, admin, broker, configure):
    topic = unique_name("topic")
    for read, write in [(2, 2), (6, 3)]:
        configure(topic, read, write, READ | WRITE)
        assert shape(admin.examineTopicConfig(broker.address, topic)) == (read, write, READ | WRITE)
        assert len(java.consumer("PullConsumer", topic).readableQueues()) == read
        assert len(java.producer().writableQueues(topic)) == write


def test_delete_a_topic(java, admin, namesrv, broker, topic, queue):
    java.producer().send(Message(topic, b"hello"), queue)
    consumer = java.consumer("PullConsumer", topic)
    receive(consumer, 1)

    admin.deleteTopicInBroker([broker.address], topic)
    assert admin.examineTopicConfig(broker.address, topic) is None
    with refused_with(Code.TOPIC_NOT_EXIST):
        consumer.pull(queue, 0, 32)

    admin.deleteTopicInNameServer([namesrv.address], topic, broker.cluster_name)
    with refused_with(Code.TOPIC_NOT_EXIST):
        admin.examineTopicRouteInfo(topic)

    broker.create_topic(topic)
    assert consumer.maxOffset(queue) == 0


def test_a_write_only_topic_takes_sends_and_refuses_pulls(java, topic, queue, configure):
    configure(topic, 4, 4, WRITE)
    assert java.producer().send(Message(topic, b"hello"))["sendStatus"] == "SEND_OK"
    with refused_with(Code.NO_PERMISSION):
        java.consumer("PullConsumer", topic).pull(queue, 0, 32)


def test_a_read_only_topic_serves_pulls_and_offers_producers_no_queue(java, topic, configure):
    message = Message(topic, b"hello")
    java.producer().send(message)
    configure(topic, 4, 4, READ)
    assert contents(receive(java.consumer("PullConsumer", topic), 1)) == [message]
    with pytest.raises(JavaError, match="Can not find Message Queue"):
        java.producer().writableQueues(topic)
