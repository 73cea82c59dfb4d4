"""Each finding of `txrocket doctor`, caused."""

from contextlib import contextmanager

import pytest

from tests.support.command import run, value
from tests.support.live import LiveClient, wait_until
from txrocket import Message, blocking
from txrocket.ops.doctor import diagnose
from txrocket.ops.overview import BrokerFacts, BrokerRow
from txrocket.ops.survey import NameServerView, Survey
from txrocket.runtime.disk import DiskUsage, OsDisk
from txrocket.testing import Cluster
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import Registration, TopicTable


def findings(*options):
    return {each["kind"]: each["problem"] for each in value("doctor", *options, status=1)}


def member(running, handler=id, group="billing", expression="*", **options):
    return running(blocking.PushConsumer(None, group, {"Orders": expression}, handler, **options))


@contextmanager
def registered(rocketmq, name, broker_id, address):
    """For as long as the block lasts, the name server lists a broker at that address."""
    with LiveClient(rocketmq.namesrv) as client:
        body = fastjson.encode(Registration(TopicTable({})))
        client.ok(requests.RegisterBroker("DefaultCluster", name, broker_id, address), body)
        yield


def test_a_healthy_cluster_has_none(rocketmq, running, producer):
    member(running, expression="a || b")
    member(running, expression="b||a")
    producer.send(Message("Orders", "x", tag="a"))
    assert run("doctor")[:2] == (0, "Found 0 problems in 1 broker and 1 group.\n")


def test_a_broker_that_cannot_be_reached_hides_no_other_finding(rocketmq, running):
    running(blocking.Admin()).create_topic("Orders", 4, read_queues=2)
    with Cluster() as gone:
        address = gone.brokers["broker-a"]
    with registered(rocketmq, "broker-z", 0, address):
        found = findings()
    assert address in found["broker-unreachable"]
    assert "some are never read" in found["unequal-queues"]


def test_a_loopback_address_behind_a_remote_name_server():
    broker = BrokerFacts(BrokerRow("c", "broker-a", 0, "127.0.0.1:10911"))
    survey = Survey([NameServerView("192.0.2.1:9876", None, frozenset({"broker"}))], [broker])
    assert [finding.kind for finding in diagnose(survey)] == ["broker-unreachable"]


def test_name_servers_that_disagree_are_down_or_know_no_broker(rocketmq):
    with Cluster() as other:
        both = "-n", f"{rocketmq.namesrv};{other.namesrv}"
        assert "broker broker-a id 0" in findings(*both)["name-servers-disagree"]
    assert list(findings(*both)) == ["name-server-down"]
    rocketmq.faults.broker_down()
    assert "no-broker" in findings()


def test_any_number_may_pop_one_queue(rocketmq, running):
    running(blocking.Admin()).create_topic("Orders", 1)
    for _ in range(2):
        running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, id, pop=True))
    assert value("doctor") == []


def test_more_consumers_than_queues(rocketmq, running):
    running(blocking.Admin()).create_topic("Orders", 1)
    member(running)
    member(running)
    assert findings() == {
        "more-consumers-than-queues": "2 members share 1 queue of Orders, so some get nothing."
    }


def test_one_slow_consumer(rocketmq, running, producer):
    def reader():
        return running(blocking.PullConsumer(None, "billing", {"Orders": "*"}))

    stuck, other = reader(), reader()
    wait_until(lambda: len(stuck.queues) == len(other.queues) == 2)
    producer.send_batch([Message("Orders", "x")] * 1000, queue=stuck.queues[0])
    assert findings()["slow-consumer"].startswith(f"{stuck.client_id} is 1,000 behind")


def test_clashing_subscriptions(rocketmq, running):
    clashing = member(running, expression="paid"), member(running, expression="refunded")
    problem = findings()["clashing-subscriptions"]
    assert all(word in problem for word in ("paid", "refunded", *(m.client_id for m in clashing)))


def test_duplicate_client_ids(rocketmq, running):
    for _ in range(2):
        running(LiveClient(rocketmq.brokers["broker-a"])).join(client_id="10.0.0.1@DEFAULT")
    assert "2 members are called 10.0.0.1@DEFAULT" in findings()["duplicate-client-id"]


def test_a_retry_storm(rocketmq, running, producer):
    failing = member(running, lambda _: 1 / 0)
    producer.send_batch([Message("Orders", "x")] * 100)
    rocketmq.wait_for_delayed(100)
    failing.stop()
    rocketmq.advance(minutes=1)
    assert "100 retries for 100 new messages" in findings()["retry-storm"]


@pytest.mark.rocketmq(settings={"fileReservedTime": 0})
def test_a_backlog_about_to_expire(rocketmq, running, producer):
    member(running).stop()
    assert run("doctor").status == 0
    producer.send(Message("Orders", "x"))
    assert "in Orders" in findings()["backlog-expiring"]


@pytest.mark.parametrize(
    ("least_free", "said"), [(0, "82 % full"), (100 * 2**20, "180 MiB are free")]
)
def test_a_disk_near_a_watermark(monkeypatch, least_free, said):
    monkeypatch.setattr(OsDisk, "usage", lambda *_: DiskUsage(820 * 2**20, 180 * 2**20))
    with Cluster(settings={"diskMinFreeBytes": least_free}) as cluster:
        assert said in findings("-n", cluster.namesrv)["disk-near-watermark"]


@pytest.mark.rocketmq(settings={"brokerRole": "SYNC_MASTER", "haSlaveFallbehindMax": 1000})
def test_a_slave_that_is_missing_far_behind_or_alone(rocketmq, producer):
    producer.send(Message("Orders", bytes(2000)))
    assert list(findings()) == ["no-slave"]
    # A broker that has copied nothing stands in for the slave.
    with Cluster() as empty, registered(rocketmq, "broker-a", 1, empty.brokers["broker-a"]):
        assert "bytes behind its master" in findings()["slave-behind"]
    with Cluster() as other, registered(rocketmq, "broker-b", 1, other.brokers["broker-a"]):
        assert "no-master" in findings()


def test_what_could_not_be_checked_is_said(rocketmq):
    rocketmq.faults.fail(kind="get_all_progress")
    assert list(findings()) == ["unchecked"]
