"""Consumers that subscribe by SQL92."""

import pytest

from interop.harness.clients import receive
from interop.harness.codes import Code, refused_with
from interop.harness.marks import one_client
from interop.harness.messages import Message, contents, numbered


def test_an_expression_selects_among_stored_and_later_messages(java, topic):
    producer = java.producer()
    stored, later = numbered(topic, 10), numbered(topic, 10, start=10)
    producer.sendAsync(stored)
    expression = "TAGS = 'paid' AND (number BETWEEN 0 AND 3 OR number IN ('12', '19'))"
    member = java.listener(topic, expression, sql=True)
    assert contents(receive(member, 4)) == stored[:4]

    producer.sendAsync(later)
    assert contents(receive(member, 2)) == [later[2], later[9]]


@one_client
def test_neither_an_absent_property_nor_a_failed_conversion_matches(java, topic, queue):
    messages = [
        Message(topic, b"absent"),
        Message(topic, b"text", properties={"size": "large"}),
        Message(topic, b"equal", properties={"size": "1"}),
        Message(topic, b"wanted", properties={"size": "2"}),
    ]
    producer = java.producer()
    for message in messages:
        producer.send(message, queue)
    assert contents(receive(java.listener(topic, "size <> 1", sql=True), 1)) == messages[-1:]


def test_a_bad_expression_fails_the_start_of_the_consumer(java, topic):
    with refused_with(Code.SUBSCRIPTION_PARSE_FAILED):
        java.listener(topic, "number != 4", sql=True)


@one_client
@pytest.mark.parametrize(
    ("expression", "refuser"), [("number = 1 rubbish", "txrocket"), ("number > 0.0", "apache")]
)
def test_expressions_that_only_one_broker_takes(java, kind, topic, expression, refuser):
    messages = numbered(topic, 2)
    java.producer().sendAsync(messages)
    if kind.name == refuser:
        with refused_with(Code.SUBSCRIPTION_PARSE_FAILED):
            java.listener(topic, expression, sql=True)
    else:
        assert contents(receive(java.listener(topic, expression, sql=True), 1)) == messages[1:]
