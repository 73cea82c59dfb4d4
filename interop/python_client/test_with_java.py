"""Messages that wait, traces and status requests, between Python and Java."""

import socket

import pytest

from interop.harness import messages as java_messages
from interop.harness.clients import receive
from interop.harness.marks import one_client
from interop.harness.shared_conf import delay_ms
from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox
from txrocket import Message, blocking


@one_client
def test_delayed_messages_cross_both_ways(java, producer, listen, topic):
    inbox = listen()
    producer.send(Message(topic, "python", delay_level=1))
    java.producer().send(java_messages.Message(topic, b"java", properties={"DELAY": "1"}))
    records = receive(java.consumer("PullConsumer", topic), 2)
    assert inbox.bodies(2) == java_messages.bodies(records) == [b"java", b"python"]
    assert min(r.store_timestamp_ms - r.born_timestamp_ms for r in records) >= delay_ms(1)


@one_client
def test_each_side_answers_checks_on_the_others_transactions(java, running, address, topic, group):
    heir = java.transaction_producer(topic, producerGroup=group)
    heir.answerChecksWith("COMMIT_MESSAGE")
    with (
        blocking.Producer(address, group) as producer,
        pytest.raises(KeyboardInterrupt),
        producer.transaction(Message(topic, "python")),
    ):
        raise KeyboardInterrupt
    consumer = java.consumer("PullConsumer", topic)
    assert java_messages.bodies(receive(consumer, 1)) == [b"python"]

    heir.answerChecksWith("UNKNOW")
    running(blocking.Producer(address, group, check_transaction=lambda _: True, topics=[topic]))
    heir.send(java_messages.Message(topic, b"java"), "UNKNOW")
    assert java_messages.bodies(receive(consumer, 1)) == [b"java"]


def test_java_decodes_the_traces_that_python_writes(admin, address, listen, topic, group):
    inbox = listen(trace=True)
    with blocking.Producer(address, "shop", trace=True) as producer:
        message_id = producer.send(Message(topic, "traced", tag="paid")).message_id
    inbox.wait_for(1)
    inbox.consumer.stop()

    def steps():
        found = {step["msgType"]: step for step in admin.traceSteps(message_id)}
        return len(found) == 3 and found

    found = wait_until(steps, "three steps")
    assert [found["Pub"][key] for key in ("topic", "tags", "groupName")] == [topic, "paid", "shop"]
    assert (found["SubAfter"]["groupName"], found["SubAfter"]["status"]) == (group, "success")


def test_java_can_ask_a_consumer_how_it_is(admin, broker, producer, listen, topic, group):
    inbox = listen()
    sent = producer.send(Message(topic, "twice"))
    inbox.wait_for(1)
    client_id = inbox.consumer.client_id

    status = admin.getConsumerRunningInfo(group, client_id, False)
    assert status["properties"]["PROP_CONSUME_TYPE"] == "CONSUME_PASSIVELY"
    assert topic in {subscription["topic"] for subscription in status["subscriptionSet"]}
    assert len(status["mqTable"]) >= 4
    result = admin.consumeMessageDirectly(group, client_id, sent.offset_message_id)
    assert result["consumeResult"] == "CR_SUCCESS"
    assert inbox.bodies(2) == [b"twice"] * 2


def _has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not _has_ipv6_loopback(), reason="there is no IPv6 loopback address")
def test_servers_can_be_reached_over_ipv6(lab, kind, running):
    both = {"bindAddress": "127.0.0.1,::1"}
    namesrv = lab.namesrv(kind, **both)
    broker = lab.broker(kind, namesrv, start=False, brokerIP1="::1", **both)
    broker.launch()
    wait_until(namesrv.listed_brokers, "the broker", 90)
    address, inbox = f"[::1]:{namesrv.port}", Inbox()
    running(blocking.Producer(address)).send(Message("Orders", "over IPv6"))
    running(blocking.PushConsumer(address, "g", {"Orders": "*"}, inbox, start_from="first"))
    assert inbox.bodies(1) == [b"over IPv6"]
