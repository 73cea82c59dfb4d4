"""Failed messages: their retries and their way to the dead-letter topic."""

import itertools

from interop.harness.clients import receive
from interop.harness.marks import one_client
from interop.harness.messages import Message
from interop.harness.shared_conf import delay_ms


def dead_letters(java, broker, group, count=1):
    topic = f"%DLQ%{group}"
    broker.wait_for_route(topic)
    return receive(java.consumer("PullConsumer", topic), count)


def test_retries_back_off_until_the_message_is_a_dead_letter(java, broker, topic, group):
    sent = java.producer().send(Message(topic, b"poison", "paid", ("key",), {"region": "east"}))
    member = java.listener(topic, "paid", group=group, failures=99, maxReconsumeTimes=2)
    first, *retries = deliveries = receive(member, 3)
    [dead] = dead_letters(java, broker, group)

    assert [each.reconsume_times for each in (*deliveries, dead)] == [0, 1, 2, 3]
    assert {each.topic for each in deliveries} == {topic}
    assert [each.properties["DELAY"] for each in retries] == ["3", "4"]
    for level, (before, after) in enumerate(itertools.pairwise(deliveries), start=3):
        assert after.store_timestamp_ms - before.store_timestamp_ms >= delay_ms(level)
    # The last delivery still carried a level, which must not hold up the dead letter.
    assert dead.store_timestamp_ms - retries[-1].store_timestamp_ms < delay_ms(4)
    for copy in (*retries, dead):
        assert (copy.body, copy.message_id) == (first.body, sent["msgId"])
        expected = {
            "TAGS": "paid",
            "KEYS": "key",
            "region": "east",
            "RETRY_TOPIC": topic,
            "ORIGIN_MESSAGE_ID": sent["offsetMsgId"],
        }
        assert {name: copy.properties.get(name) for name in expected} == expected


@one_client
def test_a_consumer_chooses_its_level_and_only_its_group_retries(java, broker, topic, group):
    java.producer().send(Message(topic, b"flaky"))
    bystander = java.listener(topic)
    first, retry = receive(java.listener(topic, group=group, failures=1, retry_level=2), 2)

    assert (retry.reconsume_times, retry.properties["DELAY"]) == (1, "2")
    assert retry.store_timestamp_ms - first.store_timestamp_ms >= delay_ms(2)
    assert [record.reconsume_times for record in receive(bystander, 1)] == [0]


def test_a_negative_level_makes_a_dead_letter_at_once(java, broker, topic, group):
    java.producer().send(Message(topic, b"hopeless"))
    java.listener(topic, group=group, failures=1, retry_level=-1)
    [dead] = dead_letters(java, broker, group)
    assert (dead.body, dead.reconsume_times) == (b"hopeless", 1)
    assert broker.max_offset(f"%RETRY%{group}") == 0


def test_an_orderly_consumer_retries_in_place_then_sends_a_dead_letter(
    java, broker, topic, queue, group
):
    broker.create_topic(f"%RETRY%{group}", queues=1)  # Its send needs the route at once.
    java.producer().send(Message(topic, b"poison"), queue)
    member = java.listener(
        topic,
        group=group,
        orderly=True,
        failures=99,
        maxReconsumeTimes=1,
        suspendCurrentQueueTimeMillis=50,
    )
    assert [record.reconsume_times for record in receive(member, 2)] == [0, 1]
    [dead] = dead_letters(java, broker, group)
    assert (dead.body, dead.properties["RETRY_TOPIC"]) == (b"poison", topic)
    assert broker.max_offset(f"%RETRY%{group}") == 0


@one_client
def test_a_send_to_the_retry_topic_is_retried_or_dead_by_its_count(
    java, kind, broker, topic, group
):
    """This is the send that a consumer falls back on when handing a message back fails."""
    member = java.listener(topic, group=group)
    retry_topic = f"%RETRY%{group}"
    broker.wait_for_route(retry_topic)
    producer = java.producer()
    for count in ("2", "3"):
        properties = {
            "RETRY_TOPIC": topic,
            "RECONSUME_TIME": count,
            "MAX_RECONSUME_TIMES": "3",
            "DELAY": "2",
        }
        producer.send(Message(retry_topic, count.encode(), properties=properties))

    [retry] = receive(member, 1)
    assert (retry.topic, retry.body, retry.reconsume_times) == (topic, b"2", 2)
    assert retry.store_timestamp_ms - retry.born_timestamp_ms >= delay_ms(2)
    [dead] = dead_letters(java, broker, group)
    assert (dead.body, dead.reconsume_times) == (b"3", 3)
    # Apache lets even a dead letter wait out its level.
    waited = dead.store_timestamp_ms - dead.born_timestamp_ms >= delay_ms(2)
    assert waited == (kind.name == "apache")
