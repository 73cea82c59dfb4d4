"""The services by themselves, as any front end would call them: no frame and no connection."""

import pytest
from twisted.internet.defer import Deferred, succeed
from twisted.internet.task import Clock

from tests.support.broker import STORE_HOST
from txrocket import SendStatus
from txrocket.access.accounts import PUB, AccessDenied, Account
from txrocket.broker.clients.session import Channel, ClientSession
from txrocket.broker.consuming.pulls import Pull
from txrocket.broker.consuming.retries import FailedMessage
from txrocket.broker.publishing.admission import SendOptions
from txrocket.broker.publishing.transactions import HalfMessage
from txrocket.loops import loops
from txrocket.runtime.budget import Budget
from txrocket.store.batch import RecordBatch
from txrocket.wire.bodies import HeartbeatData, ProducerData, TopicConfig
from txrocket.wire.codes import MessageFlag
from txrocket.wire.errors import IllegalMessage
from txrocket.wire.records import BatchEntry, Record, encode_batch


class Listener(Channel):
    has_room = True

    def __init__(self):
        super().__init__(clock := Clock(), Budget(clock), "127.0.0.1", "a test")
        self.heard = []

    def room(self):
        return succeed(None)

    def hear(self, *news):
        self.heard.append(news)

    yield_turn = members_changed = move_offsets = check_transaction = push_reply = hear


@pytest.fixture
def session():
    return ClientSession(Listener())


@pytest.fixture
def writes(rig):
    return rig.broker.current_term().writes()


def message(body=b"hello", topic="Orders", sys_flag=0, **properties):
    return Record(topic, 0, body, properties, 0, sys_flag, 0, STORE_HOST, STORE_HOST)


@pytest.fixture
def send(rig, writes, session):
    def send(record):
        writes.admission.message(session, record, SendOptions("shop"))
        answered = Deferred()
        writes.publisher.publish(RecordBatch([record], is_new=True), answered.callback)
        assert rig.machine.wait(answered) is SendStatus.OK
        return record

    return send


def bodies(result):
    return [record.body for record in loops.decode_records(result.records)]


def test_a_held_pull_gets_a_message_that_is_then_given_up(rig, writes, session, send):
    admin = rig.broker.current_term().table_admin()
    rig.machine.wait(admin.update_topic(session, TopicConfig("Orders", 1, 1)))
    pull = Pull("billing", "Orders", 0, 0, hold_ms=1000, expression="*")
    held = Deferred.fromCoroutine(rig.core.pulls.pull(session, pull))
    sent = send(message())
    assert bodies(rig.machine.wait(held)) == [b"hello"]

    failure = FailedMessage("billing", sent.log_offset, delay_level=-1)
    rig.machine.wait(writes.retries.send_back(session, failure))
    dead = rig.core.pulls.pull(session, Pull("billing", "%DLQ%billing", 0, 0, expression="*"))
    assert bodies(dead) == [b"hello"]


def test_a_transaction_is_checked_through_its_producers_channel(rig, writes, session, send):
    heartbeat = HeartbeatData("p", [], [ProducerData("shop")])
    rig.machine.wait(rig.core.members.heartbeat(session, heartbeat, "GO", 1))
    send(message(TRAN_MSG="true"))
    rig.advance(61)
    [(half, shown)] = session.channel.heard
    assert (shown.topic, shown.body) == ("Orders", b"hello")
    named = HalfMessage("shop", half.log_offset, half.queue_offset)
    rig.machine.wait(writes.transactions.end(session, named, commits=True))
    assert rig.core.queries.offsets(session, ("Orders", 0)) == range(1)


def test_the_services_themselves_check_rights(rig, writes):
    sender = ClientSession(Listener(), Account("sender", topics={"Orders": PUB}))
    writes.admission.message(sender, message(), SendOptions())
    with pytest.raises(AccessDenied):
        writes.admission.message(sender, message(topic="Other"), SendOptions())
    with pytest.raises(AccessDenied):
        rig.core.pulls.pull(sender, Pull("billing", "Orders", 0, 0))
    with pytest.raises(AccessDenied):
        rig.machine.wait(rig.broker.current_term().table_admin().delete_topic(sender, "Orders"))
    assert "Other" not in rig.core.topics.by_name


ONE_ENTRY = encode_batch([BatchEntry(0, b"x", {})])


@pytest.mark.parametrize("way_in", ["message", "batch", "reply"])
@pytest.mark.parametrize(
    "fields",
    [
        {"sys_flag": MessageFlag.PREPARED},
        {"sys_flag": MessageFlag.ROLLED_BACK},
        {"body": bytes(4 * 1024 * 1024 + 1)},
        {"DELAY": "soon"},
        {"TIMER_DEL_UNIQKEY": "id"},
    ],
    ids=lambda fields: str(fields)[:20],
)
def test_every_way_in_refuses_the_same(writes, session, way_in, fields):
    admit = getattr(writes.admission, way_in)
    admit(session, message(ONE_ENTRY), SendOptions())
    with pytest.raises(IllegalMessage):
        admit(session, message(**{"body": ONE_ENTRY} | fields), SendOptions())
