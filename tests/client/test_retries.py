"""Retry, GiveUp and back-off: their times on a fake clock, and then in the three styles."""

import logging
import queue
from dataclasses import dataclass

import pytest

from tests.client.test_popping import ORDERS, Shop
from tests.support.styles import PATIENCE_S
from txrocket import Backoff, GiveUp, HandleExpired, InvalidArgument, Message, Retry, blocking
from txrocket.client import PullConsumer, PushConsumer
from txrocket.client.consuming.send_back import DEFAULT_LEVELS_S, _level_for
from txrocket.wire.failures import MAX_FAILURE_BYTES, note_failure
from txrocket.wire.records import encode_properties

MODES = {
    "concurrent": {},
    "orderly": {"orderly": True},
    "pop": {"pop": True},
    "broadcast": {"broadcast": True},
    "batches": {"batch_size": 8},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
with_dead_letters = pytest.mark.parametrize(
    "mode", [pytest.param(mode, id=name) for name, mode in MODES.items() if name != "broadcast"]
)


@dataclass
class Order:
    number: int


class Failing(Shop):
    """One message, whose handler raises each of `errors` in turn and then succeeds."""

    def __init__(self, errors, **options):
        super().__init__()
        self.times, errors = [], list(errors)

        def handle(_):
            self.times.append(self.clients.seconds())
            if errors:
                raise errors.pop(0)

        self.consumer = self.run(PushConsumer, "workers", ORDERS, handle, **options)
        self.send(1)

    def gaps(self, within_s):
        self.advance(within_s)
        return [later - earlier for earlier, later in zip(self.times, self.times[1:], strict=False)]


def dead_letters(shop):
    reader = shop.run(PullConsumer, "morgue", {"%DLQ%workers": "*"}, start_from="first")
    shop.advance(1)
    return shop.result(reader.poll(1))


@every_mode
def test_a_retry_comes_at_the_time_asked_for_or_else_that_of_the_backoff(mode):
    errors = [KeyError(), Retry(after=2.5), Retry(), KeyError(), Retry(after=0)]
    shop = Failing(errors, backoff=[0.4, 9, 1.7], **mode)
    assert shop.gaps(8) == pytest.approx([0.4, 2.5, 1.7, 1.7, 0], abs=0.1)


def test_a_retry_without_a_time_after_one_with_it_waits_its_level():
    shop = Failing([Retry(after=1), Retry()])
    assert shop.gaps(33) == pytest.approx([1, 30], abs=0.2)


@pytest.mark.parametrize("backoff", [lambda count: 1 / 0, lambda count: -1, lambda count: None])
def test_a_backoff_function_that_fails_loses_no_message(backoff, caplog):
    assert Failing([KeyError()], backoff=backoff, orderly=True).gaps(2) == pytest.approx(
        [1], abs=0.1
    )
    assert "backoff function failed" in caplog.text


@with_dead_letters
def test_giving_up_makes_a_dead_letter_at_once_and_logs_no_traceback(mode, caplog):
    caplog.set_level(logging.INFO)
    shop = Failing([Retry(after=0.1), GiveUp("no such\x01card\x02\n\ud800é")], **mode)
    assert len(shop.gaps(2)) == 1
    (letter,) = dead_letters(shop)
    assert (letter.body, letter.failure) == (b"0", "no such card é")
    assert "gave up" in caplog.text
    assert not any(record.exc_info for record in caplog.records)


@with_dead_letters
def test_a_dead_letter_has_the_last_exception(mode):
    shop = Failing([KeyError("a"), ValueError("é" * 9000)], max_retries=1, backoff=[0], **mode)
    shop.advance(1)
    (letter,) = dead_letters(shop)
    assert letter.failure.startswith("ValueError: éé")
    assert len(letter.failure.encode()) <= MAX_FAILURE_BYTES
    assert not any("ValueError" in text for text in letter.properties.values())


def test_a_retry_too_many_names_its_cause():
    (error := Retry(after=1)).__cause__ = OSError("the bank is away")
    shop = Failing([error], max_retries=0)
    shop.advance(1)
    assert [m.failure for m in dead_letters(shop)] == ["OSError: the bank is away"]


@pytest.mark.parametrize("error", [GiveUp("no"), KeyError()])
def test_a_broadcast_passes_over_what_it_is_not_asked_to_retry(error):
    shop = Failing([error], broadcast=True)
    assert (shop.gaps(3), len(shop.times), dead_letters(shop)) == ([], 1, [])


def test_what_waits_in_a_broadcast_lets_others_pass_but_is_bounded():
    shop = Failing([Retry(after=5)] * 32, broadcast=True, max_buffered=20)
    shop.send(400)
    shop.advance(2)
    assert 20 <= len(shop.times) < 100
    shop.advance(5)
    assert len(shop.times) == 401 + 32


@pytest.mark.parametrize("mode", [{}, {"orderly": True}, {"pop": True}], ids=str)
def test_each_message_of_a_typed_batch_has_its_own_fate(mode):
    shop, seen = Shop(), []

    def handle(orders: list[Order]):
        seen.append(sorted(order.number for order in orders))
        if len(seen) == 1:
            raise Retry(after=0.5)

    shop.run(PushConsumer, "workers", ORDERS, handle, batch_size=8, **mode)
    bodies = [Order(1), "junk", Order(2)]
    shop.result(shop.producer.send_batch([Message("Orders", body) for body in bodies]))
    shop.advance(2)
    assert (seen[0], sorted(n for again in seen[1:] for n in again)) == ([1, 2], [1, 2])
    (letter,) = dead_letters(shop)
    assert letter.body == b"junk"
    assert "Order" in letter.failure


@pytest.mark.parametrize("backoff", [[], [1, -1], ["1"], 5, [float("nan")]], ids=str)
def test_a_bad_backoff_is_refused(backoff):
    with pytest.raises(InvalidArgument, match="backoff"):
        PushConsumer("127.0.0.1:1", "g", ORDERS, print, backoff=backoff, reactor=Shop().clients)


def test_backoff_grows_to_its_longest_and_jitter_only_shortens():
    assert list(map(Backoff(first=2, factor=3, longest=20), [0, 1, 2, 3, 10**6])) == [
        2,
        6,
        18,
        20,
        20,
    ]
    waits = {Backoff(first=10, jitter=0.5)(0) for _ in range(50)}
    assert 5 <= min(waits) < max(waits) <= 10
    for bad in {"first": 0}, {"factor": 0.5}, {"longest": 0.5}, {"jitter": 2}:
        with pytest.raises(InvalidArgument):
            Backoff(**bad)


def test_the_level_is_the_next_one_up():
    assert [_level_for(s, DEFAULT_LEVELS_S) for s in (0, 1, 1.1, 45, 10**6)] == [1, 1, 2, 5, 18]
    assert _level_for(1.5, (3, 1, 2)) == 3


@pytest.mark.parametrize("taken", [32_000, 32_600, 32_750])
def test_a_reason_never_makes_the_properties_too_large(taken):
    note_failure(properties := {"a": "x" * taken}, "why " * 500)
    assert taken < len(encode_properties(properties)) <= 32_767


def test_the_test_kit_ages_an_exact_retry(rocketmq, style):
    seen = queue.SimpleQueue()

    def handle(message):
        seen.put(message.retry_count)
        raise GiveUp("expired") if message.retry_count else Retry(after=1000)

    style.start("PushConsumer", rocketmq.namesrv, "g", ORDERS, style.handler(handle))
    style.start("Producer", rocketmq.namesrv).send(Message("Orders", "x"))
    (waiting,) = rocketmq.wait_for_delayed()
    assert (waiting.topic, waiting.retry_count) == ("Orders", 1)
    rocketmq.advance(900)
    assert len(rocketmq.delayed()) == 1
    rocketmq.advance(100)
    assert [m.failure for m in rocketmq.wait_for_dead_letters("g")] == ["expired"]
    assert [seen.get(timeout=PATIENCE_S) for _ in range(2)] == [0, 1]


def test_a_simple_consumer_gives_up_with_a_reason(rocketmq, style):
    consumer = style.start("SimpleConsumer", rocketmq.namesrv, "g", ORDERS)
    with blocking.Producer(rocketmq.namesrv) as producer:
        producer.send(Message("Orders", "x"))
    (message,) = consumer.receive(timeout=PATIENCE_S)
    consumer.give_up(message, "no such order")
    assert [(m.failure, m.retry_count) for m in rocketmq.dead_letters("g")] == [
        ("no such order", 1)
    ]
    assert message.failure is None
    with pytest.raises(HandleExpired):
        consumer.give_up(message, "again")
