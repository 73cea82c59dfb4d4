"""A topic that is deleted and made anew under a running consumer, on fake time."""

import pytest

from tests.client.test_popping import ORDERS, Shop
from txrocket import Message, Queue
from txrocket.client import Admin, PullConsumer, PushConsumer
from txrocket.client._presence import Presence

QUEUE = Queue("Orders", "broker-a", 0)


class Remaking(Shop):
    """No queue counts as young, so the broker does not send a group to the start by itself."""

    def __init__(self, size=1):
        super().__init__(size, accessMessageInMemoryMaxRatio=0)
        self.admin, self.seen = self.run(Admin), []

    def fill(self, name, count):
        messages = [Message("Orders", f"{name} {n}") for n in range(count)]
        self.result(self.producer.send_batch(messages, queue=QUEUE))
        return [message.body for message in messages]

    def remake(self, count):
        self.result(self.admin.delete_topic("Orders"))
        self.result(self.admin.create_topic("Orders", 4))
        return self.fill("new", count)

    def push(self, **options):
        return self.run(PushConsumer, "g", ORDERS, lambda m: self.seen.append(m.body), **options)

    def poll(self, consumer):
        return [message.body for message in self.result(consumer.poll(20))]

    @property
    def committed(self):
        return self.master().broker.core.offsets.of("g", "Orders").get(0, 0)


@pytest.fixture(params=["the broker checks", "the client checks"])
def shop(request, monkeypatch):
    if request.param == "the client checks":  # as it does with Apache's brokers
        greeted = Presence.greeted

        async def without_features(presence, address):
            return dict.fromkeys(await greeted(presence, address), "false")

        monkeypatch.setattr(Presence, "greeted", without_features)
    return Remaking()


@pytest.mark.parametrize("count", [5, 10, 15])
@pytest.mark.parametrize("mode", ["concurrent", "orderly", "broadcast", "pop"])
def test_a_push_consumer_reads_the_new_topic_whole(shop, mode, count):
    shop.push(**{} if mode == "concurrent" else {mode: True})
    old = shop.fill("old", 10)
    shop.advance(2)
    new = shop.remake(count)
    shop.advance(17, until=lambda: len(shop.seen) >= 10 + count)
    shop.advance(1.5)
    assert shop.seen == old + new
    assert mode == "broadcast" or shop.committed == count


def test_so_does_one_that_has_read_nothing_of_the_old(shop, caplog):
    shop.fill("old", 10)
    shop.push()
    shop.advance(0.5)
    new = shop.remake(15)
    shop.advance(4)
    assert shop.seen == new
    assert caplog.text.count("has been deleted and made anew") == 1


@pytest.mark.parametrize("is_assigned", [False, True])
def test_a_pull_consumer_reads_the_new_topic_whole(shop, is_assigned):
    consumer = shop.run(PullConsumer, "g", None if is_assigned else ORDERS)
    if is_assigned:
        shop.result(consumer.assign([QUEUE]))
    assert shop.fill("old", 10) == shop.poll(consumer)
    shop.advance(1)
    assert shop.remake(15) == shop.poll(consumer)


def test_a_simple_consumer_reads_the_new_topic_whole():
    consumer = (shop := Remaking()).simple()
    assert shop.fill("old", 10) == [message.body for message in shop.receive(consumer)]
    assert shop.remake(15) == [message.body for message in shop.receive(consumer, timeout=20)]


def test_a_commit_for_the_old_topic_does_not_move_the_new_one():
    shop = Remaking()
    consumer = shop.run(PullConsumer, "g", ORDERS, max_buffered=1)
    shop.fill("old", 10)
    assert len(shop.result(consumer.poll(5, max_messages=9))) == 9  # so that it pulls no more
    shop.remake(15)
    shop.result(consumer.stop())
    assert shop.committed == 0


def test_a_new_master_does_not_take_the_new_topic_for_yet_another():
    (shop := Remaking(size=3)).push()
    old = shop.fill("old", 10)
    shop.advance(1)
    new = shop.remake(15)
    shop.advance(4)
    shop.strike("switchover")
    shop.advance(3)
    last = shop.fill("last", 1)
    shop.advance(2)
    assert shop.seen == old + new + last
