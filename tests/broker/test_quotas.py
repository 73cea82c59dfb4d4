"""A quota slows its sender, and nobody else."""

import pytest

from tests.support.acl import ADMIN, SHOP, STRANGER, write_rules
from tests.support.broker import Rig, bodies, broker_config, pull_request, send_request
from tests.support.grpc import GrpcRig, message, sending
from txrocket._errors import StartError
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import ONEWAY
from txrocket.wire.grpc_codes import Code
from txrocket.wire.records import BatchEntry, encode_batch
from txrocket.wire.requests import GetMaxOffset


def stored(client, topic="Orders"):
    return int(client.ok(GetMaxOffset(topic, 0)).fields["offset"])


def send_steadily(rig, client, seconds, body=b"x", topic="Orders", **fields):
    """As a producer does that waits for each receipt. Returns how many it got."""
    count, end_s = 0, rig.clock.seconds() + seconds
    while rig.clock.seconds() < end_s and count < 1000:
        opaque = client.begin(send_request(topic, **fields), body)
        while (reply := client.reply(opaque)) is None:
            rig.advance(0.01)
        assert reply.code == ResponseCode.SUCCESS, reply.remark
        count += 1
    return count


@pytest.fixture
def guarded(tmp_path):
    write_rules(tmp_path)
    return lambda **keys: Rig(aclEnable="true", rocketmqHome=tmp_path, **keys)


@pytest.mark.parametrize(
    "quota", [{"topicSendQuotas": "Orders:10"}, {"topicByteQuotas": "Orders:1000"}]
)
def test_a_producer_gets_a_seconds_worth_at_once_and_then_the_limit(quota):
    rig = Rig(**quota)
    assert 60 <= send_steadily(rig, rig.client, 5, bytes(100)) <= 62
    rig.advance(100)
    assert 20 <= send_steadily(rig, rig.client, 1, bytes(100)) <= 22


def test_each_message_of_a_batch_counts():
    rig, batch = Rig(topicSendQuotas="Orders:10"), encode_batch([BatchEntry(0, b"x", {})] * 5)
    assert 12 <= send_steadily(rig, rig.client, 5, batch, batch=True) <= 14


def test_what_would_wait_too_long_is_refused_and_not_stored():
    client = (rig := Rig(topicSendQuotas="Orders:8")).client
    opaques = [client.begin(send_request(), b"%d" % number) for number in range(40)]
    rig.settle()
    assert stored(client) == 9
    assert "8 a second (topicSendQuotas" in client.reply(opaques.pop()).remark
    rig.advance(2)
    codes = [client.reply(opaque).code for opaque in opaques]
    assert codes == [ResponseCode.SUCCESS] * 25 + [ResponseCode.SYSTEM_BUSY] * 14
    assert bodies(client.ok(pull_request())) == [b"%d" % number for number in range(25)]
    assert rig.core.statistics.throttled_sends == 31
    assert (client.connection.unanswered_count, client.connection.budget.used) == (0, 0)


def test_a_message_larger_than_the_quota_passes_and_is_paid_for_afterwards():
    client = (rig := Rig(topicByteQuotas="Orders:1000")).client
    client.send(bytes(10_000))
    assert client.call(send_request(), b"x").code == ResponseCode.SYSTEM_BUSY
    rig.advance(9)
    client.send(b"x")


def test_one_way_sends_are_slowed_too_and_outlive_their_connection():
    rig = Rig(topicSendQuotas="Orders:4")
    sender = rig.connect()
    for _ in range(10):
        sender.begin(send_request(), b"x", flag=ONEWAY)
    sender.hang_up()
    rig.settle()
    assert stored(rig.client) == 5
    rig.advance(2)
    assert stored(rig.client) == 10


def test_nothing_else_on_its_connection_waits():
    client = Rig(topicSendQuotas="Orders:1").client
    waiting = [client.begin(send_request(), b"x") for _ in range(3)][-1]
    client.send_numbered(20, topic="Other")
    assert (len(bodies(client.ok(pull_request()))), client.reply(waiting)) == (2, None)


def test_an_account_has_one_quota_for_all_its_connections_and_topics(guarded):
    rig = guarded(accountSendQuotas="shop-app:1")
    for topic in ("Orders", "Outbox"):
        rig.connect(credentials=SHOP).send(topic=topic)
    late = rig.connect(credentials=SHOP)
    opaque = late.begin(send_request(), b"x")
    rig.connect(credentials=STRANGER).send_numbered(20, topic="Outbox")
    assert late.reply(opaque) is None
    rig.advance(1)
    assert late.reply(opaque).code == ResponseCode.SUCCESS


def test_one_that_may_not_send_to_a_topic_cannot_use_up_its_quota(guarded):
    rig = guarded(topicSendQuotas="Orders:1")
    stranger = rig.connect(credentials=STRANGER)
    assert all("AclException" in stranger.call(send_request(), b"x").remark for _ in range(9))
    rig.connect(credentials=SHOP).send()


def test_a_quota_that_is_lifted_lets_no_send_overtake(guarded):
    client = (rig := guarded(accountByteQuotas="operator:1")).connect(credentials=ADMIN)
    client.ok(send_request("Mine"), b"12")
    assert rig.config.account_byte_quotas == {"operator": 1}
    client.begin(send_request("Mine"), b"waits")
    rig.config.assign({"accountByteQuotas": ""})
    client.begin(send_request("Mine"), b"follows")
    rig.advance(1)
    assert [record.body for record in client.read_all("Mine")] == [b"12", b"waits", b"follows"]


def test_those_who_wait_at_a_stop_are_told_that_nothing_was_stored():
    client = (rig := Rig(topicSendQuotas="Orders:1")).client
    waiting = [client.begin(send_request(), b"x") for _ in range(3)][-1]
    rig.stop()
    assert client.peek(waiting).code == ResponseCode.SERVICE_NOT_AVAILABLE
    assert stored(rig.reopened().client) == 2


def test_grpc_sends_share_the_quota():
    rig = GrpcRig(topicSendQuotas="Orders:1")
    rig.client.send_numbered(2)
    streams = [rig.sdk.begin(sending(message(b"x"))) for _ in range(3)]
    assert rig.sdk.replies(streams[0]) is None
    rig.advance(2)
    codes = [rig.sdk.replies(stream)[0].status.code for stream in streams]
    assert codes == [Code.OK, Code.OK, Code.TOO_MANY_REQUESTS]


def test_quotas_read_back_as_they_were_meant():
    config = broker_config(topicSendQuotas=" Orders : 10 ;; %RETRY%a|b:5; ")
    assert config.as_texts()["topicSendQuotas"] == "Orders:10;%RETRY%a|b:5"


@pytest.mark.parametrize(
    "text", ["Orders", "10", ":10", "Orders:0", "Orders:1k", "Orders:1,Logs:2", "A:1;A:2", "A=1"]
)
def test_an_unclear_quota_is_refused(text):
    with pytest.raises(StartError, match=r"topicSendQuotas is .* must be"):
        broker_config(topicSendQuotas=text)


def test_an_accounts_quota_needs_accounts():
    with pytest.raises(StartError, match="aclEnable"):
        broker_config(accountSendQuotas="shop-app:1")
    with pytest.raises(StartError, match="aclEnable"):
        broker_config().assign({"accountByteQuotas": "shop-app:1"})
