"""Starting a cluster from each kind of test, looking into it, and the pytest plugin."""

import asyncio
import gc
import subprocess
import sys
import tempfile
import threading

import pytest
import pytest_twisted
from twisted.internet.threads import deferToThread

from tests.support.processes import open_file_count
from txrocket import InvalidArgument, Message, NotRunning, RocketError, aio, blocking, client
from txrocket.testing import Cluster, WaitTimedOut


@pytest_twisted.ensureDeferred
async def test_from_twisted(rocketmq):
    seen = []
    consumer = client.PushConsumer(rocketmq.namesrv, "billing", {"Orders": "*"}, seen.append)
    async with consumer, client.Producer(rocketmq.namesrv) as producer:
        await producer.send(Message("Orders", "later", delay_level=18))
        rocketmq.advance(hours=2)
        await deferToThread(rocketmq.wait_until_caught_up, "billing")
    assert [message.body for message in seen] == [b"later"]


def test_from_asyncio(rocketmq):
    async def main():
        consumer = aio.PushConsumer(rocketmq.namesrv, "billing", {"Orders": "*"}, seen.append)
        async with consumer, aio.Producer(rocketmq.namesrv) as producer:
            await producer.send(Message("Orders", "one"))
            await asyncio.to_thread(rocketmq.wait_until_caught_up, "billing")
            with pytest.raises(WaitTimedOut, match="blocked the event loop"):
                rocketmq.wait_for_messages("Orders", 2, timeout=0)

    seen = []
    asyncio.run(main())
    assert [message.body for message in seen] == [b"one"]


def test_looking_in(rocketmq, running, producer):
    producer.send_batch([Message("Orders", f"order {n}", tag="paid", keys="k") for n in range(3)])
    first = rocketmq.wait_for_messages("Orders", 3)[0]
    assert (first.body, first.tag, first.keys) == (b"order 0", "paid", ("k",))
    with pytest.raises(InvalidArgument, match="name a topic"):
        rocketmq.lag("billing")
    consumer = running(blocking.PullConsumer(None, "billing", {"Orders": "*"}, start_from="first"))
    consumer.poll(30, max_messages=1)
    consumer.commit()
    assert rocketmq.lag("billing") == rocketmq.lag("billing", "Orders") == 2
    [send] = rocketmq.requests("send", topic="Orders", broker="broker-a")
    assert (send.code, send.group) == (320, "txrocket-producer")


def test_a_wait_that_times_out_says_what_it_saw(rocketmq, producer):
    producer.send(Message("Ordres", "typo \x1b[2J"))
    with pytest.raises(WaitTimedOut, match=r"(?s)2 messages in topic 'Orders'.* were 0") as error:
        rocketmq.wait_for_messages("Orders", 2, timeout=0)
    assert "Topic Ordres: 1" in str(error.value)
    assert r"typo \x1b[2J" in str(error.value)
    with pytest.raises(WaitTimedOut, match="it never joined"):
        rocketmq.wait_until_caught_up("billing", timeout=0)
    with pytest.raises(WaitTimedOut, match="not committed 1 in Ordres broker-a/"):
        rocketmq.wait_until_caught_up("billing", "Ordres", timeout=0)


@pytest.mark.rocketmq(settings={"maxMessageSize": 10})
def test_settings_reach_the_brokers(producer):
    with pytest.raises(RocketError, match="maxMessageSize"):
        producer.send(Message("Orders", "more than ten bytes"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"brokers": 0}, "at least one"),
        ({"settings": {"maxMesageSize": 1}}, "nearest is maxMessageSize"),
        ({"settings": {"maxMessageSize": "big"}}, "whole number"),
        ({"brokers": 2, "settings": {"brokerName": "one"}}, "its own"),
    ],
)
def test_bad_settings_are_named(arguments, complaint):
    with pytest.raises(RocketError, match=complaint):
        Cluster(**arguments).start()


def test_clusters_leave_nothing_behind(tmp_path, monkeypatch):
    def use_one():
        with Cluster() as cluster, blocking.Producer(cluster.namesrv) as producer:
            producer.send(Message("Orders", "x"))
            assert len(cluster.messages("Orders")) == 1
        with pytest.raises(NotRunning):
            cluster.messages("Orders")

    def in_use():
        return threading.active_count(), open_file_count(), list(tmp_path.iterdir())

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    use_one()
    gc.collect()
    before = in_use()
    for _ in range(10):
        use_one()
    assert in_use() == before


def run_elsewhere(folder, source, *command):
    (folder / "test_shop.py").write_text(source)
    ran = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True, timeout=120
    )
    return ran.stdout + ran.stderr


def test_the_fixture_works_under_xdist_and_reports_on_a_failure(tmp_path):
    source = """
import pytest
from txrocket import Message, blocking

@pytest.mark.parametrize("expected", [1, 1, 1, 2])
def test_send(rocketmq, expected):
    with blocking.Producer() as producer:
        producer.send(Message("Orders", "hello"))
    assert len(rocketmq.messages("Orders")) == expected
"""
    output = run_elsewhere(tmp_path, source, "pytest", "-n", "2")
    assert "1 failed, 3 passed" in output
    report = output.partition("RocketMQ")[2]
    assert "Topic Orders: 1" in report
    assert "broker-a send topic='Orders'" in report


def test_a_run_without_the_fixture_imports_nothing_of_ours(tmp_path):
    source = "import sys\ndef test_it(): assert 'txrocket' not in sys.modules"
    assert "1 passed" in run_elsewhere(tmp_path, source, "pytest")


def test_from_unittest(tmp_path):
    source = """
import unittest
from txrocket.testing import Cluster

class Shop(unittest.TestCase):
    def setUp(self):
        self.rocketmq = Cluster()
        self.rocketmq.start()
        self.addCleanup(self.rocketmq.stop)

    def test_wait(self):
        self.rocketmq.wait_for_messages("Orders", timeout=0)
"""
    assert "FAILED (failures=1)" in run_elsewhere(tmp_path, source, "unittest")
