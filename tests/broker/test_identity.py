"""A request that names a record by its offset must not reach another that has taken its place."""

import pytest

from tests.support.broker import STORE_HOST, Rig, decision_request, log_offset
from txrocket.wire import requests
from txrocket.wire.addresses import offset_message_id, pack_host
from txrocket.wire.codes import MessageFlag, ResponseCode
from txrocket.wire.names import UNDECIDED_TOPIC

COMMIT = MessageFlag.COMMITTED


def restored_after(store):
    """A broker on a backup from before `store` ran, and what that gave."""
    rig = Rig()
    backup = rig.disk.after_kill()
    return rig.reopened(backup), store(rig.client)


def on_another_host(offset):
    return offset_message_id(pack_host("10.0.0.9", 10911), offset)


@pytest.mark.parametrize("decision", [COMMIT, MessageFlag.ROLLED_BACK])
def test_a_lost_halfs_decision_leaves_the_one_at_its_offsets_open(decision):
    rig, lost = restored_after(lambda client: client.send_half(b"lost", UNIQ_KEY="A"))
    other = rig.client.send_half(b"other", UNIQ_KEY="B")
    assert decision_request(lost) == decision_request(other)

    refusal = rig.client.call(decision_request(lost, decision, "A"))
    assert (refusal.code, "'A' is lost" in refusal.remark) == (ResponseCode.SYSTEM_ERROR, True)
    assert rig.client.bodies() == []
    rig.client.ok(decision_request(other, COMMIT, "B"))
    assert rig.client.bodies() == [b"other"]


@pytest.mark.parametrize("properties", [{}, {"UNIQ_KEY": "A"}])
def test_a_half_also_goes_by_its_offset_id(client, properties):
    half = client.send_half(**properties)
    assert client.call(decision_request(half, COMMIT, on_another_host(log_offset(half)))).code
    client.ok(decision_request(half, COMMIT, half.fields["msgId"].lower()))
    assert client.bodies() == [b"half"]


def test_a_lost_messages_retry_is_not_that_of_the_one_at_its_offset():
    rig, lost = restored_after(lambda client: client.send(b"lost", UNIQ_KEY="A"))
    rig.client.send(b"other", UNIQ_KEY="B")

    def give_up(message_id):
        request = requests.SendBack(log_offset(lost), "billing", -1, origin_msg_id=message_id)
        return rig.client.call(request).code

    assert (give_up("A"), give_up("B")) == (ResponseCode.SYSTEM_ERROR, ResponseCode.SUCCESS)
    assert rig.client.bodies("%DLQ%billing") == [b"other"]


def test_another_brokers_offset_id_cancels_no_timer(rig, client):
    timer = client.send(TIMER_DELAY_SEC="5")
    refusal = client.call(requests.CancelTimer("Orders", on_another_host(log_offset(timer))))
    assert refusal.code == ResponseCode.QUERY_NOT_FOUND
    rig.advance(6)
    assert client.bodies() == [b"hello"]


def test_another_brokers_offset_id_resumes_no_transaction():
    rig = Rig(transactionCheckMax=0)
    rig.client.send_half()
    rig.advance(61)
    (kept,) = rig.client.read_all(UNDECIDED_TOPIC)
    refusal = rig.client.call(requests.ResumeCheck(on_another_host(kept.log_offset)))
    assert "is no offset id" in refusal.remark
    rig.client.ok(requests.ResumeCheck(offset_message_id(STORE_HOST, kept.log_offset)))


def test_another_brokers_offset_id_is_given_to_no_consumer(client):
    other_id = on_another_host(log_offset(client.send()))
    client.join()
    refusal = client.call(requests.ConsumeDirectly("billing", "c1", other_id))
    assert "no message here has" in refusal.remark
    assert client.requests(requests.ConsumeDirectly.code) == []
