import pytest

from tests.support.acl import ADMIN, RULES, SHOP, STRANGER, write_rules
from tests.support.grpc import (
    GrpcRig,
    acking,
    changing,
    ending,
    giving_up,
    heartbeat,
    message,
    receive_request,
    sending,
)
from txrocket import Credentials
from txrocket.broker.frontends.grpc.front_end import SERVICE
from txrocket.grpc.framing import PREFIX
from txrocket.wire.grpc_codes import Code, GrpcStatus, MessageType
from txrocket.wire.grpc_schema import messages
from txrocket.wire.recall import recall_handle

ORDERS = {"name": "Orders"}


def guarded(home, rules=RULES):
    write_rules(home, rules)
    rig = GrpcRig(aclEnable="true", rocketmqHome=home)
    for topic in ("Orders", "Outbox", "Inbox"):
        rig.connect(credentials=ADMIN).create_topic(topic)
    return rig


@pytest.fixture
def rig(tmp_path):
    return guarded(tmp_path)


@pytest.fixture
def shop(rig):
    return rig.new_sdk(credentials=SHOP)


def calls_about_orders(shop):
    shop.send()
    (got,), half = shop.receive(), shop.send(message_type=MessageType.TRANSACTION)
    handle = recall_handle("Orders", "broker-a", "1", "M1")
    return [
        *(sending(message()), ending(half), receive_request(), heartbeat()),
        *(acking(got), changing(got, 0), giving_up(got)),
        messages.RecallMessageRequest(topic=ORDERS, recall_handle=handle),
        messages.QueryRouteRequest(topic=ORDERS),
        messages.QueryAssignmentRequest(topic=ORDERS, group={"name": "billing"}),
    ]


@pytest.mark.parametrize(
    "credentials", [None, Credentials("shop-app", "a guess"), Credentials("nobody", "x")]
)
def test_no_method_is_served_to_an_unknown_caller(rig, shop, credentials, log):
    caller = rig.new_sdk(credentials=credentials)
    calls = [*calls_about_orders(shop), messages.NotifyClientTerminationRequest()]
    assert {caller.code(each) for each in calls} == {Code.UNAUTHORIZED}
    assert len(calls) + 1 == len(rig.port.front_end._methods)
    caller.start_producer()
    assert caller.telemetry.status == GrpcStatus.UNAUTHENTICATED
    assert len([line for line in log.lines("warn") if "Refused" in line]) == 1


def test_nothing_about_a_topic_is_served_without_a_right_to_it(tmp_path):
    rig = guarded(tmp_path, RULES.replace("defaultGroupPerm: SUB", "defaultGroupPerm: DENY"))
    calls, stranger = (
        calls_about_orders(rig.new_sdk(credentials=SHOP)),
        rig.new_sdk(credentials=STRANGER),
    )
    end = rig.core.store.lookup.written_end
    assert {stranger.code(each) for each in calls} == {Code.UNAUTHORIZED}
    assert rig.core.store.lookup.written_end == end
    assert rig.broker.current_term().writes().popping.in_flight == 1


def test_sending_and_reading_are_separate_rights(shop):
    assert shop.code(sending(message(topic="Outbox"))) == Code.OK
    assert shop.code(sending(message(topic="Inbox"))) == Code.UNAUTHORIZED
    assert shop.code(receive_request(topic="Inbox")) == Code.MESSAGE_NOT_FOUND
    assert shop.code(receive_request(topic="Outbox")) == Code.UNAUTHORIZED
    assert shop.code(receive_request(group="others")) == Code.UNAUTHORIZED


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("Credential=shop-app", "Credential=shop-app/region/service")]
)
def test_each_sdks_spelling_of_a_signature(shop, old, new):
    head, _, signature = shop.headers["authorization"].replace(old, new).rpartition("=")
    shop.headers["authorization"] = f"{head}={signature.lower()}"
    assert shop.code(sending(message())) == Code.OK
    shop.headers["x-mq-date-time"] = "20270101T000000Z"
    assert shop.code(sending(message())) == Code.UNAUTHORIZED


def test_a_trusted_address_needs_no_keys(tmp_path):
    rig = guarded(tmp_path, RULES.replace("Addresses:", "Addresses: [10.1.1.*]"))
    trusted = rig.new_sdk("10.1.1.7")
    trusted.headers["authorization"] = "MQv2-HMAC-SHA1 Credential=, SignedHeaders=x, Signature=0"
    assert trusted.code(sending(message())) == Code.OK
    assert rig.new_sdk("10.1.2.7").code(sending(message())) == Code.UNAUTHORIZED


def test_a_strangers_body_is_never_read(rig):
    peer = rig.sdk.peer
    stream = peer.open(SERVICE + "SendMessage", rig.sdk.headers)
    peer.write(stream, PREFIX.pack(False, 4 << 20), ends=False)
    peer.exchange()
    assert peer.answers[stream].is_over
    assert rig.capacity.memory.most_used < 10_000


def test_settings_join_only_what_the_account_may_read(rig, shop):
    shop.start_consumer(topics=["Orders", "Outbox"])
    assert rig.core.members.consumers["billing"].topics == {"Orders"}
    assert rig.new_sdk(credentials=SHOP).start_consumer("others").subscription.receive_batch_size
    assert "others" not in rig.core.members.consumers


def test_a_check_goes_only_to_a_producer_that_may_send_to_the_topic(rig, shop):
    (stranger := rig.new_sdk(credentials=STRANGER)).start_producer("Orders")
    shop.send(message_type=MessageType.TRANSACTION)
    rig.advance(60)
    assert stranger.commands() == []


def test_no_account_can_end_anothers_client(rig, shop):
    shop.start_consumer()
    impostor = rig.new_sdk(client_id=shop.client_id, credentials=STRANGER)
    impostor.ok(messages.NotifyClientTerminationRequest())
    assert "billing" in rig.core.members.consumers
