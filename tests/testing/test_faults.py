"""Each fault, as a real client meets it."""

import time

import pytest

from txrocket import InvalidArgument, Message, Refusal, SendStatus, Unanswered, blocking

ORDER = Message("Orders", "one")


def faults_met(rocketmq):
    return [request.fault for request in rocketmq.requests("send")]


def test_the_next_sends_fail_and_the_client_retries(rocketmq, producer):
    fault = rocketmq.faults.fail_sends(2)
    producer.send(ORDER)
    assert (fault.hits, faults_met(rocketmq)) == (2, ["fail", "fail", None])
    assert len(rocketmq.messages("Orders")) == 1


def test_a_fault_lasts_for_its_block_and_keeps_to_its_topic(rocketmq, producer):
    with rocketmq.faults.fail_sends(code=13, topic="Orders"):
        producer.send(Message("Refunds", "fine"))
        with pytest.raises(Refusal) as refusal:
            producer.send_batch([ORDER, ORDER])
    producer.send(ORDER)
    assert (refusal.value.code, len(rocketmq.messages("Orders"))) == (13, 1)


@pytest.mark.parametrize("status", list(SendStatus)[1:])
def test_a_status_that_means_stored_comes_with_a_stored_message(rocketmq, producer, status):
    rocketmq.faults.fail_sends(1, code=status.value)
    result = producer.send(ORDER)
    assert result.status is status
    assert [message.message_id for message in rocketmq.messages("Orders")] == [result.message_id]


@pytest.mark.parametrize("kind", ["get_route", 105])
def test_the_name_server_fails_only_when_its_requests_are_named(rocketmq, producer, kind):
    with rocketmq.faults.fail():
        assert len(producer.queues("Orders")) == 4
    with rocketmq.faults.fail(kind=kind), pytest.raises(Refusal, match="the test asked"):
        producer.queues("Refunds")


def test_latency_holds_a_request_up_and_then_serves_it(rocketmq, producer):
    rocketmq.faults.add_latency(0.1, 1, kind="send")
    began = time.monotonic()
    producer.send(ORDER)
    assert time.monotonic() - began >= 0.1
    with rocketmq.faults.add_latency(3600), pytest.raises(Unanswered):
        producer.send(ORDER, timeout=0.05)
    assert len(rocketmq.messages("Orders")) == 1


def test_a_dropped_reply_leaves_the_message_stored(rocketmq, producer):
    producer.send(ORDER)
    rocketmq.faults.drop_replies(1)
    with pytest.raises(Unanswered):
        producer.send(ORDER, timeout=0.05)
    assert len(rocketmq.wait_for_messages("Orders", 2)) == 2


def test_a_dropped_connection_stores_nothing(rocketmq, producer):
    rocketmq.faults.drop_connections(1, kind="send")
    producer.send(ORDER)
    assert faults_met(rocketmq) == ["drop_connections", None]
    assert len(rocketmq.messages("Orders")) == 1


def test_a_consumer_comes_back_after_being_disconnected(rocketmq, running, producer):
    consumer = running(blocking.PullConsumer(None, "billing", {"Orders": "*"}))
    heartbeats = len(rocketmq.requests("heartbeat"))
    rocketmq.faults.disconnect()
    producer.send(ORDER)
    assert [message.body for message in consumer.poll(30)] == [b"one"]
    assert len(rocketmq.requests("heartbeat")) > heartbeats


def test_a_message_is_delivered_twice_under_one_id(rocketmq, running, producer):
    ids = []
    running(blocking.PushConsumer(None, "g", {"Orders": "*"}, lambda m: ids.append(m.message_id)))
    rocketmq.faults.deliver_twice(1)
    sent = producer.send(ORDER)
    rocketmq.wait_until_caught_up("g")
    assert ids == [sent.message_id] * 2


@pytest.mark.rocketmq(brokers=3)
def test_a_broker_goes_down_and_comes_back_with_its_messages(rocketmq, running, producer):
    def send_round():
        return {producer.send(ORDER).queue.broker for _ in range(12)}

    admin = running(blocking.Admin())
    assert send_round() == set(rocketmq.brokers) == {"broker-a", "broker-b", "broker-c"}
    with rocketmq.faults.broker_down("broker-b"):
        assert send_round() == {"broker-a", "broker-c"}
        assert [broker.name for broker in admin.brokers()] == ["broker-a", "broker-c"]
    assert sum(map(len, admin.offsets("Orders").values())) == 24


def test_without_the_name_server_only_known_routes_work(rocketmq, producer):
    producer.send(ORDER)
    with rocketmq.faults.namesrv_down():
        producer.send(ORDER)
        with pytest.raises(Unanswered, match="no name server"):
            producer.send(Message("Refunds", "x"))
    assert producer.send(Message("Refunds", "x")).status is SendStatus.OK


def test_clearing_ends_every_fault(rocketmq, producer):
    rocketmq.faults.fail_sends()
    rocketmq.faults.broker_down()
    rocketmq.faults.clear()
    producer.send(ORDER)
    assert faults_met(rocketmq) == [None]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"kind": "sned"}, "no kind of request 'sned'.* send,"),
        ({"broker": "b"}, "only broker-a"),
        ({"count": 0}, "above 0"),
        ({"code": 0}, "no failure code"),
    ],
)
def test_a_fault_that_could_never_happen_is_refused(rocketmq, arguments, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        rocketmq.faults.fail(**arguments)
