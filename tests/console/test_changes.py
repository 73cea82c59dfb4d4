"""A change happens once and as it was previewed, says what it did, and keeps a mistaken form."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from tests.support.command import complaint, run, value, values
from tests.support.live import wait_until
from txrocket import Message, blocking
from txrocket.wire import requests


def resent(rocketmq):
    return sorted(int(each.body) for each in rocketmq.messages("%RETRY%billing"))


def test_a_letter_resent_alone_is_left_out_of_resending_all(visitor, rocketmq, kill_many, wire):
    kill_many(5)
    page = visitor.get("/dead-letters/billing")
    for number in (3, 0):
        assert "Resent 1 dead letter" in visitor.post(*page.form("Resend", number)).words
    assert len(visitor.get("/dead-letters/billing").rows()) == 3
    assert visitor.get("/dead-letters").rows() == ["billing 3 5"]
    assert "3 dead letters not resent" in visitor.get("/groups/billing").words
    assert visitor.get("/dead-letters/billing?all=1").words.count("Resend again") == 2

    preview = visitor.press(visitor.get("/dead-letters/billing"), "Resend all 3")
    assert "Resent 3 dead letters to group billing." in visitor.press(preview, "Resend 3").words
    assert "Resent nothing" in visitor.post(*page.form("Resend", 1)).words
    assert resent(rocketmq) == [0, 1, 2, 3, 4]
    assert len(wire.json(requests.ListReaders("%DLQ%billing"))["groupList"]) == 1


def test_the_command_leaves_it_out_too(rocketmq, kill_many):
    kill_many(3)
    last = values("dlq list billing")[-1]["message_id"]
    assert value(f"dlq resend billing {last.lower()}") == {"resent": 1}
    assert len(values("dlq list billing")) == 2
    assert value("dlq resend billing --yes") == {"resent": 2}
    assert run("dlq resend billing").out == "Resent nothing to group billing.\n"
    assert resent(rocketmq) == [0, 1, 2]


def test_resending_all_covers_what_was_previewed_and_nothing_twice(visitor, rocketmq, kill_many):
    kill_many(40)
    tabs = [visitor.get("/dead-letters/billing/resend").form("Resend 40") for _ in range(2)]
    kill_many(2)
    with ThreadPoolExecutor() as threads:
        answers = [each.words for each in threads.map(lambda f: visitor.post(*f), [tabs[0], *tabs])]
    assert resent(rocketmq) == [*range(40)]
    assert sum("The form came twice" in words for words in answers) == 1
    assert any("Resent nothing" in words for words in answers)
    assert visitor.get("/dead-letters").rows() == ["billing 2 42"]


def test_resending_says_so_if_there_is_nothing_or_no_group(visitor, rocketmq, kill_many):
    kill_many(1)
    confirmation = visitor.get("/dead-letters/billing/resend")
    value("group delete billing --yes")
    answer = visitor.press(confirmation, "Resend 1")
    assert (answer.status, "there is no group 'billing'" in answer.words) == (400, True)
    assert "there is no group" in complaint("dlq resend billing --yes")
    assert resent(rocketmq) == []
    value("group create billing")
    value("dlq resend billing --yes")
    assert "There is nothing to resend." in visitor.get("/dead-letters/billing/resend").words


def test_a_form_counts_once_unless_it_was_changed(visitor, rocketmq, wire):
    page = visitor.get("/topics/Orders?readers=1")
    for body in ("first", "first", "second"):
        answer = visitor.press(page, "Send", body=body)
        assert ("Sent 1 message" in answer.words, "Read by" in answer.words) == (True, True)
    assert sorted(each.body for each in rocketmq.messages("Orders")) == [b"first", b"second"]


def test_cancelling_asks_first_and_touches_no_other_timer(visitor, rocketmq, producer):
    for hours in (1, 2):
        producer.send(
            Message("Orders", f"{hours}", deliver_at=datetime.now() + timedelta(hours=hours))
        )
    link = visitor.get("/waiting?topic=Orders").link("Cancel")
    confirmation = visitor.get(link)
    assert len(rocketmq.delayed()) == 2
    for _ in range(2):
        answer = visitor.press(confirmation, "Cancel the message")
    assert [each.body for each in rocketmq.delayed()] == [b"2"]
    assert answer.form("Search")[1]["topic"] == "Orders"
    assert "That message waits no longer." in visitor.get(link).words


@pytest.mark.parametrize("is_online", [False, True])
def test_a_move_to_the_end_skips_only_what_was_previewed(
    visitor, rocketmq, running, producer, is_online
):
    reader = running(blocking.PullConsumer(None, "billing", {"Orders": "*"}))
    producer.send_batch([Message("Orders", "old")] * 3)
    if not is_online:
        reader.stop()
    preview = visitor.get("/groups/billing/reset?topic=Orders&to=last")
    assert "replay 0 messages skip 3 messages" in preview.words
    for _ in range(30):
        producer.send(Message("Orders", "new"))
    assert "which replays 0 messages and skips 3." in visitor.press(preview, "Move the group").words
    if is_online:
        bodies = []
        wait_until(
            lambda: (
                bodies.extend(m.body for m in reader.poll(timeout=0.1))
                or bodies.count(b"new") >= 30
            )
        )
    else:
        assert rocketmq.lag("billing") == 30


def test_a_group_that_has_read_on_is_not_moved_back_to_the_end(
    visitor, rocketmq, running, producer
):
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, id))
    preview = visitor.get("/groups/billing/reset?topic=Orders&to=last")
    producer.send_batch([Message("Orders", "new")] * 30)
    rocketmq.wait_until_caught_up("billing")
    assert "replays nothing and skips nothing" in visitor.press(preview, "Move the group").words
    assert rocketmq.requests(kind="reset_offsets") == []


def test_a_preview_counts_what_the_filter_lets_through(visitor, rocketmq, running, producer):
    member = running(blocking.PushConsumer(None, "billing", {"Orders": "paid"}, id))
    producer.send_batch([Message("Orders", "x", tag=tag) for tag in ("new", "new", "paid")])
    rocketmq.wait_until_caught_up("billing")
    path = "/groups/billing/reset?topic=Orders&to=first"
    assert "Its filter paid lets through 1 of those replayed" in visitor.get(path).words
    member.stop()
    assert "include any that its filter leaves out" in visitor.get(path).words


def test_a_misspelt_group_is_not_moved_into_being(visitor, wire):
    assert visitor.get("/groups/biling/reset?topic=Orders&to=last").status == 404
    token = visitor.get("/topics").form("Create")[1]["token"]
    form = {"token": token, "topic": "Orders", "to": "last"}
    assert visitor.post("/groups/biling/reset", form).status == 404
    assert wire.json(requests.GetAllOffsets())["offsetTable"] == {}


def test_shrinking_asks_first_and_all_pages_then_agree(visitor, wire):
    for queue in range(4):
        wire.send_numbered(10, queue=queue)
    page = visitor.get("/topics/Orders")
    question = visitor.press(page, "Save", reads="2", writes="2", permission="rw")
    assert "queues from 2 on, which hold 20 messages" in question.words
    assert "which hold 20 messages" in complaint("topic update Orders --queues 2")
    assert visitor.get("/topics").rows()[0].startswith("Orders 4 40 ")
    shrunk = visitor.press(question, "Shrink the topic")
    assert "Updated Orders on broker-a." in shrunk.words
    assert [row.split()[3] for row in shrunk.rows()] == ["10", "10"]
    assert visitor.get("/topics").rows()[0].startswith("Orders 2 20 ")
    assert "20Messages held" in visitor.get("/").words


@pytest.mark.parametrize(
    ("path", "button", "typed", "field", "said"),
    [
        ("/topics", "Create", {"name": "a b", "queues": "3"}, "name", "not a topic name"),
        ("/topics", "Create", {"name": "New", "queues": "0"}, "queues", "whole number"),
        (
            "/topics/Orders",
            "Send",
            {"body": "x", "tag": "t", "properties": "DELAY=3"},
            "properties",
            "own",
        ),
        (
            "/topics/Orders",
            "Delete",
            {"confirmation": "orders"},
            "confirmation",
            "nothing was deleted",
        ),
        ("/groups/billing", "Preview", {"topic": "Orders", "to": "noon"}, "to", "such as 10m"),
        ("/messages", "Search", {"topic": "Orders", "from": "noon"}, "from", "such as 10m"),
        ("/messages", "Search", {"topic": "Ordres", "from": "1h"}, "topic", "no topic Ordres"),
        ("/messages", "Search", {"topic": "Ordres", "q": "key"}, "topic", "no topic Ordres"),
        ("/messages", "Search", {"q": "k", "from": "1h", "until": "2h"}, "until", "ends before"),
        ("/waiting", "Search", {"q": "k", "topic": "a b"}, "topic", "not a topic name"),
    ],
)
def test_a_mistake_keeps_the_form(visitor, wire, path, button, typed, field, said):
    wire.commit(0)
    answer = visitor.press(visitor.get(path), button, **typed)
    beside = answer.text.partition('aria-invalid="true"')
    assert beside[0].rpartition(' name="')[2].startswith(f'{field}"')
    assert (answer.status, said in beside[2].partition("</div>")[0]) == (400, True)
    kept = answer.form(button)[1]
    assert all(kept[name] == text for name, text in typed.items() if name in kept)
    assert "<details" not in beside[0] or 'open=""' in beside[0].rpartition("<details")[2]


def test_a_refusal_is_called_one_and_keeps_the_form(visitor, rocketmq, wire):
    page = visitor.get("/topics")
    with rocketmq.faults.fail(kind="update_topic"):
        answer = visitor.press(page, "Create", name="New")
    assert ("A server refused: " in answer.words, answer.form("Create")[1]["name"]) == (True, "New")
    text = visitor.get("/topics/lower").text
    assert "Cause: there is no topic lower; use <code>txrocket topic create</code>" in text
