"""Topics, groups, offsets and locks follow the log, in elected sets and static pairs alike."""

import pytest

from tests.support.broker import ROOT, log_offset, pull_request, send_request
from tests.support.world.replica_set import World
from tests.support.world.scenes import started, store_unconfirmed
from txrocket.broker.tables.locks import LEASE_S
from txrocket.runtime.disk import DiskUsage
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig, LockedQueues, MessageQueue, QueuesToLock
from txrocket.wire.codes import ResponseCode


def lock_body(client_id, *queue_ids):
    queues = [MessageQueue("broker-a", queue_id, "Orders") for queue_id in queue_ids]
    return fastjson.encode(QueuesToLock("billing", client_id, queues))


def lock(member, client_id, *queue_ids):
    reply = member.client.ok(requests.LockQueues(), lock_body(client_id, *queue_ids))
    return [queue.queue_id for queue in fastjson.decode(reply.body, LockedQueues).queues]


class Elected:
    def __init__(self):
        self.world, self.master, self.replica = started(2)

    def fail_over(self):
        self.master.kill()
        return self.world.master()


class Static:
    def __init__(self):
        self.world = world = World(2, promotionReadOnlyTime=0)
        self.master, self.replica = world.members
        self.master.start(is_elected=False, brokerRole="SYNC_MASTER")
        self.replica.start(is_elected=False, brokerRole="SLAVE", brokerId=1)
        world.advance(2)
        self.master.client.create_topic()
        self.master.client.send(b"first")

    def fail_over(self):
        self.master.kill()
        self.replica.kill()
        self.replica.start(is_elected=False)
        self.world.advance(0.5)
        return self.replica


@pytest.fixture(params=[Elected, Static])
def pair(request):
    return request.param()


def test_what_was_answered_just_before_a_failover_is_there_exactly(pair):
    client = pair.master.client
    client.create_topic("Wide", 16)
    client.create_topic("Gone")
    client.ok(requests.DeleteTopic("Gone"))
    client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("audit", retry_max_times=3)))
    client.ok(send_request("ByFirstUse", default_topic_queue_nums=7))
    core = pair.fail_over().core
    queues = {name: topic.write_queue_nums for name, topic in core.topics.by_name.items()}
    assert (queues["Wide"], queues["ByFirstUse"], "Gone" in queues) == (16, 7, False)
    assert core.groups.by_name["audit"].retry_max_times == 3


def test_offsets_and_what_a_heartbeat_creates_are_less_than_a_second_behind(pair):
    pair.master.client.join("audit")
    pair.master.client.commit(1)
    pair.world.advance(0.6)
    new = pair.fail_over()
    assert new.client.committed() == 1
    assert "audit" in new.core.groups.by_name
    assert "%RETRY%audit" in new.core.topics.by_name


def test_a_new_master_has_the_locks_and_gives_each_a_full_lease(pair):
    assert lock(pair.master, "one", 0, 1) == [0, 1]
    pair.master.client.ok(requests.UnlockQueues(), lock_body("one", 1))
    pair.world.advance(LEASE_S - 5)
    new = pair.fail_over()
    pair.world.advance(LEASE_S - 5)
    assert lock(new, "two", 0, 1) == [1]
    pair.world.advance(6)
    assert lock(new, "two", 0) == [0]


def test_a_lapse_is_noted_and_a_renewal_is_not(pair):
    lock(pair.master, "one", 0, 1)
    end = pair.master.core.store.lookup.written_end
    pair.world.advance(LEASE_S - 10)
    lock(pair.master, "one", 0)
    assert pair.master.core.store.lookup.written_end == end
    pair.world.advance(30)
    assert lock(pair.fail_over(), "two", 0, 1) == [1]


def test_a_master_that_cannot_commit_renews_no_lock():
    world, master, *_ = started()
    lock(master, "one", 0)
    store_unconfirmed(world, master, b"unsafe")
    world.advance(2)
    reply = master.client.call(requests.LockQueues(), lock_body("one", 0))
    assert reply.code == ResponseCode.SERVICE_NOT_AVAILABLE


def test_a_lone_master_notes_neither_offsets_nor_locks(rig, client):
    client.send()
    end = rig.core.store.lookup.written_end
    client.commit(1)
    client.ok(requests.LockQueues(), lock_body("one", 0))
    rig.advance(10)
    assert rig.core.store.lookup.written_end == end
    assert rig.disk.size(ROOT / "config" / "txrocketLocks.json") is None


def test_a_member_that_lacks_expired_log_gets_a_snapshot():
    world, master, replica = started(2)
    master.client.create_topic("Wide", 16)
    master.client.commit(1)
    lock(master, "one", *range(2500))
    replica.wipe()
    master.client.send_numbered(5, size=40_000, topic="Filler")
    world.advance(5)
    master.disk.disk_usage = DiskUsage(88, 12)
    world.advance(10)
    assert master.core.store.lookup.log_start > 0
    replica.start()
    world.settle()
    for member in world.members:
        member.kill()
    replica.start()
    new = world.master()
    assert new.client.send().fields["queueOffset"] == "1"
    assert (new.core.topics.by_name["Wide"].write_queue_nums, new.client.committed()) == (16, 1)
    assert lock(new, "two", 0, 2499, 2500) == [2500]


def test_a_failover_takes_no_snapshot_for_a_replica_that_has_followed_all_along(monkeypatch):
    world, master, *_ = started()
    monkeypatch.delattr("txrocket.broker.replication.elected.follower.fetch_tables")
    master.kill()
    world.settle()
    assert len(world.etcd.value.in_sync) == 2


def test_a_topic_whose_deletion_was_cut_off_is_back_as_it_was():
    world, master, ahead, behind = started(minInSyncReplicas=2)
    master.client.create_topic("Wide", 16)
    master.client.send(b"kept", "Wide")
    master.client.commit(1, "Wide")
    world.advance(1)
    world.network.cut(behind.ip, master.ip)
    deleting = master.client.begin(requests.DeleteTopic("Wide"))
    world.advance(0.1)
    assert "Wide" not in ahead.core.topics.by_name
    ahead.pause()
    master.kill()
    world.advance(0.1)
    master.start()
    master.pause()
    world.network.cut(master.ip, "10.0.0.100")
    behind.client.ok(requests.TakeOver())
    world.network.heal()
    for member in (ahead, master):
        member.resume()
    world.settle()
    assert not hasattr(deleting[0], "code")
    for member in world.members:
        assert member.core.topics.by_name["Wide"].write_queue_nums == 16
        assert (member.client.bodies("Wide"), member.client.committed("Wide")) == ([b"kept"], 1)


def test_offsets_committed_to_a_static_slave_reach_its_master():
    pair = Static()
    master, slave = pair.master, pair.replica
    master.client.send_numbered(3)
    master.kill()
    slave.client.commit(2)
    master.start(is_elected=False)
    pair.world.advance(2)
    assert master.client.committed() == 2
    slave.client.commit(3)
    pair.world.advance(6)
    assert master.client.committed() == slave.client.committed() == 3


def test_a_deposed_master_sends_no_consumer_back():
    world, old, *_ = started()
    store_unconfirmed(world, old, b"unsafe")
    world.advance(4)
    assert old.client.call(pull_request(offset=5)).code == ResponseCode.PULL_NOT_FOUND
    assert world.master().client.pull(offset=5).code == ResponseCode.PULL_OFFSET_MOVED


def test_a_new_master_lists_those_who_hold_locks_until_their_heartbeats_can_have_come():
    world, master, _ = started(2)
    lock(master, "holder", 0)
    lock(master, "leaver", 1)
    master.kill()
    client = world.master().client
    client.join(client_id="early")
    client.ok(requests.UnlockQueues(), lock_body("leaver", 1))
    assert client.json(requests.ListMembers("billing"))["consumerIdList"] == ["early", "holder"]
    world.advance(61)
    assert client.json(requests.ListMembers("billing"))["consumerIdList"] == ["early"]


def test_a_dead_letter_that_outran_its_topics_note_gives_every_member_the_topic():
    world = World().start()
    master = world.master()
    receipt = master.client.send(b"poison")
    master.client.ok(requests.SendBack(log_offset(receipt), "billing", delay_level=-1))
    master.kill()
    assert world.master().client.bodies("%DLQ%billing") == [b"poison"]
    world.advance(1)
    assert all("%DLQ%billing" in m.core.topics.by_name for m in world.members if m.is_up)
