"""Sends that are gathered into batches, on fake time."""

import random
from datetime import datetime, timezone

import pytest
from twisted.internet.defer import CancelledError

from tests.support.world.client_scene import Scene
from tests.support.world.masters import Masters
from txrocket import InvalidArgument, Message, Refusal, SendResult, Unanswered
from txrocket.client import Producer


def started(scene, linger=0.1, **options):
    producer = scene.run(Producer, linger=linger, **options)
    scene.result(producer.queues("Orders"))
    return producer


def send_all(scene, producer, bodies, **options):
    return [scene.begin(producer.send(Message("Orders", str(b)), **options)) for b in bodies]


def test_sends_share_a_request_for_each_queue_and_keep_their_own_results():
    scene = Masters()
    producer = started(scene)
    outcomes = [send_all(scene, producer, [n], order_key=n % 2)[0] for n in range(20)]
    scene.advance(0.09)
    assert producer.stats().in_flight == 20
    assert producer.stats().requests == 0
    scene.advance(0.2)
    assert producer.stats().requests == 2
    for number, (result, _) in enumerate(outcomes):
        record = scene.members[0].client.read_all(queue=result.queue.id)[result.queue_offset]
        assert (record.body, record.properties["UNIQ_KEY"]) == (b"%d" % number, result.message_id)
        assert result.queue_offset == number // 2


def test_a_full_batch_goes_at_once_and_batches_go_round_the_queues():
    scene = Masters()
    producer = started(scene, linger=5, max_message_bytes=2000)
    outcomes = send_all(scene, producer, range(21))
    scene.advance(0.5)
    assert [bool(each) for each in outcomes] == [True] * 20 + [False]
    assert len({result.queue for result, _ in outcomes[:20]}) == producer.stats().requests == 4
    scene.result(producer.stop(), timeout_s=0.5)
    assert isinstance(outcomes[20][0], SendResult)


def test_one_message_that_the_broker_refuses_neither_fails_nor_reorders_the_others():
    scene = Masters(queues=1, maxMessageSize=500)
    producer = started(scene, linger=0)
    outcomes = send_all(scene, producer, ["0", "x" * 600, "1"])
    scene.advance(0)
    outcomes += send_all(scene, producer, "23")
    scene.advance(1)
    assert [type(how) for how, _ in outcomes] == [SendResult, Refusal, *[SendResult] * 3]
    assert scene.bodies() == list("0123")
    assert (producer.stats().sent_messages, producer.stats().failed_messages) == (4, 1)


def test_what_cannot_be_gathered_goes_alone_in_its_turn():
    scene = Masters(queues=1)
    producer, long_ago = started(scene), datetime(2001, 1, 1, tzinfo=timezone.utc)
    send_all(scene, producer, "01")
    producer.send(Message("Orders", "2", deliver_at=long_ago))
    send_all(scene, producer, "3")
    producer.send_oneway(Message("Orders", "4"))
    producer.send_batch([Message("Orders", body) for body in "56"])
    compressed = send_all(scene, producer, ["7" * 5000, "8"])[0]
    assert scene.result(producer.send_batch([])) == []
    scene.advance(1)
    bodies = scene.members[0].client.bodies()
    assert (compressed[0].queue_offset, len(bodies.pop(7)) < 100) == (7, True)
    assert b"".join(bodies) == b"01234568"


def test_a_send_that_is_cancelled_or_overdue_is_left_out_of_later_attempts():
    scene = Masters(queues=1)
    producer = started(scene)
    scene.members[0].kill()
    send_all(scene, producer, "0")
    (hasty,) = send_all(scene, producer, "h", timeout=1)
    early, late = (producer.send(Message("Orders", body)) for body in "el")
    cancelled = scene.begin(early), scene.begin(late)
    send_all(scene, producer, "1")
    early.cancel()
    scene.advance(0.5)
    late.cancel()
    scene.advance(1.5)
    scene.bring_up(scene.members[0])
    scene.advance(1)
    assert [type(how) for how, _ in cancelled] == [CancelledError] * 2
    assert isinstance(hasty[0], Unanswered)
    assert ("not sent" in str(hasty[0]), hasty[1]) == (True, pytest.approx(1))
    assert scene.bodies() == ["0", "1"]


def test_sends_behind_a_frozen_batch_each_end_at_their_own_time():
    scene = Masters(queues=1)
    producer = started(scene, timeout=3)
    scene.result(producer.send(Message("Orders", "x")))
    scene.members[0].pause()
    outcomes = scene.send_for(producer, 2)
    scene.advance(4)
    assert all(isinstance(how, Unanswered) for how, _ in outcomes)
    assert [took_s for _, took_s in outcomes] == pytest.approx([3] * 40, abs=0.07)
    assert producer.stats().in_flight == 0


def test_sends_that_linger_while_the_route_changes_go_where_their_keys_now_belong():
    scene = Masters(queues=2)
    producer = started(scene, linger=40, timeout=200)
    outcomes = [send_all(scene, producer, [n], order_key=n % 4)[0] for n in range(8)]
    scene.members[0].client.create_topic(reads=4)
    scene.advance(81)
    assert [(result.queue.id, result.queue_offset) for result, _ in outcomes] == [
        (n % 4, n // 4) for n in range(8)
    ]


def test_a_timeout_below_the_linger_is_not_spent_lingering():
    scene = Masters()
    assert scene.result(started(scene, linger=5).send(Message("Orders", "x"), timeout=1))


def test_a_bad_topic_or_selector_fails_only_its_own_sends():
    scene = Masters()
    producer = scene.run(Producer, linger=0, max_in_flight=5000)
    bad = [scene.begin(producer.send(Message("no such", "x"))) for _ in range(3)]
    good = send_all(scene, producer, range(2000), order_key=1)
    bad += send_all(scene, producer, "x", selector=lambda queues, _: queues[9])
    scene.advance(2)
    assert [type(how) for how, _ in bad] == [InvalidArgument] * 3 + [IndexError]
    assert [result.queue_offset for result, _ in good] == list(range(2000))
    assert producer.stats().requests < 10


@pytest.mark.parametrize("seed", range(3))
def test_every_send_ends_once_and_in_order_whatever_befalls_it(seed):
    scene, dice, sends = Masters(queues=2, maxMessageSize=900), random.Random(seed), []
    producer, (broker,) = scene.run(Producer, linger=0.02, max_in_flight=20), scene.members
    for number in range(300):
        body = str(number).ljust(1000 if dice.random() < 0.03 else 1)
        sent = producer.send(
            Message("Orders", body), order_key=number % 2, timeout=dice.choice([0.3, 10])
        )
        sends.append((sent, scene.begin(sent)))
        if dice.random() < 0.1:
            dice.choice(sends[-10:])[0].cancel()
        if dice.random() < 0.02:
            broker.kill() if broker.is_up else scene.bring_up(broker)
        scene.advance(dice.choice([0, 0, 0.03]))
    if not broker.is_up:
        scene.bring_up(broker)
    scene.result(producer.stop())
    acknowledged = {n for n, (_, (how, _)) in enumerate(sends) if isinstance(how, SendResult)}
    firsts = [list(dict.fromkeys(map(int, scene.bodies(queue)))) for queue in (0, 1)]
    assert firsts == [sorted(numbers) for numbers in firsts]
    assert acknowledged <= {*firsts[0], *firsts[1]}
    stats = producer.stats()
    assert (stats.sent_messages, stats.in_flight) == (len(acknowledged), 0)
    assert stats.sent_messages > 100


@pytest.mark.parametrize("fault", ["kill", "pause", "switchover"])
def test_batches_ride_a_failover_out_in_order(fault):
    scene = Scene()
    scene.keep_sending(scene.run(Producer, linger=0.2))
    scene.strike(fault)
    scene.advance(6)
    scene.stop_sending()
    assert scene.failures() == []
    firsts = [list(dict.fromkeys(numbers)) for numbers in scene.stored()]
    assert firsts == [sorted(numbers) for numbers in firsts]
    assert sum(map(len, firsts)) == scene.sent
