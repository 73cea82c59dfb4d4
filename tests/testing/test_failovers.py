"""A cluster with replicas, whose master is killed or hands over."""

import socket

import pytest

from tests.support.acl import ADMIN, write_rules
from tests.support.command import complaint, value
from txrocket import InvalidArgument, Message, Refusal, RocketError, blocking
from txrocket.testing import Cluster
from txrocket.wire.addresses import split_address


def bodies(messages):
    return sorted(message.body for message in messages)


@pytest.mark.rocketmq(replicas=3)
def test_clients_go_on_through_kills_and_a_switchover(rocketmq, running, producer):
    seen = []
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, seen.append))
    producer.send(Message("Orders", "0"))
    first = rocketmq.brokers["broker-a"]
    second = rocketmq.kill_master()
    assert first != second == rocketmq.brokers["broker-a"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(split_address(first))
    producer.send(Message("Orders", "1"))
    rocketmq.revive()
    assert rocketmq.switch_over() == rocketmq.brokers["broker-a"] != second
    producer.send(Message("Orders", "2"))
    assert bodies(rocketmq.messages("Orders")) == [b"0", b"1", b"2"]
    rocketmq.wait_until_caught_up("billing", "Orders")
    assert set(bodies(seen)) == {b"0", b"1", b"2"}


@pytest.mark.rocketmq(replicas=3)
def test_with_too_few_members_there_is_no_master_until_they_are_revived(rocketmq, producer):
    producer.send(Message("Orders", "kept"))
    assert (bool(rocketmq.kill_master()), rocketmq.kill_master()) == (True, None)
    with pytest.raises(RocketError):
        producer.send(Message("Orders", "refused"), timeout=0.3)
    with pytest.raises(InvalidArgument, match="no master until"):
        rocketmq.advance(1)
    rocketmq.revive()
    producer.send(Message("Orders", "new"))
    assert bodies(rocketmq.messages("Orders")) == [b"kept", b"new"]


@pytest.mark.rocketmq(replicas=2)
def test_the_clock_outlives_a_master(rocketmq, producer):
    producer.send(Message("Orders", "later", delay_level=18))  # two hours
    rocketmq.advance(hours=1)
    rocketmq.kill_master()
    assert (rocketmq.messages("Orders"), len(rocketmq.delayed())) == ([], 1)
    rocketmq.advance(hours=1)
    assert bodies(rocketmq.messages("Orders")) == [b"later"]
    with pytest.raises(InvalidArgument, match="last member"):
        rocketmq.kill_master()
    rocketmq.revive()
    rocketmq.advance(days=4)
    assert rocketmq.messages("Orders") == []
    rocketmq.switch_over()
    assert rocketmq.messages("Orders") == []


@pytest.mark.rocketmq(replicas=3)
def test_faults_and_the_journal_are_for_clients_alone(rocketmq, producer):
    assert rocketmq.requests(broker="broker-a") == []
    with rocketmq.faults.fail(broker="broker-a") as fault:
        rocketmq.kill_master()
        rocketmq.revive()
        with pytest.raises(Refusal):
            producer.send(Message("Orders", "refused"))
    assert fault.hits == len([each for each in rocketmq.requests() if each.fault]) > 0
    master = rocketmq.brokers["broker-a"]
    with rocketmq.faults.broker_down(), pytest.raises(RocketError):
        producer.send(Message("Orders", "refused"), timeout=0.3)
    producer.send(Message("Orders", "stored"))
    assert (bodies(rocketmq.messages("Orders")), rocketmq.brokers["broker-a"]) == (
        [b"stored"],
        master,
    )


@pytest.mark.rocketmq(brokers=2, replicas=2)
def test_each_broker_is_a_set_of_its_own(rocketmq):
    before = rocketmq.brokers
    with pytest.raises(InvalidArgument, match="say which broker: broker-a, broker-b"):
        rocketmq.kill_master()
    successor = rocketmq.kill_master("broker-b")
    assert rocketmq.brokers == before | {"broker-b": successor} != before


def test_what_cannot_be_done_is_named(rocketmq):
    with pytest.raises(InvalidArgument, match="has no replicas"):
        rocketmq.kill_master()
    with pytest.raises(InvalidArgument, match="from 1 to 16"):
        Cluster(replicas=0)
    with pytest.raises(RocketError, match="minInSyncReplicas is 3, but there are 2"):
        Cluster(replicas=2, settings={"minInSyncReplicas": 3}).start()
    with pytest.raises(RocketError, match="brokerRole=SLAVE cannot be set"):
        Cluster(replicas=2, settings={"brokerRole": "SLAVE", "brokerId": 1}).start()


def test_members_sign_what_they_ask_of_each_other(tmp_path):
    write_rules(tmp_path)
    settings = {"aclEnable": True, "rocketmqHome": tmp_path, "brokerAccessKey": ADMIN.access_key}
    with Cluster(replicas=2, settings=settings) as cluster:
        assert "AclException" in complaint("switchover broker-a -n", cluster.namesrv)
        keys = f"--access-key {ADMIN.access_key} --secret-key {ADMIN.secret_key}"
        moved = value(f"switchover broker-a {keys} -n", cluster.namesrv)
        assert cluster.kill_master() not in (None, moved["master"])
