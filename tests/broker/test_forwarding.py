"""Requests for the master that reach another member, as they do by a stock client's old route."""

import pytest
from twisted.internet.defer import Deferred

from tests.support.acl import ADMIN, RULES, SHOP, STRANGER, write_rules
from tests.support.broker import log_offset, send_request
from tests.support.logs import logged, no_traceback_logged
from tests.support.world.etcd import ETCD_IP
from tests.support.world.replica_set import CLIENT_IP, Client, World
from txrocket.remoting import connection as connections
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import pack_host, unpack_host
from txrocket.wire.bodies import (
    HeartbeatData,
    LockedQueues,
    MessageQueue,
    ProducerData,
    QueuesToLock,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.forwarding import CLIENT_HOST, IS_UNLIMITED, MOVED_TO, NOT_SERVED
from txrocket.wire.frames import Command
from txrocket.wire.records import BatchEntry, encode_batch
from txrocket.wire.signing import sign

QUEUE = MessageQueue("broker-a", 0, "Orders")
UNAVAILABLE = ResponseCode.SERVICE_NOT_AVAILABLE


@pytest.fixture(autouse=True)
def _no_bugs():
    with no_traceback_logged():
        yield


def started(credentials=None, **keys):
    world = World(minInSyncReplicas=2, **keys).start()
    Client(world, world.master().address, credentials).create_topic()
    world.settle()
    return world


@pytest.fixture
def world():
    return started()


def connect(world, member):
    async def dial():
        return await world.pool.connect(member.address)

    return world.wait(dial())


def begin(connection, command):
    outcomes = []
    connection.ask(command, 60, outcomes.append)
    return outcomes


def call(world, member, command):
    outcomes = begin(connect(world, member), command)
    assert world.advance(10, until=lambda: outcomes)
    return outcomes[0]


def lock_body(client_id, group="billing"):
    return fastjson.encode(QueuesToLock(group, client_id, [QUEUE]))


def granted(member, client_id):
    reply = member.client.ok(requests.LockQueues(), lock_body(client_id))
    return fastjson.decode(reply.body, LockedQueues).queues


def test_sends_of_each_kind_are_stored_by_the_master_as_the_clients_own(world):
    master, replica = world.master(), world.replicas()[0]
    batch = encode_batch([BatchEntry(0, b"in a batch", {})])
    receipts = [
        replica.client.ok(send_request(kind=requests.Send), b"first"),
        replica.client.send(b"second"),
        replica.client.ok(send_request(kind=requests.SendBatch, batch=True), batch),
    ]
    assert [receipt.fields["queueOffset"] for receipt in receipts] == ["0", "1", "2"]
    assert {receipt.fields[MOVED_TO] for receipt in receipts} == {master.address}
    assert MOVED_TO not in master.client.send(b"direct").fields
    records = master.client.read_all()
    assert [record.body for record in records] == [b"first", b"second", b"in a batch", b"direct"]
    assert {unpack_host(record.born_host)[0] for record in records} == {CLIENT_IP}


def test_the_masters_refusal_is_passed_back(world):
    reply = world.replicas()[0].client.call(send_request(queue=99), b"x")
    assert (reply.code, "no queue 99" in reply.remark) == (ResponseCode.SYSTEM_ERROR, True)


def test_transactions_send_backs_and_timers_work_through_a_replica(world):
    master, client = world.master(), world.replicas()[0].client
    assert client.decide(client.send_half()).code == ResponseCode.SUCCESS
    assert master.client.bodies() == [b"half"]
    client.ok(requests.SendBack(log_offset(client.send(b"failed")), "billing", -1))
    assert master.client.bodies("%DLQ%billing") == [b"failed"]
    due = str(int(world.network.now_s + 60) * 1000)
    client.send(TIMER_DELIVER_MS=due, UNIQ_KEY="A1")
    handle = client.send(TIMER_DELIVER_MS=due, UNIQ_KEY="A2").fields["recallHandle"]
    client.ok(requests.CancelTimer("Orders", "A1"))
    client.ok(requests.RecallMessage("Orders", handle))
    assert master.client.ok(requests.ListTimers()).fields["pendingCount"] == "0"


def test_locks_are_the_masters_whichever_member_is_asked(world):
    first, second = world.replicas()
    assert (granted(first, "c1"), granted(second, "c2")) == ([QUEUE], [])
    second.client.ok(requests.UnlockQueues(), lock_body("c1"))
    assert granted(world.master(), "c2") == [QUEUE]


def test_a_one_way_commit_arrives_though_its_client_hangs_up_during_an_election(world):
    master, replica = world.master(), world.replicas()[0]
    connection = connect(world, replica)
    master.pause()
    world.advance(2)
    connection.notify(requests.CommitOffset("Orders", 0, "billing", 7).command())
    connection.close()
    world.advance(4)
    assert world.master().client.committed() == 7


def test_a_replica_tells_the_masters_offset_and_without_a_master_its_own_at_once(world):
    master, replica = world.master(), world.replicas()[0]
    master.client.send_numbered(3)
    master.client.commit(3)
    assert replica.client.committed() == 3
    world.advance(2)
    master.pause()
    assert replica.client.committed() == 3  # it is passed on, and never answered
    for member in world.members:
        if member is not replica:
            member.kill()
    world.advance(1.5)
    began_s = world.network.now_s
    assert replica.client.committed() == 3
    assert world.network.now_s - began_s < 0.2


def test_changes_of_topics_are_not_passed_on(world):
    assert world.replicas()[0].client.call(requests.UpdateTopic("New", 1, 1)).code == UNAVAILABLE


@pytest.mark.parametrize("seed", range(8))
def test_sends_keep_their_order_and_none_fails_while_the_role_goes_round(seed):
    world = started(seed=seed)
    first, (second, third) = world.master(), world.replicas()
    connection, outcomes = connect(world, first), []
    for master, successor in ((first, second), (second, third), (third, first)):
        handed = master.client.begin(requests.HandOver(successor.address))
        for _ in range(100):
            outcomes.append(begin(connection, send_request().command(b"%d" % len(outcomes))))
            world.advance(0.01)
        assert handed[0].code == ResponseCode.SUCCESS, handed[0].remark
        world.settle()
    world.advance(1)
    assert {outcome[0].code for outcome in outcomes} == {ResponseCode.SUCCESS}
    assert first.client.bodies() == [b"%d" % number for number in range(300)]


def test_a_send_waits_for_an_election_and_is_refused_in_time_if_there_is_none(world):
    world.master().kill()
    survivor, other = [member for member in world.members if member.is_up]
    world.advance(0.1)
    assert survivor.client.send().fields["queueOffset"] == "0"
    master = world.master()
    replica = other if master is survivor else survivor
    master.kill()
    world.network.cut(replica.ip, ETCD_IP)
    world.advance(0.1)
    began_s = world.network.now_s
    assert replica.client.call(send_request(), b"x").code == UNAVAILABLE
    assert world.network.now_s - began_s < 2.8


def test_a_request_is_passed_on_once_only(world):
    command = send_request().command(b"x")
    command.fields[CLIENT_HOST] = pack_host("10.9.9.9", 1).hex()
    reply = call(world, world.replicas()[0], command)
    assert (reply.code, NOT_SERVED in reply.fields) == (UNAVAILABLE, True)
    assert world.master().client.bodies() == []


def test_a_bad_born_host_is_refused(world):
    command = send_request().command(b"x")
    command.fields[CLIENT_HOST] = "abcd"
    assert "not a packed address" in call(world, world.master(), command).remark


def test_a_connection_is_left_unread_while_too_much_of_it_is_held(world, monkeypatch):
    monkeypatch.setattr(connections, "MAX_UNANSWERED_BYTES", 50_000)
    master, replica = world.master(), world.replicas()[0]
    connection = connect(world, replica)
    master.pause()
    world.advance(1.5)
    outcomes = []
    for _ in range(40):
        outcomes.append(begin(connection, send_request().command(bytes(10_000))))
        world.advance(0.01)
    (line,) = replica.front_end.forwarder._lines.values()
    assert line._bytes < 150_000
    world.advance(5)
    assert {outcome[0].code for outcome in outcomes} == {ResponseCode.SUCCESS}
    assert not replica.front_end.forwarder._lines


@pytest.fixture
def guarded(tmp_path):
    write_rules(tmp_path, RULES)
    return started(ADMIN, aclEnable="true", rocketmqHome=tmp_path)


def test_a_client_gains_no_right_by_asking_a_replica(guarded):
    master, replica = guarded.master(), guarded.replicas()[0]
    shop, stranger = (Client(guarded, replica.address, who) for who in (SHOP, STRANGER))
    receipt, half = shop.send(), shop.send_half()
    denied = [
        stranger.call(requests.SendBack(log_offset(receipt), "theirs")),
        stranger.decide(half),
    ]
    master.pause()  # so these are the replica's own findings
    denied += [
        replica.client.call(send_request(), b"unsigned"),
        stranger.call(send_request(), b"x"),
        stranger.call(requests.CancelTimer("Orders", "A1")),
        stranger.call(requests.LockQueues(), lock_body("c1")),
        shop.call(requests.CommitOffset("Orders", 0, "theirs", 1)),
        shop.call(requests.SendBack(log_offset(receipt), "theirs")),
    ]
    assert all("AclException" in reply.remark for reply in denied)
    master.resume()
    assert shop.decide(half).code == ResponseCode.SUCCESS
    assert shop.send(topic="RMQ_SYS_TRACE_TOPIC").fields[MOVED_TO] == master.address


def test_only_an_admin_may_speak_for_another(guarded):
    def send_as(credentials):
        command = send_request().command(b"x")
        command.fields |= {CLIENT_HOST: pack_host("10.9.9.9", 1).hex(), IS_UNLIMITED: "true"}
        return call(guarded, guarded.master(), sign(command, credentials))

    assert "needs an admin" in send_as(SHOP).remark
    assert send_as(ADMIN).code == ResponseCode.SUCCESS
    (record,) = Client(guarded, guarded.master().address, ADMIN).read_all()
    assert unpack_host(record.born_host) == ("10.9.9.9", 1)


# Stopping


def as_java(request, body=b"x"):
    return Command(request.code, request.command().fields, body, language="JAVA")


def terminate(member):
    return Deferred.fromCoroutine(member.terminate())


def test_a_master_that_no_producer_uses_hands_over_and_stops_at_once(world):
    master = world.master()
    terminate(master)
    assert world.advance(2, until=lambda: not master.is_up)
    assert world.serving()


@pytest.mark.parametrize("known_by", ["a send", "a heartbeat"])
def test_a_stopping_master_serves_an_idle_producer_for_as_long_as_its_route_lasts(world, known_by):
    master = world.master()
    heartbeat = fastjson.encode(HeartbeatData("p1", [], [ProducerData("shop")]))
    is_send = known_by == "a send"
    call(world, master, as_java(send_request() if is_send else requests.Heartbeat(), heartbeat))
    with logged() as lines:
        terminate(master)
        world.advance(29)
    assert any("a second signal ends the wait" in line for line in lines)
    assert master.address not in world.routed().values()
    assert call(world, master, as_java(send_request())).code == ResponseCode.SUCCESS
    assert world.advance(4.5, until=lambda: not master.is_up)


@pytest.mark.parametrize("how", ["the producer hangs up", "a second signal"])
def test_the_wait_ends_early(world, how):
    master = world.master()
    call(world, master, as_java(send_request()))
    terminate(master)
    assert not world.advance(5, until=lambda: not master.is_up)
    if how == "a second signal":
        master.front_end.forwarder.linger.cut_short()
    else:
        connect(world, master).close()
    assert world.advance(1, until=lambda: not master.is_up)


def test_a_producer_that_never_leaves_is_served_for_35_s(world):
    master = world.master()
    call(world, master, as_java(send_request()))
    terminate(master)
    for _ in range(34):
        assert call(world, master, as_java(send_request())).code == ResponseCode.SUCCESS
        world.advance(0.98)
    assert world.advance(3, until=lambda: not master.is_up)


@pytest.mark.parametrize(("later_s", "stays"), [(5, True), (40, False)])
def test_a_replica_waits_only_if_it_was_the_master_lately(world, later_s, stays):
    former = world.master()
    call(world, former, as_java(send_request()))
    world.hand_over(world.replicas()[0])
    world.advance(later_s)
    terminate(former)
    world.advance(10)
    assert former.is_up == stays


def test_what_was_passed_on_is_answered_before_the_stop(world):
    master, replica = world.master(), world.replicas()[0]
    replica.client.send()
    master.pause()
    outcome = replica.client.begin(send_request(), b"x")
    world.advance(0.1)
    stopped = Deferred.fromCoroutine(replica.front_end.forwarder.stop())
    world.advance(0.3)
    assert not stopped.called
    master.resume()
    world.advance(0.3)
    assert (stopped.called, outcome[0].code) == (True, ResponseCode.SUCCESS)
