import pytest

from tests.support.broker import Rig, send_request
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

TOPIC = "DefaultCluster_REPLY_TOPIC"


def reply_request(kind=requests.SendReplyV2):
    return send_request(TOPIC, 0, {"REPLY_TO_CLIENT": "p1", "CORRELATION_ID": "42"}, kind)


@pytest.mark.parametrize("kind", [requests.SendReply, requests.SendReplyV2])
@pytest.mark.parametrize("stored", [True, False])
def test_a_reply_is_pushed_to_its_requester_before_its_sender_is_answered(kind, stored):
    rig = Rig(storeReplyMessageEnable=stored)
    client, requester = rig.client, rig.connect()
    requester.join_producers()
    sending = client.begin(reply_request(kind), b"pong")
    (push,) = requester.requests(326)
    assert (push.body, push.fields["storeHost"]) == (b"pong", "127.0.0.1:10911")
    assert "CORRELATION_ID\x0142" in push.fields["properties"]
    assert client.reply(sending) is None
    requester.answer(push)
    assert client.reply(sending).fields.keys() >= {"msgId", "queueId", "queueOffset"}
    assert client.bodies(TOPIC) == ([b"pong"] if stored else [])


@pytest.mark.parametrize(
    ("how", "cause"),
    [("gone", "not connected"), ("silent", "did not answer"), ("unwilling", "refused")],
)
def test_the_sender_hears_if_the_requester_is(rig, client, how, cause):
    requester = rig.connect()
    requester.join_producers()
    if how == "gone":
        requester.hang_up()
    sending = client.begin(reply_request(), b"pong")
    if how == "unwilling":
        requester.answer(*requester.requests(326), code=1)
    rig.advance(10)
    reply = client.reply(sending)
    assert (reply.code, cause in reply.remark) == (ResponseCode.SYSTEM_ERROR, True)


def test_a_requester_that_reconnected_is_found_on_its_new_connection(rig, client):
    old, new = rig.connect(), rig.connect()
    old.join_producers()
    new.join_producers()
    old.hang_up()
    client.begin(reply_request(), b"pong")
    assert len(new.requests(326)) == 1


@pytest.mark.parametrize(
    "spoilt",
    [
        send_request(TOPIC, 0, {"REPLY_TO_CLIENT": "p1"}, requests.SendReplyV2, sys_flag=4),
        send_request(TOPIC, 0, {"REPLY_TO_CLIENT": "p1", "DELAY": "1"}, requests.SendReplyV2),
    ],
    ids=["a transaction's flag", "a delay"],
)
def test_a_reply_that_would_not_be_seen_as_asked_is_refused(client, spoilt):
    client.join_producers()
    assert client.call(spoilt, b"pong").code == ResponseCode.MESSAGE_ILLEGAL
    assert client.requests(requests.PushReply.code) == []
