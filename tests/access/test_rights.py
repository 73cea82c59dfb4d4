"""What each account may ask of a broker and of a name server."""

import msgspec
import pytest
from msgspec.structs import replace
from twisted.internet.address import IPv4Address

from tests.support.acl import ADMIN, RULES, SHOP, STRANGER, write_rules
from tests.support.broker import Rig, decision_request, log_offset, pull_request, send_request
from tests.support.machine import FakeMachine
from tests.support.network import AS_SLAVE, Pair
from tests.support.peer import Peer
from tests.support.popping import Job, batch_ack, mode_request, pop_request
from txrocket import Credentials
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.server import NameServer
from txrocket.wire import fastjson, pop_requests
from txrocket.wire import requests as r
from txrocket.wire.bodies import (
    ConsumerData,
    GroupConfig,
    HeartbeatData,
    MessageQueue,
    QueuesToLock,
    Subscription,
)
from txrocket.wire.codes import ResponseCode
from txrocket.wire.pop import AssignmentQuery
from txrocket.wire.recall import recall_handle
from txrocket.wire.records import BatchEntry, Record, encode_batch
from txrocket.wire.signing import sign, signature

BROKERS_KINDS = [
    kind
    for kind in (vars(r) | vars(pop_requests)).values()
    if isinstance(kind, type) and hasattr(kind, "code")
]
JOB = Job(Record("Orders", 0, b"", {}, 0, 0, 0, b"", b""), "billing", 0)
ASSIGNMENT = (
    pop_requests.QueryAssignment(),
    fastjson.encode(AssignmentQuery("Orders", "billing", "c")),
)


def guarded(home, rules=RULES, **keys):
    write_rules(home, rules)
    return Rig(aclEnable="true", rocketmqHome=home, **keys)


@pytest.fixture
def rig(tmp_path):
    return guarded(tmp_path)


def is_denied(reply):
    return reply.code == ResponseCode.SYSTEM_ERROR and reply.remark.startswith("AclException")


def least_request(code):
    """One of that code, with any value in each field that it needs."""
    kind = next(k for k in BROKERS_KINDS if k.code == code)
    needed = [field for field in msgspec.structs.fields(kind) if field.required]
    return kind(**{f.name: "Orders" if "str" in str(f.type) else 0 for f in needed})


def test_an_account_without_rights_is_refused_all_but_what_harms_nobody(tmp_path):
    rig = guarded(tmp_path, RULES + "  - {accessKey: no-rights, secretKey: no-rights}\n")
    half = rig.connect(credentials=SHOP).send_half()
    special = [
        heartbeat("billing", "Orders"),
        lock("billing", "Orders"),
        (r.UnlockQueues(), lock("billing", "Orders")[1]),
        (r.UpdateGroup(), fastjson.encode(GroupConfig("billing"))),
        (r.CheckSubscription(), b"{}"),
        (r.RecallMessage("Orders", recall_handle("Orders", "b", "0", "id")), b""),
        (decision_request(half), b""),
        (JOB.ack(), b""),
        (JOB.change(1), b""),
        batch_ack([JOB]),
        mode_request(),
        ASSIGNMENT,
    ]
    asked = {code: (least_request(code), b"") for code in rig.front_end.handlers.codes}
    asked |= {request.code: (request, body) for request, body in special}
    nobody = rig.connect(credentials=Credentials("no-rights", "no-rights"))
    served = {type(asking[0]) for asking in asked.values() if not is_denied(nobody.call(*asking))}
    assert served == {r.UnregisterClient, r.CheckSubscription, r.ListSystemTopics}


@pytest.mark.parametrize(
    "credentials", [None, Credentials("shop-app", "wrong-secret"), Credentials("nobody", "")]
)
def test_nothing_is_served_without_a_good_signature(rig, credentials):
    client = rig.connect(credentials=credentials)
    for code in {*rig.front_end.handlers.codes, 9999}:
        command = r.GetAllTopics().command()
        command.code = code
        assert is_denied(client.call(command)), code


def test_a_change_to_a_field_or_the_body_spoils_the_signature(rig):
    for change in (lambda c: c.fields.update(e="1"), lambda c: setattr(c, "body", b"other")):
        change(command := sign(send_request().command(b"hello"), SHOP))
        assert is_denied(rig.client.call(command))


@pytest.mark.parametrize("unsigned", [None, "_UNIQUE_KEY_QUERY"])
def test_a_key_query_may_be_signed_in_either_of_apaches_ways(rig, unsigned):
    command = sign(r.QueryByKey("Orders", "k").command(), SHOP)
    command.fields["Signature"] = signature(command, SHOP.secret_key, unsigned)
    assert rig.client.call(command).code == ResponseCode.QUERY_NOT_FOUND


def heartbeat(group, topic):
    consumer = ConsumerData(group, subscription_data_set=[Subscription(topic)])
    return r.Heartbeat(), fastjson.encode(HeartbeatData("c", [consumer]))


def lock(group, topic):
    return r.LockQueues(), fastjson.encode(QueuesToLock(group, "c", [MessageQueue("b", 0, topic)]))


BATCH = encode_batch([BatchEntry(0, b"x", {})])
ON_ORDERS = [
    (send_request(kind=r.Send), b"x"),
    (send_request(), b"x"),
    (send_request(kind=r.SendBatch, batch=True), BATCH),
    (send_request(kind=r.SendReplyV2), b"x"),
    (pull_request(), b""),
    (r.QueryOffset("Orders", 0, "billing"), b""),
    (r.CommitOffset("Orders", 0, "billing", 1), b""),
    (r.ResetOffsets("Orders", "billing", 0), b""),
    (r.QueryByKey("Orders", "k"), b""),
    (r.GetMaxOffset("Orders", 0), b""),
    (r.GetTopicStats("Orders"), b""),
    (r.ListTimers("Orders"), b""),
    (r.CancelTimer("Orders", "id"), b""),
    (r.ViewMessage(0), b""),
    (r.SendBack(0, "billing"), b""),
    (pop_request(group="billing"), b""),
    (pop_requests.Peek("Orders", 0, "billing"), b""),
    (pop_requests.Notification("Orders", 0, "billing"), b""),
    (pop_requests.GetPollingInfo("Orders", 0, "billing"), b""),
    (pop_requests.GetFlight("Orders", 0, "billing", 0), b""),
    (JOB.ack(), b""),
    (JOB.change(1), b""),
    batch_ack([JOB]),
    ASSIGNMENT,
    heartbeat("billing", "Orders"),
    lock("billing", "Orders"),
]


@pytest.mark.parametrize(("request_", "body"), ON_ORDERS, ids=lambda v: getattr(v, "code", ""))
def test_a_denied_topic_is_closed_to_every_request(rig, request_, body):
    sent = rig.connect(credentials=SHOP).send()
    if isinstance(request_, r.ViewMessage | r.SendBack):
        request_ = replace(request_, offset=log_offset(sent))
    assert is_denied(rig.connect(credentials=STRANGER).call(request_, body))
    assert not is_denied(rig.connect(credentials=SHOP).call(request_, body))


@pytest.mark.parametrize(
    ("request_", "body"),
    [
        (send_request("Inbox"), b"x"),
        (send_request("Unlisted"), b"x"),
        (send_request("%RETRY%audit"), b"x"),
        (pull_request("Outbox"), b""),
        (pull_request(group="audit"), b""),
        (pull_request("%RETRY%audit"), b""),
        (r.ListMembers("audit"), b""),
        (r.GetProgress("audit"), b""),
        heartbeat("audit", "Orders"),
        lock("audit", "Orders"),
    ],
)
def test_sending_reading_and_groups_are_separate_rights(rig, request_, body):
    assert is_denied(rig.connect(credentials=SHOP).call(request_, body))


@pytest.mark.parametrize(
    "request_",
    [
        r.UpdateTopic("Other", 1, 1),
        r.DeleteTopic("Other"),
        r.DeleteGroup("other"),
        r.GetBrokerConfig(),
        r.GetAllOffsets(),
        r.GetAcl(),
        r.UpdateAccount("stranger", admin=True),
        r.DeleteAccount("shop-app"),
        r.UpdateTrustedAddresses("*"),
        r.ListTimers(),
        r.ViewMessage(0, as_stored=True),
        pull_request("SCHEDULE_TOPIC_XXXX"),
    ],
    ids=lambda request: request.code,
)
def test_some_requests_are_for_admins(rig, request_):
    assert is_denied(rig.connect(credentials=STRANGER).call(request_))
    assert not is_denied(rig.connect(credentials=ADMIN).call(request_))


def test_of_sends_that_come_together_only_the_denied_ones_are_refused(rig):
    shop = rig.connect(credentials=SHOP)
    topics = "Orders", "Inbox", "RMQ_SYS_TRACE_TOPIC"
    opaques, frames = zip(*(shop.frame(send_request(t), b"x") for t in topics), strict=True)
    shop.connection.dataReceived(b"".join(frames))
    assert [shop.reply(opaque).code for opaque in opaques] == [
        ResponseCode.SUCCESS,
        ResponseCode.SYSTEM_ERROR,
        ResponseCode.SUCCESS,
    ]


def test_sends_of_two_accounts_on_one_connection_are_each_judged_by_their_own(rig):
    senders = SHOP, STRANGER, SHOP
    frames = [rig.client.frame(sign(send_request().command(b"x"), who)) for who in senders]
    rig.client.connection.dataReceived(b"".join(frame for _, frame in frames))
    assert [is_denied(rig.client.reply(opaque)) for opaque, _ in frames] == [False, True, False]


def test_a_waiting_message_belongs_to_its_real_topic(rig):
    shop, stranger = rig.connect(credentials=SHOP), rig.connect(credentials=STRANGER)
    half = shop.send_half()
    assert is_denied(stranger.call(r.ViewMessage(log_offset(half))))
    assert is_denied(stranger.call(decision_request(half)))
    stranger.join_producers()
    rig.advance(60)
    assert stranger.requests(39) == []
    shop.join_producers()
    rig.advance(61)
    assert len(shop.requests(39)) == 1
    shop.decide(half)
    assert shop.bodies() == [b"half"]


def test_an_admin_with_a_list_is_held_to_it(tmp_path):
    rules = RULES.replace("admin: true", "admin: true\n    topicPerms: [Orders=SUB]")
    admin = guarded(tmp_path, rules).connect(credentials=ADMIN)
    admin.create_topic()
    assert is_denied(admin.call(send_request(), b"x"))


def test_trusted_addresses_need_no_signature_and_only_the_global_ones_are_admins(tmp_path):
    rules = RULES.replace("Addresses:", "Addresses: [10.0.0.1]").replace(
        "Address:", "Address: 10.0.0.2"
    )
    rig, unsigned = guarded(tmp_path, rules), Credentials("shop-app", "")
    rig.connect("10.0.0.1").create_topic()
    rig.connect("10.0.0.2", unsigned).send(topic="Unlisted")
    assert is_denied(rig.connect("10.0.0.2", unsigned).call(r.GetAcl()))
    assert is_denied(rig.connect("10.0.0.3", unsigned).call(send_request(), b"x"))
    may_copy = [
        rig.broker.roles.port.buildProtocol(IPv4Address("TCP", f"10.0.0.{n}", 1)) for n in (1, 2)
    ]
    assert list(map(bool, may_copy)) == [True, False]


def test_a_slave_signs_as_the_first_admin(tmp_path):
    master = guarded(tmp_path, haAllowedAddresses="127.0.0.1")
    pair, shop = Pair(master, guarded(tmp_path, **AS_SLAVE)), master.connect(credentials=SHOP)
    shop.send_numbered(2)
    shop.commit(1)
    pair.settle()
    pair.cut()
    pair.advance(10)
    assert pair.slave.connect(credentials=SHOP).committed() == 1


def test_a_slave_that_is_refused_does_not_take_that_for_divergence(tmp_path, log):
    master = guarded(tmp_path, haAllowedAddresses="127.0.0.1")
    pair = Pair(master)
    master.connect(credentials=SHOP).send()
    pair.settle()
    pair.cut()
    pair.advance(5)
    assert (log.lines("error"), pair.slave.client.bodies()) == ([], [b"hello"])
    assert any("the master refuses us" in line for line in log.lines("warn"))


def test_a_name_server_can_keep_changes_to_admins(tmp_path):
    write_rules(tmp_path)
    machine = FakeMachine.new()
    config = NameServerConfig(acl_enabled=True, home=tmp_path)
    dispatcher = NameServer(None, config, machine).dispatcher

    def ask(request, credentials=None):
        return Peer(dispatcher, machine.clock, machine.settle, credentials=credentials).call(
            request
        )

    assert ask(r.GetClusterInfo()).code == ResponseCode.SUCCESS
    for request in (r.UnregisterBroker("c", "b", 0, "a:1"), r.DeleteRoute("Orders")):
        assert [is_denied(ask(request, who)) for who in (None, SHOP, ADMIN)] == [True, True, False]


def test_no_secret_reaches_the_log_or_the_config(tmp_path, log):
    rig = guarded(tmp_path, **{"tls.server.keyPassword": "key-password"})
    admin = rig.connect(credentials=ADMIN)
    admin.ok(r.UpdateAccount("newcomer", "brand-new-secret"))
    refusal = admin.call(r.UpdateAccount("another", "brand-new-secret", default_topic_perm="x"))
    rig.connect(credentials=SHOP).call(r.UpdateAccount("another", "brand-new-secret"))
    shown = f"{log.events} {refusal} {admin.ok(r.GetBrokerConfig())}"
    assert "newcomer" in shown
    for secret in (ADMIN.secret_key, SHOP.secret_key, "brand-new-secret", "key-password"):
        assert secret not in shown
