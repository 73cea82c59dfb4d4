"""The elector of `txrocket up`, on real files and fake time."""

import pytest
from twisted.internet.defer import Deferred

from txrocket.broker.replication.electors.built_in import BuiltInElector, lock_value
from txrocket.broker.replication.electors.elector import ElectorUnavailable, Reading
from txrocket.runtime.disk import OsDisk
from txrocket.store.tools.offline import offline_machine


@pytest.fixture
def machine():
    return offline_machine(OsDisk())


@pytest.fixture
def new(machine, tmp_path):
    return lambda: BuiltInElector(machine, machine.saver, tmp_path)


def begin(call):
    Deferred.fromCoroutine(call).addBoth((outcomes := []).append)
    return outcomes


def now(call):
    (outcome,) = begin(call)
    return outcome


def test_of_two_swaps_from_one_reading_only_the_first_lands_and_it_lasts(new):
    one, other = new(), new()
    assert (empty := now(one.read())) == Reading(None, 0)
    assert now(one.swap(empty, b"a")) == now(other.swap(empty, b"b")) == Reading(b"a", 1)
    assert now(other.swap(Reading(b"a", 1), b"a")) == now(new().read()) == Reading(b"a", 2)


def test_a_lease_ends_unless_it_is_renewed(new, machine, tmp_path):
    holder, other = new(), new()
    kept, lapsed, revoked = (now(holder.grant_lease(3)) for _ in range(3))
    now(other.revoke_lease(revoked))
    machine.clock.advance(2)
    assert [now(holder.renew_lease(each)) for each in (kept, revoked)] == [True, False]
    machine.clock.advance(2)
    assert [now(other.has_lease(each)) for each in (kept, lapsed, revoked)] == [True, False, False]
    assert now(holder.renew_lease(lapsed)) is False
    now(holder.grant_lease(3))
    assert len(list(tmp_path.glob("lease-*"))) == 2


def test_a_swap_waits_for_the_lock_but_not_for_long(new, machine, tmp_path):
    elector = new()
    with lock_value(tmp_path):
        refused = begin(elector.swap(Reading(None, 0), b"a"))
        machine.clock.pump([0.1] * 20)
        landed = begin(elector.swap(Reading(None, 0), b"b"))
        assert (now(elector.read()), landed) == (Reading(None, 0), [])
    machine.clock.advance(0.1)
    assert ("locked" in str(refused[0].value), landed) == (True, [Reading(b"b", 1)])


def test_a_damaged_value_is_not_taken_for_none(new, tmp_path):
    now(new().swap(Reading(None, 0), b"a"))
    (path := tmp_path / "txrocketElection.json").write_text(
        path.read_text().replace('"revision":1', '"revision":7')
    )
    assert "is damaged" in str(now(new().read()).value)


def test_a_closed_one_changes_nothing(new):
    now((elector := new()).close())
    assert now(elector.swap(Reading(None, 0), b"a")).check(ElectorUnavailable)
    assert now(new().read()) == Reading(None, 0)
