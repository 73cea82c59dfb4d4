"""Apache's Go client."""

import os
import shutil

import pytest

from interop.harness.clients import receive, unique_name
from interop.harness.marks import one_client
from interop.harness.messages import Message, bodies
from interop.harness.waiting import wait_until

pytestmark = [
    one_client,
    pytest.mark.skipif(
        shutil.which("go") is None and not os.environ.get("CI"),
        reason="the tests of the Go client need Go; not found: go",
    ),
]


@pytest.fixture
def go(lab, namesrv, broker):
    return lab.go_client(namesrv)


def deliveries(go, count):
    wait_until(lambda: len(go.run("deliveries")) >= count, f"{count} deliveries")
    return go.run("deliveries")


def test_every_way_to_send_reaches_go_and_java_consumers(go, java, topic, group):
    sent = []
    for way in ("sync", "async", "oneway", "batch"):
        texts = [f"{way} 订单 {number}" for number in range(4)]
        go.run(way, topic=topic, group=unique_name("producers"), bodies=texts)
        sent += texts
    sent.append("compressible " * 1000)
    go.run("sync", topic=topic, group=unique_name("producers"), bodies=sent[-1:])

    go.run("consume", topic=topic, group=group)
    assert sorted(each["body"] for each in deliveries(go, len(sent))) == sorted(sent)
    received = receive(java.listener(topic), len(sent))
    assert bodies(received) == sorted(text.encode() for text in sent)


def test_transactions_commit_roll_back_and_are_checked(go, java, topic):
    for decision in ("rollback", "commit", "unknown"):
        producers = unique_name("producers")
        go.run("transact", topic=topic, group=producers, bodies=[decision], decision=decision)
    assert bodies(receive(java.consumer("PullConsumer", topic), 2)) == [b"commit", b"unknown"]


def test_a_failed_message_is_retried(go, java, broker, topic, group):
    # The client would take 30 s to notice a retry topic that its own heartbeat created.
    broker.create_topic(f"%RETRY%{group}", queues=1)
    java.producer().send(Message(topic, b"flaky"))
    go.run("consume", topic=topic, group=group, failures=1)
    assert deliveries(go, 2) == [
        {"topic": topic, "body": "flaky", "reconsume_times": count} for count in (0, 1)
    ]
