"""What RocketMQ 5 has added to requests is honoured or refused."""

import json
import zlib

import pytest

from tests.namesrv.test_name_server import NameServerRig
from tests.support.broker import pull_request
from tests.support.popping import pop_request
from txrocket.wire import fastjson, pop_requests, requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.registration import decode_registration


def having(request, **fields):
    """By their names on the wire."""
    command = request.command()
    command.fields |= {name: str(value).replace("True", "true") for name, value in fields.items()}
    return command


def reset(timestamp=0, group="billing", **fields):
    return having(requests.ResetOffsets("Orders", group, timestamp), **fields)


@pytest.fixture
def first_ms(rig, client):
    """Two queues of five messages, a second apart, of which the group has read one each."""
    client.create_topic(reads=2)
    began_ms = rig.now_ms
    for _ in range(5):
        client.send(queue=0)
        client.send(queue=1)
        rig.advance(1)
    client.commit(1, queue=0)
    client.commit(1, queue=1)
    return began_ms


def offsets(client):
    return [client.committed(queue=queue) for queue in (0, 1)]


def test_a_reset_of_one_queue_moves_only_that(client, first_ms):
    client.join()
    client.ok(reset(queueId=1, offset=2))
    (told,) = client.requests(220)
    assert (
        told.body == b'{"offsetTable":{{"brokerName":"broker-a","queueId":1,"topic":"Orders"}:2}}'
    )
    assert offsets(client) == [1, 2]


def test_a_reset_moves_a_group_that_is_offline(client, first_ms):
    client.ok(reset(first_ms + 3000, queueId=0, isForce=True))
    assert offsets(client) == [3, 1]
    client.ok(reset(first_ms + 2000, queueId=-1, offset=-1))
    assert offsets(client) == [2, 1]
    client.ok(reset(-1, queueId=-1, offset=-1, isForce=True))
    assert offsets(client) == [5, 5]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"queueId": 2, "offset": 0}, "no queue 2"),
        ({"queueId": 1, "offset": 6}, "goes from 0 to 5"),
        ({"queueId": -1, "offset": 3}, "needs a queueId"),
        ({"queueId": -1, "group": "typo"}, "never read"),
    ],
)
def test_a_reset_to_nowhere_moves_nothing(client, first_ms, fields, reason):
    assert reason in client.call(reset(**fields)).remark
    assert offsets(client) == [1, 1]


@pytest.mark.parametrize(
    ("after_ms", "lower", "upper"), [(-1, 0, 0), (1000, 1, 1), (1500, 2, 1), (9000, 5, 4)]
)
def test_a_search_by_time_takes_either_boundary(client, first_ms, after_ms, lower, upper):
    search = requests.SearchOffset("Orders", 0, first_ms + after_ms)
    found = [client.ok(having(search, boundaryType=side)).fields for side in ("LOWER", "UPPER")]
    assert found == [{"offset": str(lower)}, {"offset": str(upper)}]


def test_a_new_group_can_ask_not_to_be_given_offset_0(client, first_ms):
    query = requests.QueryOffset("Orders", 0, "new")
    assert client.ok(having(query, setZeroIfNotFound=True)).fields == {"offset": "0"}
    assert client.call(having(query, setZeroIfNotFound=False)).code == ResponseCode.QUERY_NOT_FOUND


def test_progress_in_a_list_of_topics(client, first_ms):
    client.create_topic("A", 1)
    client.create_topic("B", 1)
    table = client.json(having(requests.GetProgress("billing"), topicList="A;B"))["offsetTable"]
    assert [json.loads(queue)["topic"] for queue in table] == ["A", "B"]


def test_deleting_a_group_with_its_offsets(client, first_ms):
    client.ok(requests.DeleteGroup("billing"))
    assert client.json(requests.ListGroupsTopics("billing"))["topicList"] == ["Orders"]
    client.ok(having(requests.DeleteGroup("billing"), cleanOffset=True))
    assert client.json(requests.ListGroupsTopics("billing"))["topicList"] == []


def test_a_groups_subscription_to_one_topic(client):
    question = requests.GetSubscription("billing", "Orders")
    assert client.json(question)["subscriptionData"] is None
    client.join(wants={"Orders": "paid"})
    assert client.json(question)["subscriptionData"]["subString"] == "paid"


def test_a_heartbeat_without_subscriptions_is_asked_for_them(rig, client):
    client.join(wants={"Orders": "paid"})
    body = b'{"clientID":"c1","consumerDataSet":[{"groupName":"billing"}],"withoutSub":true}'
    assert client.ok(requests.Heartbeat(), body).fields == {"IS_SUB_CHANGE": "true"}
    assert list(rig.core.members.consumers["billing"].subscriptions) == ["Orders"]


def test_a_suspended_message_comes_back_with_no_failure_counted(rig, client):
    client.send()
    (job,) = client.pop()
    client.ok(having(job.change(1), suspend=True))
    rig.advance(2)
    assert [job.retries for job in client.pop()] == [0]


@pytest.mark.parametrize(
    ("request_", "name", "value", "reason"),
    [
        (pull_request(), "liteTopic", "a", "lite topics"),
        (pull_request(), "requestSource", 1, "broadcast"),
        (pop_request(), "isLiteConsumer", True, "lite topics"),
        (pop_requests.Ack("Orders", 0, "g", "0 1 1 0 0 b 0 0", 0), "liteTopic", "a", "lite topics"),
        (requests.SearchOffset("Orders", 0, 0), "liteTopic", "a", "lite topics"),
        (requests.SearchOffset("Orders", 0, 0), "boundaryType", "NEAR", "boundaryType"),
        (requests.QueryByKey("Orders", "k"), "indexType", "T", "index of tags"),
        (requests.QueryByKey("Orders", "k"), "lastKey", "k", "in pages"),
    ],
)
def test_a_field_that_asks_for_what_we_lack_is_refused(client, request_, name, value, reason):
    client.send()
    refusal = client.call(having(request_, **{name: value}))
    assert refusal.code == ResponseCode.SYSTEM_ERROR
    assert reason in refusal.remark


def test_a_list_of_topics_is_made_unless_one_is_wrong(rig, client):
    def update(*topics):
        return client.call(requests.UpdateTopics(), fastjson.encode({"topicConfigList": topics}))

    fifo = {"topicName": "A", "readQueueNums": 2, "attributes": {"+message.type": "FIFO"}}
    assert "colour" in update(fifo, {"topicName": "B", "attributes": {"+colour": "red"}}).remark
    assert "perm" in update(fifo, {"topicName": "B", "perm": 99}).remark
    assert "empty" in update().remark
    assert "A" not in rig.core.topics.by_name
    assert update(fifo, {"topicName": "B"}).code == ResponseCode.SUCCESS
    topics = rig.killed().core.topics.by_name
    assert [(topics[n].read_queue_nums, topics[n].message_type) for n in "AB"] == [
        (2, "FIFO"),
        (16, None),
    ]


def test_a_list_of_groups_is_made_unless_one_is_wrong(rig, client):
    def update(*groups):
        return client.call(requests.UpdateGroups(), fastjson.encode({"groupConfigList": groups}))

    fifo = {"groupName": "a", "consumeMessageOrderly": True}
    assert "not a group name" in update(fifo, {"groupName": "b c"}).remark
    assert "a" not in rig.core.groups.by_name
    assert update(fifo, {"groupName": "b"}).code == ResponseCode.SUCCESS
    groups = rig.killed().core.groups.by_name
    assert [groups[name].consume_message_orderly for name in "ab"] == [True, False]


def test_the_runtime_table_has_both_spellings(rig, client):
    client.send()
    client.pull()
    rig.advance(11)
    table = client.json(requests.GetBrokerStatus())["table"]
    assert table["getTransferredTps"] == table["getTransferedTps"] != "0.0 0.0 0.0"
    assert table["brokerActive"] == "true"


def test_a_topics_offsets_come_with_its_rate(rig, client):
    client.send_numbered(10)
    rig.advance(10)
    assert client.json(requests.GetTopicStats("Orders"))["topicPutTps"] == pytest.approx(1, rel=0.2)


def test_a_compressed_registration_may_have_attributes():
    parts = [b"{}", b'Orders 2 3 6 SINGLE_TAG {"message.type":"FIFO"}', b"[]"]
    version, topic, servers = (len(part).to_bytes(4, "big") + part for part in parts)
    body = zlib.compress(version + b"\0\0\0\1" + topic + servers + b"\0\0\0\0")
    assert decode_registration(body, compressed=True).table.topics["Orders"].write_queue_nums == 3


def test_a_name_server_refuses_a_broker_whose_slaves_would_act_as_masters():
    registration = requests.RegisterBroker("Cluster", "broker-a", 0, "127.0.0.1:1")
    client = NameServerRig().connect()
    assert "enableActingMaster" in client.call(having(registration, enableActingMaster=True)).remark
    client.ok(having(registration, enableActingMaster=False))
