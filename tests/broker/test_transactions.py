import random

import pytest
from msgspec.structs import replace

from tests.support.broker import ROOT, Rig, decision_request, log_offset, send_request
from txrocket.runtime.repeated_warnings import LINES_A_PERIOD
from txrocket.wire import requests
from txrocket.wire.addresses import offset_message_id
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import decode_record

COMMIT, ROLL_BACK, UNKNOWN = 8, 12, 0
HALF, DECISIONS = "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC"
UNDECIDED = "TRANS_CHECK_MAX_TIME_TOPIC"


def checks_during(rig, seconds, producer=None):
    """The check-backs that a producer gets while it stays connected that long."""
    producer = producer or rig.client
    for _ in range(seconds // 10):
        producer.join_producers()
        rig.advance(10.001)
    return producer.requests(39)


def answer(client, check, decision):
    asked = requests.read_request(check, requests.CheckTransaction)
    offsets = asked.tran_state_table_offset, asked.commit_log_offset
    return client.ok(requests.EndTransaction("shop", *offsets, decision))


def test_a_half_message_is_seen_only_once_committed(client):
    client.send(b"plain", queue=1)
    receipt = client.send_half(b"paid", queue=1, TAGS="tag", KEYS="key")
    assert (receipt.fields["queueId"], receipt.fields["queueOffset"]) == ("1", "0")
    assert client.decide(receipt, UNKNOWN).code == ResponseCode.SUCCESS
    assert (client.bodies(queue=1), client.by_key("key")) == ([b"plain"], [])
    assert client.decide(receipt, COMMIT).code == ResponseCode.SUCCESS
    (record,) = client.read_all(queue=1, tags="tag")
    assert (record.body, record.sys_flag) == (b"paid", 8)
    assert (record.prepared_log_offset, record.properties["TRAN_MSG"]) == (
        log_offset(receipt),
        "true",
    )


def test_a_decision_is_stored_as_apache_reads_it(rig, client):
    receipts = [client.send_half() for _ in range(3)]
    client.decide(receipts[0], ROLL_BACK)
    client.decide(receipts[2], ROLL_BACK)
    lookup = rig.core.store.lookup
    decisions, _ = rig.machine.wait(lookup.take((DECISIONS, 0), range(2), 9))
    assert [(record.body, record.properties) for record in decisions] == [
        (key.encode(), {"TAGS": "d", "KEYS": key, "OUTCOME": "rolled back"}) for key in "02"
    ]

    def progress():
        rig.advance(10)
        return [client.committed(topic, 0, "CID_RMQ_SYS_TRANS") for topic in (HALF, DECISIONS)]

    assert progress() == [1, 0]
    client.decide(receipts[1], ROLL_BACK)
    client.decide(client.send_half(), ROLL_BACK)
    assert progress() == [4, 4]


@pytest.mark.parametrize("between", ["nothing", "time", "stop", "kill", "snapshot lost"])
@pytest.mark.parametrize(("first", "expected"), [(COMMIT, [b"half"]), (ROLL_BACK, [])])
def test_a_repeated_or_late_decision_changes_nothing(rig, client, first, expected, between):
    client.send_half(b"stays open")
    receipt = client.send_half()
    rig.advance(10 if between == "kill" else 0)
    client.decide(receipt, first)
    if between in ("time", "snapshot lost"):
        rig.advance(100)
    for name in ("", ".bak") if between == "snapshot lost" else ():
        rig.disk.remove(ROOT / f"config/txrocketTransactions.json{name}")
    if between not in ("nothing", "time"):
        rig = rig.restarted() if between == "stop" else rig.killed()
    for decision in (COMMIT, ROLL_BACK, COMMIT):
        reply = rig.client.decide(receipt, decision)
        assert (reply.code, "ended already" in reply.remark) == (ResponseCode.SUCCESS, True)
        assert reply.fields == {"outcome": "committed" if first == COMMIT else "rolled back"}
    assert rig.client.bodies() == expected
    assert [decode_record(check.body).body for check in checks_during(rig, 60)] == [b"stays open"]


def test_two_commits_that_both_wait_for_the_disk_make_one_copy(rig, client):
    receipt = client.send_half()
    rig.disk.is_cold = True
    commits = [client.begin(decision_request(receipt)) for _ in range(2)]
    assert [client.reply(opaque).code for opaque in commits] == [ResponseCode.SUCCESS] * 2
    assert client.bodies() == [b"half"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"producer_group": "other"},
        {"tran_state_table_offset": 1},
        {"commit_log_offset": 0},
        {"commit_or_rollback": 4},
    ],
)
def test_a_decision_must_match_its_half(client, wrong):
    client.send(b"plain")
    receipt = client.send_half()
    assert (
        client.call(replace(decision_request(receipt), **wrong)).code == ResponseCode.SYSTEM_ERROR
    )
    assert client.bodies() == [b"plain"]


def test_a_half_with_a_delay_level_is_delivered_once_on_commit(rig, client):
    client.decide(client.send_half(DELAY="2"))
    rig.advance(200)
    assert (client.bodies(), client.offsets(HALF)) == ([b"half"], (0, 1))


@pytest.mark.parametrize("restart", ["restarted", "killed"])
def test_a_committed_timer_waits_for_its_time_and_can_be_cancelled(rig, client, restart):
    kept, cancelled, dropped, late = (
        client.send_half(name.encode(), UNIQ_KEY=name, TIMER_DELAY_SEC=seconds)
        for name, seconds in [("kept", "50"), ("cancelled", "50"), ("dropped", "50"), ("late", "5")]
    )
    rig.advance(10)
    client.decide(dropped, ROLL_BACK)
    for receipt in (kept, cancelled, late):
        client.decide(receipt)
    rig = getattr(rig, restart)()
    rig.client.ok(requests.CancelTimer("Orders", "cancelled"))
    assert rig.client.decide(cancelled, ROLL_BACK).fields == {"outcome": "committed"}
    rig.advance(35)
    assert rig.client.bodies() == [b"late"]
    rig.advance(6)
    assert rig.client.bodies() == [b"late", b"kept"]


def test_the_time_of_a_half_is_checked_when_it_is_sent(client):
    too_far = {"TRAN_MSG": "true", "TIMER_DELAY_SEC": str(400 * 86400)}
    assert client.call(send_request(properties=too_far)).code == ResponseCode.MESSAGE_ILLEGAL
    for forged in ("9" * 18, "soon"):
        client.decide(client.send_half(TIMER_OUT_MS=forged))
    assert client.bodies() == [b"half"] * 2


def test_a_producer_that_asks_is_told_that_its_half_is_lost(client):
    client.send(b"plain")
    request = replace(decision_request(client.send_half()), commit_log_offset=0, with_outcome=True)
    assert client.ok(request).fields == {"outcome": "lost"}


def test_transactions_can_be_switched_off():
    client = Rig(rejectTransactionMessage="true").client
    assert (
        client.call(send_request(properties={"TRAN_MSG": "true"})).code
        == ResponseCode.NO_PERMISSION
    )


def test_any_producer_of_the_group_is_asked_and_a_late_commit_adds_nothing(rig, client):
    sender = rig.connect()
    sender.join_producers()
    receipt = sender.send_half(queue=2, UNIQ_KEY="ID1")
    sender.hang_up()
    (stranger := rig.connect()).join_producers("other")
    (check,) = checks_during(rig, 60)
    shown = decode_record(check.body)
    assert (shown.topic, shown.queue_id, shown.body) == ("Orders", 2, b"half")
    assert (shown.properties["PGROUP"], shown.properties["TRANSACTION_CHECK_TIMES"]) == (
        "shop",
        "1",
    )
    assert (check.fields["transactionId"], check.fields["offsetMsgId"]) == (
        "ID1",
        receipt.fields["msgId"],
    )
    answer(client, check, COMMIT)
    client.decide(receipt, COMMIT)
    assert client.bodies(queue=2) == [b"half"]
    assert checks_during(rig, 120) == stranger.requests(39) == []


def test_a_half_younger_than_the_time_out_is_left_for_the_next_round(rig, client):
    rig.advance(55)
    client.send_half()
    assert checks_during(rig, 60) == []
    assert len(checks_during(rig, 10)) == 1


def test_immunity_delays_the_first_check_and_only_checks_sent_are_counted():
    rig = Rig(transactionCheckInterval=30_000, transactionCheckMax=15)
    rig.client.send_half(CHECK_IMMUNITY_TIME_IN_SECONDS="600")
    assert checks_during(rig, 590) == []
    checks = checks_during(rig, 100)
    rig = rig.restarted()
    rig.advance(3000)  # with no producer to ask
    checks += checks_during(rig, 600)
    counts = [decode_record(check.body).properties["TRANSACTION_CHECK_TIMES"] for check in checks]
    assert counts == [str(count) for count in range(1, 16)]
    assert rig.client.bodies(UNDECIDED) == [b"half"]


def test_a_transaction_given_up_on_can_be_resumed_once(log):
    rig = Rig(transactionCheckMax=1)
    client, receipt = rig.client, rig.client.send_half(UNIQ_KEY="ID1")
    assert len(checks_during(rig, 180)) == 1
    client.decide(receipt, COMMIT)
    assert client.bodies() == []
    (kept,) = client.read_all(UNDECIDED)
    kept_id = offset_message_id(kept.store_host, kept.log_offset)
    assert kept_id in log.lines("warn")[-1]
    for wrong in (receipt.fields["msgId"], "rubbish"):
        assert client.call(requests.ResumeCheck(wrong)).code == ResponseCode.SYSTEM_ERROR
    for _ in range(2):
        client.ok(requests.ResumeCheck(kept_id))
    (check,) = checks_during(rig, 60)
    answer(client, check, COMMIT)
    assert client.bodies() == [b"half"]


def test_with_no_producer_a_half_is_set_aside_when_it_is_as_old_as_retention():
    rig = Rig(fileReservedTime=1)
    rig.client.send_half()
    rig.advance(3500)
    assert rig.client.offsets(UNDECIDED) == (0, 0)
    rig.advance(200)
    assert rig.client.bodies(UNDECIDED) == [b"half"]


def test_many_open_transactions_outlive_a_power_cut_and_are_all_checked(rig, client):
    receipts = [client.send_half(b"%d" % number) for number in range(400)]
    for receipt in receipts[::2]:
        client.decide(receipt, COMMIT)
    rig = rig.after_power_cut(random.Random(0))
    for check in checks_during(rig, 60):
        answer(rig.client, check, COMMIT)
    assert sorted(map(int, rig.client.bodies())) == list(range(400))


def test_an_open_transaction_holds_its_file(rig, client):
    receipt = client.send_half()
    rig.expire_old_files()
    assert rig.log_start == 0
    client.decide(receipt, COMMIT)
    assert client.bodies() == [b"half"]
    rig.expire_old_files()
    assert rig.log_start > 0


def test_deleting_a_topic_ends_its_transactions(rig, client):
    receipt = client.send_half()
    client.send_half()
    client.ok(requests.DeleteTopic("Orders"))
    client.decide(receipt, COMMIT)
    assert (checks_during(rig, 60), client.pull().code) == ([], ResponseCode.TOPIC_NOT_EXIST)


def test_many_given_up_are_all_kept_but_not_all_logged(log):
    rig = Rig(transactionCheckMax=0)
    for _ in range(LINES_A_PERIOD + 40):
        rig.client.send_half()
    rig.advance(61)
    assert rig.client.offsets(UNDECIDED) == (0, LINES_A_PERIOD + 40)
    rig.stop()
    lines = [line for line in log.lines("warn") if "undecided" in line]
    assert (len(lines), lines[-1][:7]) == (LINES_A_PERIOD + 1, "40 more")
