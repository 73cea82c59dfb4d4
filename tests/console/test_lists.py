"""Searches and lists: pages by position, filters before limits, and the worst row first."""

import random
import re
import time
from datetime import datetime, timedelta

import pytest

from tests.support.command import run, values
from tests.support.live import LiveClient
from txrocket import Message, blocking
from txrocket.ops import search


def all_pages(visitor, path, between=lambda: None):
    """The number at the end of each row."""
    numbers = []
    while path:
        page = visitor.get(path)
        numbers += [int(re.search(r"#(\d+)", row)[1]) for row in page.rows()]
        between()
        path = page.link("Next")
    return numbers


def numbered(numbers, topic="Orders", **labels):
    return [Message(topic, f"#{number}", **labels) for number in numbers]


@pytest.mark.rocketmq(brokers=2)
def test_no_message_falls_between_the_pages_of_a_search_by_time(visitor, running, producer):
    (admin := running(blocking.Admin())).create_topic("Orders", 2)
    for number, queue in enumerate(admin.queues("Orders")):  # a batch shares its millisecond
        producer.send_batch(numbered(range(70 * number, 70 * number + 70)), queue=queue)
    arrivals = iter(numbered(range(280, 283)))
    first = visitor.get("/messages?topic=Orders&from=20s")
    assert "from=20s" not in first.link("Next")
    found = all_pages(
        visitor,
        "/messages?topic=Orders&from=20s",
        lambda: (message := next(arrivals, None)) and producer.send(message),
    )
    assert sorted(found) == [*range(283)]


def test_a_key_is_searched_within_its_span_of_time(visitor, producer):
    producer.send_batch(numbered(range(61), keys="hot"))
    between = datetime.now().astimezone() + timedelta(milliseconds=1)
    while datetime.now().astimezone() < between + timedelta(milliseconds=1):
        time.sleep(0.001)
    producer.send_batch(numbered(range(61, 200), keys="hot"))
    until = between.isoformat().replace("+", "%2B")
    assert all_pages(visitor, f"/messages?q=hot&until={until}") == [*range(61)]
    assert all_pages(visitor, "/messages?q=hot") == [*range(200)]
    assert len(values(f"message hot --until {between.isoformat()}")) == 61
    ran = run("message hot")
    assert (ran.out.count("\n"), "These are the first 100" in ran.err) == (100, True)


def test_a_search_that_is_cut_short_says_so(visitor, producer):
    producer.send_batch(numbered(range(search.MOST_WITH_A_KEY + 100), keys="hot"))
    assert "These are the newest; Until finds earlier ones" in visitor.get("/messages?q=hot").words
    assert "These are the newest" in run("message hot").err
    assert "than a search can list" in run("replay Orders --key hot --yes").err


def test_one_date_is_a_whole_day_and_an_id_may_be_in_lower_case(visitor, rocketmq, producer):
    sent = producer.send(Message("Orders", "#7"))
    day = rocketmq.messages("Orders")[0].stored_at.astimezone().date()
    path = f"/messages?topic=Orders&from={day}&until={day}"
    assert all_pages(visitor, path) == [7]
    assert f"Stored from {day} 00:00:00 until {day} 23:59:59" in visitor.get(path).words
    assert len(values(f"message --topic Orders --from {day} --until {day}")) == 1
    for each in (sent.message_id.lower(), sent.offset_message_id.lower()):
        assert all_pages(visitor, f"/messages?q={each}") == [7]
        assert visitor.get(f"/message?id={each}").status == 200
        assert len(values(f"message {each}")) == 1
    assert "ends before it begins" in run("message key --from 1h --until 2h").err


def test_the_last_page_and_one_beyond_it(visitor, wire):
    for number in range(63):
        wire.create_topic(f"Topic-{number:02}", 1)
    for page in (2, 9):
        answer = visitor.get(f"/topics?page={page}")
        assert (len(answer.rows()), "51–64 of 64" in answer.words) == (14, True)


def test_dead_letters_keep_their_pages_while_earlier_ones_are_resent(visitor, kill_many):
    kill_many(60)
    first = visitor.get("/dead-letters/billing")
    visitor.press(first, "Resend")
    second = visitor.get(first.link("Next"))
    assert len({*first.rows(), *second.rows()}) == 60
    after = visitor.press(second, "Resend")
    assert (after.rows(), "9 of 58" in after.words) == (second.rows()[1:], True)


@pytest.mark.rocketmq(brokers=2)
def test_timers_come_by_due_time_with_a_total_and_can_be_searched(visitor, running, producer):
    start, numbers = datetime.now() + timedelta(hours=1), random.Random(1).sample(range(1200), 1200)
    for number in numbers:
        topic, due = (
            "Rare" if number % 600 == 599 else "Orders",
            start + timedelta(minutes=number // 3),
        )
        producer.send(Message(topic, f"#{number}", keys=f"k{number % 400}", deliver_at=due))
    assert "50 of 1,200" in visitor.get("/waiting").words
    found = all_pages(visitor, "/waiting")
    assert (sorted(found), [n // 3 for n in found]) == (
        [*range(1200)],
        [n // 3 for n in range(1200)],
    )
    assert all_pages(visitor, "/waiting?topic=Rare") == [599, 1199]
    assert all_pages(visitor, "/waiting?q=k7") == [7, 407, 807]


def test_delays_come_by_due_time_and_go_with_their_topic(visitor, rocketmq, running, producer):
    for number in range(60):
        producer.send(Message("Orders", f"#{number}", delay_level=18 - number % 2))
    producer.send(Message("Doomed", "#99", delay_level=16))
    running(blocking.Admin()).delete_topic("Doomed")
    assert all_pages(visitor, "/waiting") == [*range(1, 60, 2), *range(0, 60, 2)]
    first = min(rocketmq.delayed(), key=lambda message: int(message.body[1:]) != 1)
    due = first.stored_at.astimezone() + timedelta(hours=1)
    assert visitor.get("/waiting").rows()[0].startswith(f"{due:%F %T} 17 Orders")


def test_the_one_lagging_queue_comes_first(visitor, wire):
    wire.create_topic("Wide", 64)
    wire.commit(0)
    wire.commit(0, "Wide")
    wire.send_numbered(3, topic="Wide", queue=61)
    assert [row.split()[:2] for row in visitor.get("/groups/billing").rows()[:2]] == [
        ["Wide", "3"],
        ["broker-a/61", "3"],
    ]


def test_a_broadcast_group_is_called_one(visitor, running):
    running(blocking.PushConsumer(None, "everyone", {"Orders": "*"}, id, broadcast=True))
    assert "Each member keeps its own offsets" in visitor.get("/groups/everyone").words
    assert visitor.get("/groups").rows() == ["everyone 1 online broadcast – –"]


def test_a_frozen_member_is_named_beside_the_queues_that_wait_for_it(
    visitor, rocketmq, running, wire
):
    running(LiveClient(rocketmq.brokers["broker-a"])).join(client_id="~frozen")  # never answers
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, id))
    wire.send_numbered(5, queue=3)
    page = visitor.get("/groups/billing")
    assert re.fullmatch("broker-a/3 5 .* no answer probably ~frozen", page.rows()[1])
    assert page.rows("<h2>Members")[0].startswith("no answer ~frozen")
    assert (
        "No answer came from ~frozen. The queues that no other member reads hold 5"
        in run("doctor").out
    )


def test_an_offset_alone_does_not_make_a_message_consumed(visitor, rocketmq, running, producer):
    with blocking.PushConsumer(None, "picky", {"Orders": "paid"}, id):
        sent = producer.send(Message("Orders", "x", tag="new"), order_key="")
        producer.send(Message("Orders", "x", tag="paid"), order_key="")
        rocketmq.wait_until_caught_up("picky")
    running(blocking.PushConsumer(None, "late", {"Orders": "*"}, id, start_from="last"))
    page = visitor.get(f"/message?id={sent.message_id}")
    assert [row.split()[:2] for row in page.rows("<h2>Groups")] == [
        ["late", "passed"],
        ["picky", "passed"],
    ]
    assert "badge good" not in page.text
    assert "consumed" not in run(f"explain {sent.message_id}").out


def test_a_finding_shows_its_age_and_can_be_renewed(visitor, wire):
    page = visitor.get("/findings")
    assert re.search(r"Nothing found\. Checked \d+ s ago", page.words)
    wire.create_topic("Uneven", 2, 4)
    assert "Nothing found" in visitor.get("/findings").words
    assert "unequal queues" in visitor.get(page.link("Check again")).words
