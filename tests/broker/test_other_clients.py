"""The .NET and C++ clients, by frames in the shapes that they write."""

import json

import pytest

from tests.support.broker import bodies
from txrocket.wire import fastjson, requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.frames import PREFIX, Command

DOTNET = {"language": "DOTNET", "version": 373}
CPP = {"language": "CPP", "version": 333}


def dotnet_heartbeat(*groups):
    subscription = {
        "Topic": "Orders",
        "ExpressionType": "TAG",
        "SubString": "paid",
        "TagsSet": ["paid"],
        "CodeSet": None,
        "ClassFilterMode": False,
        "FilterClassSource": None,
        "SubVersion": 639_000_000_000_000_000,
    }
    consumer = {"ConsumeType": "CONSUME_ACTIVELY", "SubscriptionDataSet": [subscription]}
    return json.dumps(
        {
            "ClientID": "a@1",
            "ConsumerDataSet": [{"GroupName": group, **consumer} for group in groups],
            "ProducerDataSet": [{"GroupName": "CLIENT_INNER_PRODUCER"}],
        }
    ).encode()


def test_the_dotnet_client_joins_consumes_and_leaves(rig, client):
    client.send(b"new", TAGS="new")
    client.send(b"paid", TAGS="paid")
    client.ok(requests.Heartbeat(), dotnet_heartbeat("billing"), **DOTNET)
    assert client.json(requests.ListMembers("billing")) == {"consumerIdList": ["a@1"]}
    assert bodies(client.pull(tags=None)) == [b"paid"]
    client.ok(Command(35), **DOTNET)
    assert "billing" in rig.core.members.consumers
    farewell = b'{"ClientId":"a@1","ProducerGroup":"billing","ConsumerGroup":"billing"}'
    client.ok(Command(35, body=farewell), **DOTNET)
    assert rig.core.members.consumers == {}


def test_a_long_heartbeat_is_read_as_leniently(rig, client):
    body = dotnet_heartbeat(*(f"g{number}" for number in range(1200)))
    assert len(body) > 256 * 1024
    client.ok(requests.Heartbeat(), body, **DOTNET)
    assert rig.core.members.consumers["g1199"].subscriptions["Orders"].sub_string == "paid"


@pytest.mark.parametrize(
    ("body", "reason"), [(b"{}", "clientID"), (dotnet_heartbeat("a b"), "not a group name")]
)
def test_a_refused_heartbeat_is_logged_once_for_a_connection(client, log, body, reason):
    for _ in range(3):
        assert client.call(requests.Heartbeat(), body).code == ResponseCode.SYSTEM_ERROR
    (line,) = [line for line in log.lines("warn") if "heartbeat" in line]
    assert line.startswith("Refused a heartbeat from 127.0.0.1:")
    assert reason in line


def test_a_key_in_gbk_is_stored_as_apache_stores_it(client):
    header = (
        b'{"code":10,"extFields":{"producerGroup":"shop","topic":"Orders","queueId":0,'
        b'"properties":"KEYS\\u0001\xd6\xd0\xce\xc4\\u0002"},"language":"CPP","opaque":77}\n'
    )
    client.connection.dataReceived(PREFIX.pack(len(header) + 6, len(header)) + header + b"hi")
    assert client.reply(77).code == ResponseCode.SUCCESS
    (record,) = client.read_all()
    assert (record.body, record.properties["KEYS"]) == (b"hi", "\ufffd" * 4)


@pytest.mark.parametrize("asker", ["JAVA", "CPP"])
def test_each_member_is_told_of_a_reset_in_the_form_that_it_reads(rig, client, asker):
    client.create_topic(reads=1)
    client.send_numbered(3)
    cpp, dotnet = rig.connect(), rig.connect()
    cpp.ok(requests.Heartbeat(), dotnet_heartbeat("billing").replace(b"a@1", b"b@1"), **CPP)
    dotnet.ok(requests.Heartbeat(), dotnet_heartbeat("billing"), **DOTNET)
    client.ok(requests.ResetOffsets("Orders", "billing", -1, is_force=True), language=asker)
    queue = {"brokerName": "broker-a", "queueId": 0, "topic": "Orders"}
    assert json.loads(cpp.requests(220)[0].body) == {"offsetTable": [queue | {"offset": 3}]}
    assert dotnet.requests(220)[0].body == b'{"offsetTable":{%s:3}}' % fastjson.encode(queue)
