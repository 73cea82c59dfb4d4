"""Stopping a consumer, hearing of its queues and watching it, in the three styles."""

import asyncio
import logging
import queue
import threading

import pytest
from twisted.internet.defer import CancelledError, Deferred

from tests.client.test_popping import ORDERS, Shop, _no_bugs
from tests.support.styles import PATIENCE_S
from txrocket import ConsumerStats, GiveUp, InvalidArgument, Message, aio, blocking, compat
from txrocket.client import PullConsumer, PushConsumer, SimpleConsumer

__all__ = ["_no_bugs"]


def send(rocketmq, *bodies):
    with blocking.Producer(rocketmq.namesrv) as producer:
        producer.send_batch([Message("Orders", body) for body in bodies])


def counts(consumer):
    stats = consumer.stats()
    messages = stats.received_messages, stats.succeeded_messages, stats.failed_messages
    return *messages, stats.dead_letters


@pytest.mark.parametrize("mode", [{}, {"orderly": True}, {"pop": True}], ids=str)
def test_a_handler_that_outlasts_the_stop_is_cancelled_and_is_no_failure(rocketmq, style, mode):
    began, ended, may_end = threading.Event(), threading.Event(), threading.Event()

    async def wait(message):
        began.set()
        try:
            await (asyncio.Future() if style.module is aio else Deferred())
        except (CancelledError, asyncio.CancelledError):
            if style.module is aio:
                await asyncio.sleep(0)  # as its cleaning up would
            ended.set()
            raise

    def block(message):
        began.set()
        may_end.wait(PATIENCE_S)
        ended.set()

    handler = block if style.module is blocking else wait
    consumer = style.start("PushConsumer", rocketmq.namesrv, "g", ORDERS, handler, **mode)
    send(rocketmq, "x")
    assert began.wait(PATIENCE_S)
    assert consumer.real.stats().handlers_at_work == 1
    consumer.stop(timeout=0)
    assert ended.is_set() == (style.module is not blocking)
    may_end.set()
    assert ended.wait(PATIENCE_S)
    assert (rocketmq.lag("g", "Orders"), rocketmq.delayed()) == (1, [])
    assert counts(consumer) == (1, 0, 0, 0)


def test_a_thread_that_ends_after_the_reactor_logs_no_error(rocketmq, caplog):
    threads, may_end = queue.SimpleQueue(), threading.Event()

    def handle(message):
        threads.put(threading.current_thread())
        may_end.wait(PATIENCE_S)

    with blocking.PushConsumer(rocketmq.namesrv, "g", ORDERS, handle) as consumer:
        send(rocketmq, "x")
        thread = threads.get(timeout=PATIENCE_S)
        consumer.stop(timeout=0)
    may_end.set()
    thread.join(PATIENCE_S)
    assert [r.message for r in caplog.records if r.levelno >= logging.ERROR] == []


@pytest.mark.parametrize("pop", [False, True])
@pytest.mark.parametrize(("timeout", "is_handled"), [(None, False), (5, False), (50, True)])
def test_the_timeout_sets_how_long_a_stop_waits(pop, timeout, is_handled):
    shop = Shop()
    consumer = shop.run(PushConsumer, "g", ORDERS, lambda _: work, pop=pop)
    shop.clients.callLater(40, (work := Deferred()).callback, None)
    shop.send(1)
    shop.advance(1)
    began_s = shop.clients.seconds()
    shop.result(consumer.stop(timeout))
    assert shop.clients.seconds() - began_s == pytest.approx(min(timeout or 30, 39), abs=0.5)
    assert consumer.stats().succeeded_messages == is_handled


def test_a_timeout_below_zero_is_refused_and_stops_nothing(rocketmq, style):
    consumer = style.start("PushConsumer", rocketmq.namesrv, "g", ORDERS, print)
    with pytest.raises(InvalidArgument, match="0 seconds or more"):
        consumer.stop(timeout=-1)
    assert consumer.health.is_healthy


@pytest.mark.parametrize("kind", ["PushConsumer", "PullConsumer"])
def test_callbacks_run_where_handlers_do(rocketmq, style, kind):
    send(rocketmq, "x")
    calls, home = queue.SimpleQueue(), style.run(threading.current_thread)
    callbacks = {
        name: style.handler(lambda its, n=name: calls.put((n, its, threading.current_thread())))
        for name in ("on_assign", "on_revoke")
    }
    handler = [print] * (kind == "PushConsumer")
    consumer = style.start(kind, rocketmq.namesrv, "g", ORDERS, *handler, **callbacks)
    name, queues, thread = calls.get(timeout=PATIENCE_S)
    assert (name, queues, len(queues)) == ("on_assign", consumer.queues, 4)
    consumer.stop()
    assert calls.get_nowait()[:2] == ("on_revoke", queues)
    assert calls.empty()
    assert (
        thread.name.startswith("txrocket-callback") if style.module is blocking else thread is home
    )


def test_a_blocking_consumer_refuses_a_coroutine_function_as_a_callback():
    async def revoke(queues):
        pass

    with pytest.raises(InvalidArgument, match="on_revoke"):
        blocking.PullConsumer("127.0.0.1:1", "g", ORDERS, on_revoke=revoke).start()


@pytest.mark.parametrize("pop", [False, True])
def test_a_push_consumer_counts_from_before_its_start_to_after_its_stop(rocketmq, style, pop):
    def handle(message):
        if message.body == b"poison":
            raise GiveUp("no")

    consumer = style.make(
        "PushConsumer", rocketmq.namesrv, "g", ORDERS, style.handler(handle), pop=pop
    )
    real = consumer.real  # so that it is asked from this thread
    assert (real.stats(), real.health.is_healthy) == (ConsumerStats(), False)
    assert "not been started" in real.health.problems[0]
    consumer.start()
    style.callback(consumer.stop)
    send(rocketmq, "a", "poison", "b")
    rocketmq.wait_until_caught_up("g", "Orders")
    assert (real.stats().queues, real.health.is_healthy) == (4, True)
    consumer.stop()
    assert (counts(real), real.stats().queues, real.stats().lag) == ((3, 2, 1, 1), 0, None)
    assert (real.health.is_healthy, "stopped" in real.health.problems[0]) == (False, True)


def test_pull_and_simple_consumers_count(rocketmq, style):
    puller = style.start("PullConsumer", rocketmq.namesrv, "pull", ORDERS)
    simple = style.start("SimpleConsumer", rocketmq.namesrv, "simple", ORDERS)
    send(rocketmq, "a", "b", "c")
    assert len(puller.poll(PATIENCE_S, max_messages=2)) == 2
    assert (counts(puller.real), puller.real.stats().buffered_messages) == ((2, 0, 0, 0), 1)
    puller.commit()
    done, failed, poison = simple.receive(timeout=PATIENCE_S)
    simple.ack(done)
    simple.retry(failed, after=100)
    simple.give_up(poison, "no")
    assert (counts(puller.real), counts(simple.real)) == ((2, 2, 0, 0), (3, 1, 2, 1))
    assert [puller.real.health.is_healthy, simple.real.health.is_healthy] == [True, True]


def test_gauges_and_the_time_in_handlers():
    shop, calls = Shop(), []

    def handle(message):
        calls.append(Deferred())
        return calls[-1]

    consumer = shop.run(PushConsumer, "g", ORDERS, handle, concurrency=2)
    shop.send(10)
    shop.advance(3)
    stats = consumer.stats()
    assert (stats.handlers_at_work, stats.buffered_messages, stats.lag) == (2, 8, 10)
    calls[0].callback(None)
    assert (consumer.stats().lag, round(consumer.stats().handler_seconds)) == (9, 3)


@pytest.mark.parametrize("kind", ["push", "pop", "pull", "simple"])
def test_health_follows_the_broker(kind):
    shop = Shop()
    make = {"pull": PullConsumer, "simple": SimpleConsumer}.get(kind, PushConsumer)
    options = {"handler": print, "pop": kind == "pop"} if make is PushConsumer else {}
    consumer = shop.run(make, "g", ORDERS, **options)
    if kind == "simple":
        consumer.receive()
    shop.advance(1)
    assert (consumer.health.is_healthy, consumer.health.problems) == (True, ())
    member = shop.strike("kill")
    assert shop.advance(5, until=lambda: not consumer.health)
    assert "broker-a" in consumer.health.problems[0]
    member.start()
    assert shop.advance(30, until=lambda: consumer.health.is_healthy)


def test_a_topic_that_is_missing_is_a_problem_of_a_healthy_consumer():
    health = Shop().run(PullConsumer, "g", {"Later": "*"}).health
    assert (health.is_healthy, health.problems) == (True, ("there is no topic Later yet",))


def test_a_new_group_of_compat_reads_a_young_topic_whole(rocketmq):
    send(rocketmq, "a", "b")
    seen, consumer = queue.SimpleQueue(), compat.PushConsumer("g")
    consumer.set_name_server_address(rocketmq.namesrv)
    consumer.subscribe("Orders", lambda m: seen.put(m.body) or compat.ConsumeStatus.CONSUME_SUCCESS)
    with consumer:
        assert {seen.get(timeout=PATIENCE_S) for _ in range(2)} == {b"a", b"b"}
