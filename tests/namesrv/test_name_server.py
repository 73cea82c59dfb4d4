import random
from pathlib import Path

import pytest

from tests.support.machine import FakeMachine
from tests.support.peer import Peer
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.server import NameServer
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import DataVersion, Route, TopicConfig, TopicList, TopicTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import Command
from txrocket.wire.hashing import masked_crc
from txrocket.wire.registration import encode_registration


class NameServerRig:
    def __init__(self, disk=None, **settings):
        self.machine = FakeMachine.new(disk)
        config = NameServerConfig(kv_path=Path("/data/namesrv/kvConfig.json"), **settings)
        self.server = NameServer(self.machine.clock, config, self.machine)
        self.server.registry.scanner.start()
        self.client = self.connect()

    def connect(self):
        return Peer(self.server.handlers, self.machine.clock, self.machine.settle)

    def register(self, peer=None, topics=("Orders",), counter=1, compressed=False, **who):
        configs = [TopicConfig(t, 4, 4) if isinstance(t, str) else t for t in topics]
        table = TopicTable({topic.topic_name: topic for topic in configs}, DataVersion(counter))
        body = encode_registration(table, compressed)
        peer = peer or self.connect()
        peer.last_reply = peer.ok(
            requests.RegisterBroker(*identity(**who), "ha:1", compressed, masked_crc(body)), body
        )
        return peer

    def route(self, topic="Orders"):
        reply = self.client.call(requests.GetRoute(topic))
        return (
            None
            if reply.code == ResponseCode.TOPIC_NOT_EXIST
            else fastjson.decode(reply.body, Route)
        )

    def addresses(self, topic="Orders"):
        route = self.route(topic)
        return {data.broker_name: data.broker_addrs for data in route.broker_datas} if route else {}

    def topics(self, request):
        return set(fastjson.decode(self.client.ok(request).body, TopicList).topic_list)


def identity(cluster="east", name="a", broker_id=0, address=None):
    return cluster, name, broker_id, address or f"{name}:{broker_id}"


@pytest.fixture
def namesrv():
    return NameServerRig()


@pytest.mark.parametrize(
    ("version", "standard_only", "addresses"),
    [(400, False, b'{0:"a:0"}'), (401, False, b'{"0":"a:0"}'), (355, True, b'{"0":"a:0"}')],
)
def test_the_key_form_of_a_route_follows_the_client(namesrv, version, standard_only, addresses):
    namesrv.register()
    body = namesrv.client.ok(requests.GetRoute("Orders", standard_only), version=version).body
    assert b'"brokerAddrs":' + addresses in body
    assert fastjson.decode(body, Route) == namesrv.route()


def test_an_unknown_topic_gets_17_and_an_unknown_code_gets_3(namesrv):
    assert namesrv.client.call(requests.GetRoute("Nothing")).code == ResponseCode.TOPIC_NOT_EXIST
    assert namesrv.client.call(Command(9999)).code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED


@pytest.mark.parametrize("compressed", [False, True])
def test_a_route_lists_every_broker_with_the_topic(namesrv, compressed):
    namesrv.register(topics=[TopicConfig("Orders", 2, 3, 4)], compressed=compressed)
    namesrv.register(name="b")
    namesrv.register(name="c", topics=["Other"])
    assert namesrv.addresses() == {"a": {0: "a:0"}, "b": {0: "b:0"}}
    queues = namesrv.route().queue_datas[0]
    assert (queues.read_queue_nums, queues.write_queue_nums, queues.perm) == (2, 3, 4)


def test_a_wrong_crc_is_refused_and_none_is_let_through(namesrv):
    body = encode_registration(TopicTable({"Orders": TopicConfig("Orders")}), False)
    assert (
        namesrv.client.call(requests.RegisterBroker(*identity(), body_crc32=5), body).code
        == ResponseCode.SYSTEM_ERROR
    )
    assert namesrv.route() is None
    namesrv.client.ok(requests.RegisterBroker(*identity()), body)
    assert namesrv.route() is not None


def test_topics_are_read_only_when_the_version_changes_and_are_only_added(namesrv):
    broker = namesrv.register()
    namesrv.register(broker, ["Same"], counter=1)
    namesrv.register(broker, ["New"], counter=2)
    assert namesrv.topics(requests.ListTopics()) == {"Orders", "New"}


def test_a_slave_learns_its_master_brings_no_topics_and_keeps_the_route_alive(namesrv):
    master = namesrv.register()
    slave = namesrv.register(broker_id=1, topics=["OnlySlave"])
    assert master.last_reply.fields == {}
    assert slave.last_reply.fields == {"masterAddr": "a:0", "haServerAddr": "ha:1"}
    assert namesrv.route("OnlySlave") is None
    master.hang_up()
    assert namesrv.addresses() == {"a": {1: "a:1"}}
    slave.hang_up()
    assert namesrv.topics(requests.ListTopics()) == set()


def test_a_promoted_slave_leaves_its_old_id(namesrv):
    slave = namesrv.register(broker_id=1, address="x:1")
    namesrv.register(slave, broker_id=0, address="x:1")
    assert namesrv.addresses() == {"a": {0: "x:1"}}


@pytest.mark.parametrize("new_address", ["a:0", "moved:1"])
def test_the_end_of_an_old_connection_does_not_remove_its_successor(namesrv, new_address):
    old = namesrv.register()
    namesrv.register(address=new_address)
    old.hang_up()
    assert namesrv.addresses() == {"a": {0: new_address}}


def test_a_broker_that_unregisters_is_gone(namesrv):
    namesrv.register().ok(requests.UnregisterBroker(*identity()))
    assert namesrv.route() is None


def test_a_silent_broker_goes_at_the_first_scan_after_120_s(namesrv):
    silent, asking = namesrv.register(), namesrv.register(name="b")
    namesrv.machine.advance(100)
    asked = requests.QueryDataVersion(*identity(name="b"))
    assert asking.ok(asked, fastjson.encode(DataVersion(1))).fields == {"changed": "false"}
    assert asking.ok(asked, fastjson.encode(DataVersion(2))).fields == {"changed": "true"}
    namesrv.machine.advance(29)
    assert set(namesrv.addresses()) == {"a", "b"}
    namesrv.machine.advance(1)
    assert set(namesrv.addresses()) == {"b"}
    assert not silent.transport.connected


def test_cluster_info_and_topic_lists(namesrv):
    namesrv.register(topics=[TopicConfig(f"Flags{n}", topic_sys_flag=n) for n in range(4)])
    namesrv.register(cluster="west", name="b")
    body = namesrv.client.ok(requests.GetClusterInfo()).body
    assert b'{0:"b:0"}' in body
    assert fastjson.decode(body, dict)["clusterAddrTable"] == {"east": ["a"], "west": ["b"]}
    assert namesrv.topics(requests.ListClusterTopics("west")) == {"Orders"}
    assert namesrv.topics(requests.ListClusterNames()) == {"east", "west", "a", "b"}
    assert namesrv.topics(requests.ListUnitTopics()) == {"Flags1", "Flags3"}
    assert namesrv.topics(requests.ListUnitSubTopics()) == {"Flags2", "Flags3"}
    assert namesrv.topics(requests.ListUnitSubOnlyTopics()) == {"Flags2"}


def test_a_topic_is_deleted_from_one_cluster_or_from_all(namesrv):
    for cluster, name in (("east", "a"), ("west", "b"), ("north", "c")):
        namesrv.register(cluster=cluster, name=name)
    namesrv.client.ok(requests.DeleteRoute("Orders", "west"))
    assert set(namesrv.addresses()) == {"a", "c"}
    namesrv.client.ok(requests.DeleteRoute("Orders"))
    assert namesrv.route() is None


def test_a_wiped_write_permission_outlasts_registrations_until_it_is_added(namesrv):
    broker = namesrv.register(topics=[TopicConfig("Orders", perm=7)])
    assert namesrv.client.ok(requests.WipeWritePerm("a")).fields == {"wipeTopicCount": "1"}
    namesrv.register(broker)
    assert namesrv.route().queue_datas[0].perm == 5
    assert namesrv.client.ok(requests.AddWritePerm("a")).fields == {"addTopicCount": "1"}
    assert namesrv.route().queue_datas[0].perm == 7


def test_acknowledged_keys_outlive_a_power_cut(namesrv):
    namesrv.client.ok(requests.PutKvConfig("space", "kept", "值"))
    namesrv.client.ok(requests.PutKvConfig("space", "gone", "x"))
    namesrv.client.ok(requests.DeleteKvConfig("space", "gone"))
    client = NameServerRig(namesrv.machine.disk.after_power_cut(random.Random(1))).client
    assert client.ok(requests.GetKvConfig("space", "kept")).fields == {"value": "值"}
    assert client.call(requests.GetKvConfig("space", "gone")).code == ResponseCode.QUERY_NOT_FOUND
    assert client.ok(requests.GetKvNamespace("space")).body == '{"table":{"kept":"值"}}'.encode()
    assert client.call(requests.GetKvNamespace("other")).code == ResponseCode.QUERY_NOT_FOUND


def test_a_key_that_cannot_be_saved_is_not_acknowledged(namesrv):
    namesrv.machine.disk.fail("sync", "kvConfig")
    assert "cannot save" in namesrv.client.call(requests.PutKvConfig("s", "k", "v")).remark


@pytest.mark.parametrize("enabled", [False, True])
def test_ordered_topics_are_told_to_brokers_and_if_enabled_to_clients(enabled):
    namesrv = NameServerRig(order_enabled=enabled)
    namesrv.client.ok(requests.PutKvConfig("ORDER_TOPIC_CONFIG", "Orders", "a:4"))
    assert namesrv.register().last_reply.body == b'{"table":{"Orders":"a:4"}}'
    assert namesrv.route().order_topic_conf == ("a:4" if enabled else None)
