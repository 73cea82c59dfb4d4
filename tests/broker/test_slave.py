"""A slave of a real master, and its promotion."""

import random

import pytest

from tests.support.broker import ROOT, Rig, pull_request, send_request
from tests.support.disk import SimulatedDisk
from tests.support.network import AS_MASTER, AS_SLAVE, Pair, log_of
from txrocket.runtime.errors import StoreUnavailable
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest


@pytest.fixture(params=[True, False], ids=["log stream", "Apache's protocol"])
def has_streams(request):
    return request.param


@pytest.fixture
def pair(has_streams):
    return Pair(Rig(), has_streams=has_streams)


def replace_slave(pair, slave):
    pair.cut()
    pair.slave = slave
    pair.advance(1)


@pytest.mark.parametrize("piece_bytes", [7, 1 << 20])
def test_the_log_is_copied_byte_for_byte_across_files(piece_bytes, has_streams):
    pair = Pair(
        Rig(brokerRole="SYNC_MASTER", haTransferBatchSize=1000),
        piece_bytes=piece_bytes,
        has_streams=has_streams,
    )
    bodies = [b"%d" % n * (n * 1000) for n in range(1, 13)]
    for body in bodies:
        assert pair.send(send_request(properties={"KEYS": "k"}), body).code == ResponseCode.SUCCESS
    assert log_of(pair.slave) == log_of(pair.master)
    assert pair.slave.client.bodies() == bodies
    assert len(pair.slave.client.by_key("k")) == 12


def test_a_slave_refuses_to_write(pair):
    pair.master.client.send()
    pair.settle()
    for request in (send_request(), requests.SendBack(0, "billing")):
        reply = pair.slave.client.call(request, b"x")
        assert (reply.code, "slave" in reply.remark) == (ResponseCode.SERVICE_NOT_AVAILABLE, True)


def test_under_sync_flush_it_reports_only_what_it_has_synced():
    pair = Pair()
    pair.slave.machine.syncer.is_held = True
    opaque = pair.master.client.begin(send_request(), b"hello")
    pair.settle()
    assert pair.master.client.reply(opaque) is None
    pair.slave.machine.syncer.is_held = False
    pair.settle()
    assert pair.master.client.reply(opaque).code == ResponseCode.SUCCESS


@pytest.mark.parametrize("seed", range(12))
def test_it_goes_on_after_kills_and_power_cuts(seed):
    chance, master = random.Random(seed), Rig()
    master.expire_old_files()
    flush = chance.choice(["SYNC_FLUSH", "ASYNC_FLUSH"])
    pair, sent = Pair(master, Rig(**AS_SLAVE, flushDiskType=flush)), []
    for _ in range(6):
        sent += master.client.send_numbered(chance.randrange(9), len(sent), chance.randrange(20000))
        pair.advance(chance.choice([0, 1, 6]))
        slave = pair.slave
        replace_slave(
            pair, chance.choice([slave.killed, lambda s=slave: s.after_power_cut(chance)])()
        )
    assert log_of(pair.slave) == log_of(master)
    assert not sent or pair.slave.client.bodies() == sent
    assert pair.slave.client.offsets("Filler") == master.client.offsets("Filler")


def test_topics_groups_and_offsets_are_copied(pair):
    master, slave = pair.master.client, pair.slave.client
    master.create_topic("Empty", 7)
    master.ok(requests.UpdateGroup(), fastjson.encode(GroupConfig("billing", retry_max_times=3)))
    master.send_numbered(5)
    master.commit(3)
    pair.advance(10)
    for request, table in [
        (requests.GetAllTopics(), "topicConfigTable"),
        (requests.GetAllGroups(), "subscriptionGroupTable"),
    ]:
        assert slave.json(request)[table] == master.json(request)[table]
    assert slave.committed() == 3


def test_progress_waits_for_the_log_that_it_counts(pair):
    pair.master.client.send(DELAY="1")
    pair.settle()
    pair.is_log_held = True
    pair.advance(10)
    assert pair.master.client.bodies() == [b"hello"]
    assert pair.slave.client.json(requests.GetDelayOffsets()) == {"offsetTable": {}}
    pair.is_log_held = False
    pair.advance(10)
    assert pair.slave.client.json(requests.GetDelayOffsets()) == {"offsetTable": {"1": 1}}


def ask_for_offset(rig):
    return rig.client.begin(requests.QueryOffset("Orders", 0, "billing"))


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_new_slave_tells_no_offset_until_it_has_the_log_and_then_does_at_once(pair, is_restarted):
    pair.master.client.send_numbered(10)
    pair.master.client.commit(7)
    pair.is_log_held = True
    replace_slave(pair, Rig(**AS_SLAVE))
    if is_restarted:
        replace_slave(pair, pair.slave.restarted())
    refused = pair.slave.client.call(requests.CommitOffset("Orders", 0, "billing", 8))
    assert (refused.code, "not yet copied" in refused.remark) == (
        ResponseCode.SERVICE_NOT_AVAILABLE,
        True,
    )
    asked = ask_for_offset(pair.slave)
    pair.advance(10)
    assert pair.slave.client.reply(asked) is None
    pair.is_log_held = False
    pair.settle()
    assert pair.slave.client.reply(asked).fields["offset"] == "7"
    assert pair.slave.killed(**AS_MASTER).client.committed() == 7


@pytest.fixture
def half_copied(monkeypatch):
    """A slave with old messages, whose master died before its offsets were copied."""
    monkeypatch.setattr("txrocket.broker.tables.offsets.Offsets.adopt", lambda *_: ())
    pair = Pair(Rig(), Rig(**AS_SLAVE, accessMessageInMemoryMaxRatio=0))
    pair.master.client.send_numbered(10)
    pair.settle()
    pair.cut()
    return pair.slave


def test_a_slave_that_never_gets_the_offsets_has_groups_skip_nothing(half_copied):
    asked = ask_for_offset(half_copied)
    half_copied.advance(60)
    assert half_copied.client.reply(asked).fields["offset"] == "0"


def test_nor_does_it_when_promoted(half_copied):
    promoted = half_copied.restarted(**AS_MASTER)
    assert promoted.client.committed() == 0
    promoted.advance(60)
    promoted.client.send(queue=1)
    assert (
        promoted.client.call(requests.QueryOffset("Orders", 1, "billing")).code
        == ResponseCode.QUERY_NOT_FOUND
    )


def test_consumers_do_not_start_over_when_the_master_returns(pair):
    pair.master.client.send_numbered(10)
    pair.master.client.commit(2)
    pair.advance(10)
    dead, pair.master = pair.master, None
    pair.cut()
    pair.advance(5)
    assert len(pair.slave.client.bodies(offset=pair.slave.client.committed())) == 8
    pair.slave.client.commit(9)
    pair.master = dead.killed()
    pair.advance(1)
    assert pair.master.client.committed() == 9
    pair.master.client.commit(1)  # a reset
    pair.advance(10)
    assert pair.slave.client.committed() == pair.master.client.committed() == 1


def test_a_pull_beyond_its_end_waits_for_the_copy(pair):
    pair.master.client.send()
    pair.settle()
    pair.is_log_held = True
    pair.master.client.send_numbered(3)
    held = pair.slave.client.begin(pull_request(offset=3, hold_s=15))
    assert pair.slave.client.reply(held) is None
    pair.is_log_held = False
    pair.settle()
    assert pair.slave.client.reply(held).fields["nextBeginOffset"] == "4"


def test_a_deleted_topic_is_deleted_here_too_even_if_that_was_the_last_record(pair):
    master = pair.master.client
    master.send_numbered(3)
    pair.settle()
    pair.cut()
    master.ok(requests.DeleteTopic("Orders"))
    master.send(b"to an unused queue", queue=1)
    master.send(b"new")
    pair.advance(1)
    slave = pair.slave.killed().client
    assert (slave.bodies(), slave.bodies(queue=1)) == ([b"new"], [b"to an unused queue"])


def test_a_topic_that_starts_over_without_a_note_is_a_new_one(pair):
    pair.master.client.send_numbered(3)
    pair.master.core.store.delete_topic("Orders")  # as Apache does
    pair.master.client.send(b"new")
    pair.settle()
    assert pair.slave.client.bodies() == [b"new"]


def test_a_silent_master_is_noticed(pair, log):
    pair.master.client.send()
    pair.settle()
    pair.is_log_held = True
    pair.slave.advance(25)
    assert "the master has been silent for 20 s" in log.lines("warn")[-1]


@pytest.mark.parametrize("count", [0, 1, 5], ids=["wiped", "shorter", "longer"])
def test_a_diverged_log_is_said_once_and_is_neither_added_to_nor_served(pair, log, count):
    pair.master.client.send_numbered(3)
    pair.settle()
    before = log_of(pair.slave)
    pair.cut()
    pair.master = Rig(SimulatedDisk(), pair.master.clock.seconds() + 1)
    pair.master.client.send_numbered(count)
    pair.advance(70)
    [complaint] = log.lines("error")
    assert "diverged" in complaint
    assert "start it empty" in complaint
    assert log_of(pair.slave) == before
    assert pair.slave.client.pull().code == ResponseCode.SERVICE_NOT_AVAILABLE
    assert pair.slave.killed().client.pull().code == ResponseCode.SERVICE_NOT_AVAILABLE


FAILURES = [StoreUnavailable("reading the store failed (Input/output error)"), BadRequest("no")]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_master_that_fails_to_answer_has_not_shown_a_difference(pair, log, monkeypatch, failure):
    def fail(*_):
        raise failure

    pair.master.client.send()
    pair.settle()
    pair.cut()
    with monkeypatch.context() as patch:
        patch.setattr(pair.master.core.store.lookup, "stored_at", fail)
        pair.advance(2)
        assert (log.lines("error"), pair.slave.client.bodies()) == ([], [b"hello"])
    pair.master.client.send(b"more")
    pair.advance(1)
    assert pair.slave.client.bodies() == [b"hello", b"more"]


def test_a_record_that_is_not_yet_synced_here_is_no_difference(pair, log):
    pair.slave.machine.syncer.is_held = True
    pair.master.client.send()
    pair.settle()
    pair.cut()
    pair.advance(2)
    pair.slave.machine.syncer.is_held = False
    pair.advance(1)
    assert (log.lines("error"), pair.slave.client.bodies()) == ([], [b"hello"])


def test_a_log_that_has_expired_on_the_master_is_said(pair, log):
    pair.master.client.send()
    pair.settle()
    pair.cut()
    pair.master.expire_old_files()
    pair.advance(1)
    assert f"goes from {pair.master.log_start} to" in log.lines("error")[-1]
    assert pair.slave.client.bodies() == [b"hello"]  # it is behind, not different


@pytest.mark.parametrize("file_bytes", [32768, 131072])
def test_another_file_size_is_named(log, file_bytes):
    pair = Pair(Rig(), Rig(**AS_SLAVE, mappedFileSizeCommitLog=file_bytes))
    pair.master.client.send_numbered(5, size=20_000)
    pair.advance(1)
    assert "the same mappedFileSizeCommitLog" in log.lines("error")[0]


@pytest.mark.parametrize(
    ("at", "rot"),
    [(200, b"rot"), (12, b"\xff"), (20, b"\xff"), (20, b"\x7f"), (1089, b"../")],
    ids=["body", "queue id", "negative queue offset", "distant queue offset", "topic"],
)
def test_damage_on_the_master_is_not_copied(log, at, rot):
    master = Rig()
    first, _ = master.client.send_numbered(2, size=1000)
    file = master.disk.open(ROOT / "commitlog" / f"{0:020}")
    file.write(master.client.read_all()[1].log_offset + at, rot)
    pair = Pair(master)
    assert "txrocket store repair" in log.lines("error")[0]
    assert pair.slave.client.bodies() == [first]


def test_a_file_is_kept_until_the_master_has_deleted_it():
    every_hour = ";".join(map(str, range(24)))
    pair = Pair(Rig(), Rig(**AS_SLAVE, fileReservedTime=0, deleteWhen=every_hour))
    pair.master.client.send_numbered(3, size=40_000)
    pair.advance(20)
    assert pair.slave.log_start == 0
    pair.master.config.retention_hours, pair.master.config.delete_hours = 0, range(24)
    pair.advance(20)
    assert pair.slave.log_start == pair.master.log_start > 0


@pytest.mark.parametrize("failure", FAILURES)
def test_a_master_that_fails_to_answer_has_not_deleted_a_file(monkeypatch, failure):
    def fail(*_):
        raise failure

    every_hour = ";".join(map(str, range(24)))
    pair = Pair(Rig(), Rig(**AS_SLAVE, fileReservedTime=0, deleteWhen=every_hour))
    monkeypatch.setattr(pair.master.core.store.lookup, "stored_at", fail)
    pair.master.client.send_numbered(3, size=40_000)
    pair.advance(20)
    assert (pair.slave.log_start, len(pair.slave.client.bodies())) == (0, 3)


def test_a_promoted_slave_takes_over_what_waits(pair):
    master = pair.master.client
    master.send(b"delivered delay", DELAY="1")
    master.send(b"delivered timer", TIMER_DELAY_SEC="1")
    master.decide(master.send_half(b"committed"))
    master.send(b"delay", DELAY="6")
    master.send(b"timer", TIMER_DELAY_SEC="130")
    half = master.send_half(b"open")
    pair.advance(25)
    before = master.bodies()
    assert pair.slave.client.bodies() == before

    promoted = pair.slave.restarted(**AS_MASTER)
    promoted.advance(100)
    promoted.client.join_producers()
    promoted.advance(25)
    [check] = promoted.client.requests(39)
    assert check.fields["tranStateTableOffset"] == half.fields["queueOffset"]
    promoted.client.decide(half)
    assert promoted.client.bodies() == [*before, b"delay", b"timer", b"open"]


def test_a_promoted_slave_corrects_consumers_before_it_reuses_offsets(pair):
    pair.master.client.send_numbered(5)
    pair.settle()
    pair.cut()
    pair.slave.client.commit(2)
    pair.slave.client.commit(9, group="ahead")
    pair.slave.advance(5)
    promoted = pair.slave.killed(**AS_MASTER)
    promoted.advance(30)
    promoted = promoted.killed()  # which begins the wait anew
    client = promoted.client
    promoted.advance(59)
    assert client.call(send_request(), b"early").code == ResponseCode.SERVICE_NOT_AVAILABLE
    moved = client.pull(offset=8)
    assert (moved.code, moved.fields["nextBeginOffset"]) == (ResponseCode.PULL_OFFSET_MOVED, "2")
    client.commit(8)
    assert client.committed() == client.committed(group="ahead") == 5
    promoted.advance(1)
    client.send(b"new")
    assert client.bodies(offset=5) == [b"new"]
    promoted.restarted().client.send(b"at once")


def test_a_group_that_comes_after_the_wait_is_still_sent_back(pair):
    pair.master.client.send_numbered(5)
    pair.settle()
    promoted = pair.slave.killed(**AS_MASTER)
    client = promoted.client
    promoted.advance(60)
    new = client.send_numbered(10, start=100)
    client.commit(8)
    assert client.pull(offset=8).code == ResponseCode.PULL_OFFSET_MOVED
    assert client.bodies(offset=8) == new
    assert (
        client.pull(offset=8).code
        == client.pull(offset=8, group="TOOLS_CONSUMER").code
        == ResponseCode.SUCCESS
    )
    client.commit(15)
    assert client.committed() == 15
    promoted.advance(15 * 60)
    assert client.pull(offset=8, group="a-new-one").code == ResponseCode.SUCCESS


@pytest.mark.parametrize("how", ["restarted", "killed"])
def test_the_fence_outlives_a_restart(pair, how):
    pair.master.client.send_numbered(5)
    pair.settle()
    promoted = pair.slave.killed(**AS_MASTER)
    promoted.advance(60)
    new = promoted.client.send_numbered(10, start=100)
    promoted.client.commit(promoted.client.committed(group="prompt"), group="prompt")
    promoted.client.commit(12, group="prompt")
    promoted.advance(5)

    promoted = getattr(promoted, how)(later_s=3600)
    assert promoted.client.bodies(offset=8, group="late") == new
    assert promoted.client.bodies(offset=12, group="prompt") == new[7:]
    promoted.advance(15 * 60)
    assert promoted.killed().client.bodies(offset=8, group="later") == new[3:]


def test_no_message_is_stored_until_the_fence_is_on_the_disk(pair):
    promoted = pair.slave.killed(**AS_MASTER)
    promoted.disk.fail("write", "txrocketRole")
    promoted.advance(70)
    assert promoted.client.call(send_request()).code == ResponseCode.SERVICE_NOT_AVAILABLE
    promoted.disk.mend()
    promoted.advance(1)
    promoted.client.send()
