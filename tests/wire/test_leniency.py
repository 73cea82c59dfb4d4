import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire import fastjson, leniency, requests
from txrocket.wire.bodies import (
    ConsumerData,
    GroupChange,
    GroupConfig,
    HeartbeatData,
    RetryPolicy,
    Subscription,
)
from txrocket.wire.errors import BadRequest, Malformed
from txrocket.wire.frames import Command, frame_json
from txrocket.wire.requests import read_request


@pytest.mark.parametrize(
    "text",
    [
        '{"GroupName":"7","RetryMaxTimes":3,"ConsumeEnable":false}',
        '{"groupName":"7","RETRY_MAX_TIMES":3,"consume-enable":false}',
        '{"groupName":"7","retrymaxtimes":3,"consumeEnable":false}',
        '{"groupName":"7","retryMaxTimes":3,"isConsumeEnable":false}',
        '{"groupName":"7","RetryMaxTimes":9,"retryMaxTimes":3,"consumeEnable":false}',
        '{"groupName":7,"retryMaxTimes":"3","consumeEnable":"False"}',
        '{"groupName":"7","retryMaxTimes":3.2,"consumeEnable":0,"brokerId":null}',
        '{"groupName":"7","retryMaxTimes":3,"consumeEnable":"N","retryQueueNums":""}',
        "{groupName:'\\x37',retryMaxTimes:3,'consumeEnable':false,note:'a \"b\" \\'c\\''}",
        '\ufeff{,"groupName":"7",, /* why */ "retryMaxTimes":3, // so\n"consumeEnable":false,}',
    ],
)
def test_what_fastjson_reads_alike(text):
    expected = GroupConfig("7", consume_enable=False, retry_max_times=3)
    assert leniency.decode(text.encode(), GroupConfig) == expected


def test_it_reaches_into_lists_and_leaves_the_keys_of_a_map_alone():
    body = b'{"clientID":"c","consumerDataSet":[null,{"groupName":"g","SubscriptionDataSet":%s}]}'
    heartbeat = leniency.decode(body % b'{"Topic":"T","CodeSet":["7"]}', HeartbeatData)
    wanted = [Subscription("T", code_set=[7])]
    assert heartbeat.consumer_data_set == [ConsumerData("g", subscription_data_set=wanted)]
    body = b'{"GroupName":"g","attributes":{"A_b":1},"groupRetryPolicy":{"type":"exponential"}}'
    change = leniency.decode(body, GroupChange)
    assert (change.attributes, change.group_retry_policy) == (
        {"A_b": "1"},
        RetryPolicy("EXPONENTIAL"),
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{}", "groupName"),
        ('{"groupName":null}', "groupName"),
        ('{"groupName":["g"]}', "groupName"),
        ('{"groupName":"g","RetryMaxTimes":"many"}', "retryMaxTimes"),
        ('{"groupName":"g","RetryMaxTimes":1e999}', "infinity"),
        ('{"groupName":"g', "cannot be read"),
        ("[" * 100_000, "cannot be read"),
        ("", "cannot be read"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_mended_is_refused(text, reason):
    with pytest.raises(Malformed, match=reason):
        leniency.decode(text.encode(), GroupConfig)


def test_exact_json_is_not_mended(monkeypatch):
    monkeypatch.delattr(leniency, "_parse")
    consumer = ConsumerData("g", subscription_data_set=[Subscription("T")])
    heartbeat = HeartbeatData("c", [consumer], without_sub=False)
    body = fastjson.encode(heartbeat).replace(b"{", b'{"heartbeatFingerprint":0,', 1)
    assert leniency.decode(body, HeartbeatData) == heartbeat


@given(st.text(), st.booleans())
def test_mending_changes_no_text(name, as_ascii):
    text = f"{{GroupName:{json.dumps(name, ensure_ascii=as_ascii)},}}"
    assert leniency.decode(text.encode(), GroupConfig).group_name == name


@given(st.lists(st.sampled_from([*"{}[]:,'\"\\/*1 ", "GroupName", "null", "\\ud800", "\udcff"])))
def test_any_text_is_read_or_refused(pieces):
    data = ('{"GroupName":"g",' + "".join(pieces) + "}").encode(errors="surrogateescape")
    try:
        group = leniency.decode(data, GroupConfig)
    except Malformed:
        return
    assert fastjson.decode(fastjson.encode(group), GroupConfig) == group


@pytest.mark.parametrize(
    ("header", "key"),
    [
        (b'{"code":12,"extFields":{"key":"\xd6\xd0\xce\xc4"}}', "\ufffd" * 4),
        (b'{"code":12,"extFields":{"key":"a\x01b"}}', "a\x01b"),
        (b'{"code":12,"extFields":{"key":"\\ud83d"}}', "?"),
        (b'{"Code":"12","Opaque":null,"ExtFields":{"key":"k"}}', "k"),
    ],
)
def test_a_header_is_read_as_leniently(header, key):
    (command,) = FrameDecoder().feed(frame_json(header))
    assert (command.code, command.fields) == (12, {"key": key})


def test_an_empty_number_or_flag_is_an_absent_one():
    fields = {"offset": "5", "group": "", "delayLevel": "", "unitMode": ""}
    assert read_request(Command(36, fields), requests.SendBack) == requests.SendBack(5, "")
    with pytest.raises(BadRequest, match="offset"):
        read_request(Command(36, fields | {"offset": ""}), requests.SendBack)


def test_a_field_that_nothing_reads_may_be_left_out():
    request = read_request(Command(104, {"brokerAddr": "a:1"}), requests.UnregisterBroker)
    assert request.broker_addr == "a:1"
