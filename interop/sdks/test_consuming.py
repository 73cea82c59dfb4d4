"""Simple and push consumers: acks, redelivery, filters, retries and dead letters."""

import itertools

import pytest

from interop.harness.waiting import now_ms
from interop.sdks.clients import side_by_side
from interop.sdks.cluster import RETRY_DELAY_S
from interop.sdks.messages import Draft, bodies, full

ALWAYS = {"failures": "1000"}
FILTERS = {
    "tags": {"expression": "paid || sent"},
    "sql": {"expression": "amount > 10 AND TAGS <> 'new'", "sql": True},
}


def send_for_filters(sdk, topic):
    """Both of `FILTERS` take the second and the last."""
    producer = sdk.producer(topic)
    for tag, amount in (("new", 50), ("paid", 20), ("lost", 5), ("sent", 30)):
        producer.send(Draft(topic, tag.encode(), tag, properties={"amount": str(amount)}))


def ignores_retry_policy(sdk):
    """Given Apache's list of delays, Node retries at once, and a FIFO message never."""
    return sdk.cluster.is_apache and sdk.language == "node"


def dead_letters(sdk, group):
    sdk.cluster.wait_for_route(topic := f"%DLQ%{group}")
    return sdk.simple_consumer(topic).receive(1)


def assert_is_dead_letter_of(draft, message_id, view):
    assert (view.body, view.tag, view.keys) == (draft.body, draft.tag, draft.keys)
    assert view.properties.items() >= draft.properties.items()
    assert view.message_id == message_id


def test_only_a_message_without_an_ack_comes_back(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("NORMAL", queues=1)
        producer, consumer = sdk.producer(topic), sdk.simple_consumer(topic)
        producer.send(full(topic, b"acked"))
        producer.send(draft := full(topic, b"left"))
        began_ms = now_ms()
        acked, left = consumer.receive(2, cluster.invisible_s)
        consumer.ack(acked)
        [again] = consumer.receive(1)
        assert (again.as_sent(), again.message_id) == (draft, left.message_id)
        assert (left.attempt, again.attempt) == (1, 2)
        assert again.seen_ms >= began_ms + cluster.invisible_s * 1000
        consumer.ack(again)
        assert consumer.poll() == []

    side_by_side(scenario, sdks)


def test_an_invisible_time_can_be_shortened_and_lengthened(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("NORMAL")
        consumer = sdk.simple_consumer(topic)
        sdk.producer(topic).send(Draft(topic, b"x"))
        [first] = consumer.receive(1, invisible_s=600)
        consumer.hide(first, 1)
        [second] = consumer.receive(1, cluster.invisible_s)
        began_ms, longer_s = now_ms(), cluster.invisible_s + 1
        consumer.hide(second, longer_s)
        [third] = consumer.receive(1)
        assert third.seen_ms >= began_ms + longer_s * 1000
        assert [view.attempt for view in (first, second, third)] == [1, 2, 3]
        consumer.hide(third, 600)
        consumer.ack(third)  # with the handle that the change has given

    side_by_side(scenario, sdks)


@pytest.mark.parametrize("name", FILTERS)
def test_a_simple_consumer_gets_what_its_filter_takes(sdk, cluster, name):
    topic = cluster.topic("NORMAL", queues=1)
    send_for_filters(sdk, topic)
    assert bodies(sdk.simple_consumer(topic, **FILTERS[name]).receive(2)) == [b"paid", b"sent"]


def test_a_push_consumer_gets_what_its_filter_takes(sdks, cluster):
    def scenario(sdk):
        topic = cluster.topic("NORMAL", queues=1)
        send_for_filters(sdk, topic)
        for seen in [sdk.push_consumer(topic, **chosen) for chosen in FILTERS.values()]:
            assert sorted(bodies(seen.wait_for(2))) == [b"paid", b"sent"]

    side_by_side(scenario, sdks)


def test_a_push_consumer_retries_until_it_succeeds_or_the_letter_is_dead(sdks, cluster):
    def scenario(sdk):
        topic, group = cluster.topic("NORMAL"), cluster.group(retries=2)
        producer, seen = sdk.producer(topic), sdk.push_consumer(topic, group=group)
        producer.send(good := full(topic, b"good"))
        producer.send(flaky := full(topic, b"flaky", properties={"failures": "1"}))
        bad_id = producer.send(bad := full(topic, b"bad", properties=ALWAYS))["message_id"]
        [dead] = dead_letters(sdk, group)
        assert_is_dead_letter_of(bad, bad_id, dead)

        views = seen.wait_for(6)
        for draft, attempts in ((good, [1]), (flaky, [1, 2]), (bad, [1, 2, 3])):
            own = [view for view in views if view.as_sent() == draft]
            assert [view.attempt for view in own] == attempts
            if not ignores_retry_policy(sdk):
                for earlier, later in itertools.pairwise(own):
                    assert later.seen_ms - earlier.seen_ms >= RETRY_DELAY_S * 1000

    side_by_side(scenario, sdks)


def test_a_fifo_push_consumer_holds_a_group_back_until_its_failure_is_dead(sdks, cluster):
    def scenario(sdk):
        topic, group = cluster.topic("FIFO"), cluster.group(fifo=True, retries=1)
        producer = sdk.producer(topic)
        # More than one batch of 32, so that the broker too has to hold some back.
        drafts = [full(topic, b"%d" % n, message_group="order-1") for n in range(40)]
        bad = drafts[1] = full(topic, b"bad", message_group="order-1", properties=ALWAYS)
        ids = [producer.send(draft)["message_id"] for draft in drafts]
        expected = ids if ignores_retry_policy(sdk) else [*ids[:2], *ids[1:]]
        views = sdk.push_consumer(topic, group=group).wait_for(len(expected))
        assert [view.message_id for view in views] == expected
        [dead] = dead_letters(sdk, group)
        assert_is_dead_letter_of(bad, ids[1], dead)

    side_by_side(scenario, sdks)
