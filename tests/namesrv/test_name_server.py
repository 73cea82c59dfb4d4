import random
from pathlib import Path

import pytest

from tests.support.logs import logged
from tests.support.machine import FakeMachine
from tests.support.peer import Peer
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.server import NameServer
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ClusterInfo, DataVersion, Route, TopicConfig, TopicList, TopicTable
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
        own_fields = {key: who.pop(key, None) for key in ("epoch", "route_addr")}
        configs = [TopicConfig(t, 4, 4) if isinstance(t, str) else t for t in topics]
        table = TopicTable({topic.topic_name: topic for topic in configs}, DataVersion(counter))
        body = encode_registration(table, compressed)
        peer = peer or self.connect()
        peer.last_reply = peer.ok(
            requests.RegisterBroker(
                *identity(**who), "ha:1", compressed, masked_crc(body), **own_fields
            ),
            body,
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

    def cluster_info(self):
        return fastjson.decode(self.client.ok(requests.GetClusterInfo()).body, ClusterInfo)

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


@pytest.mark.parametrize(("first", "second"), [(None, None), (3, 3), (3, 2), (1, None)])
def test_a_master_without_a_higher_epoch_is_only_a_rival(namesrv, first, second):
    namesrv.register(epoch=first)
    with logged() as lines:
        rival = namesrv.register(address="late:1", topics=["Stale"], epoch=second)
        namesrv.register(rival, address="late:1", topics=["Stale"], epoch=second)
    assert len([line for line in lines if "left out of routes" in line]) == 1
    assert namesrv.addresses() == {"a": {0: "a:0"}}
    assert namesrv.route("Stale") is None
    info = namesrv.cluster_info()
    assert info.broker_addr_table["a"].broker_addrs == {0: "a:0"}
    assert info.rival_masters == {"a": ["late:1"]}
    assert rival.last_reply.fields.get("highestEpoch") == (first and str(first))


def test_a_higher_epoch_takes_the_place_and_the_old_master_cannot_disturb_it(namesrv):
    old = namesrv.register(epoch=1)
    new = namesrv.register(broker_id=1, address="new:1")
    namesrv.register(new, [TopicConfig("Orders", 8, 8)], address="new:1", epoch=2)
    namesrv.register(old, counter=2, epoch=1)
    assert namesrv.cluster_info().rival_masters == {"a": ["a:0"]}
    old.ok(requests.UnregisterBroker(*identity()))
    assert namesrv.addresses() == {"a": {0: "new:1"}}
    assert namesrv.route().queue_datas[0].write_queue_nums == 8
    assert b"rival" not in namesrv.client.ok(requests.GetClusterInfo()).body


@pytest.mark.parametrize("how", ["unregisters", "disconnects", "expires", "becomes a replica"])
def test_a_rival_takes_the_place_with_its_topics_when_the_incumbent_goes(namesrv, how):
    incumbent = namesrv.register()
    namesrv.machine.advance(100)
    rival = namesrv.register(address="b:1", topics=["First", "Deleted"])
    namesrv.register(rival, address="b:1", topics=["Second"], counter=2)
    namesrv.client.ok(requests.DeleteRoute("Deleted"))
    if how == "unregisters":
        incumbent.ok(requests.UnregisterBroker(*identity()))
    elif how == "disconnects":
        incumbent.hang_up()
    elif how == "expires":
        namesrv.machine.advance(30)
    else:
        namesrv.register(incumbent, broker_id=2, address="a:0")
    assert namesrv.addresses()["a"][0] == "b:1"
    assert namesrv.topics(requests.ListTopics()) == {"Orders", "First", "Second"}
    assert namesrv.cluster_info().rival_masters == {}


def test_a_displaced_master_returns_with_the_queues_that_it_had(namesrv):
    namesrv.register(epoch=1)
    namesrv.register(address="new:1", topics=[TopicConfig("Orders", 8, 8)], epoch=2).hang_up()
    assert namesrv.addresses() == {"a": {0: "a:0"}}
    assert namesrv.route().queue_datas[0].write_queue_nums == 4


def test_a_rival_that_registers_as_a_replica_is_none(namesrv):
    old = namesrv.register(epoch=1)
    new = namesrv.register(address="new:1", epoch=2)
    namesrv.register(old, broker_id=1, address="a:0")
    assert namesrv.addresses() == {"a": {0: "new:1", 1: "a:0"}}
    new.hang_up()
    assert namesrv.addresses() == {"a": {1: "a:0"}}


def test_the_only_broker_of_a_name_keeps_its_routes_as_it_changes_its_id(namesrv):
    broker = namesrv.register()
    for broker_id in (1, 2, 0):
        namesrv.register(broker, topics=[], broker_id=broker_id, address="a:0")
        assert namesrv.addresses() == {"a": {broker_id: "a:0"}}


def test_only_routes_give_the_stable_address_of_a_master(namesrv):
    namesrv.register(route_addr="proxy:1", epoch=4)
    assert namesrv.client.ok(requests.GetRoute("Orders")).fields == {"masterEpochs": '{"a":4}'}
    slave = namesrv.register(broker_id=1, route_addr="proxy:1")
    assert namesrv.addresses() == {"a": {0: "proxy:1", 1: "a:1"}}
    assert namesrv.cluster_info().broker_addr_table["a"].broker_addrs == {0: "a:0", 1: "a:1"}
    assert slave.last_reply.fields["masterAddr"] == "a:0"
