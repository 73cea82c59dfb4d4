"""Who is in sync, who is elected, and what a wrong conf is told."""

import pytest

from tests.support.acl import ADMIN, SHOP, write_rules
from tests.support.broker import ROOT, pull_request, send_request
from tests.support.world.replica_set import Client, Member, World
from tests.support.world.scenes import started, store_unconfirmed
from txrocket.runtime.disk import DiskUsage
from txrocket.store.folder import StoreFolder
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

UNAVAILABLE = ResponseCode.SERVICE_NOT_AVAILABLE


def seconds_to_elect(world):
    began_s = world.network.now_s
    world.master()
    return world.network.now_s - began_s


def test_a_killed_master_is_replaced_at_once_and_a_paused_one_when_its_lease_ends():
    world, *_ = started(4)
    for _ in range(2):
        world.master().kill()
        assert seconds_to_elect(world) < 0.3
    world.master().pause()
    assert 2 < seconds_to_elect(world) < 3.5


def test_replicas_register_under_distinct_ids_and_the_master_as_0():
    world, master, *replicas = started()
    world.advance(1.5)
    route = world.routed()
    assert route.pop(0) == master.address
    assert sorted(route.values()) == [replica.address for replica in replicas]
    assert set(route) <= {1, 2, 3}


def test_a_closed_link_is_dropped_at_once_and_a_silent_one_after_two_seconds():
    world, master, killed, paused = started()
    for fault, least_s, most_s in ((killed.kill, 0, 0.2), (paused.pause, 1.9, 2.7)):
        fault()
        began_s = world.network.now_s
        master.client.send()
        assert least_s < world.network.now_s - began_s < most_s
    assert world.etcd.value.in_sync == (master.member_id,)


def test_with_too_few_members_a_send_is_refused_before_it_is_stored():
    world, master, *replicas = started(minInSyncReplicas=2)
    for replica in replicas:
        replica.kill()
    world.advance(0.1)
    end = master.status().log_end
    reply = master.client.call(send_request())
    assert (reply.code, master.status().log_end) == (UNAVAILABLE, end)
    assert "only 1 of the 3 known members" in reply.remark
    world.advance(30)
    assert (len(world.etcd.value.in_sync), world.etcd.value.epoch) == (2, 1)
    replicas[0].start()
    world.settle()
    assert world.master() is master


def test_min_in_sync_above_the_members_there_are_is_named():
    world = World(2, minInSyncReplicas=3)
    for member in world.members:
        member.start()
    world.advance(10)
    replies = [member.client.call(send_request()) for member in world.members]
    assert [reply.code for reply in replies] == [UNAVAILABLE] * 2
    assert any("minInSyncReplicas is 3" in reply.remark for reply in replies)


def test_a_member_with_other_file_sizes_is_told_so_and_copies_nothing():
    world, master, replica = started(2)
    replica.wipe()
    replica.start(mappedFileSizeCommitLog=32768)
    world.advance(10)
    assert "the same mappedFileSizeCommitLog" in replica.status().complaint
    assert (replica.status().log_end, world.etcd.value.in_sync) == (0, (master.member_id,))


def test_a_member_joins_under_a_load_that_it_never_draws_level_with():
    world, master, replica = started(2, flushDiskType="ASYNC_FLUSH")
    replica.wipe()
    replica.start()
    for _ in range(3000):
        master.client.begin(send_request())
        world.advance(0.0002)
    assert replica.member_id in world.etcd.value.in_sync


def test_master_and_replica_sync_at_the_same_time():
    world, master, replica = started(2)
    master.core.machine.syncer._free_s = world.network.now_s + 1
    sending = master.client.begin(send_request(), b"second")
    world.advance(0.5)
    assert replica.core.store.commit_point.durable_end == master.status().log_end
    assert (sending, replica.client.bodies()) == ([], [b"first"])


def test_a_held_pull_and_a_query_see_a_message_only_once_it_is_committed():
    world, master, replica = started(2)
    held = master.client.begin(pull_request(offset=1, hold_s=15))
    replica.pause()
    master.client.begin(send_request(properties={"KEYS": "k"}), b"second")
    world.advance(1)
    assert (held, master.client.by_key("k"), master.client.offsets()) == ([], [], (0, 1))
    replica.resume()
    world.advance(0.2)
    assert (held[0].code, len(master.client.by_key("k"))) == (ResponseCode.SUCCESS, 1)


def test_after_a_start_nothing_beyond_the_saved_commit_point_is_shown():
    world, master, _ = started(2)
    world.advance(5)
    store_unconfirmed(world, master, b"unsafe")
    master.kill()
    master.start()
    assert master.client.bodies() == [b"first"]


def test_of_members_that_all_crashed_under_async_flush_the_longest_log_wins():
    world, master, short, long = started(flushDiskType="ASYNC_FLUSH")
    world.advance(1)
    master.client.send(b"second")
    for member in (master, short):
        member.disk.ignores_sync = lambda path: path.parent.name == "commitlog"
    disks = [member.disk for member in (master, short)]
    for member in world.members:
        member.kill()
    for member, disk in zip((master, short), disks, strict=True):
        for _, node in disk._root.walk(ROOT):
            node.unsynced = []
        member.disk = disk.after_power_cut(world.random)
        member.start()
    world.advance(10)
    assert not world.serving()
    assert f"compare its log with that of {long.address}" in short.status().complaint
    long.start()
    assert world.master() is long
    assert long.client.bodies() == [b"first", b"second"]


@pytest.mark.parametrize("visitor", ["repair", "Apache"])
def test_a_store_that_was_repaired_or_used_by_apache_stands_only_after_catching_up(visitor):
    world, master, replica = started(2, minInSyncReplicas=2)
    replica.stop()
    master.kill()
    if visitor == "repair":
        StoreFolder(replica.disk, replica.last_broker.core.config).mark_repaired()
    else:
        replica.disk.overwrite(ROOT / "checkpoint", 0, b"\1")
    replica.start(minInSyncReplicas=1)
    world.advance(10)
    assert not world.serving()
    master.start()
    world.settle()
    master.kill()
    assert world.master().client.bodies() == [b"first"]


def test_what_was_stored_under_static_roles_meanwhile_is_never_cut():
    world, _, replica = started(2)
    replica.stop()
    replica.start(is_elected=False, promotionReadOnlyTime=0, brokerName="broker-b")
    world.advance(1)
    replica.client.send(b"static")
    replica.stop()
    replica.start()
    world.advance(10)
    assert "--force" in replica.status().complaint
    replica.client.ok(requests.TakeOver(force=True))
    world.settle()
    assert world.master().client.bodies() == [b"first", b"static"]


def test_a_member_seeded_from_a_snapshot_of_another_takes_a_new_id():
    world, master, replica, newcomer = started()
    for source in (master, replica):
        newcomer.kill()
        newcomer.disk = source.disk.after_kill()
        newcomer.start()
        world.advance(2)
        world.settle()
        assert len({member.member_id for member in world.members}) == 3
    assert world.master() is master


def test_a_master_whose_disk_fails_gives_way():
    world, master, *_ = started()
    master.disk.fail("sync", "commitlog")
    assert master.client.call(send_request()).code == UNAVAILABLE
    world.advance(3)
    assert world.master() is not master
    world.master().client.send()


def test_a_switchover_keeps_the_old_master_in_sync_and_the_route_never_lacks_a_master():
    world, old, new, _ = started()
    handing = old.client.begin(requests.HandOver(new.address))
    while not handing:
        assert 0 in world.routed()
    assert (handing[0].fields["master"], world.serving()) == (new.address, new)
    assert len(world.etcd.value.in_sync) == 3


@pytest.mark.parametrize("fault", ["successor", "etcd", "address"])
def test_a_switchover_that_fails_says_why_and_the_master_goes_on(fault):
    world, master, replica, _ = started()
    world.etcd.is_down = fault == "etcd"
    if fault == "successor":
        world.network.cut(replica.ip, "10.0.0.100")
    reply = master.client.call(requests.HandOver("x:1" if fault == "address" else replica.address))
    assert ("not a replica" if fault == "address" else "has not taken over") in reply.remark
    master.client.send()
    assert world.master() is master


def test_a_stopping_replica_is_dropped_before_it_goes():
    world, _, replica, _ = started()
    assert world.wait(replica.broker.roles.retire())
    assert replica.member_id not in world.etcd.value.in_sync


def test_under_access_control_only_an_admin_may_follow(tmp_path):
    write_rules(tmp_path)
    world = World(2, aclEnable="true", rocketmqHome=tmp_path, brokerAccessKey=ADMIN.access_key)
    master, (replica,) = world.start().master(), world.replicas()
    shop = Client(world, master.address, SHOP)
    shop.send()
    for client in (shop, master.client):
        assert client.call(requests.Follow("x:1")).code != ResponseCode.SUCCESS
    replica.wipe()
    replica.start(brokerAccessKey=SHOP.access_key)
    world.advance(3)
    assert "admin" in replica.status().complaint


def test_a_promoted_static_slave_keeps_the_route_when_the_old_master_returns():
    world = World(2, promotionReadOnlyTime=0)
    old, new = world.members
    old.start(is_elected=False).client.create_topic()
    new.start(is_elected=False, brokerRole="SLAVE", brokerId=1)
    world.advance(2)
    old.kill()
    for _ in range(2):  # a restart takes no further epoch
        new.stop()
        new.start(is_elected=False)
        world.advance(1)
    old.start(is_elected=False)
    world.advance(35)
    assert (world.routed(), new.status().epoch, old.status().epoch) == ({0: new.address}, 1, 0)


def expire_all_but_the_last_file(world, member):
    world.master().client.send_numbered(5, size=40_000, topic="Filler")
    world.advance(5)
    roomy, member.disk.disk_usage = member.disk.disk_usage, DiskUsage(88, 12)
    world.advance(10)
    member.disk.disk_usage = roomy


def test_a_member_whose_log_has_expired_on_the_master_starts_over_by_itself():
    world, master, replica = started(2)
    for _ in range(2):  # the second time its own log does not begin at 0
        replica.stop()
        expire_all_but_the_last_file(world, master)
        replica.start()
        world.settle()
        assert replica.log() == master.log()
    master.kill()
    assert world.master().client.send().fields["queueOffset"] == "1"


def test_a_replica_short_of_room_keeps_what_may_wait_in_its_log():
    world, master, replica = started(2)
    master.client.send(b"timer", TIMER_DELAY_SEC="30")
    expire_all_but_the_last_file(world, replica)
    master.kill()
    world.advance(30)
    assert replica.client.bodies() == [b"first", b"timer"]


def test_a_set_whose_members_all_come_back_at_other_addresses_elects_a_master():
    world, *_ = started(minInSyncReplicas=2)
    for member in world.members:
        member.kill()
    for number, member in enumerate(world.members):
        world.members[number] = moved = Member(world, f"10.0.1.{number + 1}", member.keys)
        moved.disk = member.disk
        moved.start()
    world.settle()
    assert world.master().client.bodies() == [b"first"]
