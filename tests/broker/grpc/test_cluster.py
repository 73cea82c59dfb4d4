"""Routes and relayed calls, with a name server and elections on fake time."""

import pytest

from tests.support.acl import ADMIN, SHOP, STRANGER, write_rules
from tests.support.broker import STORE_HOST
from tests.support.grpc import (
    Http2Peer,
    Sdk,
    acking,
    bodies_of,
    ending,
    message,
    receive_request,
    received_in,
    sending,
    time,
)
from tests.support.world.replica_set import CLIENT_IP, Client, World
from txrocket.broker.frontends.grpc.port import GrpcPort
from txrocket.remoting.capacity import Capacity
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import unpack_host
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.forwarding import RelayedCall
from txrocket.wire.grpc_codes import AddressScheme, Code, MessageType, Permission
from txrocket.wire.grpc_schema import messages

NODE = {"language": "HTTP", "version": "1.0.8"}


class Cluster(World):
    def __init__(self, size=3, **keys):
        super().__init__(size, **{"grpcServerPort": 8081} | keys)
        self._ports = {}

    def open_ports(self, has_fixed_host=True):
        for member in self.members:
            port = GrpcPort(member.broker, Capacity(member.process), STORE_HOST, has_fixed_host)
            port.take_relayed_calls(member.front_end.routes)
            self._ports[member] = port
        return self

    def sdk_at(self, member, **keywords):
        connection = self._ports[member].new_connection()
        return Sdk(Http2Peer(connection, lambda: self.advance(0.1), CLIENT_IP), **keywords)


def elected(credentials=None, **keys):
    world = Cluster(minInSyncReplicas=2, **keys).start().open_ports()
    Client(world, world.master().address, credentials).create_topic()
    world.settle()
    return world


def two_masters(has_fixed_host=True, **keys_of_b):
    world = Cluster(2)
    world.members[0].start(is_elected=False)
    world.members[1].start(is_elected=False, brokerName="broker-b", **keys_of_b)
    for member in world.members:
        member.client.create_topic(reads=2)
    return world.open_ports(has_fixed_host)


def route_request(topic="Orders", *dialled):
    addresses = [{"host": host, "port": port} for host, port in dialled]
    return messages.QueryRouteRequest(topic={"name": topic}, endpoints={"addresses": addresses})


def places(queue):
    return [f"{each.host}:{each.port}" for each in queue.broker.endpoints.addresses]


def routed(sdk, *arguments):
    return {q.broker.name: places(q) for q in sdk.ok(route_request(*arguments)).message_queues}


def assignments(sdk):
    request = messages.QueryAssignmentRequest(topic={"name": "Orders"}, group={"name": "billing"})
    return [(a.message_queue.broker.name, a.message_queue.id) for a in sdk.ok(request).assignments]


def test_any_broker_gives_the_whole_clusters_route():
    world = two_masters(grpcAddress="mq-b.example:443")
    world.members[1].client.create_topic("Elsewhere", reads=1, writes=2)
    sdk = world.sdk_at(world.members[0])
    assert routed(sdk) == {"broker-a": ["10.0.0.1:8081"], "broker-b": ["mq-b.example:443"]}
    first, second = sdk.ok(route_request("Elsewhere")).message_queues
    assert (first.permission, second.permission) == (Permission.READ_WRITE, Permission.WRITE)
    assert (second.id, second.topic.name, second.broker.id) == (1, "Elsewhere", 0)
    assert first.broker.endpoints.scheme == AddressScheme.DOMAIN_NAME
    assert first.accept_message_types == list(MessageType)
    assert sdk.code(route_request("Missing")) == Code.TOPIC_NOT_FOUND


def test_a_route_lists_a_typed_topics_one_type():
    world = two_masters()
    world.members[0].client.create_topic("Typed", attributes="+message.type=FIFO")
    queues = world.sdk_at(world.members[0]).ok(route_request("Typed")).message_queues
    assert queues[0].accept_message_types == [MessageType.FIFO]


def test_a_broker_without_grpc_is_left_out_with_a_warning(log):
    world = two_masters(grpcServerPort="")
    world.members[1].client.create_topic("Elsewhere")
    sdk = world.sdk_at(world.members[0])
    assert list(routed(sdk)) == ["broker-a"]
    assert "will not read the queues of Orders on broker-b" in log.lines("warn")[-1]
    assert "serves gRPC" in sdk.call(route_request("Elsewhere")).status.message


def test_without_a_fixed_host_a_client_is_sent_back_the_way_it_came():
    world = two_masters(has_fixed_host=False, grpcAddress="10.0.0.1:8091")
    sdk = world.sdk_at(world.members[0])
    through_nat = routed(sdk, "Orders", ("docker", 18081))
    assert through_nat == {"broker-a": ["docker:18081"], "broker-b": ["docker:8091"]}
    assert routed(sdk, "Orders", ("a", 1), ("b", 2))["broker-a"] == ["127.0.0.1:8081"]


def test_a_push_consumer_is_given_each_broker_or_if_fifo_each_queue():
    world = two_masters()
    sdk = world.sdk_at(first := world.members[0])
    assert assignments(sdk) == [("broker-a", -1), ("broker-b", -1)]
    fifo = GroupConfig("billing", consume_message_orderly=True)
    first.client.ok(requests.UpdateGroup(), fastjson.encode(fifo))
    assert assignments(sdk) == [("broker-a", 0), ("broker-a", 1), ("broker-b", 0), ("broker-b", 1)]


def test_a_recall_reaches_the_broker_that_has_the_message():
    world = two_masters()
    access_point, other = map(world.sdk_at, world.members)
    receipt = other.send(delivery_timestamp=time(world.network.now_s + 60))
    recall = messages.RecallMessageRequest(
        topic={"name": "Orders"}, recall_handle=receipt.recall_handle
    )
    assert [access_point.code(recall) for _ in range(2)] == [Code.OK, Code.NOT_FOUND]


def test_a_route_follows_a_failover_and_tokens_outlive_it():
    world = elected()
    former = world.master()
    sdk, bystander = world.sdk_at(former), world.sdk_at(world.replicas()[0])
    assert routed(bystander) == {"broker-a": [f"{former.ip}:8081"]}
    sdk.send(b"taken")
    (taken,), half = sdk.receive(auto_renew=True), sdk.send(b"half", message_type=4)
    world.advance(1)
    former.kill()
    master = world.master()
    assert routed(bystander) == {"broker-a": [f"{master.ip}:8081"]}
    sdk = world.sdk_at(master)
    sdk.ack(taken)
    sdk.ok(ending(half))
    assert bodies_of(sdk.receive()) == [b"half"]


def test_node_is_given_every_member_as_it_keeps_its_first_route():
    world = elected()
    world.hand_over(world.replicas()[-1])
    (first, *others) = routed(world.sdk_at(world.members[0], **NODE))["broker-a"]
    assert first == f"ipv4:{world.master().ip}:8081"
    assert sorted(others) == [f"{member.ip}:8081" for member in world.replicas()]


def test_members_behind_one_proxy_are_one_address():
    world = elected(grpcAddress="10.0.0.50:8081")
    assert routed(world.sdk_at(world.members[0], **NODE)) == {"broker-a": ["10.0.0.50:8081"]}


def test_a_switchover_fails_no_call_of_a_client_with_the_old_route():
    world = elected()
    former = world.master()
    sdk = world.sdk_at(former)
    switched = former.client.begin(requests.HandOver())
    streams = [sdk.begin(sending(message(b"%d" % number))) for number in range(8)]
    world.settle()
    assert (switched[0].code, former.broker.roles.is_serving) == (ResponseCode.SUCCESS, False)
    assert {sdk.replies(stream)[0].status.code for stream in streams} == {Code.OK}
    received = sdk.receive()
    assert sorted(bodies_of(received)) == [b"%d" % number for number in range(8)]
    sdk.ack(*received)
    assert world.master().broker.current_term().writes().popping.in_flight == 0
    assert unpack_host(world.master().client.read_all()[-1].born_host)[0] == CLIENT_IP


def test_a_relayed_poll_is_short_as_it_cannot_be_cancelled():
    world = elected()
    sdk = world.sdk_at(world.replicas()[0])
    stream = sdk.begin(receive_request(wait_s=20))
    world.advance(1.5)
    assert received_in(sdk.replies(stream)) == []


def test_with_no_master_a_call_is_refused_with_the_cause():
    world = elected()
    survivor = world.replicas()[0]
    for member in set(world.members) - {survivor}:
        member.kill()
    sdk = world.sdk_at(survivor)
    stream = sdk.begin(sending(message()))
    world.advance(5)
    status = sdk.replies(stream)[0].status
    assert status.code == Code.INTERNAL_SERVER_ERROR
    assert status.message


def test_a_client_gains_no_right_by_calling_a_replica(tmp_path):
    write_rules(tmp_path)
    keys = {"aclEnable": "true", "rocketmqHome": tmp_path, "brokerAccessKey": ADMIN.access_key}
    world = elected(ADMIN, **keys)
    shop, stranger = (world.sdk_at(world.replicas()[0], credentials=c) for c in (SHOP, STRANGER))
    shop.send()
    (got,) = shop.receive()
    for request in (sending(message()), receive_request(), acking(got)):
        assert stranger.code(request) == Code.UNAUTHORIZED
    envelope = RelayedCall("SendMessage", "c"), sending(message()).SerializeToString()
    assert "admin" in Client(world, world.master().address, SHOP).call(*envelope).remark


@pytest.mark.parametrize("has_client", [False, True])
def test_a_stopping_master_waits_out_an_sdks_route(has_client):
    world = elected()
    former, began_s = world.master(), world.network.now_s
    if has_client:
        world.sdk_at(former).start_consumer()
    world.wait(former.terminate())
    assert (world.network.now_s - began_s > 30) == has_client
