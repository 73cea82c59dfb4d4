import pytest

from tests.support.broker import Rig, log_offset, send_request
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode

RETRY, DEAD = "%RETRY%billing", "%DLQ%billing"


def send_back(client, offset, **fields):
    return client.call(requests.SendBack(offset, "billing", **fields))


def test_a_failing_message_backs_off_16_times_and_is_then_a_dead_letter():
    rig = Rig(flushIntervalCommitLog=10**6, cleanResourceInterval=10**7)
    client = rig.client
    receipt = client.send(b"poison", UNIQ_KEY="ID1", TAGS="paid")
    (record,) = client.read_all()
    for count, wait_s in enumerate([10, 30, *range(60, 601, 60), 1200, 1800, 3600, 7200], 1):
        failed_ms = rig.now_ms
        assert send_back(client, record.log_offset).code == ResponseCode.SUCCESS
        rig.advance(wait_s + 1)
        (record,) = client.read_all(RETRY, offset=count - 1)
        assert (record.reconsume_times, record.store_timestamp_ms - failed_ms) == (
            count,
            wait_s * 1000,
        )
    send_back(client, record.log_offset)
    (dead,) = client.read_all(DEAD)
    assert (dead.body, dead.reconsume_times, dead.properties["DELAY"]) == (b"poison", 17, "0")
    assert dead.properties.items() >= {
        ("UNIQ_KEY", "ID1"),
        ("TAGS", "paid"),
        ("RETRY_TOPIC", "Orders"),
        ("ORIGIN_MESSAGE_ID", receipt.fields["msgId"]),
    }


@pytest.mark.parametrize(
    ("fields", "version", "topic"),
    [
        ({"delay_level": 1}, 407, RETRY),
        ({"delay_level": -1}, 407, DEAD),
        ({"delay_level": 1, "max_reconsume_times": 0}, 407, DEAD),
        ({"delay_level": 1, "max_reconsume_times": 0}, 120, RETRY),
    ],
)
def test_a_consumer_chooses_the_level_and_the_limit(rig, client, fields, version, topic):
    offset = log_offset(client.send())
    client.ok(requests.SendBack(offset, "billing", **fields), version=version)
    rig.advance(1.01)
    assert client.bodies(topic) == [b"hello"]


def test_a_groups_settings_give_the_limit_or_drop_retries(rig, client):
    offset = log_offset(client.send())
    for settings in ({"retry_max_times": 0}, {"retry_queue_nums": 0}):
        client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("billing", **settings)))
        assert send_back(client, offset).code == ResponseCode.SUCCESS
    rig.advance(60)
    assert (client.bodies(DEAD), client.pull(RETRY).code) == (
        [b"hello"],
        ResponseCode.TOPIC_NOT_EXIST,
    )


def test_a_send_to_the_retry_topic_is_delayed_or_when_spent_is_dead_at_once(rig, client):
    for count in (1, 2):
        properties = {"DELAY": "3", "TRAN_MSG": "true", "TIMER_DELAY_SEC": "999"}
        request = send_request(RETRY, 0, properties, reconsume_times=count, max_reconsume_times=2)
        client.ok(request, b"%d" % count)
    assert (client.bodies(RETRY), client.bodies(DEAD)) == ([], [b"2"])
    rig.advance(10.01)
    assert (client.bodies(RETRY), client.bodies(DEAD)) == ([b"1"], [b"2"])


def test_a_message_that_waited_before_is_retried_like_any_other(rig, client):
    client.decide(client.send_half(b"committed"))
    client.send(b"timed", TIMER_DELAY_SEC="100")
    rig.advance(101)
    for record in client.read_all():
        send_back(client, record.log_offset)
    rig.advance(10.01)
    assert client.bodies(RETRY) == [b"committed", b"timed"]


def test_the_reply_waits_until_the_copy_is_safe(rig, client):
    offset = log_offset(client.send())
    rig.machine.syncer.is_held = True
    waiting = client.begin(requests.SendBack(offset, "billing"))
    assert client.reply(waiting) is None
    rig.machine.syncer.is_held = False
    assert client.reply(waiting).code == ResponseCode.SUCCESS


def test_only_a_delivered_message_can_be_sent_back(client):
    half = client.send_half()
    assert [send_back(client, offset).code for offset in (log_offset(half), 5, 10**9)] == [
        ResponseCode.SYSTEM_ERROR
    ] * 3
    assert (
        send_back(Rig(autoCreateSubscriptionGroup="false").client, 0).code
        == ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST
    )
    assert send_back(Rig(brokerPermission=4).client, 0).code == ResponseCode.NO_PERMISSION
