import pytest

from tests.support.grpc import GrpcRig, Sdk, heartbeat, message, sending
from txrocket.broker.frontends.grpc.clients import MAX_CLIENTS_A_CONNECTION
from txrocket.broker.metrics import prometheus
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig, ListedDelays, RetryPolicy
from txrocket.wire.codes import ResponseCode
from txrocket.wire.grpc_codes import ClientType, Code, GrpcStatus
from txrocket.wire.grpc_schema import messages, ms_of

LITE_PUSH_CONSUMER = 5


def members(rig):
    reply = rig.client.call(requests.GetConnections("billing"))
    return fastjson.decode(reply.body, dict) if reply.code == ResponseCode.SUCCESS else None


def set_group(rig, **settings):
    rig.client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("billing", **settings)))


def test_a_producers_settings():
    settings = GrpcRig(maxMessageSize=1000).sdk.start_producer("Orders")
    assert (settings.publishing.max_body_size, settings.publishing.validate_message_type) == (
        1000,
        1,
    )
    assert settings.backoff_policy.HasField("exponential_backoff")
    assert settings.HasField("metric")
    assert not settings.metric.on


def test_a_consumers_settings_are_its_groups(rig, sdk):
    usual = sdk.start_consumer()
    delays = [ms_of(each) for each in usual.backoff_policy.customized_backoff.next]
    assert (usual.subscription.fifo, usual.backoff_policy.max_attempts) == (False, 17)
    assert (len(delays), delays[:5], delays[-1]) == (18, [1000, 5000, 10_000, 30_000, 60_000], 72e5)
    policy = RetryPolicy(customized_retry_policy=ListedDelays([100, 2500]))
    set_group(rig, consume_message_orderly=True, retry_max_times=2, group_retry_policy=policy)
    own = sdk.start_consumer()
    assert (own.subscription.fifo, own.backoff_policy.max_attempts) == (True, 3)
    assert [ms_of(each) for each in own.backoff_policy.customized_backoff.next] == [100, 2500]


def test_only_the_node_sdks_that_need_it_get_a_bent_policy(rig):
    set_group(
        rig, group_retry_policy=RetryPolicy(customized_retry_policy=ListedDelays([10, 5, 90]))
    )
    known, later = (
        rig.new_sdk(language="HTTP", version=version).start_consumer().backoff_policy
        for version in ("1.0.8", "1.0.80")
    )
    backoff = known.exponential_backoff
    assert (backoff.initial.seconds, backoff.multiplier, backoff.max.seconds) == (10, 3, 90)
    assert later.HasField("customized_backoff")


def test_settings_that_are_refused_say_why_in_both_ways(sdk):
    reply = sdk.tell_settings(client_type=LITE_PUSH_CONSUMER)
    assert reply.status.code == Code.UNRECOGNIZED_CLIENT_TYPE
    assert sdk.telemetry.status == GrpcStatus.INVALID_ARGUMENT
    assert sdk.code(heartbeat(kind=LITE_PUSH_CONSUMER)) == Code.UNRECOGNIZED_CLIENT_TYPE


def test_a_consumer_is_a_member_of_its_group_until_it_leaves(rig, sdk):
    sdk.start_consumer()
    (member,) = members(rig)["connectionSet"]
    assert (member["clientId"], member["language"]) == (sdk.client_id, "JAVA")
    assert member["sdk"] == "gRPC 5.2.2"
    assert list(members(rig)["subscriptionTable"]) == ["Orders"]
    sdk.ok(messages.NotifyClientTerminationRequest())
    assert members(rig) is None


def test_one_that_sends_no_settings_is_known_by_its_calls(rig, sdk):
    sdk.ok(heartbeat(kind=ClientType.SIMPLE_CONSUMER))
    assert members(rig)["consumeType"] == "CONSUME_ACTIVELY"
    sdk.receive(tags="paid")
    assert members(rig)["subscriptionTable"]["Orders"]["subString"] == "paid"


def test_one_with_two_connections_is_one_member_until_both_close(rig, sdk, log):
    same = rig.new_sdk(client_id=sdk.client_id)
    for each in (sdk, same):
        each.start_consumer()
    sdk.peer.hang_up()
    assert len(members(rig)["connectionSet"]) == 1
    same.peer.hang_up()
    assert (members(rig), rig.capacity.memory.used, rig.core.members.clients) == (None, 0, {})
    assert not [line for line in log.lines("warn") if "one id" in line]


def test_heartbeats_keep_it_a_member(rig, sdk):
    sdk.start_consumer()
    rig.advance(100)
    sdk.ok(heartbeat())
    rig.advance(100)
    assert members(rig)
    rig.advance(60)
    assert (members(rig), len(rig.port.front_end.clients)) == (None, 0)


def test_the_clients_of_a_connection_are_bounded(sdk):
    for _ in range(MAX_CLIENTS_A_CONNECTION):
        Sdk(sdk.peer).ok(heartbeat(kind=ClientType.PRODUCER))
    assert sdk.code(heartbeat()) == Code.TOO_MANY_REQUESTS


def test_it_cannot_be_asked_what_only_a_4x_client_answers(rig, sdk):
    sdk.start_consumer()
    reply = rig.client.call(requests.ReportStatus("billing", sdk.client_id))
    assert reply.code == ResponseCode.REQUEST_CODE_NOT_SUPPORTED
    assert "speaks gRPC" in reply.remark


def test_a_reset_moves_a_running_group(rig, sdk):
    sdk.send(b"again")
    sdk.ack(*sdk.receive())
    rig.client.ok(requests.ResetOffsets("Orders", "billing", 0, is_force=True))
    assert [each.body for each in sdk.receive()] == [b"again"]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_metrics(rig, sdk, is_loaded):
    rig.port.listener(None)
    if is_loaded:
        sdk.start_producer()
        sdk.send()
        sdk.call(sending(message(b"")))
    samples = [s for each in prometheus.collect(rig.broker, rig.port.figures) for s in each.samples]
    figures = {(s.name, *s.labels.values()): s.value for s in samples if "grpc" in s.name}
    calls = {
        ("txrocket_grpc_calls_total", "Telemetry", "OK"): 1,
        ("txrocket_grpc_calls_total", "SendMessage", "OK"): 1,
        ("txrocket_grpc_calls_total", "SendMessage", "MESSAGE_BODY_EMPTY"): 1,
    }
    gauges = {("txrocket_grpc_connections",): 0, ("txrocket_grpc_clients",): is_loaded}
    assert figures == gauges | (calls if is_loaded else {})


def test_node_is_told_its_settings_again_in_case_it_was_not_listening(rig):
    node = rig.new_sdk(language="HTTP", version="1.0.8")
    settings = node.start_producer("Orders", "Other")
    rig.advance(60)
    assert [command.settings for command in node.commands()] == [settings] * 4
