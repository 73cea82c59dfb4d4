import pytest
from msgspec.structs import replace

from tests.support.broker import ROOT, Rig, bodies, pull_request, send_request
from txrocket.broker.consuming import holds
from txrocket.runtime.repeated_warnings import LINES_A_PERIOD, PERIOD_S
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import BatchEntry, encode_batch


def outcome(reply):
    return reply.code, reply.remark, int(reply.fields["nextBeginOffset"])


def send_many(client, count, **properties):
    batch = encode_batch([BatchEntry(0, b"x", properties)] * count)
    client.ok(send_request(batch=True), batch)


@pytest.mark.parametrize(
    ("queue", "offset", "tags", "expected"),
    [
        (0, 0, "*", (0, "FOUND", 3)),
        (0, 0, "a", (0, "FOUND", 3)),
        (0, 1, "a", (20, "NO_MATCHED_MESSAGE", 3)),
        (0, 3, "*", (19, "OFFSET_OVERFLOW_ONE", 3)),
        (0, 4, "*", (21, "OFFSET_OVERFLOW_BADLY", 3)),
        (0, -1, "*", (21, "OFFSET_TOO_SMALL", 0)),
        (1, 0, "*", (19, "NO_MESSAGE_IN_QUEUE", 0)),
        (1, 5, "*", (21, "NO_MESSAGE_IN_QUEUE", 0)),
    ],
)
def test_statuses_and_next_offsets(client, queue, offset, tags, expected):
    for tag in "abb":
        client.send(TAGS=tag)
    reply = client.pull(queue=queue, offset=offset, tags=tags)
    assert outcome(reply) == expected
    assert reply.fields["maxOffset"] == ("0" if queue else "3")
    assert (reply.fields["minOffset"], reply.fields["suggestWhichBrokerId"]) == ("0", "0")


def test_a_5x_lite_pull_is_a_pull(client):
    client.send(b"hello")
    assert bodies(client.call(replace(pull_request().command(), code=361))) == [b"hello"]


def test_a_pull_is_bounded_in_records_and_in_entries_scanned(client):
    send_many(client, 900, TAGS="other")
    assert outcome(client.pull(max_msg_nums=1000)) == (0, "FOUND", 32)
    assert outcome(client.pull(max_msg_nums=5)) == (0, "FOUND", 5)
    assert outcome(client.pull(max_msg_nums=0)) == (0, "FOUND", 1)
    assert outcome(client.pull(tags="wanted")) == (20, "NO_MATCHED_MESSAGE", 800)


def test_a_pull_is_bounded_in_bytes_but_always_takes_one_record():
    client = Rig(mappedFileSizeCommitLog=2**21).client
    for size in (300_000, 100_000, 100_000, 100_000):
        client.send(bytes(size))
    assert outcome(client.pull()) == (0, "FOUND", 1)
    assert outcome(client.pull(offset=1)) == (0, "FOUND", 3)
    assert outcome(client.pull(offset=1, max_msg_bytes=150_000)) == (0, "FOUND", 2)


def test_tags_select_by_java_hash_whatever_the_heartbeat_computed(client):
    for tag in ("订单", "other", "😀"):
        client.send(tag.encode(), TAGS=tag)
    client.send(b"untagged")
    client.join(wants={"Orders": "订单 || 😀"})
    assert client.bodies(tags=None) == ["订单".encode(), "😀".encode()]


def test_what_the_page_cache_lacks_is_read_off_the_reactor(rig, client):
    sent = client.send_numbered(50, size=3000)
    rig.advance(5)
    rig.disk.is_cold = rig.machine.readers.is_held = True
    opaque = client.begin(pull_request())
    assert client.reply(opaque) is None
    client.send(b"others carry on", queue=1)
    rig.machine.readers.is_held = False
    assert bodies(client.reply(opaque)) == sent[:32]


def test_a_queue_file_lost_while_running_is_not_skipped(rig, client):
    sent = client.send_numbered(30)
    rig.advance(5)
    rig.disk.remove(ROOT / "consumequeue/Orders/0" / ("0" * 20))
    assert outcome(client.pull()) == (19, "OFFSET_FOUND_NULL", 0)
    assert rig.restarted().client.bodies() == sent


def test_refusals():
    client = Rig(autoCreateSubscriptionGroup="false").client
    client.create_topic(reads=1, writes=2)
    client.create_topic("WriteOnly", perm=2)
    for group in (
        GroupConfig("billing"),
        GroupConfig("off", consume_enable=False),
        GroupConfig("solo", consume_broadcast_enable=False),
    ):
        client.ok(requests.UpdateGroup(), fastjson.encode(group))
    assert client.pull("Nothing", group="unknown").code == ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST
    assert client.pull("Nothing", group="off").code == ResponseCode.NO_PERMISSION
    assert client.pull("Nothing").code == ResponseCode.TOPIC_NOT_EXIST
    assert client.pull("WriteOnly").code == ResponseCode.NO_PERMISSION
    assert client.pull(queue=1).code == client.pull(queue=-1).code == ResponseCode.SYSTEM_ERROR
    assert (
        client.pull(tags="||").code
        == client.pull(tags="x" * 40_000).code
        == ResponseCode.SUBSCRIPTION_PARSE_FAILED
    )
    assert client.pull(expression_type="XPATH").code == ResponseCode.SYSTEM_ERROR
    assert client.pull(tags=None).code == ResponseCode.SUBSCRIPTION_NOT_EXIST
    client.join(wants={"Other": "*"})
    assert client.pull(tags=None).code == ResponseCode.SUBSCRIPTION_NOT_EXIST
    client.join(version=5)
    assert client.pull(tags=None, sub_version=6).code == ResponseCode.SUBSCRIPTION_NOT_LATEST
    assert client.pull(tags=None, sub_version=5).code == ResponseCode.PULL_NOT_FOUND
    client.join("solo", message_model="BROADCASTING")
    assert client.pull(group="solo", tags=None).code == ResponseCode.NO_PERMISSION
    assert Rig(brokerPermission=2).client.pull().code == ResponseCode.NO_PERMISSION


def test_a_held_pull_returns_with_the_send_and_no_time_passing(rig, client):
    client.create_topic()
    consumers = [rig.connect() for _ in range(3)]
    held = [consumer.begin(pull_request(hold_s=15)) for consumer in consumers]
    client.send(b"elsewhere", queue=1)
    assert consumers[0].reply(held[0]) is None
    client.send(b"here")
    assert [bodies(c.reply(h)) for c, h in zip(consumers, held, strict=True)] == [[b"here"]] * 3
    assert rig.core.holds.count == 0


@pytest.mark.parametrize(("long_polling", "hold_s"), [("true", 15), ("false", 1)])
def test_a_held_pull_ends_on_time(long_polling, hold_s):
    rig = Rig(longPollingEnable=long_polling)
    rig.client.send()
    held = rig.client.begin(pull_request(offset=1, hold_s=15))
    rig.advance(hold_s - 0.01)
    assert rig.client.reply(held) is None
    rig.advance(0.02)
    assert outcome(rig.client.reply(held)) == (19, "OFFSET_OVERFLOW_ONE", 1)


def test_only_a_matching_message_ends_a_hold(rig, client):
    client.create_topic()
    matched = client.begin(pull_request(tags="wanted", hold_s=15))
    unmatched = client.begin(pull_request(tags="never", hold_s=15))
    for _ in range(3):
        send_many(client, 400, TAGS="other")
    assert client.reply(matched) is None
    client.send(b"this one", TAGS="wanted")
    assert bodies(client.reply(matched)) == [b"this one"]
    rig.advance(15)
    assert outcome(client.reply(unmatched)) == (20, "NO_MATCHED_MESSAGE", 1201)


def test_a_hold_follows_a_subscription_that_changes(client):
    client.create_topic()
    client.join(wants={"Orders": "old"})
    held = client.begin(pull_request(tags=None, hold_s=15))
    client.join(wants={"Orders": "new"}, version=2)
    client.send(b"new", TAGS="new")
    assert bodies(client.reply(held)) == [b"new"]


def test_a_held_pull_commits_on_arrival_and_not_again(client):
    client.send_numbered(5)
    held = client.begin(pull_request(offset=5, hold_s=15, commit_offset=2))
    assert client.committed() == 2
    client.commit(5)
    client.send()
    assert (client.reply(held).code, client.committed()) == (ResponseCode.SUCCESS, 5)


def test_holds_go_with_their_connection(rig, client):
    client.create_topic()
    client.pull()  # which creates the group
    rig.advance(1)
    timers = len(rig.clock.getDelayedCalls())
    consumer = rig.connect()
    for queue in range(4):
        consumer.begin(pull_request(queue=queue, hold_s=15))
    assert rig.core.holds.count == 4
    consumer.hang_up()
    assert (rig.core.holds.count, len(rig.clock.getDelayedCalls())) == (0, timers)


def test_a_consumer_that_does_not_read_gets_nothing_piled_up(rig, client):
    client.create_topic()
    consumer = rig.connect()
    held = consumer.begin(pull_request(hold_s=15))
    consumer.connection.pauseProducing()
    client.send(b"waits in the store")
    assert consumer.reply(held) is None
    consumer.connection.resumeProducing()
    assert bodies(consumer.reply(held)) == [b"waits in the store"]


def test_holds_are_bounded(client, monkeypatch):
    monkeypatch.setattr(holds, "MAX_HOLDS", 1)
    client.create_topic()
    client.begin(pull_request(hold_s=15))
    assert client.pull(hold_s=15).code == ResponseCode.SYSTEM_BUSY


def test_warnings_of_an_offset_that_is_not_there_are_counted(rig, client, log):
    client.create_topic()
    for _ in range(100):
        assert client.pull(offset=7).code == ResponseCode.PULL_OFFSET_MOVED
    rig.advance(PERIOD_S)
    assert sum("offset 7" in line for line in log.lines("warn")) == LINES_A_PERIOD + 1
