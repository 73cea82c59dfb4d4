"""Changes in a pair: each waits for the slave, and the slave makes none of its own."""

import pytest

from tests.support.broker import Rig, decision_request, log_offset, send_request
from tests.support.network import AS_MASTER, AS_SLAVE, Pair
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig, MessageQueue, QueuesToLock
from txrocket.wire.codes import ResponseCode

LOCK = fastjson.encode(QueuesToLock("billing", "c1", [MessageQueue("broker-a", 0, "Orders")]))
GROUP = fastjson.encode(GroupConfig("billing", retry_max_times=3))


def changes_for(pair):
    """A request of each kind that changes something, after storing what it needs."""
    sent = pair.send(send_request())
    timer = pair.send(send_request(properties={"TIMER_DELAY_SEC": "100", "UNIQ_KEY": "T"}))
    half = pair.send(send_request(properties={"TRAN_MSG": "true"}))
    pair.master.client.join()
    pair.advance(6)
    return {
        "send": (send_request("New"), b"x"),
        "retry": (requests.SendBack(log_offset(sent), "billing"), b""),
        "decision": (decision_request(half), b""),
        "cancel": (requests.CancelTimer("Orders", "T"), b""),
        "recall": (requests.RecallMessage("Orders", timer.fields["recallHandle"]), b""),
        "set topic": (requests.UpdateTopic("New", 7, 7), b""),
        "delete topic": (requests.DeleteTopic("Orders"), b""),
        "set group": (requests.UpdateGroup(), GROUP),
        "delete group": (requests.DeleteGroup("billing"), b""),
        "reply": (send_request("New", kind=requests.SendReplyV2), b"x"),
        "lock": (requests.LockQueues(), LOCK),
        "unlock": (requests.UnlockQueues(), LOCK),
    }


REPORTED = ["send", "cancel", "recall"]
REMARKED = ["retry", "decision", "set topic", "delete topic", "set group", "delete group"]


def tables_of(rig):
    return (
        rig.client.json(requests.GetAllTopics())["topicConfigTable"],
        rig.client.json(requests.GetAllGroups())["subscriptionGroupTable"],
    )


@pytest.mark.parametrize("name", REPORTED + REMARKED)
def test_a_change_is_answered_once_the_slave_has_it(name):
    pair = Pair()
    change, pair.is_log_held = changes_for(pair)[name], True
    asked = pair.master.client.begin(*change)
    pair.advance(2)
    assert pair.master.client.reply(asked) is None
    pair.is_log_held = False
    pair.settle()
    reply = pair.master.client.reply(asked)
    assert (reply.code, reply.remark) == (ResponseCode.SUCCESS, None)


@pytest.mark.parametrize("name", REPORTED + REMARKED)
def test_a_change_that_the_slave_is_too_late_for_says_so(name):
    pair = Pair()
    change, pair.is_log_held = changes_for(pair)[name], True
    asked = pair.master.client.begin(*change)
    pair.advance(3)
    reply = pair.master.client.reply(asked)
    if name in REPORTED:
        assert reply.code == ResponseCode.FLUSH_SLAVE_TIMEOUT
    else:
        assert (reply.code, "no slave has confirmed" in reply.remark) == (
            ResponseCode.SUCCESS,
            True,
        )


def test_a_confirmed_cancellation_outlives_a_promotion():
    pair = Pair()
    assert pair.send(*changes_for(pair)["cancel"]).code == ResponseCode.SUCCESS
    promoted = pair.slave.killed(**AS_MASTER)
    promoted.advance(200)
    assert promoted.client.bodies() == [b"hello"]


@pytest.mark.parametrize("name", ["set topic", "delete topic", "set group", "delete group"])
def test_a_confirmed_change_of_a_table_outlives_a_promotion(name):
    pair = Pair()
    change, before = changes_for(pair)[name], tables_of(pair.master)
    pair.slave.machine.saver.is_held = name != "delete topic"  # so that only its log has it
    assert pair.send(*change).code == ResponseCode.SUCCESS
    assert tables_of(pair.slave.killed(**AS_MASTER)) == tables_of(pair.master) != before


@pytest.mark.parametrize("name", [*REPORTED, *REMARKED, "reply", "lock", "unlock"])
def test_a_slave_refuses_every_change_and_stays_as_it_was(name):
    pair = Pair()
    change, slave = changes_for(pair)[name], pair.slave
    before = tables_of(slave), slave.core.store.lookup.written_end
    refusal = slave.client.call(*change)
    assert (refusal.code, "is a slave" in refusal.remark) == (
        ResponseCode.SERVICE_NOT_AVAILABLE,
        True,
    )
    assert (tables_of(slave), slave.core.store.lookup.written_end) == before
    assert slave.client.bodies() == [b"hello"]


def test_a_slave_serves_a_new_group_without_creating_it():
    pair = Pair(Rig(), Rig(**AS_SLAVE))
    pair.master.client.send()
    pair.advance(6)
    before = tables_of(pair.slave)
    pair.slave.client.join("newcomers")
    assert pair.slave.client.bodies(group="newcomers", tags=None) == [b"hello"]
    assert tables_of(pair.slave) == before
