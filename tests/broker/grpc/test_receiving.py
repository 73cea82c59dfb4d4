import gzip
import hashlib

import pytest

from tests.support.broker import send_request
from tests.support.grpc import (
    GrpcRig,
    Sdk,
    acking,
    bodies_of,
    changing,
    giving_up,
    heartbeat,
    receive_request,
    received_in,
)
from txrocket.broker.frontends.grpc.renewals import LONGEST_HOLD_S
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import MessageFlag
from txrocket.wire.compression import CODEC_FLAGS, compress
from txrocket.wire.grpc_codes import Code, Encoding, FilterType, MessageType
from txrocket.wire.grpc_schema import messages, ms_of

VOID = Code.INVALID_RECEIPT_HANDLE
MIB = 1024 * 1024


def set_group(rig, **settings):
    rig.client.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("billing", **settings)))


def attempts(received):
    return [each.system_properties.delivery_attempt for each in received]


def test_every_field_of_a_4x_message(rig, sdk):
    properties = {"UNIQ_KEY": "M1", "TAGS": "paid", "KEYS": "a  b", "shop": "北", "WAIT": "true"}
    rig.client.ok(send_request(queue=2, properties=properties, born_timestamp=5250), b"hi")
    (got,) = sdk.receive()
    system = got.system_properties
    assert (got.topic.name, got.body, got.user_properties) == ("Orders", b"hi", {"shop": "北"})
    assert (system.message_id, system.tag, system.keys) == ("M1", "paid", ["a", "b"])
    assert (system.queue_id, system.queue_offset, system.delivery_attempt) == (2, 0, 1)
    assert (ms_of(system.born_timestamp), ms_of(system.store_timestamp)) == (5250, rig.now_ms)
    assert (system.born_host, system.store_host) == ("127.0.0.1", "127.0.0.1:10911")
    assert system.body_digest.checksum == hashlib.md5(b"hi").hexdigest().upper()
    assert system.message_type == MessageType.NORMAL
    assert not system.HasField("message_group")


def test_an_sdks_own_fields_come_back_as_fields(sdk):
    sdk.send(message_group="order-7", trace_context="00-ab", born_host="till-3")
    (got,) = sdk.receive()
    system = got.system_properties
    assert (system.message_group, system.trace_context) == ("order-7", "00-ab")
    assert (system.born_host, system.message_type) == ("till-3", MessageType.FIFO)
    assert got.user_properties == {}


def test_a_message_without_an_id_goes_by_its_offset_id(rig, sdk):
    receipt = rig.client.send()
    assert sdk.receive()[0].system_properties.message_id == receipt.fields["msgId"]


@pytest.mark.parametrize("codec", [*CODEC_FLAGS, "gzip"])
def test_a_compressed_body_arrives_plain(rig, sdk, codec):
    plain = b"again and " * 1000
    gzipped = gzip.compress(plain), MessageFlag.COMPRESSED
    body, flag = gzipped if codec == "gzip" else compress(plain, codec)
    rig.client.ok(send_request(sys_flag=flag), body)
    (got,) = sdk.receive()
    assert (got.body, got.system_properties.body_encoding) == (plain, Encoding.IDENTITY)


def test_bodies_that_inflate_to_much_come_a_few_at_a_time_and_in_order(rig, sdk):
    for number in range(5):
        body, flag = compress(bytes([number]) * 3 * MIB, "zlib")
        rig.client.ok(send_request(sys_flag=flag), body)
    batches = [sdk.receive() for _ in range(3)]
    assert [[each.body[0] for each in batch] for batch in batches] == [[0, 1], [2, 3], [4]]
    assert attempts(batches[2]) == [1]


def test_a_body_that_cannot_be_inflated_becomes_a_dead_letter(rig, sdk, log):
    rig.client.ok(send_request(sys_flag=MessageFlag.COMPRESSED), b"not zlib")
    rig.client.send(b"fine")
    assert bodies_of(sdk.receive()) == [b"fine"]
    assert "no SDK could read it" in log.lines("warn")[-1]
    assert bodies_of(sdk.receive(topic="%DLQ%billing", group="repair")) == [b"not zlib"]


def test_a_simple_consumer_gets_all_queues_whichever_it_names(rig, sdk):
    for queue in range(4):
        rig.client.send_numbered(10, queue=queue)
    assert [len(sdk.receive(count, queue=77)) for count in (3, 100, 100)] == [3, 32, 5]


def test_filters(rig, sdk):
    for tag in ("Aa", "BB", "other"):  # the first two have one hash
        rig.client.send(tag.encode(), TAGS=tag, size=str(len(tag)))
    assert bodies_of(sdk.receive(tags="Aa || missing")) == [b"Aa"]
    assert rig.broker.current_term().writes().popping.in_flight == 1
    sql = {"type": FilterType.SQL, "expression": "size > 2"}
    assert bodies_of(sdk.receive(group="audit", filter_expression=sql)) == [b"other"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"topic": "Missing"}, Code.TOPIC_NOT_FOUND),
        ({"group": ""}, Code.ILLEGAL_CONSUMER_GROUP),
        ({"count": 0}, Code.BAD_REQUEST),
        ({"hidden_s": 0}, Code.ILLEGAL_INVISIBLE_TIME),
        ({"hidden_s": 8 * 86_400}, Code.ILLEGAL_INVISIBLE_TIME),
        ({"filter_expression": {"type": 2, "expression": "a >"}}, Code.ILLEGAL_FILTER_EXPRESSION),
        ({"filter_expression": {"type": 9}}, Code.ILLEGAL_FILTER_EXPRESSION),
        ({}, Code.MESSAGE_NOT_FOUND),
    ],
)
def test_refusals(sdk, fields, code):
    assert sdk.code(receive_request(**fields)) == code


def test_a_group_that_is_missing_or_switched_off(rig):
    set_group(rig, consume_enable=False)
    assert rig.sdk.code(receive_request()) == Code.FORBIDDEN
    strict = GrpcRig(autoCreateSubscriptionGroup=False)
    assert strict.sdk.code(receive_request()) == Code.CONSUMER_GROUP_NOT_FOUND


def test_a_poll_ends_with_the_first_message(rig, sdk):
    stream = sdk.begin(receive_request(wait_s=20), timeout_s=23)
    rig.advance(19)
    assert sdk.replies(stream) is None
    rig.client.send(b"news")
    assert bodies_of(received_in(sdk.replies(stream))) == [b"news"]


@pytest.mark.parametrize(
    ("wait_s", "timeout_s", "ends_s"), [(2, 5, 2), (20, 5, 4.5), (1000, None, 60)]
)
def test_a_poll_ends_in_time_for_its_answer_to_arrive(rig, sdk, wait_s, timeout_s, ends_s):
    stream = sdk.begin(receive_request(wait_s=wait_s), timeout_s)
    rig.advance(ends_s - 0.15)
    assert sdk.replies(stream) is None
    rig.advance(0.16)
    assert sdk.replies(stream)[0].status.code == Code.MESSAGE_NOT_FOUND


def test_a_cancelled_poll_takes_nothing_and_ends_no_other(rig, sdk):
    cancelled, kept = (sdk.begin(receive_request(wait_s=20)) for _ in range(2))
    sdk.peer.cancel(cancelled)
    assert rig.core.holds.count == 1
    rig.client.send(b"news")
    assert attempts(received_in(sdk.replies(kept))) == [1]


def test_what_is_read_for_a_call_that_is_cancelled_meanwhile_goes_back_untried(rig, sdk):
    rig.client.send(b"first")
    rig.machine.saver.is_held = True  # a new group's start is saved before it gets a message
    sdk.peer.cancel(sdk.begin(receive_request()))
    rig.machine.saver.is_held = False
    rig.settle()
    assert attempts(sdk.receive()) == [1]


def test_a_message_returns_until_it_is_acknowledged(rig, sdk):
    sdk.send()
    (first,) = sdk.receive(hidden_s=2)
    rig.advance(2.1)
    assert sdk.code(acking(first)) == VOID
    (second,) = sdk.receive(hidden_s=2)
    sdk.ack(second)
    rig.advance(3)
    assert (attempts([first, second]), sdk.receive()) == ([1, 2], [])


def test_each_entry_of_an_ack_has_its_own_status(sdk):
    for _ in range(3):
        sdk.send()
    good, used, garbled = sdk.receive()
    sdk.ack(used)
    garbled.system_properties.receipt_handle = "0 1 2"
    reply = sdk.call(acking(good, used, garbled))
    assert reply.status.code == Code.MULTIPLE_RESULTS
    assert [entry.status.code for entry in reply.entries] == [Code.OK, VOID, VOID]


def test_a_handle_of_a_deleted_topic_is_void_so_that_java_stops_asking(rig, sdk):
    sdk.send()
    (got,) = sdk.receive()
    rig.client.ok(requests.DeleteTopic("Orders"))
    assert {sdk.code(each) for each in (acking(got), changing(got, 1), giving_up(got))} == {VOID}


@pytest.mark.parametrize(("suspend", "attempt"), [(False, 2), (True, 1)])
def test_a_change_replaces_the_handle(rig, sdk, suspend, attempt):
    sdk.send()
    (got,) = sdk.receive(hidden_s=1)
    handle = sdk.ok(changing(got, 10)).receipt_handle
    assert sdk.code(acking(got)) == VOID
    rig.advance(9)
    got.system_properties.receipt_handle = handle
    sdk.ok(changing(got, 0, suspend=suspend))
    assert attempts(sdk.receive()) == [attempt]


def test_a_message_that_has_had_its_attempts_is_a_dead_letter(rig, sdk):
    set_group(rig, retry_max_times=1)
    receipt = sdk.send()
    for _ in range(2):
        sdk.ok(changing(*sdk.receive(), 0))
    assert sdk.receive() == []
    (letter,) = sdk.receive(topic="%DLQ%billing", group="repair")
    origin = letter.system_properties.dead_letter_queue
    assert (origin.topic, origin.message_id) == ("Orders", receipt.message_id)


def test_a_fifo_group_gets_one_batch_of_a_queue_at_a_time(rig, sdk):
    set_group(rig, consume_message_orderly=True)
    rig.client.send_numbered(4, queue=1)
    assert sdk.receive(queue=0, auto_renew=True) == []
    push = {"count": 2, "queue": 1, "auto_renew": True}
    sdk.receive(attempt_id="its reply is lost", **push)
    assert sdk.receive(attempt_id="another", **push) == []
    done, poison = sdk.receive(attempt_id="its reply is lost", **push)
    assert attempts([done, poison]) == [1, 1]
    sdk.ack(done)
    waiting = sdk.begin(receive_request(wait_s=5))
    sdk.ok(giving_up(poison))
    assert bodies_of(received_in(sdk.replies(waiting))) == [b"2", b"3"]
    assert rig.after_power_cut(rig.machine.random).client.bodies("%DLQ%billing") == [b"1"]


def keep_alive(rig, sdk, seconds):
    for _ in range(seconds // 100):
        rig.advance(100)
        sdk.ok(heartbeat())


def test_a_push_consumer_keeps_its_message_and_its_first_handle(rig, sdk):
    sdk.send()
    (got,) = sdk.receive(auto_renew=True)
    keep_alive(rig, sdk, 600)
    assert rig.new_sdk().receive() == []
    rig.killed().sdk.ack(got)


def test_but_not_for_ever(rig, sdk):
    sdk.send()
    sdk.receive(auto_renew=True)
    keep_alive(rig, sdk, LONGEST_HOLD_S + 100)
    assert attempts(sdk.receive()) == [2]


def test_a_retry_later_is_not_renewed(rig, sdk):
    sdk.send()
    sdk.ok(changing(*sdk.receive(auto_renew=True), 50))
    rig.advance(50.1)
    assert attempts(sdk.receive()) == [2]


@pytest.mark.parametrize(
    ("how", "after_s", "attempt"), [("closes", 1, 1), ("dies", 1, 2), ("falls silent", 126, 2)]
)
def test_the_messages_of_a_push_consumer_that_has_gone_return(rig, sdk, how, after_s, attempt):
    sdk.send()
    sdk.receive(auto_renew=True)
    if how == "closes":
        sdk.ok(messages.NotifyClientTerminationRequest())
    elif how == "dies":
        sdk.peer.hang_up()
    rig.advance(after_s - 0.1)
    assert (other := rig.new_sdk()).receive() == []
    rig.advance(0.2)
    assert attempts(other.receive()) == [attempt]


def test_two_clients_on_one_connection_leave_one_by_one(rig, sdk):
    neighbour = Sdk(sdk.peer)
    rig.client.send_numbered(2)
    sdk.receive(1, auto_renew=True)
    (kept,) = neighbour.receive(1, auto_renew=True)
    sdk.ok(messages.NotifyClientTerminationRequest())
    keep_alive(rig, neighbour, 100)
    assert bodies_of(neighbour.receive()) == [b"0"]
    neighbour.ack(kept)


def test_a_client_that_does_not_read_is_read_no_more_for(rig, sdk):
    rig.client.send_numbered(8, size=2 * MIB)
    sdk.peer.is_reading = False
    streams = [sdk.begin(receive_request()) for _ in range(8)]
    assert rig.capacity.memory.most_used < 5 * MIB
    sdk.peer.is_reading = True
    assert [len(received_in(sdk.replies(stream))) for stream in streams] == [1] * 8
    assert rig.capacity.memory.used == 0
