"""Whatever a stock producer sends, each stock consumer receives intact."""

import random
import time

import pytest

from interop.harness.clients import CONSUMER_CLASSES, receive
from interop.harness.codes import Code, refused_with
from interop.harness.messages import Message, contents, numbered

SEND_MESSAGE_V2 = 310
MIB = 1024 * 1024


def send_sync(producer, messages):
    assert {producer.send(message)["sendStatus"] for message in messages} == {"SEND_OK"}


def send_async(producer, messages):
    assert {result["sendStatus"] for result in producer.sendAsync(messages)} == {"SEND_OK"}


def send_oneway(producer, messages):
    for message in messages:
        producer.sendOneway(message)


def send_batch(producer, messages):
    assert producer.sendBatch(messages)["sendStatus"] == "SEND_OK"


def awkward_messages(topic):
    """In the order of their bodies."""
    return [
        Message(topic, bytes(range(256)), "binary"),
        Message(topic, b"bare"),
        Message(topic, b"compressible " * 2000, "large"),
        Message(topic, b"escaped", properties={'"quoted"': 'a\\b\n\t{1:"c"} </d>'}),
        Message(topic, b"incompressible" + random.Random(1).randbytes(100_000), flag=-1),
        *numbered(topic, 40),
        Message(topic, "订单已支付 😀".encode(), "标签😀", ("键", "clé"), {"地区": "华东 🚀"}),
    ]


@pytest.fixture
def classes(driver, kind):
    """The consumer classes to try. Apache 4.x does not know the lite pull of 5.x, code 361."""
    if (kind.name, driver.version) == ("apache", "5.3.3"):
        return [name for name in CONSUMER_CLASSES if name != "LitePullConsumer"]
    return CONSUMER_CLASSES


def receive_by_each_consumer(java, classes, topic, count, tags="*", **settings):
    # All start before any is polled, so that their waits for a first rebalance overlap.
    consumers = {name: java.consumer(name, topic, tags, **settings) for name in classes}
    return {name: contents(receive(consumer, count)) for name, consumer in consumers.items()}


@pytest.mark.parametrize("headers", ["JSON", "ROCKETMQ"])
@pytest.mark.parametrize("send", [send_sync, send_async, send_oneway, send_batch])
def test_messages_arrive_intact_at_every_consumer(java, classes, topic, send, headers):
    messages = awkward_messages(topic)
    send(java.producer(headers=headers), messages)
    received = receive_by_each_consumer(java, classes, topic, len(messages), headers=headers)
    assert received == dict.fromkeys(classes, messages)


@pytest.mark.parametrize("send", [send_sync, send_batch])
def test_tag_filters_select_for_every_consumer(java, classes, topic, send):
    # "Aa" and "BB" have the same hash.
    tags = ["paid", "refunded", None, "已付😀", "Aa", "BB", "paid"]
    messages = [Message(topic, b"%d" % n, tag) for n, tag in enumerate(tags)]
    wanted = [message for message in messages if message.tag in ("paid", "已付😀", "Aa")]
    send(java.producer(), messages)
    received = receive_by_each_consumer(java, classes, topic, len(wanted), "paid || 已付😀||Aa")
    assert received == dict.fromkeys(classes, wanted)


def test_running_consumers_get_later_messages(java, classes, topic):
    producer = java.producer()
    consumers = [java.consumer(name, topic) for name in classes]
    for start in (0, 8):
        messages = numbered(topic, 8, start)
        send_sync(producer, messages)
        for consumer in consumers:
            assert contents(receive(consumer, 8)) == messages


@pytest.mark.parametrize("headers", ["JSON", "ROCKETMQ"])
def test_both_servers_answer_in_the_encoding_of_the_request(java, namesrv, broker, topic, headers):
    producer = java.producer(headers=headers)
    producer.send(Message(topic, b"hello"))
    answers = {(each["server"], each["responseEncoding"]) for each in producer.exchanges()}
    assert answers == {(namesrv.address, headers), (broker.address, headers)}


def test_vip_channel(java, classes, broker, topic):
    messages = numbered(topic, 8)
    producer = java.producer(vipChannelEnabled=True)
    send_sync(producer, messages)
    sent_to = {
        each["server"] for each in producer.exchanges() if each["requestCode"] == SEND_MESSAGE_V2
    }
    assert sent_to == {f"127.0.0.1:{broker.port - 2}"}
    received = receive_by_each_consumer(java, classes, topic, 8, vipChannelEnabled=True)
    assert received == dict.fromkeys(classes, messages)


def test_a_record_agrees_with_its_send_result(java, broker, topic):
    before_ms = time.time_ns() // 1_000_000
    result = java.producer().send(Message(topic, b"hello"), broker.queue(topic, 2))
    [record] = receive(java.consumer("PullConsumer", topic), 1)

    assert record.message_id == result["msgId"]
    assert record.queue_id == result["messageQueue"]["queueId"] == 2
    assert record.queue_offset == result["queueOffset"] == 0
    assert result["offsetMsgId"] == f"7F000001{broker.port:08X}{record.commit_log_offset:016X}"
    assert record.store_host == broker.address
    assert record.properties["CLUSTER"] == broker.cluster_name
    assert record.reconsume_times == 0
    assert before_ms <= record.born_timestamp_ms <= time.time() * 1000
    # Apache reads a clock that it refreshes only now and then.
    assert record.store_timestamp_ms == pytest.approx(record.born_timestamp_ms, abs=5000)


def test_a_batch_lies_in_one_queue_in_order(java, driver, kind, topic):
    messages = numbered(topic, 5)
    result = java.producer().sendBatch(messages)
    records = receive(java.consumer("PullConsumer", topic), 5)

    assert [record.message for record in records] == messages
    assert {record.queue_id for record in records} == {result["messageQueue"]["queueId"]}
    assert [record.queue_offset for record in records] == [0, 1, 2, 3, 4]
    ids = [record.message_id for record in records]
    if (kind.name, driver.version) == ("apache", "5.3.3"):
        # This client gives the batch an id too, which Apache writes over those of its messages.
        assert len(set(ids)) == 1
    else:
        assert ids == result["msgId"].split(",")
    offsets = [int(offset_id[-16:], 16) for offset_id in result["offsetMsgId"].split(",")]
    assert [record.commit_log_offset for record in records] == offsets


def test_a_compressed_body_is_stored_compressed(java, topic):
    message = Message(topic, b"compressible " * 10_000)
    java.producer().send(message)
    [record] = receive(java.consumer("PullConsumer", topic), 1)
    assert record.message == message
    assert record.store_size < len(message.body) / 10


def test_the_broker_takes_a_large_body_and_refuses_one_over_its_limit(java, topic):
    producer = java.producer(maxMessageSize=8 * MIB, compressMsgBodyOverHowmuch=8 * MIB)
    with refused_with(Code.MESSAGE_ILLEGAL):
        producer.send(Message(topic, bytes(4 * MIB + 1)))
    message = Message(topic, random.Random(2).randbytes(3 * MIB))
    producer.send(message)
    assert contents(receive(java.consumer("PullConsumer", topic), 1)) == [message]
