import errno
import random

import pytest

from tests.support.broker import ROOT, Rig, send_request
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import BatchEntry, encode_batch

LEVELS_S = [1, 5, 10, 30, *range(60, 601, 60), 1200, 1800, 3600, 7200]


def test_each_level_is_delivered_when_due_and_not_before(rig, client):
    sent_ms = rig.now_ms
    for level in range(1, 20):
        client.send(b"%d" % level, DELAY=str(level))
    rig.advance(7201)
    waits_ms = [record.store_timestamp_ms - sent_ms for record in client.read_all()]
    assert waits_ms == [seconds * 1000 for seconds in [*LEVELS_S, 7200]]


def test_a_delayed_message_waits_and_arrives_as_on_apache(rig, client):
    client.send()
    receipt = client.send(b"later", queue=2, DELAY="2", TAGS="paid", TIMER_DELAY_SEC="999")
    assert (receipt.fields["queueId"], receipt.fields["queueOffset"]) == ("2", "0")
    (waiting,) = client.read_all("SCHEDULE_TOPIC_XXXX", 1)
    rig.advance(60)
    (arrived,) = client.read_all(queue=2, tags="paid")
    assert arrived.properties == waiting.properties
    assert arrived.properties == {
        "DELAY": "2",
        "TAGS": "paid",
        "CLUSTER": "DefaultCluster",
        "REAL_TOPIC": "Orders",
        "REAL_QID": "2",
    }
    assert rig.disk.read_all(ROOT / "config/delayOffset.json") == b'{"offsetTable":{2:1}}'
    assert client.ok(requests.GetDelayOffsets()).body == b'{"offsetTable":{2:1}}'


def test_levels_can_be_set():
    rig = Rig(messageDelayLevel="2s  1d")
    rig.client.send(DELAY="1")
    rig.advance(1.99)
    assert rig.client.bodies() == []
    rig.advance(0.02)
    assert rig.client.bodies() == [b"hello"]


def test_level_0_is_no_delay_and_rubbish_or_a_batch_is_refused(client):
    client.send(DELAY="0")
    assert "DELAY is 'soon'" in client.call(send_request(properties={"DELAY": "soon"})).remark
    for shared, own in (({"DELAY": "1"}, {}), ({}, {"DELAY": "1"}), ({}, {"TIMER_DELAY_MS": "1"})):
        batch = encode_batch([BatchEntry(0, b"x", own)])
        assert (
            client.call(send_request(properties=shared, batch=True), batch).code
            == ResponseCode.MESSAGE_ILLEGAL
        )
    assert client.bodies() == [b"hello"]


@pytest.mark.parametrize("properties", [{"a": "b" * 32500}, {}])
def test_a_message_whose_copy_might_not_fit_is_refused_at_once(client, properties):
    body = b"" if properties else bytes(65536 - 400)
    assert (
        client.call(send_request(properties=properties | {"DELAY": "1"}), body).code
        == ResponseCode.MESSAGE_ILLEGAL
    )
    client.ok(send_request(properties=properties), body)


@pytest.mark.parametrize("end", ["stop", "kill", "power cut"])
def test_an_end_during_delivery_loses_and_repeats_nothing(end):
    rig = Rig(mappedFileSizeCommitLog=2**22, mappedFileSizeConsumeQueue=200_000)
    count = 10_000 if end == "stop" else 1000
    sent = [b"%d" % number for number in range(count)]
    frames = [rig.client.frame(send_request(properties={"DELAY": "1"}), body)[1] for body in sent]
    rig.client.connection.dataReceived(b"".join(frames))
    rig.settle()
    rig.clock.rightNow += 1.1
    rig.step_clock()
    rig.step_clock()
    assert 0 < rig.core.store.lookup.queue("Orders", 0).end < count
    if end == "power cut":
        rig.machine.syncer.step()
        rig.machine.syncer.step()
        rig = rig.after_power_cut(random.Random(0))
    else:
        rig = rig.restarted() if end == "stop" else rig.killed()
    assert rig.client.bodies() == sent


@pytest.mark.parametrize("lost", ["consumequeue", "config/delayOffset.json"])
def test_what_is_derived_can_be_lost_without_an_early_or_a_second_delivery(rig, client, lost):
    client.send(b"done", DELAY="1")
    client.send(b"waiting", DELAY="5", TAGS="tag")
    rig.advance(20)
    rig.stop()
    for path in (lost, f"{lost}.bak"):
        rig.disk.remove(ROOT / path)
    rig = rig.reopened()
    rig.advance(39)
    assert rig.client.bodies() == [b"done"]
    rig.advance(2)
    assert rig.client.bodies() == [b"done", b"waiting"]


def test_a_clock_set_back_neither_releases_a_level_nor_blocks_it(rig, client):
    sent = client.send_numbered(3, DELAY="3")
    rig = rig.restarted(later_s=-86400)
    rig.advance(9.9)
    assert rig.client.bodies() == []
    rig.advance(0.2)
    assert rig.client.bodies() == sent


def test_delivery_waits_out_a_full_disk(rig, client):
    client.send(DELAY="1")
    rig.disk.fail("write", "commitlog", errno.ENOSPC)
    rig.advance(20)
    rig.disk.mend()
    rig.advance(2)
    assert client.bodies() == [b"hello"]


def test_deleting_a_topic_takes_what_waits_for_it_and_shrinking_it_does_not(rig, client):
    client.send(b"dies", "Deleted", DELAY="1")
    client.send(b"moves", "Shrunk", 3, DELAY="1")
    client.ok(requests.DeleteTopic("Deleted"))
    client.send(b"successor", "Deleted", DELAY="1")
    client.create_topic("Shrunk", 2)
    rig.advance(2)
    assert (client.bodies("Deleted"), client.bodies("Shrunk", 1)) == ([b"successor"], [b"moves"])


def test_a_waiting_message_holds_its_file(rig, client):
    client.send(DELAY="5")
    rig.expire_old_files()
    assert rig.log_start == 0
    rig.advance(40)
    assert client.bodies() == [b"hello"]
    rig.expire_old_files()
    assert rig.log_start > 0
    assert rig.killed().client.bodies() == []
