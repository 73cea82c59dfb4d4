"""An offset alone does not name a record: after a promotion another may lie there."""

import sys
from types import SimpleNamespace

import pytest
from twisted.internet.defer import Deferred, succeed
from twisted.internet.testing import MemoryReactorClock

from tests.support.command import complaint, value
from tests.support.live import LiveClient
from txrocket import Message, blocking
from txrocket.client._session import Session
from txrocket.client.producing.transaction import CheckBacks, OpenBlocks
from txrocket.testing import Cluster
from txrocket.wire import requests
from txrocket.wire.addresses import log_offset_of_id, offset_message_id, pack_host, split_address
from txrocket.wire.properties import UNIQ_KEY
from txrocket.wire.records import Record, encode_record

HOST = pack_host("127.0.0.1", 1)
OFFSET_ID = offset_message_id(HOST, 0)


def ids_sent(cluster, kind, field):
    return [request.fields.get(field) for request in cluster.requests(kind)]


def test_a_failed_message_is_sent_back_with_its_unique_id_or_else_its_offset_id(
    rocketmq, producer, running
):
    def fail(message):
        raise ValueError

    ours = producer.send(Message("Orders", "x"))
    bare = running(LiveClient(rocketmq.brokers["broker-a"])).send()  # with no unique id
    options = {"start_from": "first", "max_retries": 0}
    running(blocking.PushConsumer(None, "billing", {"Orders": "*"}, fail, **options))
    rocketmq.wait_for_dead_letters("billing", 2)
    sent = ids_sent(rocketmq, "send_back", "originMsgId")
    assert set(sent) == {ours.message_id, bare.fields["msgId"]}


def test_a_decision_carries_the_id_of_its_half_message(rocketmq, running):
    producer = running(blocking.Producer(check_transaction=lambda message: None))
    with producer.transaction(Message("Orders", "x")) as half:
        pass
    assert ids_sent(rocketmq, "end_transaction", "msgId") == [half.message_id]


class Checker:
    """A producer's check-backs, and the broker's end of their connection."""

    def __init__(self, check):
        session = Session("127.0.0.1:1", None, None, None, MemoryReactorClock())
        self._check_backs = CheckBacks(session, "shop", check, OpenBlocks())
        self.answered_ids = []

    def ask(self, properties, **fields):
        request = requests.CheckTransaction(0, 0, **fields)
        body = encode_record(Record("Orders", 0, b"x", properties, 0, 0, 0, HOST, HOST))
        call = SimpleNamespace(command=request.command(body), connection=self)
        self._check_backs._asked(request, call)

    def notify(self, command, timeout_s):
        self.answered_ids.append(command.fields["msgId"])
        return succeed(None)


@pytest.mark.parametrize("verdict", [True, False, None])
@pytest.mark.parametrize(
    ("properties", "fields", "expected"),
    [
        ({UNIQ_KEY: "unique"}, {"msg_id": "unique", "offset_msg_id": OFFSET_ID}, "unique"),
        ({UNIQ_KEY: "unique"}, {"offset_msg_id": OFFSET_ID}, "unique"),
        ({}, {"offset_msg_id": OFFSET_ID}, OFFSET_ID),
        ({}, {}, OFFSET_ID),
    ],
)
def test_the_answer_to_a_check_carries_the_id(verdict, properties, fields, expected):
    checker = Checker(lambda message: verdict)
    checker.ask(properties, **fields)
    assert checker.answered_ids == [expected]


def test_a_slow_check_holds_up_only_its_own_message_not_another_at_that_offset():
    checked = []
    checker = Checker(lambda message: checked.append(message.message_id) or Deferred())
    for unique_id in ("first", "second", "first"):
        checker.ask({UNIQ_KEY: unique_id}, msg_id=unique_id)
    assert checked == ["first", "second"]


def test_an_offset_id_of_another_store_host_finds_nothing(rocketmq, producer, running):
    sent, admin = producer.send(Message("Orders", "x")), running(blocking.Admin())
    former_id = offset_message_id(HOST, log_offset_of_id(sent.offset_message_id))
    assert admin.message("Orders", sent.offset_message_id.lower()).message_id == sent.message_id
    assert admin.message("Orders", former_id) is None
    assert value("message", sent.offset_message_id)["message_id"] == sent.message_id
    assert "no such message" in complaint("message", former_id)


@pytest.mark.skipif(sys.platform == "darwin", reason="its only loopback address is 127.0.0.1")
def test_an_offset_id_is_found_through_another_address_than_it_holds():
    with Cluster(settings={"bindAddress": "127.0.0.1,127.0.0.2"}) as cluster:
        other_side = f"127.0.0.2:{split_address(cluster.namesrv)[1]}"
        with blocking.Producer(other_side) as producer, blocking.Admin(cluster.namesrv) as admin:
            sent = producer.send(Message("Orders", "x"))
            assert sent.offset_message_id.startswith("7F000002")
            assert admin.message("Orders", sent.offset_message_id).message_id == sent.message_id
