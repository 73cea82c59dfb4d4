import pytest

from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import MessageQueue
from txrocket.wire.codes import ResponseCode


def by_queue(body):
    table = fastjson.decode(body, dict)["offsetTable"]
    queues = {key: fastjson.decode(key.encode(), MessageQueue) for key in table}
    return {(queue.topic, queue.queue_id): table[key] for key, queue in queues.items()}


def progress(client, topic=None):
    return by_queue(client.ok(requests.GetProgress("billing", topic)).body)


@pytest.fixture
def ten_sent(rig, client):
    """A second apart, of which the group has read six. Gives the time of the first."""
    client.create_topic(reads=2)
    first_ms = rig.now_ms
    for _ in range(10):
        client.send()
        rig.advance(1)
    client.commit(6)
    return first_ms


def test_progress_has_each_read_queue_of_each_topic_with_offsets(client, ten_sent):
    client.send(topic="Unread")
    assert progress(client) == {
        ("Orders", 0): {
            "brokerOffset": 10,
            "consumerOffset": 6,
            "pullOffset": 6,
            "lastTimestamp": ten_sent + 5000,
        },
        ("Orders", 1): {
            "brokerOffset": 0,
            "consumerOffset": 0,
            "pullOffset": 0,
            "lastTimestamp": 0,
        },
    }
    assert progress(client, "Unread")["Unread", 0]["brokerOffset"] == 1
    client.join(wants={"Unread": "*"})
    assert progress(client) == {}


@pytest.mark.parametrize("without_times", [False, True])
def test_all_progress_has_times_unless_told_otherwise(client, ten_sent, without_times):
    body = client.json(requests.GetAllProgress(without_times=without_times))
    ((table,),) = body["consumeStatsList"][0].values()
    assert next(iter(table["offsetTable"].values())) == {
        "brokerOffset": 10,
        "consumerOffset": 6,
        "lastTimestamp": 0 if without_times else ten_sent + 5000,
    }


def test_progress_has_the_rate_of_the_last_minute(rig, client, ten_sent):
    rig.advance(60)
    for _ in range(3):
        client.pull()
    rig.advance(10)
    assert client.json(requests.GetProgress("billing"))["consumeTps"] == 30 / 60
    rig.advance(60)
    assert client.json(requests.GetProgress("billing"))["consumeTps"] == 0


def test_no_progress_remains_of_a_group_deleted_with_its_offsets(rig, client, ten_sent):
    client.ok(requests.DeleteGroup("billing", remove_offset=True))
    assert progress(rig.restarted().client) == {}


@pytest.mark.parametrize(
    ("after_ms", "force", "offset"),
    [(2000, False, 2), (8000, False, 6), (8000, True, 8), (3_600_000, True, 10), (None, True, 10)],
)
def test_a_reset_is_told_to_each_online_member(rig, client, ten_sent, after_ms, force, offset):
    members = [rig.connect(), rig.connect()]
    for number, member in enumerate(members):
        member.join(client_id=f"c{number}")
    timestamp = -1 if after_ms is None else ten_sent + after_ms
    reply = client.ok(requests.ResetOffsets("Orders", "billing", timestamp, force))
    assert by_queue(reply.body) == {("Orders", 0): offset, ("Orders", 1): 0}
    for member in members:
        (order,) = member.requests(220)
        assert (order.body, order.fields["group"]) == (reply.body, "billing")
    assert reply.body.startswith(b'{"offsetTable":{{"brokerName"')  # Go panics on a quoted key


def test_a_reset_with_nobody_online_is_left_to_the_caller(client, ten_sent):
    assert (
        client.call(requests.ResetOffsets("Orders", "billing", 0)).code
        == ResponseCode.CONSUMER_NOT_ONLINE
    )
    assert (
        client.call(requests.ResetOffsets("Orders", "stranger", 0)).code
        == ResponseCode.SYSTEM_ERROR
    )
    assert (
        client.call(requests.ResetOffsets("Nothing", "billing", 0)).code
        == ResponseCode.SYSTEM_ERROR
    )
    assert client.committed() == 6
