"""The `txrocket` command against either make of server."""

import json
import time
from datetime import datetime

import pytest

from interop.harness.clients import unique_name
from interop.harness.waiting import wait_until
from interop.python_client.inbox import Inbox, poll_for
from tests.support.command import complaint, run, value, values
from txrocket import Message, blocking

LARGE = b"compressible " * 540


@pytest.fixture(autouse=True)
def _address(monkeypatch, namesrv, broker):
    monkeypatch.setenv("NAMESRV_ADDR", namesrv.address)


def fill(broker, topic, count, **labels):
    """Message n goes to queue n % 4."""
    with blocking.Producer() as producer:
        for queue in producer.queues(topic):
            numbers = range(queue.id, count, 4)
            batch = [Message(topic, str(n), keys=f"k{n % 8}", **labels) for n in numbers]
            producer.send_batch(batch, queue=queue)
    wait_until(lambda: sum(broker.max_offset(topic, q) for q in range(4)) == count, "the queues")


def read_some(topic, group, count):
    with blocking.PullConsumer(None, group, {topic: "*"}, start_from="first") as consumer:
        poll_for(consumer, count)
    wait_until(lambda: not value("group show", group)["members"], "the consumer to go")


def held(topic, count):
    return wait_until(lambda: len(found := values("export", topic)) >= count and found, "messages")


def test_cluster(kind, broker):
    wait_until(lambda: run("cluster").status == 0, "Apache's first statistics")
    [row] = value("cluster")
    assert (row["broker"], row["address"], row["role"]) == (
        "broker-a",
        broker.address,
        "ASYNC_MASTER",
    )
    assert row["version"].lower().startswith(kind.name)
    assert 0 < row["disk_percent"] <= 100
    assert broker.address in run("cluster").out
    [found] = value("replicas")
    assert (found["master"], found["is_elected"]) == (broker.address, False)
    assert "are static" in complaint("switchover broker-a")


def test_topics(broker):
    def listed():
        return next((row for row in value("topic list") if row["topic"] == name), None)

    name = unique_name("made")
    assert value("topic create --queues 3", name)["brokers"] == ["broker-a"]
    assert "already" in complaint("topic create", name)
    value("topic update --write-queues 2 --permission r", name)
    assert [listed()[key] for key in ("read_queues", "write_queues", "permission")] == [3, 2, "r-"]
    assert "--yes" in complaint("topic update --queues 1", name)
    assert [row["messages"] for row in value("topic show", name)["queues"]] == [0] * 3
    assert "--yes" in complaint("topic delete", name)
    value("topic delete --yes", name)
    assert listed() is None
    assert "no topic" in complaint("topic show", name)


def test_send_tail_and_look_up(topic):
    began = datetime.now().isoformat()
    first = value("send", topic, "héllo", "--tag", "paid", "--key", topic, "-p", "amount=7")
    assert len(values("send --order-key k --tag new", topic, input=b"one\r\n\n\xff\n")) == 2
    tailed = values("tail --from first --count 3", topic)
    assert {each.get("body", each.get("body_base64")) for each in tailed} == {
        "héllo",
        "one",
        "/w==",
    }
    for narrowing in ("--tag paid", "--sql 'amount > 5'"):
        [only] = values(f"tail --from {began} --count 1 {narrowing}", topic)
        assert (only["body"], only["properties"]) == ("héllo", {"amount": "7"})
    assert value("topic show", topic)["groups"] == []

    for name in (first["message_id"], only["offset_message_id"], topic):
        wait_until(lambda name=name: run("message", name).status == 0, "the index")
        assert value("message", name)["body"] == "héllo"
    assert len(values("message --from 1h --topic", topic)) == 3
    assert "no such message" in complaint("message no-such-key --topic", topic)


def test_groups_and_lag(broker, topic, group):
    fill(broker, topic, 40)
    read_some(topic, group, 10)
    [row] = [row for row in value("group list") if row["group"] == group]
    assert (row["members"], row["backlog"], row["topics"]) == (0, 30, [topic])
    total, *queues = value("lag --interval 0.05 --topic", topic, group)
    assert (total["backlog"], total["trend"], len(queues)) == (30, "standing", 4)
    assert 0 < total["oldest_s"] < 60
    assert value(f"group reset {group} --topic {topic} --to first --yes") == {
        "replayed": 10,
        "skipped": 0,
    }
    assert value(f"group reset {group} --topic {topic} --to last --yes") == {
        "replayed": 0,
        "skipped": 40,
    }
    assert sum(row["backlog"] for row in value("group show", group)["offsets"]) == 0
    value("group delete --yes", group)
    assert "no group" in complaint("group show", group)


def test_timers(kind, topic):
    if kind.name == "apache":
        assert "no timers" in complaint("send --delay 1h", topic, "x")
        assert "no timers" in complaint("timers list")
        return
    sent = value("send --delay 1h", topic, "later")
    assert value("timers list --topic", topic)["message_id"] == sent["message_id"]
    value("timers cancel --yes", topic, sent["message_id"])
    assert values("timers list --topic", topic) == []
    assert "waits for its time" in complaint("timers cancel --yes", topic, sent["message_id"])


def test_a_dead_letter_is_explained_and_resent_to_its_group_alone(topic, group):
    def handle(message):
        if not is_mended:
            raise ValueError("not yet")

    def verdicts():
        ran = run("explain --json --topic", topic, topic)
        return {
            fate["group"]: (fate["verdict"], fate["retries"])
            for fate in json.loads(ran.out or '{"groups":[]}')["groups"]
        }

    is_mended, inbox, other = False, Inbox(handle), Inbox()
    with (
        blocking.PushConsumer(None, group, {topic: "*"}, inbox, max_retries=1),
        blocking.PushConsumer(None, f"{group}-other", {topic: "*"}, other),
        blocking.PushConsumer(None, f"{group}-picky", {topic: "refund"}, print),
    ):
        sent = value("send --tag paid --key", topic, topic, "poison")
        expected = {
            group: ("dead", 1),
            f"{group}-other": ("consumed", 0),
            f"{group}-picky": ("filtered out", 0),
        }
        wait_until(lambda: verdicts() == expected, "the verdicts")
        [dead] = wait_until(lambda: values("dlq list", group), "the dead letter")
        assert (dead["topic"], dead["message_id"]) == (topic, sent["message_id"])
        is_mended = True
        assert [value("dlq resend --yes", group)["resent"] for _ in range(2)] == [1, 0]
        again = inbox.wait_for(3)[-1]
    assert (again.topic, again.body, again.tag, again.retry_count) == (topic, b"poison", "paid", 0)
    assert (len(other.messages), values("dlq list", group)) == (1, [])


@pytest.mark.parametrize("by_key", [False, True], ids=["evenly", "by key"])
def test_a_backlog_is_spread_drained_and_finished(broker, topic, group, by_key):
    fill(broker, topic, 400, tag="paid", properties={"shop": "north"})
    with blocking.PullConsumer(None, group, {topic: "*"}, start_from="first"):
        assert "online" in complaint("backlog spread --yes --group", group, topic)
    read_some(topic, group, 40)
    spread = value(
        f"backlog spread {topic} --group {group} --factor 3 --yes", *["--by-key"] * by_key
    )
    assert (spread["forwarded"], spread["queues"]) == (360, 12)
    assert value(f"backlog spread {topic} --group {group} --yes") == spread | {"forwarded": 0}

    copies = held(spread["topic"], 360)
    assert {(each["tag"], each["properties"]["shop"]) for each in copies} == {("paid", "north")}
    if by_key:
        for key in {each["keys"][0] for each in copies}:
            its = [
                (each["queue_id"], int(each["body"])) for each in copies if each["keys"] == [key]
            ]
            assert (its, len({queue_id for queue_id, _ in its})) == (sorted(its), 1)
    else:
        assert {row["messages"] for row in value("topic show", spread["topic"])["queues"]} == {30}
    finish = f"backlog finish {topic} --group {group} --yes"
    assert "360 messages" in complaint(finish)
    with blocking.PullConsumer(None, spread["group"], {spread["topic"]: "*"}) as consumer:
        assert len({message.body for message in poll_for(consumer, 360)}) == 360
    assert value(finish) == {"deleted": spread["topic"]}


def test_export_import_and_replay(broker, topic, tmp_path):
    def contents(rows):
        return sorted(
            json.dumps(
                [r.get(k) for k in ("message_id", "body", "body_base64", "keys", "properties")]
            )
            for r in rows
        )

    with blocking.Producer() as producer:
        for body in (b"\x00\xff", LARGE, "é\u2028\n"):
            producer.send(Message(topic, body, keys="early", properties={"a": "b"}))
        time.sleep(0.05)
        between = datetime.now().isoformat()
        time.sleep(0.05)
        producer.send_batch([Message(topic, f"late {n}") for n in range(3)])
    original, file = held(topic, 6), str(tmp_path / "orders.jsonl")
    assert value("export", topic, file) == {"exported": 6}
    assert len(values("export --until", between, topic)) == 3

    for command, expected in [
        (f"import {file} --topic", original),
        (
            f"replay {topic} --yes --rate 1000 --from {between} --to",
            [r for r in original if not r["keys"]],
        ),
        (f"replay {topic} --yes --key early --to", [r for r in original if r["keys"]]),
    ]:
        broker.create_topic(target := unique_name("copy"))
        assert list(value(command, target).values()) == [len(expected)]
        assert contents(held(target, len(expected))) == contents(expected)


def test_doctor(broker, topic, group):
    broker.create_topic(topic, 2, read_queues=1)
    with (
        blocking.PushConsumer(None, group, {topic: "paid"}, print),
        blocking.PushConsumer(None, group, {topic: "refunded"}, print),
    ):
        findings = value("doctor", status=1)
    ours = {each["kind"] for each in findings if each["subject"].endswith((topic, group))}
    assert ours == {"unequal-queues", "more-consumers-than-queues", "clashing-subscriptions"}
    assert "unchecked" not in {each["kind"] for each in findings}


def test_bench_leaves_nothing_behind():
    figures = value("bench --count 200")
    assert figures["messages"] == 200
    assert min(figures.values()) > 0
    assert "txrocket-bench" not in run("topic list --all").out + run("group list").out
