"""Topic attributes, FIFO groups and retry policies, which came with RocketMQ 5."""

import json

import pytest

from tests.support.broker import log_offset
from tests.support.network import Pair
from txrocket.wire import requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode

LISTED = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [100, 2000]}}


def attributes(client):
    return client.json(requests.GetTopicConfig("Orders")).get("attributes", {})


def group_change(name="billing", **settings):
    return requests.UpdateGroup(), json.dumps({"groupName": name, **settings}).encode()


def group(client):
    return client.json(requests.GetGroupConfig("billing"), GroupConfig)


def test_an_edit_changes_only_the_attributes_that_it_names(client):
    client.create_topic(attributes="+message.type=FIFO,+cleanup.policy=DELETE")
    client.create_topic(reads=8)
    client.create_topic(attributes="")
    assert attributes(client) == {"message.type": "FIFO", "cleanup.policy": "DELETE"}
    client.create_topic(attributes="+message.type=DELAY,-cleanup.policy,-reserve.time")
    assert attributes(client) == {"message.type": "DELAY"}
    client.create_topic(attributes="-message.type")
    assert attributes(client) == {}


@pytest.mark.parametrize(
    ("given", "only"), [("NORMAL", "NORMAL"), ("MIXED", None), ("UNSPECIFIED", None)]
)
def test_the_type_that_a_topic_is_limited_to(rig, given, only):
    rig.client.create_topic(attributes=f"+message.type={given}")
    assert rig.core.topics.require("Orders").message_type == only


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ("+colour=red", "no topic attribute 'colour'"),
        ("-colour", "no topic attribute 'colour'"),
        ("+cleanup.policy=COMPACTION", "cleanup.policy cannot be 'COMPACTION'"),
        ("+queue.type=BatchCQ", "queue.type cannot be 'BatchCQ'"),
        ("+reserve.time=24", "fileReservedTime"),
        ("+message.type=LITE", "message.type cannot be 'LITE'"),
        ("message.type=FIFO", "+key=value or -key"),
        ("+message.type", "+key=value or -key"),
        ("+message.type=FIFO,-message.type", "twice"),
    ],
)
def test_an_attribute_without_a_meaning_here_changes_nothing(client, edits, reason):
    refusal = client.call(requests.UpdateTopic("Orders", 4, 4, attributes=edits))
    assert refusal.code == ResponseCode.SYSTEM_ERROR
    assert reason in refusal.remark
    assert client.call(requests.GetTopicConfig("Orders")).code == ResponseCode.TOPIC_NOT_EXIST


def test_a_change_by_a_4x_tool_keeps_the_order_and_the_delays(client):
    client.ok(*group_change(consumeMessageOrderly=True, groupRetryPolicy=LISTED))
    client.ok(*group_change(retryMaxTimes=3))
    held = group(client)
    assert (held.consume_message_orderly, held.retry_max_times) == (True, 3)
    assert held.retry_delays_ms == [100, 2000]
    client.ok(*group_change(consumeMessageOrderly=False, groupRetryPolicy={"type": "CUSTOMIZED"}))
    assert (group(client).consume_message_orderly, group(client).retry_delays_ms) == (False, None)


@pytest.mark.parametrize(
    ("growth", "delays_ms"),
    [
        ({"initial": 1000, "max": 10_000, "multiplier": 3}, [1000, 3000, 9000, 10_000]),
        ({"initial": 1000, "max": 10_000, "multiplier": 1}, [1000]),
        ({"max": 20_000}, [5000, 10_000, 20_000]),
    ],
)
def test_an_exponential_policy_is_listed_until_it_stops_growing(client, growth, delays_ms):
    policy = {"type": "EXPONENTIAL", "exponentialRetryPolicy": growth}
    client.ok(*group_change(groupRetryPolicy=policy))
    assert group(client).retry_delays_ms == delays_ms


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"groupRetryPolicy": {"type": "RANDOM"}}, "groupRetryPolicy.type"),
        ({"groupRetryPolicy": {"customizedRetryPolicy": {"next": [-1]}}}, "next[0]"),
        ({"attributes": {"+lite.bind.topic": "Orders"}}, "lite.bind.topic"),
    ],
)
def test_a_group_setting_without_a_meaning_here_is_refused(client, settings, reason):
    assert reason in client.call(*group_change(**settings)).remark


def test_asking_about_a_group_does_not_create_it(rig):
    assert group(rig.client) == GroupConfig("billing")
    assert "billing" not in rig.core.groups.by_name
    strict = rig.restarted(autoCreateSubscriptionGroup="false").client
    refusal = strict.call(requests.GetGroupConfig("billing"))
    assert refusal.code == ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST


def test_they_reach_the_slave_and_survive_a_kill_and_a_stop():
    pair = Pair()
    pair.send(requests.UpdateTopic("Orders", 4, 4, attributes="+message.type=FIFO"), b"")
    pair.send(*group_change(consumeMessageOrderly=True, groupRetryPolicy=LISTED))
    pair.advance(1)
    killed = pair.master.killed()
    for client in (pair.slave.client, killed.client, killed.killed().restarted().client):
        assert attributes(client) == {"message.type": "FIFO"}
        assert group(client).consume_message_orderly
        assert group(client).retry_delays_ms == [100, 2000]


def test_a_group_whose_retry_topic_could_have_no_name_is_not_created(client):
    assert "at most 120" in client.call(*group_change("g" * 121)).remark
    client.ok(*group_change("g" * 121, retryQueueNums=0))
    client.ok(*group_change("g" * 120))
    client.ok(requests.SendBack(log_offset(client.send()), "g" * 120))


def test_such_a_group_made_by_first_use_is_told_why_it_has_no_retries(client):
    client.join(name := "g" * 125)
    client.ok(*group_change(name, retryMaxTimes=3))
    assert "at most 120" in client.call(requests.SendBack(log_offset(client.send()), name)).remark
