"""Many members, groups or locks at once."""

from itertools import pairwise

import pytest
from twisted.internet.defer import Deferred

from txrocket.broker.clients import members, notices
from txrocket.broker.clients.consumer_group import Member
from txrocket.broker.frontends.remoting import long_bodies
from txrocket.broker.tables import locks
from txrocket.runtime.repeated_warnings import LINES_A_PERIOD, PERIOD_S
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    ConsumerData,
    HeartbeatData,
    LockedQueues,
    MessageQueue,
    QueuesToLock,
    Subscription,
)
from txrocket.wire.codes import ResponseCode

A_TURN = 5
MANY = 6 * A_TURN


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(members, "COST_A_TURN", A_TURN * members.MEMBERSHIP_COST)
    monkeypatch.setattr(notices, "NOTICES_A_TURN", A_TURN)
    monkeypatch.setattr(locks, "LOCKS_A_TURN", A_TURN)
    monkeypatch.setattr(long_bodies, "SHORT_BYTES", 1000)
    monkeypatch.setattr(long_bodies, "ITEMS_A_TURN", A_TURN)


def crowd(rig, count):
    clients = [rig.connect() for _ in range(count)]
    for number, client in enumerate(clients):
        client.join(client_id=f"c{number}", version=number)
    return clients


def told(clients):
    return [len(client.asked(requests.MembersChanged.code)) for client in clients]


def changes_a_turn(rig, count):
    """How much `count()` moves in each turn, until nothing is left to do at once."""
    counts = [count()]
    while any(call.getTime() <= rig.clock.seconds() for call in rig.clock.getDelayedCalls()):
        rig.step_clock()
        counts.append(count())
    return [abs(after - before) for before, after in pairwise(counts)]


def heartbeat(group_count=MANY):
    wanted = [Subscription("Orders")]
    groups = [ConsumerData(f"g{n}", subscription_data_set=wanted) for n in range(group_count)]
    return requests.Heartbeat(), fastjson.encode(HeartbeatData("c1", groups))


def lock_body(count=MANY, client_id="c1"):
    queues = [MessageQueue("broker-a", number, "Orders") for number in range(count)]
    return fastjson.encode(QueuesToLock("billing", client_id, queues))


def granted(reply):
    return len(fastjson.decode(reply.body, LockedQueues).queues)


def test_a_large_group_is_told_once_of_a_burst_and_in_slices(rig):
    clients = crowd(rig, 100)
    assert sum(told(clients)) == sum(range(notices.SMALL_GROUP + 1))
    rig.clock.rightNow += notices.LONGEST_WAIT_S
    heard = []
    turns = changes_a_turn(rig, lambda: heard.extend(told(clients)) or sum(heard))
    assert (max(turns), sum(turns)) == (A_TURN, 100)
    for client in clients[:90]:
        client.hang_up()
    rig.advance(notices.LONGEST_WAIT_S)
    assert told(clients) == [0] * 90 + [1] * 10


def test_a_change_during_a_round_is_told_again(rig):
    clients = crowd(rig, 40)
    told(clients)
    rig.clock.rightNow += notices.LONGEST_WAIT_S
    rig.step_clock()
    assert told(clients)[0] == 1
    clients.pop().hang_up()
    rig.advance(notices.LONGEST_WAIT_S)
    assert min(told(clients)) == 1


def test_joining_and_leaving_do_not_go_through_the_members(rig, monkeypatch):
    clients, looked_at = crowd(rig, 50), set()

    def note_look(member, name):
        looked_at.add(id(member))
        return object.__getattribute__(member, name)

    monkeypatch.setattr(Member, "__getattribute__", note_look)
    rig.connect().join(client_id="last")
    clients[7].hang_up()
    assert len(looked_at) < 10


def test_clashes_are_counted(rig, log):
    for _ in range(MANY + 1):
        rig.connect().join(client_id="same")
    rig.advance(PERIOD_S)
    lines = [line for line in log.lines("warn") if "one id" in line]
    assert len(lines) == LINES_A_PERIOD + 1
    assert lines[-1].startswith(f"{MANY - LINES_A_PERIOD} more")


@pytest.mark.parametrize("end", ["hangs up", "falls silent"])
def test_many_groups_are_joined_and_left_in_slices(rig, client, end):
    online = rig.core.members.consumers
    opaque = client.begin(*heartbeat())
    turns = changes_a_turn(rig, online.__len__)
    assert max(turns) <= A_TURN
    assert (len(online), client.reply(opaque).code) == (MANY, ResponseCode.SUCCESS)
    if end == "hangs up":
        client.hang_up()
        assert len(online) == MANY - A_TURN
    else:
        rig.clock.rightNow += members.EXPIRY_S + 1
    assert max(changes_a_turn(rig, online.__len__)) <= A_TURN
    assert online == {}


@pytest.mark.parametrize("turns", range(0, 40, 3))
def test_nothing_remains_of_a_client_that_hangs_up_half_way(rig, client, turns):
    client.begin(*heartbeat())
    for _ in range(turns):
        rig.step_clock()
    client.hang_up()
    rig.settle()
    online = rig.core.members
    assert (online.consumers, online.clients, online._joined) == ({}, {}, {})


def test_a_later_request_does_not_overtake_a_long_one(rig, client):
    client.begin(*heartbeat())
    client.ok(requests.UnregisterClient("c1", consumer_group=f"g{MANY - 1}"))
    assert len(rig.core.members.consumers) == MANY - 1
    client.begin(requests.LockQueues(), lock_body())
    client.ok(requests.UnlockQueues(), lock_body(1))
    assert granted(client.ok(requests.LockQueues(), lock_body(client_id="c2"))) == 1


@pytest.mark.parametrize(
    "damage", [(b'"g29"', b"[29]"), (b"clientID", b"other"), (b'"g29"', b'"g29')]
)
def test_a_long_heartbeat_with_a_fault_joins_nothing(rig, client, damage):
    request, body = heartbeat()
    assert "cannot be read" in client.call(request, body.replace(*damage)).remark
    assert rig.core.members.consumers == {}


def test_many_locks_are_decoded_taken_and_swept_in_slices(rig, client, monkeypatch):
    table, sizes, decode = rig.core.lock_table.owners, [], fastjson.decode
    monkeypatch.setattr(fastjson, "decode", lambda d, s: sizes.append(len(d)) or decode(d, s))
    opaque = client.begin(requests.LockQueues(), lock_body())
    assert max(changes_a_turn(rig, table.__len__)) == A_TURN
    assert max(sizes) < len(lock_body(A_TURN))
    assert granted(client.reply(opaque)) == MANY
    rig.clock.rightNow += locks.LEASE_S + 1
    assert max(changes_a_turn(rig, table.__len__)) == A_TURN
    assert table == {}


def test_two_long_requests_cannot_pass_the_limit_together(rig, client, monkeypatch):
    monkeypatch.setattr(locks, "MAX_LOCKS", MANY)
    client.begin(requests.LockQueues(), lock_body())
    other = rig.connect().call(requests.LockQueues(), lock_body().replace(b"billing", b"audit"))
    assert "at most" in other.remark
    assert len(rig.core.lock_table.owners) <= MANY


def test_locks_are_refused_if_the_term_ends_half_way(rig, client):
    table = rig.core.lock_table.owners
    opaque = client.begin(requests.LockQueues(), lock_body())
    while not table:
        rig.step_clock()
    Deferred.fromCoroutine(rig.broker.roles.become_master(waits_for_slave=False))
    assert client.reply(opaque).code == ResponseCode.SERVICE_NOT_AVAILABLE


def test_a_heartbeat_creates_no_group_once_the_broker_stops(rig, client):
    client.begin(*heartbeat())
    while not rig.core.members.consumers:
        rig.step_clock()
    rig.stop()
    assert f"g{MANY - 1}" not in rig.core.groups.by_name
