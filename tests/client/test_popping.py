"""Consumers that pop, on fake time."""

import logging
from collections import Counter

import pytest
from twisted.internet.task import deferLater

from tests.support.world.client_scene import NAMESRV, Scene
from txrocket import HandleExpired, InvalidArgument, Message, Sql
from txrocket.client import Producer, PullConsumer, PushConsumer, SimpleConsumer

ORDERS = {"Orders": "*"}


@pytest.fixture(autouse=True)
def _no_bugs(caplog):
    yield
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


class Shop(Scene):
    def __init__(self, size=1, **keys):
        super().__init__(size=size, minInSyncReplicas=min(size, 2), **keys)
        self.producer = self.run(Producer)
        self.handled = []

    def send(self, count, **options):
        messages = [Message("Orders", str(n), **options) for n in range(count)]
        self.result(self.producer.send_batch(messages))

    def simple(self, subscriptions=ORDERS, **options):
        return self.run(SimpleConsumer, "workers", subscriptions, **options)

    def worker(self, work_s=lambda message: 0, name="", **options):
        async def handle(message):
            await deferLater(self.clients, work_s(message))
            self.handled.append((name, int(message.body), message.retry_count))

        return self.run(PushConsumer, "workers", ORDERS, handle, pop=True, **options)

    def receive(self, consumer, *arguments, **keywords):
        return self.result(consumer.receive(*arguments, **keywords))

    def await_handled(self, count, timeout_s):
        assert self.advance(timeout_s, until=lambda: len(self.handled) >= count), self.handled

    @property
    def in_flight(self):
        return self.master().broker.current_term().writes().popping.in_flight


@pytest.fixture
def shop():
    return Shop()


class TestSimpleConsumer:
    def test_it_gets_as_many_as_it_asks_for_and_holds_no_more(self, shop):
        consumer = shop.simple()
        shop.send(10)
        assert [m.body for m in shop.receive(consumer, 3)] == [b"0", b"1", b"2"]
        shop.advance(1)
        assert shop.in_flight == 3

    def test_a_receive_waits_for_a_message_or_its_timeout(self, shop):
        consumer, began_s = shop.simple(), shop.network.now_s
        assert shop.receive(consumer, timeout=0) == shop.receive(consumer, timeout=12) == []
        assert shop.network.now_s - began_s == pytest.approx(12, abs=0.1)
        receiving = consumer.receive()
        shop.advance(7)
        shop.send(1)
        assert len(shop.result(receiving, timeout_s=0.1)) == 1

    def test_a_receive_that_is_given_up_hides_nothing(self, shop):
        consumer = shop.simple()
        shop.send(2)
        shop.receive(consumer, 1)
        (receiving := consumer.receive()).addErrback(lambda _: None)
        receiving.cancel()
        shop.advance(0.1)
        assert [(m.body, m.retry_count) for m in shop.receive(consumer, timeout=0)] == [(b"1", 0)]

    def test_ack_retry_and_extend(self, shop):
        consumer = shop.simple(invisible_for=10)
        shop.send(4)
        done, failed, slow, _ = shop.receive(consumer)
        shop.result(consumer.ack(done))
        shop.result(consumer.retry(failed, after=3))
        shop.result(consumer.extend(slow, 40))
        began_s = shop.network.now_s
        for body, after_s in ((b"1", 3), (b"3", 10)):
            (again,) = shop.receive(consumer)
            assert (again.body, again.retry_count) == (body, 1)
            assert shop.network.now_s - began_s == pytest.approx(after_s, abs=0.1)
            shop.result(consumer.ack(again))
        shop.advance(25)
        shop.result(consumer.ack(slow))
        assert shop.in_flight == 0

    def test_an_ack_may_follow_an_extension_that_is_on_its_way(self, shop):
        consumer = shop.simple()
        shop.send(1)
        (message,) = shop.receive(consumer)
        extending = consumer.extend(message, 60)
        shop.result(consumer.ack(message))
        assert (extending.called, shop.in_flight) == (True, 0)

    def test_what_comes_too_late_or_twice_is_an_error(self, shop):
        consumer = shop.simple(invisible_for=5)
        shop.send(2)
        done, late = shop.receive(consumer)
        shop.result(consumer.ack(done))
        shop.advance(5)
        for message, cause in ((done, "acknowledged"), (late, "time is over")):
            for answer in (consumer.ack, consumer.retry, lambda m: consumer.extend(m, 9)):
                with pytest.raises(HandleExpired, match=cause):
                    shop.result(answer(message))

    def test_of_acks_that_share_a_request_only_the_void_fail(self, shop):
        consumer = shop.simple()
        shop.send(1)
        (void,) = shop.receive(consumer)
        shop.master().client.commit(1, queue=void.queue.id, group="workers")
        shop.send(2)
        acks = [consumer.ack(message) for message in (void, *shop.receive(consumer))]
        with pytest.raises(HandleExpired):
            shop.result(acks[0])
        assert [shop.result(ack) for ack in acks[1:]] == [None, None]

    def test_a_message_of_another_consumer_is_refused(self, shop):
        one, other = shop.simple(), shop.simple()
        shop.send(1)
        with pytest.raises(InvalidArgument, match="not received by this consumer"):
            shop.result(other.ack(shop.receive(one)[0]))

    @pytest.mark.parametrize("expression", ["Aa", Sql("TAGS = 'Aa'")])
    def test_a_tag_with_the_same_hash_is_passed_over(self, expression):
        shop = Shop(enablePropertyFilter="true")
        consumer = shop.simple({"Orders": expression})
        shop.send(3, tag="BB")
        shop.send(1, tag="Aa")
        assert [message.tag for message in shop.receive(consumer)] == ["Aa"]
        shop.receive(consumer, timeout=1)
        assert shop.in_flight == 1

    def test_it_waits_for_its_topic_and_misses_nothing(self, shop):
        receiving = shop.simple({"Late": "*"}).receive()
        shop.master().client.create_topic("Late")
        shop.master().client.send(b"first", "Late")
        assert [message.body for message in shop.result(receiving, 3)] == [b"first"]

    def test_a_stop_ends_a_receive(self, shop):
        receiving = (consumer := shop.simple()).receive()
        shop.advance(1)
        shop.result(consumer.stop(), timeout_s=1)
        assert shop.result(receiving) == []


class TestPushConsumer:
    def test_workers_share_one_queue_evenly(self, shop):
        for name in "abcd":
            shop.worker(lambda _: 0.2, name, concurrency=1)
        shop.send(40)
        shop.await_handled(40, timeout_s=2.3)
        assert Counter(name for name, *_ in shop.handled) == dict.fromkeys("abcd", 10)

    def test_a_slow_worker_takes_only_what_it_is_working_on(self, shop):
        shop.worker(lambda _: 5, concurrency=3)
        shop.send(50)
        shop.advance(12)
        assert shop.in_flight == 3

    def test_a_message_stays_hidden_however_long_it_is_handled(self, shop):
        for name in "ab":
            shop.worker(lambda _: 20, name, invisible_for=2)
        shop.send(1)
        shop.advance(45)
        assert ([each[1:] for each in shop.handled], shop.in_flight) == ([(0, 0)], 0)

    def test_what_waits_behind_a_handler_that_turns_slow_goes_to_another(self, shop):
        shop.worker(lambda message: 60 if message.body == b"20" else 0, "a", concurrency=1)
        shop.send(60)
        shop.advance(0.5)
        shop.worker(name="b")
        shop.await_handled(59, timeout_s=3)
        assert {retries for *_, retries in shop.handled} == {0}

    def test_a_failure_is_tried_again_later_and_then_set_aside(self, shop):
        def fail(message):
            tries.append((round(shop.network.now_s - began_s), message.retry_count))
            raise ValueError("not now")

        shop.worker(fail, max_retries=2)
        tries, began_s = [], shop.network.now_s
        shop.send(1)
        shop.advance(45)
        assert tries == [(0, 0), (10, 1), (40, 2)]
        assert shop.master().client.bodies("%DLQ%workers") == [b"0"]

    def test_a_stop_finishes_its_calls_and_a_restart_repeats_nothing(self, shop):
        consumer = shop.worker(lambda message: 5 if message.body == b"0" else 0.001)
        shop.send(300)
        shop.await_handled(100, timeout_s=1)
        shop.result(consumer.stop())
        shop.worker()
        shop.advance(1)
        assert sorted(each[1:] for each in shop.handled) == [(n, 0) for n in range(300)]

    def test_a_handler_can_take_lists(self, shop):
        shop.run(PushConsumer, "workers", ORDERS, shop.handled.append, pop=True, batch_size=4)
        shop.send(10)
        shop.advance(1)
        assert list(map(len, shop.handled)) == [4, 4, 2]

    def test_a_group_moves_from_pull_to_pop_and_back_with_its_retries(self, shop):
        def fail_at_first(message):
            if message.body == b"0":
                raise ValueError("not now")

        puller = shop.run(PushConsumer, "workers", ORDERS, fail_at_first)
        shop.send(3)
        shop.advance(1)
        shop.result(puller.stop())
        popper = shop.worker()
        shop.advance(12)
        assert shop.handled == [("", 0, 1)]
        shop.result(popper.stop())
        shop.send(2)
        consumer = shop.run(PullConsumer, "workers", ORDERS)
        assert [message.body for message in shop.result(consumer.poll(5))] == [b"0", b"1"]

    @pytest.mark.parametrize("fault", ["kill", "pause", "partition", "switchover"])
    def test_through_a_failover_all_is_handled_and_little_twice(self, fault):
        shop = Shop(size=3)
        for name in "ab":
            shop.worker(lambda _: 0.1, name, invisible_for=5)
        shop.keep_sending(shop.producer)
        shop.advance(2)
        shop.strike(fault)
        shop.advance(8)
        shop.stop_sending()
        shop.advance(8)
        handled = [number for _, number, _ in shop.handled]
        assert set(handled) == set(range(shop.sent))
        repeats = len(handled) - sum(map(len, shop.stored()))
        assert repeats <= (0 if fault == "switchover" else 25)  # of the 25 a second
        assert shop.in_flight == 0


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (PushConsumer, {"handler": id, "pop": True, "orderly": True}, "orderly"),
        (PushConsumer, {"handler": id, "pop": True, "broadcast": True}, "broadcast"),
        (PushConsumer, {"handler": id, "pop": True, "invisible_for": 0.5}, "invisible_for"),
        (SimpleConsumer, {"invisible_for": float("nan")}, "invisible_for"),
        (SimpleConsumer, {"invisible_for": 8 * 86400}, "7 days"),
        (SimpleConsumer, {"max_retries": -1}, "max_retries"),
    ],
)
def test_wrong_options_are_refused(shop, kind, options, cause):
    with pytest.raises(InvalidArgument, match=cause):
        kind(NAMESRV, "workers", ORDERS, reactor=shop.clients, **options)
