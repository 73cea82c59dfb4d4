"""What `/ready` says of each kind of server, on fake time."""

import pytest

from tests.namesrv.test_name_server import NameServerRig
from tests.support.broker import Rig
from tests.support.world.replica_set import Member, World
from txrocket.broker.metrics import prometheus
from txrocket.broker.metrics.readiness import unreadiness
from txrocket.namesrv.server import WARM_UP_S
from txrocket.runtime.disk import DiskUsage

AS_SLAVE = {"is_elected": False, "brokerRole": "SLAVE", "brokerId": 1}


def why(member):
    return unreadiness(member.broker)


@pytest.fixture
def pair():
    world = World(2)
    master, slave = world.members
    master.start(is_elected=False)
    slave.start(**AS_SLAVE)
    master.client.send()
    world.advance(3)
    assert (why(master), why(slave)) == (None, None)
    return world, master, slave


def log_end(member):
    return member.core.store.lookup.written_end


def test_a_broker_without_a_name_server_is_healthy_but_not_ready():
    rig = Rig()
    assert prometheus.complaint(rig.broker) is None
    assert "no name server is set" in unreadiness(rig.broker)


def test_a_broker_is_ready_only_while_a_name_server_knows_it():
    world = World(1)
    (member,) = world.members
    member.start(is_elected=False, namesrvAddr="10.0.0.102:9876")
    world.advance(5)
    assert why(member) == "no name server knows this broker"
    member.stop()
    member.start(is_elected=False, namesrvAddr="10.0.0.102:9876;10.0.0.101:9876")
    assert why(member) == "no name server knows this broker"
    world.advance(1)
    assert why(member) is None
    world.wait(member.broker.registrar.stop())
    assert why(member) == "no name server knows this broker"


def test_a_second_master_of_one_name_is_not_ready():
    world = World(2)
    for member in world.members:
        member.start(is_elected=False)
        world.advance(1)
    first, second = world.members
    assert why(first) is None
    assert f"{first.address} is the master" in why(second)


def test_a_master_that_refuses_sends_is_not_ready(pair):
    world, master, _ = pair
    master.core.config.permission = 4
    assert "brokerPermission is 4" in why(master)
    master.core.config.permission = 6
    master.disk.disk_usage = DiskUsage(95, 5)
    world.advance(11)
    assert why(master) == master.core.store.trouble is not None


def test_a_promoted_slave_is_ready_once_it_takes_sends(pair):
    world, master, slave = pair
    master.kill()
    slave.stop()
    slave.start(is_elected=False, promotionReadOnlyTime=5000)
    world.advance(4)
    assert prometheus.complaint(slave.broker) is None
    assert "just been promoted" in why(slave)
    world.advance(2)
    assert why(slave) is None


def test_the_surviving_slave_is_ready_though_unhealthy_and_after_a_restart_too(pair):
    world, master, slave = pair
    master.kill()
    assert not world.advance(5, until=lambda: why(slave))
    assert prometheus.complaint(slave.broker) == "this slave is not copying from its master"
    slave.stop()
    slave.start(**AS_SLAVE)
    world.advance(2)
    assert why(slave) is None


def test_a_slave_that_never_had_a_master_is_not_ready():
    world = World(1)
    slave = world.members[0].start(**AS_SLAVE)
    world.advance(5)
    assert why(slave) == "this slave has never had its master's offsets"


@pytest.mark.parametrize("has_streams", [True, False], ids=["ours", "apaches-protocol"])
def test_a_restarted_slave_is_not_ready_before_it_has_caught_up(pair, has_streams, monkeypatch):
    world, master, slave = pair
    slave.stop()
    if not has_streams:
        monkeypatch.setattr("txrocket.wire.log_stream.FEATURE", "unheard of")
    master.client.send_numbered(20, size=30_000)
    slave.start(**AS_SLAVE)
    assert world.advance(20, until=lambda: why(slave) is None)
    assert log_end(slave) >= 20 * 30_000


def test_a_slave_with_another_log_is_not_ready(pair):
    world, master, slave = pair
    master.wipe()
    master.start(is_elected=False)
    world.advance(5)
    assert "log is not its master's" in why(slave)


@pytest.mark.parametrize("leave", ["stop", "wipe"])
def test_a_member_is_not_ready_before_it_could_take_over(leave):
    world = World(minInSyncReplicas=2).start()
    world.advance(1)
    assert [why(member) for member in world.members] == [None] * 3
    master, replica = world.master(), world.replicas()[0]
    getattr(replica, leave)()
    master.client.send_numbered(20, size=30_000)
    replica.start()
    assert world.advance(20, until=lambda: why(replica) is None)
    assert log_end(replica) >= 20 * 30_000
    assert replica.member_id in world.etcd.value.in_sync


def test_no_member_is_ready_while_its_set_takes_no_sends():
    world = World(minInSyncReplicas=2).start()
    master, (first, second) = world.master(), world.replicas()
    first.kill()
    world.advance(5)
    assert (why(master), why(second)) == (None, None)
    second.kill()
    world.advance(5)
    assert "minInSyncReplicas" in why(master)


def test_a_name_server_first_gives_brokers_time_to_register():
    rig = NameServerRig()
    rig.machine.advance(WARM_UP_S - 0.5)
    assert "to register" in rig.server.unreadiness()
    rig.machine.advance(0.5)
    assert rig.server.unreadiness() is None


@pytest.mark.parametrize("at_once", [1, 3])
def test_members_that_return_at_new_addresses_as_pods_do_become_ready(at_once):
    world = World(minInSyncReplicas=2).start()
    world.master().client.send(b"kept")
    for first in range(0, 3, at_once):
        places = range(first, first + at_once)
        for place in places:
            world.members[place].stop()
        world.advance(0.5)
        for place in places:
            old = world.members[place]
            world.members[place] = new = Member(world, f"10.0.1.{place + 1}", old.keys)
            new.disk = old.disk
            new.start()
        assert world.wait_until(lambda: not any(map(why, world.members)), 20), world.complaints()
    world.advance(5)
    assert world.master().client.bodies() == [b"kept"]
    listed = {each.address for each in world.master().status().members}
    assert listed == {member.address for member in world.members}
