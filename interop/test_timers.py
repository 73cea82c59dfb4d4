"""Delivery at any time, and cancelling it."""

import pytest

from interop.harness.clients import receive
from interop.harness.codes import Code, refused_with
from interop.harness.marks import clients, one_client
from interop.harness.messages import Message, bodies
from interop.harness.shared_conf import delay_ms
from interop.harness.waiting import now_ms

pytestmark = pytest.mark.txrocket_only("Apache 4.x has no timers")

DAY_MS = 86_400_000
TOLERATED_LATENESS_MS = 700


def assert_on_time(records, relative_ms, absolute_ms):
    """The two tables give each body's delay, or else its due time."""
    due_ms = dict(absolute_ms)
    for record in records:
        if record.body in relative_ms:
            due_ms[record.body] = record.born_timestamp_ms + relative_ms[record.body]
    assert bodies(records) == sorted([*relative_ms, *absolute_ms])
    for record in records:
        assert 0 <= record.store_timestamp_ms - due_ms[record.body] < TOLERATED_LATENESS_MS


@pytest.fixture
def producer(java, topic):
    """Connected already, so that connecting does not count as lateness."""
    producer = java.producer()
    producer.send(Message(topic, b"connect", properties={"TIMER_DELAY_MS": str(DAY_MS)}))
    return producer


@clients("4.9.7", "4.7.1")
def test_each_of_the_four_user_properties_sets_the_time(java, producer, topic):
    due_ms = now_ms() + 1700
    timers = {
        "TIMER_DELAY_SEC": 1,
        "TIMER_DELAY_MS": 1300,
        "TIMER_DELIVER_MS": due_ms,
        "__STARTDELIVERTIME": due_ms,
    }
    for name, value in timers.items():
        producer.send(Message(topic, name.encode(), "paid", properties={name: str(value)}))
    assert_on_time(
        receive(java.listener(topic, "paid"), 4),
        {b"TIMER_DELAY_SEC": 1000, b"TIMER_DELAY_MS": 1300},
        {b"TIMER_DELIVER_MS": due_ms, b"__STARTDELIVERTIME": due_ms},
    )


@clients("5.3.3")
def test_each_call_of_the_5x_client_sets_the_time(java, topic):
    producer = java.open("TimerProducer")
    producer.send(Message(topic, b"connect"), "setDelayTimeMs", DAY_MS)
    due_ms = now_ms() + 1700
    calls = {"setDelayTimeSec": 1, "setDelayTimeMs": 1300, "setDeliverTimeMs": due_ms}
    for setter, value in calls.items():
        producer.send(Message(topic, setter.encode()), setter, value)
    assert_on_time(
        receive(java.listener(topic), 3),
        {b"setDelayTimeSec": 1000, b"setDelayTimeMs": 1300},
        {b"setDeliverTimeMs": due_ms},
    )


@one_client
def test_a_past_time_is_due_now_and_a_delay_level_wins(java, producer, topic):
    producer.send(Message(topic, b"past", properties={"TIMER_DELIVER_MS": str(now_ms() - DAY_MS)}))
    producer.send(Message(topic, b"level", properties={"DELAY": "1", "TIMER_DELAY_SEC": "3600"}))
    assert_on_time(receive(java.listener(topic), 2), {b"past": 0, b"level": delay_ms(1)}, {})


@one_client
def test_a_time_must_be_a_number_within_a_year(producer, topic):
    def send(delay):
        return producer.send(Message(topic, b"later", properties={"TIMER_DELAY_MS": str(delay)}))

    assert send(364 * DAY_MS)["sendStatus"] == "SEND_OK"
    for delay in (367 * DAY_MS, "soon"):
        with refused_with(Code.MESSAGE_ILLEGAL):
            send(delay)


@clients("5.3.3")
def test_a_recalled_message_is_never_delivered(java, topic):
    producer = java.open("TimerProducer")
    recalled = producer.send(Message(topic, b"recalled"), "setDelayTimeMs", 2000)
    producer.send(Message(topic, b"kept"), "setDelayTimeMs", 2200)
    assert producer.recall(topic, recalled["recallHandle"]) == recalled["msgId"]
    assert bodies(receive(java.consumer("PullConsumer", topic), 1)) == [b"kept"]
