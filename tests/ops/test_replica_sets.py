"""What operators see of replica sets, and their switchovers, on fake time."""

from types import SimpleNamespace

import pytest
from twisted.web.template import flattenString

from tests.support.world.replica_set import NAME_SERVER_IP, World
from txrocket import InvalidArgument
from txrocket.cli.replicas import _lines
from txrocket.console.pages.replicas import _card
from txrocket.ops import overview
from txrocket.ops.doctor import diagnose
from txrocket.ops.operator import Operator
from txrocket.ops.replica_sets import advice_without_master, read_sets
from txrocket.ops.survey import take_survey
from txrocket.ops.switchover import plan_switchover, switch_over
from txrocket.remoting.dispatch import Handlers
from txrocket.remoting.pool import ConnectionPool


class Desk:
    """An operator in that world."""

    def __init__(self, world):
        self.world = world
        self.operator = Operator(f"{NAME_SERVER_IP}:9876", reactor=world.clients)
        world.wait(self._start())

    async def _start(self):
        await self.operator.start()

    def look(self):
        (found,) = self.world.wait(read_sets(self.operator))
        return found

    def rows(self):
        return {member.row.address: member.row for member in self.look().members}

    def findings(self):
        return {each.kind: each for each in diagnose(self.world.wait(take_survey(self.operator)))}

    def plan(self, to=None, force=False, name=None):
        name = name or self.look().name
        return self.world.wait(plan_switchover(self.operator, name, to and to.address, force))

    def carry_out(self, plan):
        return self.world.wait(switch_over(self.operator, plan))


def started(size=3, **keys):
    world = World(size, **keys).start()
    world.master().client.send_numbered(3)
    world.advance(2)
    return world, Desk(world)


def with_only_a_stale_replica():
    """The master went on alone, and died."""
    world, desk = started(2)
    master, (replica,) = world.master(), world.replicas()
    replica.kill()
    world.advance(2)
    master.client.send_numbered(5)
    master.kill()
    replica.start()
    world.advance(10)
    return world, desk, master, replica


def static_pair():
    world = World(2)
    master, slave = world.members
    master.start(is_elected=False, brokerRole="SYNC_MASTER")
    slave.start(is_elected=False, brokerRole="SLAVE", brokerId=1)
    world.advance(15)
    master.client.send_numbered(3)
    world.advance(2)
    return world, Desk(world)


def test_a_healthy_set_whatever_role_its_conf_names():
    world, desk = started(minInSyncReplicas=2, brokerRole="SYNC_MASTER")
    found, master = desk.look(), world.master()
    assert (found.master.row.address, found.view.epoch) == (master.address, world.etcd.value.epoch)
    assert [(m.row.in_sync, m.row.lag_bytes) for m in found.members] == [(True, 0)] * 3
    assert f"master {master.address}, 3 in sync (2 needed)" in next(_lines(found))
    roles = [facts.row.role for facts in world.wait(overview.brokers(desk.operator))]
    assert (roles, desk.findings()) == (["MASTER", "REPLICA", "REPLICA"], {})


def test_a_dead_member_and_a_silent_one_are_shown_within_seconds():
    world, desk = started()
    dead, silent = world.replicas()
    dead.kill()
    silent.pause()
    world.advance(4)
    began_s = world.clients.seconds()
    rows = desk.rows()
    assert world.clients.seconds() - began_s < 3.5
    for member, words in ((dead, "cannot connect"), (silent, "does not answer")):
        row = rows[member.address]
        assert (row.role, row.in_sync, words in row.problem) == ("unreachable", False, True)
    found = desk.findings()
    assert found.keys() == {"member-down", "broker-unreachable"}
    assert dead.address in found["member-down"].subject


def test_too_few_in_sync():
    world, desk = started(minInSyncReplicas=2)
    for replica in world.replicas():
        replica.kill()
    world.advance(2)
    assert (desk.look().is_serving, desk.look().in_sync_count) == (False, 1)
    assert "minInSyncReplicas is 2" in desk.findings()["too-few-in-sync"].problem


def test_a_halted_member_gives_its_own_complaint():
    world, desk = started(2)
    (replica,) = world.replicas()
    replica.wipe()
    replica.start(mappedFileSizeCommitLog=2**21)
    world.advance(5)
    assert desk.rows()[replica.address].in_sync is False
    assert "mappedFileSizeCommitLog" in desk.findings()["member-out-of-sync"].problem
    with pytest.raises(InvalidArgument, match="is not in sync"):
        desk.plan(replica)
    with pytest.raises(InvalidArgument, match="has the longest log"):
        desk.plan(force=True)
    assert "bytes of them would be lost" in desk.plan(replica, force=True).risk


def test_etcd_that_does_not_answer():
    world, desk = started()
    world.etcd.is_down = True
    world.advance(5)
    found = desk.findings()
    assert list(found) == ["etcd-unreachable"]
    assert "sends are refused" in found["etcd-unreachable"].problem
    world.master().kill()
    world.advance(5)
    assert "until etcd is back" in desk.findings()["no-master"].cure


def test_with_nobody_elected_it_says_why_and_what_force_would_lose():
    _, desk, master, replica = with_only_a_stale_replica()
    found, finding = desk.look(), desk.findings()["no-master"]
    assert (found.master, "it is not in sync" in found.why_no_master) == (None, True)
    assert f"--force` elect {replica.address}" in (advice := advice_without_master(found))
    assert f"What {master.address} acknowledged after that is unknown" in advice
    assert (finding.cure, f"  {advice}") == (advice, list(_lines(found))[-1])


def test_force_elects_the_stale_replica_and_only_when_asked():
    world, desk, master, replica = with_only_a_stale_replica()
    with pytest.raises(InvalidArgument, match="has no master to hand over"):
        desk.plan()
    with pytest.raises(InvalidArgument, match="cannot take over: cannot connect"):
        desk.plan(master, force=True)
    plan = desk.plan(force=True)
    assert (world.serving(), "is unknown" in plan.risk) == (None, True)
    outcome = desk.carry_out(plan)
    assert (outcome.master, outcome.was_forced, outcome.is_serving) == (replica.address, True, True)
    assert world.serving() is replica


def test_a_forced_master_with_too_few_members_is_not_said_to_serve():
    world, desk = started(minInSyncReplicas=2)
    master, (other, survivor) = world.master(), world.replicas()
    master.kill()
    other.kill()
    world.advance(10)
    plan = desk.plan(force=True)
    assert "no acknowledged message would be lost" in plan.risk
    outcome = desk.carry_out(plan)
    assert (outcome.master, outcome.is_serving) == (survivor.address, False)
    assert "minInSyncReplicas is 2" in outcome.problem


def test_force_recovers_from_the_loss_of_etcds_data():
    world, desk = started(minInSyncReplicas=2)
    epoch = world.etcd.value.epoch
    world.etcd.restore(world.etcd.reading._make((None, 0)))
    world.advance(10)
    assert "etcd has lost this set's value" in desk.findings()["no-master"].problem
    outcome = desk.carry_out(desk.plan(force=True))
    assert (outcome.is_serving, outcome.epoch) == (True, epoch + 1)
    world.settle()
    world.advance(2)
    assert desk.findings() == {}


@pytest.mark.parametrize("force", [False, True])
def test_a_switchover_to_a_member_in_sync_is_never_forced(force):
    world, desk = started(minInSyncReplicas=2)
    first, wanted = world.master(), world.replicas()[1]
    outcome = desk.carry_out(plan := desk.plan(wanted, force))
    assert (plan.risk, outcome.master, world.serving()) == (None, wanted.address, wanted)
    world.settle()
    with pytest.raises(InvalidArgument, match=r"is the master of \S+ already"):
        desk.plan(wanted, force)
    assert first.status().is_in_sync
    assert (
        desk.carry_out(desk.plan(force=force)).master == world.serving().address != wanted.address
    )


def test_a_wrong_name_or_address_is_answered_with_the_right_ones():
    world, desk = started(2)
    with pytest.raises(InvalidArgument, match=f"there are {desk.look().name}"):
        desk.plan(name="nobody")
    with pytest.raises(InvalidArgument, match=f"not a member .* has {world.members[0].address}"):
        desk.plan(World(3).members[2])


def test_a_master_that_only_the_operator_cannot_reach_is_still_the_master():
    world, desk = started()
    world.network.cut(world.clients.ip, world.master().ip)
    found = desk.look()
    assert (found.master.row.address, found.master.row.role) == (
        world.master().address,
        "unreachable",
    )
    assert "no-master" not in desk.findings()


def test_a_static_pair_is_shown_and_cannot_switch_over():
    world, desk = static_pair()
    rows = [(row.role, row.in_sync, row.lag_bytes) for row in desk.rows().values()]
    assert (rows, desk.findings()) == ([("master", True, 0), ("replica", True, 0)], {})
    with pytest.raises(InvalidArgument, match="are static"):
        desk.plan(force=True)
    world.members[0].kill()
    world.advance(1)
    assert "promote a slave" in list(_lines(desk.look()))[-1]


def test_brokers_that_tell_no_status_are_shown_by_their_ids_and_logs(monkeypatch):
    _, desk = static_pair()
    monkeypatch.setattr(overview, "log_stream", SimpleNamespace(FEATURE="absent"))
    rows = [(row.role, row.in_sync, row.lag_bytes) for row in desk.rows().values()]
    assert (rows, desk.look().is_serving) == ([("master", None, 0), ("replica", None, 0)], True)


def test_a_members_words_stay_text_in_the_console():
    found = started(2)[1].look()
    found.members[1].row.problem = "<script>`<b>`"
    page = flattenString(None, _card(found)).result.decode()
    assert ("&lt;script&gt;<code>&lt;b&gt;</code>" in page, "Epoch 1" in page) == (True, True)


def test_two_live_masters_of_one_name():
    world = World(2)
    for member in world.members:
        member.start(is_elected=False)
        world.advance(1)
    desk, (first, second) = Desk(world), world.members
    (facts,) = world.wait(overview.brokers(desk.operator))
    assert (facts.row.address, facts.row.rival_masters) == (first.address, [second.address])
    assert second.address in desk.findings()["two-masters"].problem
    assert f"{second.address} also runs as master" in list(_lines(desk.look()))[-1]


def test_two_connections_of_a_client_are_no_finding_just_after_an_election_behind_a_proxy():
    world, desk = started(2, masterAddress="10.0.0.1:10911")
    master = world.master()
    for wait_s, expected in ((0, []), (150, ["duplicate-client-id"])):
        world.advance(wait_s)
        for _ in range(2):  # each with a connection of its own
            world.pool = ConnectionPool(world.clients, Handlers())
            master.client.join()
        world.advance(1)
        assert list(desk.findings()) == expected


def test_a_paused_former_master_is_no_rival_but_a_static_one_is():
    world, desk = started()
    (former := world.master()).pause()
    world.advance(10)
    assert list(desk.findings()) == ["member-down"]
    former.wipe()
    former.start(is_elected=False)
    world.advance(2)
    assert former.address in desk.findings()["two-masters"].problem
