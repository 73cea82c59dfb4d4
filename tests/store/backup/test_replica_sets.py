"""Backups of members whose logs are cut, and restored stores as members."""

from random import Random

import pytest

from tests.support.backups import Shelf
from tests.support.broker import Rig
from tests.support.world.scenes import started, store_unconfirmed
from txrocket.store.backup.manifest import BackupError
from txrocket.wire import requests


def test_a_restored_store_joins_as_a_new_member(log):
    world, master, replica, _ = started()
    (shelf := Shelf()).back_up(replica, lambda: world.advance(6))
    former_id = replica.member_id
    master.client.send(b"second")
    replica.kill()
    replica.disk = shelf.restored()
    replica.start()
    assert replica.member_id != former_id
    assert [line for line in log.lines("warn") if "is a copy or was restored" in line]
    world.settle()
    assert (replica.log(), replica.tables()) == (master.log(), master.tables())


def test_a_restored_store_is_elected_only_by_force():
    world, master, replica = started(2)
    (shelf := Shelf()).back_up(master)
    master.client.send(b"after the backup")
    master.wipe()
    replica.wipe()
    master.disk = shelf.restored()
    master.start()
    replica.start()
    world.advance(20)
    assert not world.serving()
    master.client.ok(requests.TakeOver(force=True))
    world.settle()
    master.client.send(b"second")
    world.settle()
    assert replica.client.bodies() == [b"first", b"second"]


def test_any_member_continues_the_backup():
    world, master, replica, _ = started()
    first = (shelf := Shelf()).back_up(master).manifest
    master.client.send(b"second")
    world.settle()
    assert shelf.back_up(replica).manifest.log[:-1] == first.log
    assert Rig(shelf.restored()).core.store.lookup.offsets("Orders", 0) == range(2)


@pytest.mark.parametrize("when", ["between", "copying", "waiting"])
def test_what_an_election_cuts_off_leaves_the_backup(when):
    def elect_another_and_return():
        world.advance(5)
        world.master().client.send(b"second" * 100)
        world.network.heal()
        world.settle()

    world, old, *_ = started()
    world.advance(6)
    (shelf := Shelf()).back_up(old)
    store_unconfirmed(world, old, b"unsafe")
    if when == "between":
        shelf.back_up(old)
        assert Rig(shelf.restored()).client.bodies() == [b"first", b"unsafe"]
        elect_another_and_return()
    elif when == "copying":
        shelf.at_write("log", elect_another_and_return)
    shelf.back_up(old, elect_another_and_return if when == "waiting" else lambda: None)
    assert Rig(shelf.restored()).client.bodies() == [b"first", b"second" * 100]


def test_a_forced_election_does_not_take_committed_messages_from_the_backup():
    world, master, replica = started(2)
    replica.kill()
    master.client.send(b"only on the master")
    world.advance(6)
    (shelf := Shelf()).back_up(master)
    master.kill()
    replica.start()
    world.advance(10)
    replica.client.ok(requests.TakeOver(force=True))
    world.master().client.send(b"second" * 100)
    with pytest.raises(BackupError, match="their logs differ"):
        shelf.back_up(replica)
    assert Rig(shelf.restored()).client.bodies() == [b"first", b"only on the master"]


def test_another_store_is_refused_although_no_commit_point_had_been_saved():
    _, master, *_ = started()
    shelf = Shelf()
    assert shelf.back_up(master).manifest.settled_end == 0
    (other := Rig()).client.send_numbered(3, size=4000)
    with pytest.raises(BackupError, match="nothing in common"):
        shelf.back_up(other)


def test_what_a_power_cut_took_leaves_the_backup():
    rig, shelf = Rig(flushDiskType="ASYNC_FLUSH"), Shelf()
    rig.client.send(b"first")
    rig.advance(6)
    synced = rig.disk.after_power_cut(Random(1))
    rig.client.send(b"unsynced")
    shelf.back_up(rig)
    after = rig.reopened(synced)
    after.client.send(b"second" * 100)
    shelf.back_up(after)
    assert rig.reopened(shelf.restored()).client.bodies() == [b"first", b"second" * 100]
