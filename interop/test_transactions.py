"""Half messages, their outcomes, and the broker's checks on those left open."""

from interop.harness.clients import Clients, receive
from interop.harness.marks import one_client
from interop.harness.messages import Message, bodies
from interop.harness.shared_conf import (
    TRANSACTION_CHECK_INTERVAL_MS,
    TRANSACTION_CHECK_MAX,
    TRANSACTION_TIMEOUT_MS,
)
from interop.harness.waiting import now_ms, wait_until

COMMIT, ROLLBACK, UNKNOWN = "COMMIT_MESSAGE", "ROLLBACK_MESSAGE", "UNKNOW"
ABANDONED = "TRANS_CHECK_MAX_TIME_TOPIC"
TWO_CHECK_ROUNDS_MS = 2 * TRANSACTION_CHECK_INTERVAL_MS


def test_only_a_commit_delivers_and_only_an_open_transaction_is_checked(java, topic):
    producer = java.transaction_producer(topic)
    producer.answerChecksWith(COMMIT)
    consumer = java.consumer("PullConsumer", topic, "paid")
    sent = {
        decision: producer.send(Message(topic, decision.encode(), "paid", ("key",)), decision)
        for decision in (ROLLBACK, COMMIT, UNKNOWN)
    }

    records = {record.body.decode(): record for record in receive(consumer, 2)}
    assert set(records) == {COMMIT, UNKNOWN}
    for decision, record in records.items():
        assert record.message_id == sent[decision]["msgId"]
        assert record.queue_id == sent[decision]["messageQueue"]["queueId"]
        assert record.message.keys == ("key",)
    checked = records[UNKNOWN]
    assert checked.store_timestamp_ms - checked.born_timestamp_ms >= TRANSACTION_TIMEOUT_MS
    assert {(check.topic, check.body) for check in receive(producer, 1)} == {(topic, b"UNKNOW")}


@one_client
def test_a_check_can_roll_back(java, topic):
    producer = java.transaction_producer(topic)
    producer.answerChecksWith(ROLLBACK)
    producer.send(Message(topic, b"undone"), UNKNOWN)
    assert bodies(receive(producer, 1)) == [b"undone"]
    assert producer.poll(TWO_CHECK_ROUNDS_MS) == []
    assert java.consumer("PullConsumer", topic).poll(0) == []


def test_another_producer_of_the_group_is_asked_when_the_sender_has_gone(
    java, driver, namesrv, topic, group
):
    heir = java.transaction_producer(topic, producerGroup=group)
    heir.answerChecksWith(COMMIT)
    stranger = java.transaction_producer(topic)
    with Clients(driver, namesrv.address) as short_lived:
        sender = short_lived.transaction_producer(topic, producerGroup=group)
        sender.send(Message(topic, b"orphan"), UNKNOWN)

    assert bodies(receive(java.consumer("PullConsumer", topic), 1)) == [b"orphan"]
    assert bodies(receive(heir, 1)) == [b"orphan"]
    assert stranger.poll(0) == []


@one_client
def test_no_check_comes_during_the_immunity_time(java, kind, topic):
    producer = java.transaction_producer(topic)
    producer.answerChecksWith(COMMIT)
    # Apache counts each round of waiting as a check, and would give up within 5 s.
    immunity_s = {"apache": 2, "txrocket": 5}[kind.name]
    immunity = {"CHECK_IMMUNITY_TIME_IN_SECONDS": str(immunity_s)}
    producer.send(Message(topic, b"immune", properties=immunity), UNKNOWN)

    [check] = receive(producer, 1)
    assert now_ms() - check.born_timestamp_ms >= immunity_s * 1000
    assert (check.properties["TRANSACTION_CHECK_TIMES"] == "1") == (kind.name == "txrocket")
    assert bodies(receive(java.consumer("PullConsumer", topic), 1)) == [b"immune"]


@one_client
def test_checks_end_at_the_limit_and_can_be_resumed(java, admin, broker, topic):
    producer = java.transaction_producer(topic)
    sent = producer.send(Message(topic, b"undecided"), UNKNOWN)
    checks = receive(producer, TRANSACTION_CHECK_MAX)
    counts = [int(check.properties["TRANSACTION_CHECK_TIMES"]) for check in checks]
    assert counts == list(range(1, TRANSACTION_CHECK_MAX + 1))

    broker.wait_for_route(ABANDONED)
    graveyard = java.consumer("PullConsumer", ABANDONED)
    [abandoned] = wait_until(
        lambda: [each for each in graveyard.poll(50) if each.message_id == sent["msgId"]],
        "the broker to give up",
    )
    assert (abandoned.body, abandoned.properties["REAL_TOPIC"]) == (b"undecided", topic)
    consumer = java.consumer("PullConsumer", topic)
    assert producer.poll(TWO_CHECK_ROUNDS_MS) == consumer.poll(0) == []

    producer.answerChecksWith(COMMIT)
    assert admin.resumeCheckHalfMessage(broker.offset_id(abandoned.commit_log_offset))
    assert [record.message_id for record in receive(consumer, 1)] == [sent["msgId"]]


@one_client
def test_a_commit_that_comes_after_a_check_has_committed(java, kind, topic):
    producer = java.transaction_producer(topic)
    producer.answerChecksWith(COMMIT)
    consumer = java.consumer("PullConsumer", topic)
    producer.begin(Message(topic, b"slow"))
    assert bodies(receive(consumer, 1)) == [b"slow"]

    producer.decide(COMMIT)
    producer.send(Message(topic, b"the next"), COMMIT)
    # Apache does not notice that the transaction is over.
    expected = {"apache": [b"slow", b"the next"], "txrocket": [b"the next"]}[kind.name]
    assert bodies(receive(consumer, len(expected))) == expected
