"""Members that come and go, and offsets that are moved or lost, on fake time."""

import logging

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.internet.testing import MemoryReactorClock

from tests.client.test_popping import ORDERS, _no_bugs
from tests.client.test_remade_topics import QUEUE, Remaking, shop
from tests.support.world.client_scene import NAMESRV
from txrocket import InvalidArgument, Message, Sql
from txrocket.client import PullConsumer, PushConsumer
from txrocket.client.consuming.handover import HAND_OVER_S

__all__ = ["_no_bugs", "shop"]


class Team(Remaking):
    def spread(self, count):
        for queue in range(4):
            messages = [Message("Orders", str(n)) for n in range(queue, count, 4)]
            self.result(self.producer.send_batch(messages, queue=QUEUE._replace(id=queue)))

    def member(self, work_s=0.3, **options):
        async def handle(message):
            self.seen.append(int(message.body))
            await deferLater(self.clients, work_s * (1 + int(message.body) % 3))

        return self.run(PushConsumer, "g", ORDERS, handle, concurrency=4, **options)


@pytest.fixture
def team():
    return Team()


@pytest.mark.parametrize("orderly", [False, True])
def test_workers_that_are_replaced_one_by_one_get_nothing_twice(team, orderly):
    workers = [team.member(orderly=orderly) for _ in range(2)]
    team.spread(300)
    for _ in range(4):
        team.advance(1.3)
        workers.append(team.member(orderly=orderly))
        team.advance(1.3)
        team.result(workers.pop(0).stop())
    assert len(team.seen) < 300
    team.advance(90, until=lambda: len(set(team.seen)) == 300)
    assert sorted(team.seen) == list(range(300))


def test_a_pull_consumer_finishes_its_poll_before_another_has_the_queue(team):
    first = team.run(PullConsumer, "g", ORDERS)
    team.spread(40)
    team.advance(1)
    assert len(team.poll(first)) == 40
    second = team.run(PullConsumer, "g", ORDERS)
    team.advance(3)
    assert (len(first.queues), second.queues) == (2, [])
    team.result(first.poll(0))
    assert team.result(second.poll(3)) == []
    assert len(second.queues) == 2


def test_a_handler_that_hangs_holds_a_queue_up_only_for_a_while(team):
    team.member(work_s=500)
    team.spread(4)
    second = team.member(work_s=0)
    team.advance(HAND_OVER_S - 2)
    assert second.queues == []
    team.advance(4)
    assert (len(second.queues), len(team.seen)) == (2, 6)


def test_the_queues_of_a_member_that_dies_are_taken_at_once(team):
    dying, survivor = team.member(), team.member()
    team.advance(2)
    dying._session.pool.close()
    assert team.advance(1.5, until=lambda: len(survivor.queues) == 4)


@pytest.mark.parametrize("orderly", [False, True])
def test_on_revoke_ends_before_the_next_owner_hears_of_the_queue(team, orderly):
    events = []

    def member(name):
        async def revoke(queues):
            await deferLater(team.clients, 3)
            events.append((name, "revoked", queues))

        return team.member(
            orderly=orderly,
            on_assign=lambda queues: events.append((name, "assigned", queues)),
            on_revoke=revoke,
        )

    everything = (first := member("a")).queues
    team.advance(1)
    second = member("b")
    team.advance(6)
    moved, kept = second.queues, first.queues
    team.result(first.stop())
    team.advance(2)
    assert (len(everything), len(moved)) == (4, 2)
    assert events == [
        ("a", "assigned", everything),
        ("a", "revoked", moved),
        ("b", "assigned", moved),
        ("a", "revoked", kept),
        ("b", "assigned", kept),
    ]


def test_no_message_comes_before_on_assign_ends_and_a_failing_one_is_passed(team, caplog):
    ended = Deferred()
    team.member(on_assign=lambda _: ended)
    team.spread(4)
    team.advance(2)
    assert team.seen == []
    ended.errback(KeyError("oops"))
    team.advance(1)
    assert (len(team.seen), "on_assign failed" in caplog.text) == (4, True)


def test_a_pull_consumer_can_seek_in_on_assign_and_commit_in_on_revoke(team):
    team.fill("old", 10)
    consumer = PullConsumer(
        NAMESRV,
        *("g", ORDERS),
        auto_commit=False,
        on_assign=lambda queues: consumer.seek(QUEUE, 7),
        on_revoke=lambda queues: consumer.commit(),
        allocate=lambda me, members, queues: queues if len(members) == 1 else [],
        reactor=team.clients,
    )
    team.result(consumer.start())
    assert team.poll(consumer) == [b"old 7", b"old 8", b"old 9"]
    team.run(PullConsumer, "g", ORDERS, allocate=lambda *_: [])
    team.advance(2)
    assert team.committed == 7
    team.result(consumer.poll(1))
    assert team.committed == 10


def test_a_consumer_that_pops_takes_no_callbacks(team):
    with pytest.raises(InvalidArgument, match="on_assign"):
        team.member(pop=True, on_assign=print)


def test_a_member_without_a_queue_says_so_once(team, caplog):
    team.result(team.admin.create_topic("Narrow", 1))
    team.advance(1)
    members = [team.run(PullConsumer, "g", {"Narrow": "*"}) for _ in range(2)]
    team.advance(45)
    assert caplog.text.count("gets no queue of topic Narrow") == 1
    (idle,) = (member for member in members if not member.queues)
    assert idle.health.is_healthy
    assert "gets no queue" in idle.health.problems[0]


@pytest.mark.parametrize(("left", "expected"), [(0, 20), (25, 25)])
def test_a_reconnection_repairs_lost_offsets_and_undoes_no_progress(team, left, expected):
    team.push()
    team.fill("old", 20)
    team.advance(1.5)
    assert team.committed == 20
    # What a kill leaves, whenever the broker last saved; or another member, in a partition.
    (core := team.master().broker.core).offsets.commit("g", ("Orders", 0), left)
    for channel in list(core.members.consumers["g"].members):
        channel.connection.transport.abortConnection()
    team.advance(3)
    assert (team.committed, len(team.seen)) == (expected, 20)


def test_a_reset_moves_a_consumer_that_was_assigned_its_queues(shop):
    consumer = shop.run(PullConsumer, "g")
    shop.result(consumer.assign([QUEUE]))
    sent = shop.fill("old", 10)
    assert shop.poll(consumer) == sent
    shop.result(consumer.commit())
    shop.result(shop.admin.reset_offsets("g", "Orders", "first"))
    shop.advance(2)
    assert shop.committed == 0
    assert shop.poll(consumer) == sent


def test_a_reset_moves_it_forward_too_and_it_takes_no_share_of_the_group(team):
    consumer = team.run(PullConsumer, "g")
    team.result(consumer.assign([QUEUE]))
    team.fill("old", 10)
    team.result(team.admin.reset_offsets("g", "Orders", "last"))
    team.advance(2)
    assert (team.result(consumer.poll(1)), team.committed) == ([], 10)
    assert len(team.member().queues) == 4


@pytest.mark.parametrize(
    ("expression", "warns"),
    [
        *((text, True) for text in ("TAGS = 'a' AND shop = 'north'", "a>5", "a=5", "a='b'")),
        *((text, True) for text in ("a is not null", "a IN ('x')", "a BETWEEN 1 AND 2")),
        *((text, False) for text in ("*", "paid || new", "env=prod", "rock and roll", Sql("a>5"))),
    ],
)
def test_tags_that_look_like_sql_get_a_warning(expression, warns, caplog):
    with caplog.at_level(logging.WARNING):
        PullConsumer("127.0.0.1:1", "g", {"Orders": expression}, reactor=MemoryReactorClock())
    assert ("txrocket.Sql(" in caplog.text) == warns
