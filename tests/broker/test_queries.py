import pytest

from tests.support.broker import Rig, send_request
from txrocket.wire import requests


def found(client, *arguments, **keywords):
    return [record.body for record in client.by_key(*arguments, **keywords)]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_key_is_compared_itself_and_not_by_its_hash(rig, client, checkpointed):
    client.send(b"Aa", KEYS="Aa shared shared", UNIQ_KEY="ID1")
    client.send(b"BB", KEYS="BB  shared 键")
    client.send(b"other topic", "Refunds", KEYS="Aa")
    rig.advance(5 * checkpointed)
    assert found(client, "Aa") == found(client, "ID1", is_unique_key=True) == [b"Aa"]
    assert found(client, "BB") == found(client, "键") == [b"BB"]
    assert found(client, "shared") == [b"Aa", b"BB"]
    assert found(client, "C#") == found(client, "") == []


def test_a_span_of_time_is_exact_and_includes_both_ends(rig, client):
    start_ms = rig.now_ms
    for number in range(8):
        client.send(b"%d" % number, KEYS="key")
        rig.advance(0.25)
    span = {"begin_timestamp": start_ms + 750, "end_timestamp": start_ms + 1250}
    assert found(client, "key", **span) == [b"3", b"4", b"5"]
    assert found(client, "key", begin_timestamp=rig.now_ms) == []


def test_the_newest_are_returned_up_to_a_limit_across_index_files(rig, client):
    sent = client.send_numbered(300, KEYS="key")
    rig.advance(5)
    assert found(client, "key", max_num=3) == sent[-3:]
    assert found(client, "key", max_num=1000) == sent[-64:]


def test_an_unsynced_message_is_not_found(rig, client):
    client.create_topic()
    rig.machine.syncer.is_held = True
    client.begin(send_request(properties={"KEYS": "key"}))
    assert found(client, "key") == []


def test_without_an_index_a_query_says_so():
    client = Rig(messageIndexEnable="false").client
    client.send(KEYS="key")
    assert "messageIndexEnable" in client.call(requests.QueryByKey("Orders", "key")).remark


def test_traces_have_their_topic_when_enabled_and_are_found_by_key():
    client = Rig(traceTopicEnable="true", autoCreateTopicEnable="false", traceOn="false").client
    receipt = client.send(b"Pub", "RMQ_SYS_TRACE_TOPIC", KEYS="ID1 order-1")
    assert receipt.fields["TRACE_ON"] == "false"
    assert found(client, "order-1", "RMQ_SYS_TRACE_TOPIC") == [b"Pub"]
