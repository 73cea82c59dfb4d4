import gzip

import pytest

from tests.support.grpc import GrpcRig, bodies_of, ending, heartbeat, message, sending, time
from txrocket.broker.frontends.grpc.front_end import SERVICE
from txrocket.grpc.framing import framed
from txrocket.runtime.disk import DiskUsage
from txrocket.wire.grpc_codes import ClientType, Code, Encoding, GrpcStatus, MessageType
from txrocket.wire.grpc_schema import messages

TRANSACTION = {"message_type": MessageType.TRANSACTION}
ROLLBACK = 2
SERVER_CHECK = 2
MIB = 1024 * 1024


def stored(rig, topic="Orders"):
    return [record for queue in range(4) for record in rig.client.read_all(topic, queue)]


def test_a_4x_consumer_reads_every_field(rig, sdk):
    fields = {"tag": "paid", "keys": ["a", "b"], "born_host": "till-3", "trace_context": "00-ab"}
    receipt = sdk.send(
        b"hi", properties={"店": "北\n"}, message_id="M1", born_timestamp=time(5.25), **fields
    )
    (record,) = stored(rig)
    assert (receipt.message_id, receipt.offset, receipt.recall_handle) == ("M1", 0, "")
    assert (record.body, record.born_timestamp_ms) == (b"hi", 5250)
    assert record.properties == {
        "店": "北\n",
        "UNIQ_KEY": "M1",
        "TAGS": "paid",
        "KEYS": "a b",
        "__BORNHOST": "till-3",
        "TRACE_CONTEXT": "00-ab",
        "CLUSTER": "DefaultCluster",
    }
    assert rig.client.by_key("b") == [record]


def test_sends_go_round_the_queues_whichever_the_sdk_names(rig, sdk):
    for _ in range(8):
        sdk.send(queue_id=77)
    assert [rig.client.offsets(queue=queue)[1] for queue in range(4)] == [2, 2, 2, 2]


def test_a_message_group_keeps_to_one_queue(rig, sdk):
    for number in range(40):
        sdk.send(b"%d" % number, message_group=f"order-{number % 10}")
    queues = {}
    for record in stored(rig):
        queues.setdefault(record.properties["__SHARDINGKEY"], set()).add(record.queue_id)
    assert [len(its) for its in queues.values()] == [1] * 10
    assert len(set.union(*queues.values())) > 2


def test_several_messages_are_stored_together_and_each_gets_its_receipt(rig, sdk):
    reply = sdk.ok(sending(*(message(b"%d" % n, message_id=f"M{n}") for n in range(3))))
    assert [(each.message_id, each.offset) for each in reply.entries] == [
        *[("M0", 0), ("M1", 1), ("M2", 2)]
    ]
    assert sdk.code(sending(message(b"fine"), message(b""))) == Code.MESSAGE_BODY_EMPTY
    assert bodies_of(stored(rig)) == [b"0", b"1", b"2"]


def test_a_gzipped_body_is_stored_plain(rig, sdk):
    sdk.send(gzip.compress(b"plain"), body_encoding=Encoding.GZIP)
    assert [(record.body, record.sys_flag) for record in stored(rig)] == [(b"plain", 0)]


def test_the_largest_body_goes_there_and_back(sdk):
    sdk.send(body := bytes(range(256)) * (4 * MIB // 256))
    assert bodies_of(sdk.receive()) == [body]


CONFLICT = Code.MESSAGE_PROPERTY_CONFLICT_WITH_TYPE


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"topic": "no spaces"}, Code.ILLEGAL_TOPIC),
        ({"topic": "SCHEDULE_TOPIC_XXXX"}, Code.ILLEGAL_TOPIC),
        ({"topic": "Missing"}, Code.TOPIC_NOT_FOUND),
        ({"tag": "a|b"}, Code.ILLEGAL_MESSAGE_TAG),
        ({"tag": " "}, Code.ILLEGAL_MESSAGE_TAG),
        ({"keys": ["a\x02DELAY\x013"]}, Code.ILLEGAL_MESSAGE_KEY),
        ({"message_group": "组" * 22}, Code.ILLEGAL_MESSAGE_GROUP),
        ({"message_id": ""}, Code.ILLEGAL_MESSAGE_ID),
        ({"born_host": "a\x02b"}, Code.BAD_REQUEST),
        ({"properties": {"TRAN_MSG": "true"}}, Code.ILLEGAL_MESSAGE_PROPERTY_KEY),
        ({"properties": {"a": "b\x02DELAY\x013"}}, Code.ILLEGAL_MESSAGE_PROPERTY_KEY),
        ({"properties": {"a": "x" * 16384}}, Code.MESSAGE_PROPERTIES_TOO_LARGE),
        ({"properties": {"a": "字" * 16000}}, Code.BAD_REQUEST),
        ({"properties": {str(n): "x" for n in range(129)}}, Code.MESSAGE_PROPERTIES_TOO_LARGE),
        ({"body": b""}, Code.MESSAGE_BODY_EMPTY),
        ({"body": bytes(4 * MIB + 1)}, Code.MESSAGE_BODY_TOO_LARGE),
        ({"body": b"not gzip", "body_encoding": Encoding.GZIP}, Code.MESSAGE_CORRUPTED),
        ({"body": gzip.compress(bytes(5 * MIB)), "body_encoding": 2}, Code.MESSAGE_CORRUPTED),
        ({"body_encoding": 9}, Code.UNSUPPORTED),
        ({"delivery_timestamp": {"seconds": 2**62}}, Code.ILLEGAL_DELIVERY_TIME),
        ({"message_group": "g", **TRANSACTION}, CONFLICT),
        ({"message_group": "g", "delivery_timestamp": time(1)}, CONFLICT),
        ({"message_type": MessageType.FIFO}, CONFLICT),
        ({"priority": 0}, Code.UNSUPPORTED),
        ({"lite_topic": "chat-1"}, Code.UNSUPPORTED),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else value.name,
)
def test_a_bad_message_is_refused_with_its_code_and_not_stored(rig, sdk, fields, code):
    end = rig.core.store.lookup.written_end
    assert sdk.code(sending(message(**fields))) == code
    assert (rig.core.store.lookup.written_end, rig.core.statistics.failed_sends) == (end, 1)


def test_a_send_has_messages_of_one_topic(rig, sdk):
    rig.client.create_topic("Other")
    assert sdk.code(sending()) == Code.MESSAGE_CORRUPTED
    assert sdk.code(sending(message(), message(topic="Other"))) == Code.MESSAGE_CORRUPTED


@pytest.mark.parametrize("born", [None, {"seconds": -5}, {"seconds": 2**62}])
def test_a_born_time_that_is_none_becomes_now(rig, sdk, born):
    sdk.send(born_timestamp=born)
    assert stored(rig)[0].born_timestamp_ms == rig.now_ms


@pytest.mark.parametrize("topic_type", [*MessageType.__members__, "MIXED"])
def test_a_topic_with_a_type_takes_only_that(rig, sdk, topic_type):
    rig.client.create_topic("Typed", attributes=f"+message.type={topic_type}")
    by_type = {
        "NORMAL": {},
        "FIFO": {"message_group": "g"},
        "DELAY": {"delivery_timestamp": time(rig.clock.seconds() + 5)},
        "TRANSACTION": TRANSACTION,
    }
    for name, fields in by_type.items():
        wanted = Code.OK if topic_type in (name, "MIXED") else CONFLICT
        assert sdk.code(sending(message(topic="Typed", **fields))) == wanted


def test_the_answer_waits_for_the_disk(rig, sdk):
    rig.machine.syncer.is_held = True
    stream = sdk.begin(sending(message()))
    assert sdk.replies(stream) is None
    rig.advance(10)
    assert sdk.replies(stream)[0].status.code == Code.MASTER_PERSISTENCE_TIMEOUT


def test_a_send_that_no_slave_has_is_not_called_ok():
    assert GrpcRig(brokerRole="SYNC_MASTER").sdk.code(sending(message())) == Code.HA_NOT_AVAILABLE


def test_a_full_disk_is_named(rig, sdk):
    rig.disk.disk_usage = DiskUsage(99, 1)
    rig.advance(20)
    status = sdk.call(sending(message())).status
    assert status.code == Code.INTERNAL_SERVER_ERROR
    assert "disk" in status.message


def recalling(receipt, topic="Orders"):
    return messages.RecallMessageRequest(topic={"name": topic}, recall_handle=receipt.recall_handle)


def test_a_delayed_message_comes_at_its_time_unless_it_is_recalled(rig, sdk):
    due = time(rig.clock.seconds() + 30)
    kept, recalled = (sdk.send(body, delivery_timestamp=due) for body in (b"kept", b"recalled"))
    assert sdk.code(recalling(recalled, topic="Other")) == Code.BAD_REQUEST
    assert sdk.ok(recalling(recalled)).message_id == recalled.message_id
    rig.advance(29)
    assert sdk.receive() == []
    rig.advance(1.1)
    (got,) = sdk.receive()
    assert (got.body, got.system_properties.message_type) == (b"kept", MessageType.DELAY)
    assert got.system_properties.delivery_timestamp == messages.Time(**due)
    assert sdk.code(recalling(kept)) == sdk.code(recalling(recalled)) == Code.NOT_FOUND
    kept.recall_handle = "rubbish"
    assert sdk.code(recalling(kept)) == Code.BAD_REQUEST


def test_a_transaction_is_delivered_once_on_its_commit_even_after_a_restart(rig, sdk):
    kept, dropped = (sdk.send(body, **TRANSACTION) for body in (b"kept", b"dropped"))
    assert sdk.receive() == []
    sdk = rig.killed().sdk
    for request in (ending(kept), ending(kept), ending(dropped, ROLLBACK)):
        sdk.ok(request)
    for request in (ending(kept, ROLLBACK), ending(dropped)):
        assert sdk.call(request).status.code == Code.INVALID_TRANSACTION_ID
    (got,) = sdk.receive()
    assert (got.body, got.system_properties.message_type) == (b"kept", MessageType.TRANSACTION)


def test_a_decision_must_name_its_own_transaction(rig, sdk):
    rig.client.create_topic("Other")
    receipt = sdk.send(**TRANSACTION)
    wrongs = {"transaction_id": ""}, {"transaction_id": "7-7"}, {"message_id": "another"}
    for fields in (*wrongs, {"topic": "Other"}):
        assert sdk.code(ending(receipt, **fields)) == Code.INVALID_TRANSACTION_ID
    assert sdk.code(ending(receipt, resolution=0)) == Code.BAD_REQUEST
    assert sdk.receive() == []


def next_round(rig, sdk):
    sdk.ok(heartbeat(kind=ClientType.PRODUCER))
    rig.advance(61)


@pytest.mark.parametrize("topics", [["Orders"], []])
def test_an_orphan_is_brought_to_a_producer_until_it_decides(rig, sdk, topics):
    sdk.start_producer(*topics)
    receipt = sdk.send(b"half", properties={"order": "7"}, **TRANSACTION)
    for count, resolution in (("1", 0), ("2", 1)):
        next_round(rig, sdk)
        (command,) = sdk.commands()
        question = command.recover_orphaned_transaction_command
        assert (question.message.topic.name, question.message.body) == ("Orders", b"half")
        assert question.message.user_properties == {"order": "7", "TRANSACTION_CHECK_TIMES": count}
        assert question.transaction_id == receipt.transaction_id
        sdk.ok(ending(receipt, resolution, source=SERVER_CHECK))
    assert bodies_of(sdk.receive()) == [b"half"]
    next_round(rig, sdk)
    assert sdk.commands() == []


def test_an_orphan_is_left_alone_for_its_own_recovery_time(rig, sdk):
    sdk.start_producer("Orders")
    sdk.send(orphaned_transaction_recovery_duration=time(100), **TRANSACTION)
    next_round(rig, sdk)
    assert sdk.commands() == []
    next_round(rig, sdk)
    assert len(sdk.commands()) == 1


def test_no_check_is_spent_on_a_producer_without_telemetry(rig, sdk):
    sdk.start_producer("Orders")
    sdk.send(**TRANSACTION)
    sdk.peer.cancel(1)
    rig.advance(100)
    (successor := rig.new_sdk()).start_producer("Orders")
    rig.advance(60)
    question = successor.commands()[0].recover_orphaned_transaction_command
    assert question.message.user_properties["TRANSACTION_CHECK_TIMES"] == "1"


@pytest.mark.parametrize("method", ["PullMessage", "GetOffset", "SyncLiteSubscription", "%s"])
def test_other_methods_are_unimplemented(sdk, method):
    sdk.peer.write(stream := sdk.peer.open(SERVICE + method, sdk.headers), framed(b""))
    sdk.peer.exchange()
    assert sdk.peer.answers[stream].status == GrpcStatus.UNIMPLEMENTED


@pytest.mark.parametrize("data", [b"\xff\xff", b"\x0a\x05\x0a\x03\x12\x01\xff"])
def test_a_request_that_is_no_protobuf_or_no_utf8(sdk, data):
    sdk.peer.write(stream := sdk.peer.open(SERVICE + "SendMessage", sdk.headers), framed(data))
    sdk.peer.exchange()
    assert sdk.peer.answers[stream].status == GrpcStatus.INVALID_ARGUMENT


@pytest.mark.parametrize("client_id", [None, "x" * 1025])
def test_a_call_needs_a_client_id(sdk, client_id):
    sdk.headers["x-mq-client-id"] = client_id
    assert sdk.code(sending(message())) == Code.CLIENT_ID_REQUIRED
