"""The console and the commands, while one of two brokers or name servers is killed or frozen."""

import os
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from interop.harness.clients import unique_name
from interop.harness.lab import Lab
from interop.harness.waiting import wait_until
from tests.support.command import run, value
from tests.support.console import Visitor, running_console, scrape
from txrocket import Message, blocking
from txrocket.console.routes import ROUTES

pytestmark = pytest.mark.without_java


@pytest.fixture(scope="module")
def cluster(kind, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("outages")) as lab:
        namesrvs = lab.namesrv(kind), lab.namesrv(kind)
        conf = {"flushConsumerOffsetInterval": 200, "flushDiskType": "SYNC_FLUSH"}
        a, b = (lab.broker(kind, *namesrvs, brokerName=f"broker-{x}", **conf) for x in "ab")
        address = ";".join(each.address for each in namesrvs)
        with running_console(address) as console:
            visitor = Visitor(console)
            wait_until(lambda: is_well(visitor), "the brokers' first statistics")
            yield SimpleNamespace(namesrvs=namesrvs, a=a, b=b, address=address, visitor=visitor)


def is_well(visitor):
    return "cannot be asked" not in visitor.get("/").words


@pytest.fixture
def stock(cluster, monkeypatch):
    """A topic and a group, with a message and its dead letter on each broker."""
    monkeypatch.setenv("NAMESRV_ADDR", cluster.address)
    topic, group = unique_name("topic"), unique_name("group")
    for broker in (cluster.a, cluster.b):
        broker.create_topic(topic, 1)
    with (
        blocking.PushConsumer(None, group, {topic: "*"}, lambda _: 1 / 0, max_retries=0),
        blocking.Producer() as producer,
        blocking.Admin() as admin,
    ):
        ids = [
            producer.send(
                Message(topic, f"on {q.broker}", keys=f"{topic}-{q.broker}"), queue=q
            ).message_id
            for q in admin.queues(topic)
        ]
        for broker in (cluster.a, cluster.b):
            broker.wait_for_route(f"%DLQ%{group}")
            wait_until(lambda b=broker: b.saved_offsets(topic, group) == {"0": 1}, "the offset")
    return SimpleNamespace(topic=topic, group=group, ids=ids)


@contextmanager
def killed(cluster, server):
    server.kill()
    try:
        if server is cluster.b:
            wait_until(
                lambda: all(server.address not in n.listed_brokers() for n in cluster.namesrvs),
                "its removal",
            )
        yield
    finally:
        server.start()
        wait_until(lambda: is_well(cluster.visitor), "the console to see it again")
        wait_until(
            lambda: all(len(n.listed_brokers()) == 2 for n in cluster.namesrvs), "registrations"
        )


@contextmanager
def frozen(cluster, server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)
    wait_until(lambda: is_well(cluster.visitor), "the console to see it again", 10)


outages = pytest.mark.parametrize("outage", [killed, frozen])


@outages
def test_every_page_gives_the_other_brokers_part_with_a_warning(cluster, stock, outage):
    visitor, topic, group = cluster.visitor, stock.topic, stock.group
    state = "missing" if outage is killed else "unreachable"
    pages = {
        "/": f"broker-b {state}",
        "/findings": f"broker {state} broker-b",
        "/topics": f"{topic} 1 1",
        "/topics/*": "broker-a/0 0 1 1",
        "/topics/*/tail": "on broker-a",
        "/groups": group,
        "/groups/*": "broker-a/0",
        f"/groups/*/reset?topic={topic}&to=first": "replay 1 message",
        f"/messages?topic={topic}&from=1h": "on broker-a",
        f"/messages?q={topic}-broker-b": "is stored, but broker-b could not be asked.",
        f"/message?id={stock.ids[0]}": "became a dead letter",
        "/waiting": "No message is delayed, but broker-b could not be asked.",
        "/waiting/*": "waits no longer, but broker-b could not be asked.",
        "/dead-letters": f"{group} 1 1",
        "/dead-letters/*": "on broker-a",
        "/dead-letters/*/resend": "Give 1 dead letter",
        "/replicas": f"{cluster.b.address} unreachable",
    }
    others = {"GET /dead-letters/*/export", "GET /metrics"}
    assert {f"GET {path.partition('?')[0]}" for path in pages} | others == {
        route for route in ROUTES if route.startswith("GET")
    }
    visitor.get("/findings?fresh=1")
    with outage(cluster, cluster.b):
        for path, said in pages.items():
            page = visitor.get(path.replace("*", topic if path.startswith("/topics") else group))
            assert (page.status, said in page.words) == (200, True), (path, page.words)
            assert "Broker broker-b cannot be asked" in page.words
            assert "healthy" not in page.words
        assert visitor.get("/").rows()[0].startswith("broker-b")
        lost = visitor.get(f"/message?id={stock.ids[1]}")
        assert (lost.status, "but broker-b could not be asked" in lost.words) == (404, True)
        export = visitor.get(f"/dead-letters/{group}/export")
        assert "without-broker-b" in export.headers["Content-Disposition"]
        assert scrape(visitor.console)("rocketmq_broker_up", broker="broker-b") == 0
    assert f"broker {state}" not in visitor.get("/findings").words


@outages
def test_a_change_tells_which_broker_it_did_not_reach(cluster, stock, outage):
    visitor, topic, group = cluster.visitor, stock.topic, stock.group
    with outage(cluster, cluster.b):
        page = visitor.get(f"/topics/{topic}")
        assert "Sent 1 message to broker-a/0" in visitor.press(page, "Send", body="x").words
        move = visitor.get(f"/groups/{group}/reset?topic={topic}&to=last")
        resending = visitor.get(f"/dead-letters/{group}/resend")
        for answer, said in [
            (visitor.press(resending, "Resend 1"), "Any on broker-b were not reached"),
            (visitor.press(move, "Move the group"), "skips 1, on broker-a, but not on broker-b ("),
            (
                visitor.press(page, "Save", permission="r"),
                f"Updated {topic} on broker-a, but not on broker-b (",
            ),
            (visitor.press(page, "Delete", confirmation=topic), "but not on broker-b ("),
        ]:
            assert answer.words.startswith("Only partly done")
            assert said in answer.words
    page = visitor.get(f"/topics/{topic}")
    assert (
        f"Deleted {topic} and its 1 message"
        in visitor.press(page, "Delete", confirmation=topic).words
    )
    assert topic not in visitor.get("/topics").words


@outages
def test_a_deletion_tells_which_name_server_it_did_not_reach(cluster, stock, outage):
    visitor, (first, second) = cluster.visitor, cluster.namesrvs
    with outage(cluster, first):
        page = visitor.get(f"/topics/{stock.topic}")
        assert f"{first.address}" in page.words.partition("A name server cannot be asked")[2]
        said = visitor.press(page, "Delete", confirmation=stock.topic).words
    reached = f"broker-a, broker-b and name server {second.address}"
    assert f"Deleted {stock.topic} on {reached}, but not on name server {first.address} (" in said
    assert run(f"topic delete {stock.topic} --yes").status == (0 if outage is frozen else 1)


@pytest.mark.txrocket_only("Apache's name servers forget a broker that has gone")
def test_every_command_warns_of_a_missing_broker(cluster, stock, tmp_path):
    topic, group = stock.topic, stock.group
    with killed(cluster, cluster.b):
        for line, status, said in [
            ("topic list", 0, topic),
            (f"topic show {topic}", 0, "broker-a"),
            ("group list", 0, group),
            (f"group show {group}", 0, topic),
            (f"lag {group} --interval 0.05", 0, topic),
            (f"tail {topic} --from first --count 1", 0, "on broker-a"),
            (f"dlq list {group}", 0, "on broker-a"),
            ("timers list", 0, ""),
            (f"message {topic}-broker-b", 1, "stored, but broker-b could not be asked"),
            (f"explain {topic}-broker-b", 1, "but broker-b could not be asked"),
            (f"export {topic} {tmp_path}/part", 1, "Exported 1 message"),
            (f"timers cancel {topic} 7F --yes", 1, "it may wait on broker-b"),
            (f"backlog finish {topic} --group {group} --yes", 1, "needs every broker"),
            (f"topic create {topic}-2", 0, "on broker-a."),
            (f"group update {group} --max-retries 3", 1, "on broker-a, but not on broker-b"),
            (f"group delete {group} --yes", 1, "on broker-a, but not on broker-b"),
        ]:
            ran = run(line)
            assert (ran.status, said in ran.out + ran.err) == (status, True), (line, ran)
            assert (
                f"Broker broker-b cannot be asked: {cluster.b.address} has been missing" in ran.err
            )
        assert [bool(row["missing_since"]) for row in value("cluster", status=1)] == [False, True]
        assert [each["is_serving"] for each in value("replicas", status=1)] == [True, False]
        assert "broker-missing: broker-b" in run("doctor").out

        assert "no broker called 'broker-a' is missing" in run("cluster --forget broker-a").err
        assert value("cluster --forget broker-b") == {"forgotten": "broker-b"}
        assert (run("topic list").err, is_well(cluster.visitor)) == ("", True)


def test_a_command_does_without_a_frozen_broker(cluster, stock):
    with frozen(cluster, cluster.b):
        ran = run(f"message --topic {stock.topic} --from 1h")
    assert (ran.status, "on broker-a" in ran.out) == (0, True)
    assert f"{cluster.b.address} does not answer. What it holds is left out." in ran.err


def test_a_retired_broker_is_forgotten_from_the_overview(cluster):
    with killed(cluster, cluster.b):
        page = cluster.visitor.press(cluster.visitor.get("/"), "Forget")
        assert ("Forgot broker-b" in page.words, len(page.rows())) == (True, 1)


@pytest.mark.txrocket_only("Apache's slave copies its master's tables once a minute")
def test_a_slave_answers_for_its_frozen_master(cluster, stock, lab, kind):
    slave = lab.broker(
        kind, *cluster.namesrvs, brokerName="broker-b", brokerId=1, brokerRole="SLAVE"
    )
    visitor, topic = cluster.visitor, stock.topic
    wait_until(lambda: slave.max_offset(topic) == 1, "the slave's copy", 60)
    wait_until(lambda: slave.saved_offsets(topic, stock.group), "the slave's tables", 90)
    with frozen(cluster, cluster.b):
        for path in (f"/topics/{topic}/tail", f"/messages?q={topic}-broker-b"):
            assert "on broker-b" in visitor.get(path).words
        page = visitor.get(f"/groups/{stock.group}")
        assert ("broker-b/0" in page.words, "A member of broker-b cannot" in page.words) == (
            True,
            True,
        )
        assert "those of broker-b are left out" in visitor.get("/waiting").words
        ran = run(f"topic update {topic} --permission r")
        assert "but not on broker-b (it has no master that answers)" in ran.err
    lab.end(slave)
    wait_until(lambda: run("cluster --forget broker-b").status == 0, "its absence")
