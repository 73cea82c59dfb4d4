import random

import pytest

from tests.support.broker import ROOT, Rig, log_offset, send_request
from tests.support.disk import SimulatedDisk
from txrocket.wire import requests
from txrocket.wire.bodies import TopicConfig, TopicTable
from txrocket.wire.codes import ResponseCode


def topics(client):
    return client.json(requests.GetAllTopics(), TopicTable).topics


def test_an_acknowledged_topic_outlives_a_power_cut(rig, client):
    client.create_topic(reads=8)
    client.create_topic(reads=2, writes=1, perm=4, order=True)
    after = rig.after_power_cut(random.Random(0))
    assert topics(after.client)["Orders"] == TopicConfig("Orders", 2, 1, 4, order=True)


def test_the_built_in_topics_are_apaches(client):
    assert {name: (t.write_queue_nums, t.perm) for name, t in topics(client).items()} == {
        "TBW102": (8, 7),
        "SELF_TEST_TOPIC": (1, 6),
        "BenchmarkTest": (1024, 6),
        "OFFSET_MOVED_EVENT": (1, 6),
        "SCHEDULE_TOPIC_XXXX": (18, 6),
        "DefaultCluster": (16, 7),
        "broker-a": (1, 7),
        "DefaultCluster_REPLY_TOPIC": (1, 6),
    }


@pytest.mark.parametrize(("asked", "made"), [(4, 4), (100, 8), (0, 1)])
def test_a_send_creates_its_topic_from_the_template(rig, client, asked, made):
    client.ok(send_request(default_topic_queue_nums=asked))
    after = rig.after_power_cut(random.Random(0))
    assert topics(after.client)["Orders"] == TopicConfig("Orders", made, made, 6)


def test_switching_auto_creation_off_works_on_a_store_that_had_it_on(rig):
    client = rig.restarted(autoCreateTopicEnable="false").client
    assert "TBW102" not in topics(client)
    assert client.call(send_request()).code == ResponseCode.TOPIC_NOT_EXIST


@pytest.mark.parametrize(
    "name", ["TBW102", "broker-a", "rmq_sys_x", "..", "a b", "订单", "x" * 128]
)
def test_system_topics_and_illegal_names_cannot_be_created_or_deleted(client, name):
    assert client.call(requests.UpdateTopic(name, 1, 1)).code == ResponseCode.SYSTEM_ERROR
    assert client.call(requests.DeleteTopic(name)).code == ResponseCode.SYSTEM_ERROR


@pytest.mark.parametrize("count", [-1, 65537])
def test_impossible_queue_counts_are_refused(client, count):
    assert client.call(requests.UpdateTopic("Orders", count, 1)).code == ResponseCode.SYSTEM_ERROR


def test_names_that_differ_in_case_stay_apart_or_are_refused(client):
    client.send(b"upper", "Orders")
    client.send(b"lower", "orders")
    assert (client.bodies("Orders"), client.bodies("orders")) == ([b"upper"], [b"lower"])

    class CaseBlindDisk(SimulatedDisk):
        def size(self, path):
            return super().size(path.with_name("lock") if path.name == "LOCK" else path)

    client = Rig(CaseBlindDisk()).client
    client.send(topic="Orders")
    assert "letter case" in client.call(send_request("orders")).remark


@pytest.mark.parametrize("lost", [[], ["consumequeue", "index", "config/txrocketCheckpoint.json"]])
def test_a_deleted_topic_takes_its_messages_and_offsets_for_good(rig, client, lost):
    old = client.send(b"old")
    client.send_numbered(30, queue=1)
    client.send(b"kept", "Other")
    client.commit(1)
    client.ok(requests.DeleteTopic("Orders"))
    assert client.pull().code == ResponseCode.TOPIC_NOT_EXIST
    assert rig.disk.names(ROOT / "consumequeue") == ["Other", "rmq_sys_txrocket_deletions"]
    client.commit(1)  # a consumer that has not noticed yet
    assert client.send(b"new").fields["queueOffset"] == "0"
    assert client.committed() == 0

    disk = rig.disk.after_power_cut(random.Random(0))
    for path in lost:
        disk.remove(ROOT / path)
    client = rig.reopened(disk).client
    assert (client.bodies(), client.bodies(queue=1)) == ([b"new"], [])
    assert client.bodies("Other") == [b"kept"]
    assert client.call(requests.ViewMessage(log_offset(old))).code == ResponseCode.SYSTEM_ERROR


def test_a_topic_takes_no_messages_while_it_is_being_deleted(rig, client):
    client.send()
    rig.machine.housekeeper.is_held = True
    deleting = client.begin(requests.DeleteTopic("Orders"))
    assert "being deleted" in client.call(send_request()).remark
    rig.machine.housekeeper.is_held = False
    assert client.reply(deleting).code == ResponseCode.SUCCESS


def test_a_topic_takes_no_messages_until_its_deletion_is_on_disk(rig, client):
    client.send(b"old")
    rig.disk.fail("write", "txrocketDeletedTopics")
    client.ok(requests.DeleteTopic("Orders"))  # the log has it
    assert "being deleted" in client.call(send_request()).remark
    rig.disk.mend()
    rig.advance(10)
    client.send(b"new")
    assert rig.killed().client.bodies() == [b"new"]


def test_topic_stats_use_queues_as_keys(rig, client):
    client.create_topic(reads=2)
    client.send_numbered(3)
    body = client.ok(requests.GetTopicStats("Orders")).body
    assert (
        b'{"brokerName":"broker-a","queueId":0,"topic":"Orders"}:'
        b'{"lastUpdateTimestamp":%d,"maxOffset":3,"minOffset":0}' % rig.now_ms
    ) in body
    assert client.call(requests.GetTopicStats("Nothing")).code == ResponseCode.TOPIC_NOT_EXIST


def test_the_config_reads_back_as_the_broker_understood_it():
    reply = Rig(fileReservedTime=168, namesrvAddr="a:1;b:2").client.ok(requests.GetBrokerConfig())
    lines = set(reply.body.decode().splitlines())
    assert {"fileReservedTime=168", "namesrvAddr=a:1;b:2", "aclEnable=false"} <= lines
    assert "counter" in reply.fields["version"]
