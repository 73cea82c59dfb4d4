"""Histories of an elected replica set that must end well."""

import pytest

from tests.support.broker import log_offset, send_request
from tests.support.world.etcd import ETCD_IP
from tests.support.world.replica_set import NAME_SERVER_IP, World
from tests.support.world.scenes import started, store_unconfirmed
from txrocket.broker.replication.electors.elector import Reading
from txrocket.store.cut_files import cut_files, records_in
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

UNAVAILABLE = ResponseCode.SERVICE_NOT_AVAILABLE


def cut_bodies(member):
    paths = cut_files(member.disk, member.core.config)
    records = [record for path in paths for record in records_in(member.disk, path)]
    return [record.body for record in records if record.topic == "Orders"]


def test_a_paused_master_acknowledges_nothing_that_only_it_has_and_returns_as_a_replica():
    world, old, *_ = started(minInSyncReplicas=2)
    old.pause()
    outcomes = [old.client.begin(send_request(), b"late %d" % n) for n in range(3)]
    creation = old.client.begin(requests.UpdateTopic("Ghost", 4, 4))
    world.advance(4)
    new = world.master()
    new.client.send(b"second")
    old.resume()
    world.advance(3)
    world.settle()
    assert [reply.code for (reply,) in (*outcomes, creation)] == [UNAVAILABLE] * 4
    assert (world.master(), old.status().role) == (new, "replica")
    assert old.client.bodies() == new.client.bodies() == [b"first", b"second"]
    assert cut_bodies(old) == [b"late 0", b"late 1", b"late 2"]
    assert not any("Ghost" in member.core.topics.by_name for member in world.members)


@pytest.mark.parametrize("least", [1, 2])
def test_a_master_that_reaches_only_clients_acknowledges_and_shows_nothing(least):
    world, old, *_ = started(minInSyncReplicas=least)
    outcomes = store_unconfirmed(world, old, b"unsafe")
    assert old.client.bodies() == [b"first"]
    world.advance(5)
    assert outcomes[0].code == old.client.call(send_request()).code == UNAVAILABLE
    assert world.master() is not old
    assert world.master().client.bodies() == [b"first"]


def test_a_master_without_etcd_serves_until_a_member_fails():
    world, master, replica, other = started()
    world.network.cut(master.ip, ETCD_IP)
    world.advance(10)
    master.client.send(b"second")
    assert world.master() is master
    replica.kill()
    world.advance(0.5)
    assert "cannot be dropped while etcd" in master.client.call(send_request()).remark
    world.advance(8)
    assert world.master() is other
    assert other.client.bodies() == [b"first", b"second"]


def test_while_etcd_is_down_a_restarted_master_waits_for_it():
    world, master, *_ = started()
    world.etcd.is_down = True
    world.advance(10)
    master.client.send(b"second")
    master.kill()
    master.start()
    world.advance(10)
    assert not world.serving()
    assert set(world.complaints().values()) == {"etcd does not answer"}
    world.etcd.is_down = False
    assert world.master().client.bodies() == [b"first", b"second"]


def test_a_replica_that_had_dropped_out_is_elected_only_by_force():
    world, master, replica = started(2)
    replica.kill()
    master.client.send(b"only on the master")
    master.kill()
    replica.start()
    world.advance(20)
    status = replica.status()
    assert not world.serving()
    assert f"is not in sync; only {master.address} may be elected" in status.complaint
    assert "--force" in status.complaint
    assert "not in sync" in replica.client.call(requests.TakeOver()).remark

    replica.client.ok(requests.TakeOver(force=True))
    world.master().client.send(b"after force")
    master.start()
    world.settle()
    assert master.client.bodies() == [b"first", b"after force"]
    assert cut_bodies(master) == [b"only on the master"]


def test_a_swap_that_drops_a_member_counts_only_once_it_is_known_to_have_landed():
    world, master, replica = started(2)
    world.etcd.holds_swaps = True
    replica.kill()
    sending = master.client.begin(send_request(), b"second")
    world.advance(8)
    assert sending[0].code == UNAVAILABLE
    assert master.client.bodies() == [b"first"]
    world.etcd.land_swaps()
    world.advance(3)
    master.client.send(b"third")


def test_a_member_counts_while_a_swap_that_adds_it_may_still_land():
    world, master, replica = started(2)
    replica.kill()
    world.settle()
    world.advance(1)
    world.etcd.holds_swaps = True
    replica.start()
    world.advance(5)
    assert len(world.etcd.value.in_sync) == 1
    assert any(len(value.in_sync) == 2 for value in world.etcd.possible_values())
    replica.pause()
    assert master.client.call(send_request(), b"unsafe").code == UNAVAILABLE
    master.kill()
    world.etcd.land_swaps()
    replica.resume()
    assert world.master().client.bodies()[0] == b"first"


def test_a_member_that_returns_from_two_epochs_ago_cuts_to_the_right_place():
    world, first, *_ = started(4)
    store_unconfirmed(world, first, b"unsafe")
    first.kill()
    world.network.heal()
    for replica in world.members:  # what the network still held is lost with its connection
        if replica.is_up:
            replica.kill()
            replica.start()
    world.settle()
    world.master().kill()
    world.master().client.send(b"second")
    first.start()
    world.settle()
    assert (first.status().epoch, first.client.bodies()) == (3, [b"first", b"second"])
    assert cut_bodies(first) == [b"unsafe"]
    assert first.log() == world.master().log()


@pytest.mark.parametrize("end", ["kill", "cut_power"])
def test_a_member_that_dies_at_any_step_of_a_cut_cuts_again(end):
    world, old, *_ = started()
    store_unconfirmed(world, old, b"unsafe")
    world.advance(4)
    world.master().client.send(b"second")
    old.kill()
    world.network.heal()
    before_the_cut, steps = old.disk, 0
    while old.disk is not before_the_cut or not steps:
        steps += 1
        old.disk = before_the_cut.after_kill()
        old.start()
        countdown = iter(range(steps, -1000, -1))
        old.disk.before = lambda *_, left=countdown: next(left) == 1 and getattr(old, end)()
        world.advance(0.4, until=lambda: not old.is_up or old.status().can_stand)
        if has_finished := old.is_up:
            old.disk.mend()
        else:
            old.start()
        assert b"unsafe" not in old.client.bodies()
        world.settle()
        assert old.client.bodies() == [b"first", b"second"]
        assert (cut_bodies(old), old.log()) == ([b"unsafe"], world.master().log())
        old.kill()
        if has_finished:
            break
    assert steps > 30


def test_a_wiped_replica_at_the_same_address_is_not_elected():
    world, master, replica = started(2, minInSyncReplicas=2)
    world.network.cut(replica.ip, master.ip)
    replica.wipe()
    replica.start()
    master.kill()
    world.network.heal()
    world.advance(20)
    assert len(world.etcd.value.in_sync) == 2
    assert (world.serving(), replica.status().is_in_sync) == (None, False)
    master.start()
    world.settle()
    assert replica.client.bodies() == [b"first"]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_member_restored_from_a_backup_is_not_elected(is_stopped):
    world, master, replica = started(2, minInSyncReplicas=2)
    if is_stopped:
        replica.stop()
    backup = replica.disk.backup()
    if is_stopped:
        replica.start()
        world.settle()
    master.client.send(b"second")
    master.kill()
    replica.kill()
    replica.disk = backup
    replica.start(minInSyncReplicas=1)
    world.advance(20)
    assert (world.serving(), replica.status().is_in_sync) == (None, False)


def test_a_member_whose_volume_was_rolled_back_leaves_the_role_to_one_that_knows_better():
    world, master, rolled_back, other = started()
    snapshot = rolled_back.disk.after_kill()
    master.client.send(b"second")
    world.settle()
    world.network.cut(other.ip, ETCD_IP)
    master.kill()
    rolled_back.kill()
    rolled_back.disk = snapshot
    rolled_back.start()
    world.advance(10)
    assert "has committed messages that it lacks" in rolled_back.status().complaint
    world.network.heal()
    assert world.master().client.bodies() == [b"first", b"second"]


def test_a_late_registration_of_the_old_master_leaves_the_route_with_the_new():
    world, old, *_ = started()
    world.network.cut(old.ip, NAME_SERVER_IP)
    old.broker.registrar.register_now()
    store_unconfirmed(world, old, b"unsafe")
    world.advance(4)
    new = world.master()
    world.network.heal()
    world.network.cut(old.ip, ETCD_IP, *(m.ip for m in world.members if m is not old))
    for _ in range(40):
        world.advance(1)
        assert (old.status().role, world.routed()[0]) == ("master", new.address)


@pytest.mark.parametrize("loss", ["all", "the last epochs", "the last swap"])
def test_after_etcd_loses_data_nothing_is_cut_and_the_operator_is_told_what_to_run(loss):
    world, master, replica, other = started()
    backup = Reading(None, 0) if loss == "all" else world.etcd.reading
    other.kill()
    if loss != "the last swap":
        world.hand_over(replica)
    world.master().client.send(b"second")
    world.settle()
    world.advance(1)
    epoch = world.etcd.value.epoch
    world.etcd.restore(backup)
    other.start()
    world.advance(20)
    assert (world.serving(), world.etcd.reading) == (None, backup)
    for member in world.members:
        assert "`txrocket switchover broker-a --force`" in member.status().complaint
    assert master.client.bodies() == replica.client.bodies() == [b"first", b"second"]

    replica.client.ok(requests.TakeOver(force=True))
    world.settle()
    assert (world.master(), world.etcd.value.epoch) == (replica, epoch + 1)
    assert [m.client.bodies() for m in world.members] == [[b"first", b"second"]] * 3


def test_an_empty_member_begins_no_new_set_when_etcd_has_lost_the_old():
    world, _, replica = started(2)
    world.etcd.restore(Reading(None, 0))
    replica.wipe()
    world.advance(3)
    replica.start()
    world.advance(20)
    assert world.etcd.value is None
    assert "belongs to a set of which etcd has no value" in replica.status().complaint


def test_a_store_of_another_set_neither_cuts_nor_confirms():
    world, master, replica = started(2)
    stranger = started(1, seed=1)[1]
    stranger.stop()
    replica.kill()
    replica.disk, log = stranger.disk, stranger.log()
    replica.start()
    world.advance(10)
    assert "another replica set" in replica.status().complaint
    assert (replica.log(), world.etcd.value.in_sync) == (log, (master.member_id,))


@pytest.mark.parametrize("change", ["kill", "switchover"])
def test_work_that_waits_is_done_once_across_two_changes_of_master(change):
    world, first, second = started(2, messageDelayLevel="1s 5s 10s")

    def move(old, new):
        if change == "kill":
            old.kill()
            world.master()
            old.start()
            world.settle()
        else:
            world.hand_over(new)
        assert world.master() is new

    client = first.client
    client.send(b"soon", DELAY="1")
    client.send(b"delayed", DELAY="3")
    client.send(b"timer", TIMER_DELAY_SEC="9")
    client.send(b"cancelled", TIMER_DELAY_SEC="9", UNIQ_KEY="A" * 32)
    halves = [client.send_half(b"half %d" % number) for number in range(3)]
    client.ok(requests.SendBack(log_offset(client.send(b"failed")), "billing"))
    client.decide(halves[0])
    move(first, second)
    second.client.ok(requests.CancelTimer("Orders", "A" * 32))
    second.client.decide(halves[1])
    world.advance(2)
    move(second, first)
    for half in halves:
        assert client.decide(half).code == ResponseCode.SUCCESS
    world.advance(15)
    assert sorted(client.bodies()) == [
        *(b"delayed", b"failed", b"first", b"half 0", b"half 1", b"half 2", b"soon", b"timer")
    ]
    assert client.bodies("%RETRY%billing") == [b"failed"]


@pytest.mark.parametrize("order", ["slave first", "master first"])
def test_a_static_pair_is_converted_one_node_at_a_time(order):
    world = World(2)
    master, slave = world.members
    master.start(is_elected=False, brokerRole="SYNC_MASTER")
    slave.start(is_elected=False, brokerRole="SLAVE", brokerId=1)
    world.advance(2)
    master.client.create_topic(reads=16)
    bodies = master.client.send_numbered(2)
    for member in (slave, master) if order == "slave first" else (master, slave):
        member.stop()
        member.start()
        world.advance(3)
        bodies += master.client.send_numbered(1, start=len(bodies))
        world.advance(1)
        assert slave.client.bodies() == bodies
    world.settle()
    assert world.master() is master
    master.kill()
    assert world.master().client.bodies() == bodies
    assert slave.core.topics.by_name["Orders"].write_queue_nums == 16


def test_while_the_static_master_is_away_its_slave_and_a_newcomer_begin_no_set():
    world = World(3)
    master, slave, newcomer = world.members
    master.start(is_elected=False)
    slave.start(is_elected=False, brokerRole="SLAVE", brokerId=1)
    world.advance(2)
    master.client.create_topic()
    world.advance(1)
    slave.stop()
    master.client.send(b"only on the master")
    master.stop()
    slave.start()
    world.advance(1)
    newcomer.start()
    world.advance(20)
    assert world.etcd.value is None
    assert "waits for its master" in slave.status().complaint
    master.start()
    world.settle()
    assert newcomer.client.bodies() == [b"only on the master"]
