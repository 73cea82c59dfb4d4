"""Consumers of a real broker that misbehaves."""

from txrocket import Message, blocking

ORDERS = {"Orders": "*"}


def numbered(start, stop):
    return [Message("Orders", str(n)) for n in range(start, stop)]


def test_a_failed_offset_query_is_asked_again(rocketmq):
    def consume():
        seen = []
        with blocking.PushConsumer(
            None, "billing", ORDERS, seen.append, orderly=True, start_from="first"
        ):
            rocketmq.wait_until_caught_up("billing")
        return [int(message.body) for message in seen]

    with blocking.Producer() as producer:
        producer.send_batch(numbered(0, 50), order_key="one queue")
        consume()
        producer.send_batch(numbered(50, 100), order_key="one queue")
    fault = rocketmq.faults.fail(4, kind="query_offset", topic="Orders")
    assert (consume(), fault.hits) == (list(range(50, 100)), 4)
    assert min(int(pull.fields["queueOffset"]) for pull in rocketmq.requests("pull")) == 0


def test_every_message_arrives_while_a_member_comes_and_goes_and_pulls_are_late(rocketmq):
    def member():
        return blocking.PushConsumer(None, "billing", ORDERS, seen.append, start_from="first")

    seen = []
    rocketmq.faults.add_latency(0.02, kind="pull")
    with member(), member(), blocking.Producer() as producer:
        for start in range(0, 10_000, 1000):
            with member():
                for at in range(start, start + 1000, 50):
                    producer.send_batch(numbered(at, at + 50))
        rocketmq.wait_until_caught_up("billing", timeout=60)
    assert {int(message.body) for message in seen} == set(range(10_000))
