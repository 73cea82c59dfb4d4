import pytest

from tests.support.broker import Rig, bodies, pull_request, send_request
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import Subscription, SubscriptionCheck
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import BatchEntry, encode_batch


def sql(expression, **more):
    return {"tags": expression, "expression_type": "SQL92", **more}


def check(client, expression):
    subscription = Subscription("Orders", expression, expression_type="SQL92")
    return client.call(
        requests.CheckSubscription(), fastjson.encode(SubscriptionCheck(subscription))
    )


def send_counted(client, count):
    entries = [BatchEntry(0, b"%d" % number, {"a": str(number)}) for number in range(count)]
    client.ok(send_request(batch=True), encode_batch(entries))


def test_sql_selects_by_default_from_a_pull_or_a_heartbeat(client):
    send_counted(client, 10)
    client.join(wants={"Orders": "a BETWEEN 0 AND 3"}, kind="SQL92")
    expected = [b"0", b"1", b"2", b"3"]
    assert client.bodies(tags=None) == client.bodies(**sql("a BETWEEN 0 AND 3")) == expected
    assert check(client, "a BETWEEN 0 AND 3").code == ResponseCode.SUCCESS


def test_a_bad_expression_is_an_error_everywhere_and_never_a_match_for_all(client):
    send_counted(client, 3)
    client.join(wants={"Orders": "a = 5 garbage"}, kind="SQL92")
    for reply in (
        check(client, "a = 5 garbage"),
        client.pull(tags=None),
        client.pull(**sql("a = 5 garbage")),
    ):
        assert (reply.code, reply.body) == (ResponseCode.SUBSCRIPTION_PARSE_FAILED, b"")
        assert "at character 7" in reply.remark


def test_sql_can_be_switched_off():
    client = Rig(enablePropertyFilter="false").client
    client.send()
    assert (
        check(client, "a = 1").code == client.pull(**sql("a = 1")).code == ResponseCode.SYSTEM_ERROR
    )


def test_a_full_pull_leaves_the_next_match_for_the_next(client):
    send_counted(client, 100)
    reply = client.pull(**sql("a >= 10", max_msg_nums=5))
    assert (bodies(reply)[-1], reply.fields["nextBeginOffset"]) == (b"14", "15")


def test_a_scan_is_bounded_and_more_so_for_a_large_filter(client):
    send_counted(client, 900)
    assert client.pull(**sql("a < 0")).fields["nextBeginOffset"] == "800"
    large = " OR ".join(["a < 0"] * 500)
    assert client.pull(**sql(large)).fields["nextBeginOffset"] == "10"


def test_other_clients_are_served_between_one_clients_scans(rig, client):
    send_counted(client, 10)
    scanner = rig.connect()
    opaques, frames = zip(
        *(scanner.frame(pull_request(**sql("a < 0"))) for _ in range(2)), strict=True
    )
    scanner.connection.dataReceived(b"".join(frames))
    assert (scanner.peek(opaques[0]).code, scanner.peek(opaques[1])) == (
        ResponseCode.PULL_RETRY_IMMEDIATELY,
        None,
    )
    assert scanner.reply(opaques[1]).code == ResponseCode.PULL_RETRY_IMMEDIATELY


def test_a_held_pull_waits_for_a_message_that_its_sql_selects(client):
    client.create_topic()
    held = client.begin(pull_request(**sql("a > 5", hold_s=15)))
    client.send(b"small", a="1")
    assert client.reply(held) is None
    client.send(b"large", a="9")
    assert bodies(client.reply(held)) == [b"large"]


@pytest.mark.parametrize(("support", "expected"), [("true", [b"9"]), ("false", [b"1", b"9"])])
def test_retries_pass_the_filter_again_only_if_asked(support, expected):
    client = Rig(filterSupportRetry=support).client
    wants = [
        Subscription("Orders", "a > 5", expression_type="SQL92"),
        Subscription("%RETRY%billing"),
    ]
    client.join(wants={}, subscription_data_set=wants)
    for value in "19":
        client.send(value.encode(), "%RETRY%billing", a=value, RETRY_TOPIC="Orders")
    assert client.bodies("%RETRY%billing", tags=None) == expected
