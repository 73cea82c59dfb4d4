"""Lag, and moving messages about, where something goes wrong."""

import json
import threading

import pytest

from tests.support.command import complaint, run, value, values
from txrocket import Message, blocking
from txrocket.ops.lag import LagRow

SPREAD = "backlog spread Orders --group billing --yes"


@pytest.fixture
def backlog(rocketmq, producer):
    with blocking.PullConsumer(None, "billing", {"Orders": "*"}):
        pass
    for queue in producer.queues("Orders"):
        producer.send_batch([Message("Orders", f"{queue}/{n}") for n in range(1500)], queue=queue)
    return {message.body for message in rocketmq.messages("Orders")}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [((10, 30), ("draining", 5)), ((30, 10), ("growing", None)), ((0, 0), ("standing", None))],
)
def test_the_trend_follows_from_the_rates(rates, expected):
    row = LagRow("billing", "Orders", None, None, 100, 1, *rates)
    assert (row.trend, row.drain_s) == expected


def test_lag_sees_a_backlog_grow(backlog, producer):
    def keep_sending():
        while not is_done.is_set():
            producer.send(Message("Orders", "more"))

    is_done, sender = threading.Event(), threading.Thread(target=keep_sending)
    sender.start()
    try:
        [total] = value("lag billing --topic Orders --totals --interval 0.3")
    finally:
        is_done.set()
        sender.join()
    assert (total["trend"], total["out_per_s"], total["backlog"] > 6000) == ("growing", 0, True)
    assert "no broker has an offset" in complaint("lag nobody")


@pytest.mark.parametrize("code", [13, 11], ids=["refused", "not replicated"])
def test_a_spread_moves_the_group_only_past_what_is_safe(rocketmq, backlog, code):
    with rocketmq.faults.fail_sends(code=code):
        complaint(SPREAD)
    assert rocketmq.lag("billing") == 6000
    with rocketmq.faults.fail(1, kind="commit_offset", topic="Orders"):
        complaint(SPREAD)
    value(SPREAD)
    assert rocketmq.lag("billing") == 0
    assert {message.body for message in rocketmq.messages("Orders-spread-billing")} == backlog


def test_a_spread_of_a_group_that_never_read_the_topic_is_refused(rocketmq, backlog):
    assert "no offsets in Orders" in complaint("backlog spread Orders --group biling --yes")
    assert "--yes" in complaint(SPREAD.removesuffix(" --yes"))
    assert "spread" not in run("topic list").out


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"{", "not one JSON object"),
        (b'{"body":"\xff"}', "not one JSON object"),
        (b'["x"]', "Expected `object`"),
        (b'{"body":{"id":7}}', "$.body"),
        (b'{"body":"x","tags":"paid"}', "unknown field `tags`"),
        (b'{"body_base64":"not base64!"}', "base64"),
        (b'{"tag":"paid"}', "either body or body_base64"),
        (b'{"body":"x","keys":["a b"]}', "space"),
        (b'{"body":"x","properties":{"DELAY":"3"}}', "RocketMQ's own"),
        (b'{"body":"x","message_id":"\\u0001"}', "cannot hold"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_sent(rocketmq, line, said):
    value("topic create Orders")
    error = complaint("import - --topic Orders", input=b'{"body":"good"}\n\n' + line)
    assert ("line 3: " in error, said in error, "nothing was sent" in error) == (True,) * 3
    assert rocketmq.messages("Orders") == []


def test_an_import_takes_a_file_as_windows_saves_it_and_needs_its_topics(rocketmq):
    lines = [{"topic": "Orders", "body": "é", "keys": "k"}, {"topic": "Refunds", "body": "2"}]
    text = "\ufeff" + "".join(json.dumps(line, ensure_ascii=False) + " \r\n" for line in lines)
    value("topic create Orders")
    assert "no topic Refunds" in complaint("import -", input=text.encode())
    value("topic create Refunds")
    assert value("import -", input=text.encode()) == {"imported": 2}
    assert [(m.body.decode(), m.keys) for m in rocketmq.messages("Orders")] == [("é", ("k",))]


def test_an_export_that_fails_leaves_the_old_file(rocketmq, backlog, tmp_path):
    (file := tmp_path / "orders.jsonl").write_text("precious")
    assert "Overwrite" in complaint("export Orders", str(file))
    with rocketmq.faults.fail(kind="pull"):
        complaint("export Orders --yes", str(file))
    assert (file.read_text(), list(tmp_path.iterdir())) == ("precious", [file])


def test_a_replay_into_its_own_topic_ends_and_keeps_to_its_rate(rocketmq, producer):
    producer.send_batch([Message("Orders", "x")] * 6)
    assert value("replay Orders --from 1h --rate 20 --yes") == {"replayed": 6}
    copies = rocketmq.messages("Orders")[6:]
    assert (copies[-1].stored_at - copies[0].stored_at).total_seconds() >= 0.1
    assert len(values("export Orders")) == 12


def test_a_replay_by_key_goes_beyond_what_a_broker_lists_at_once(rocketmq, producer):
    producer.send_batch([Message("Orders", "x", keys="hot")] * 70)
    assert value("replay Orders --key hot --yes") == {"replayed": 70}
    assert "nothing was sent" in complaint("replay Orders --key cold --yes")
