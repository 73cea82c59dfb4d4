import random

import pytest

from tests.support.broker import Rig
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import (
    GroupConfig,
    GroupTable,
    HeartbeatData,
    MemberList,
    ProducerData,
    TopicTable,
)
from txrocket.wire.codes import ResponseCode


def members(client, group="billing"):
    reply = client.call(requests.ListMembers(group))
    return (
        []
        if reply.code == ResponseCode.SYSTEM_ERROR
        else fastjson.decode(reply.body, MemberList).consumer_id_list
    )


def notices(client):
    return [command.fields["consumerGroup"] for command in client.requests(40)]


@pytest.fixture
def pair(rig):
    first, second = rig.connect(), rig.connect()
    first.join(client_id="c1")
    second.join(client_id="c2")
    return first, second


def test_every_member_is_told_of_a_newcomer(client, pair):
    assert [notices(member) for member in pair] == [["billing"] * 2, ["billing"]]
    assert members(client) == ["c1", "c2"]


def test_a_higher_version_tells_nobody_and_another_topic_tells_all(pair):
    first, second = pair
    notices(first)
    second.join(client_id="c2", version=2)
    assert notices(first) == []
    second.join(client_id="c2", wants={"Orders": "*", "Refunds": "*"})
    assert notices(first) == ["billing"]


@pytest.mark.parametrize("how", ["unregisters", "hangs up", "falls silent"])
def test_those_who_stay_are_told_at_once_when_a_member(rig, pair, how):
    first, second = pair
    rig.advance(100)
    first.join(client_id="c1")
    rig.advance(29)
    notices(first)
    assert members(first) == ["c1", "c2"]
    if how == "unregisters":
        second.ok(requests.UnregisterClient("c2", consumer_group="billing"))
    elif how == "hangs up":
        second.hang_up()
    else:
        rig.advance(1)
    assert (members(first), notices(first)) == (["c1"], ["billing"])


def test_nothing_remains_of_a_client_that_has_gone(rig, client):
    client.join()
    client.join_producers()
    client.hang_up()
    assert (rig.core.members.consumers, rig.core.members.producers) == ({}, {})


def test_notices_can_be_switched_off_for_a_group_or_a_broker(client):
    quiet = GroupConfig("billing", notify_consumer_ids_changed_enable=False)
    client.ok(requests.UpdateGroup(), fastjson.encode(quiet))
    for member in (client, Rig(notifyConsumerIdsChangedEnable="false").client):
        member.join()
        assert notices(member) == []


def test_a_heartbeat_creates_the_group_and_its_retry_topic(client):
    client.join()
    assert client.json(requests.GetAllGroups(), GroupTable).groups["billing"].retry_max_times == 16
    retry = client.json(requests.GetAllTopics(), TopicTable).topics["%RETRY%billing"]
    assert (retry.read_queue_nums, retry.perm) == (1, 6)


def test_a_group_with_a_name_too_long_for_a_retry_topic_can_still_consume(client):
    client.send(b"hello")
    client.join("g" * 200)
    assert client.bodies(group="g" * 200, tags=None) == [b"hello"]


def test_a_bad_heartbeat_is_answered(client):
    assert "cannot be read" in client.call(requests.Heartbeat(), b"{").remark
    assert "not a group name" in client.call(requests.UpdateGroup(), b'{"groupName":"a@b"}').remark


def test_group_settings_outlive_a_power_cut(rig, client):
    settings = GroupConfig("billing", retry_max_times=3, consume_enable=False)
    client.ok(requests.UpdateGroup(), fastjson.encode(settings))
    client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("gone")))
    client.ok(requests.DeleteGroup("gone"))
    client = rig.after_power_cut(random.Random(0)).client
    groups = client.json(requests.GetAllGroups(), GroupTable).groups
    assert (groups["billing"], "gone" in groups) == (settings, False)


def test_two_clients_with_one_id_are_reported_and_leave_no_queue_unread(rig, client, log):
    for _ in range(2):
        twin = rig.connect()
        twin.join(client_id="same\n")
    twin.join(client_id="same\n")
    (warning,) = log.lines("warn")[1:]
    assert "two clients with one id" in warning
    assert warning.count(r"'same\n' at 127.0.0.1:") == 2
    assert members(client) == ["same\n"]


def test_a_later_subscription_replaces_an_earlier_with_a_warning_until_it_leaves(rig, client, log):
    for tag in ("tag1", "tag2"):
        client.send_numbered(20, TAGS=tag)
    first, second = rig.connect(), rig.connect()
    first.join(client_id="c1", wants={"Orders": "tag1"}, version=1)
    second.join(client_id="c2", wants={"Orders": "tag2"}, version=2)
    first.join(client_id="c1", wants={"Orders": "tag1"}, version=1)
    (warning,) = log.lines("warn")[1:]
    assert all(name in warning for name in ("'c1'", "'c2'", "'tag1'", "'tag2'"))
    assert {record.properties["TAGS"] for record in first.read_all(tags=None)} == {"tag2"}
    second.hang_up()
    assert {record.properties["TAGS"] for record in first.read_all(tags=None)} == {"tag1"}


def test_what_one_client_can_have_remembered_is_bounded(client, monkeypatch):
    def refusal(*groups, client_id="p1"):
        heartbeat = HeartbeatData(client_id, [], [ProducerData(group) for group in groups])
        return client.call(requests.Heartbeat(), fastjson.encode(heartbeat)).remark

    monkeypatch.setattr("txrocket.broker.clients.members.MAX_GROUPS_A_CONNECTION", 2)
    assert "1024 characters" in refusal(client_id="x" * 1025)
    assert "bytes" in refusal(client_id="x" * 2**22)
    assert refusal("a", "b") is None
    assert "at most 2 groups" in refusal("c")
    client.ok(requests.UnregisterClient("p1", producer_group="a"))
    assert refusal("c") is None
