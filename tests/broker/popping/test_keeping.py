"""What is in flight, through restarts, failovers, retention and deletions."""

from random import Random

import pytest

from tests.support.broker import ROOT, Rig, send_request
from tests.support.network import Pair
from tests.support.popping import VOID, batch_ack, bodies_of, jobs_in, mode_request, pop_request
from tests.support.world.replica_set import World
from txrocket.broker.popping import bookkeeper
from txrocket.store.retention import Retention
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.names import POP_NOTES_TOPIC

ENDS = {
    "stop": lambda rig: rig.restarted(),
    "kill": lambda rig: rig.killed(),
    "power cut": lambda rig: rig.after_power_cut(Random(1)),
}
each_end = pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)


def ledgers(rig):
    return rig.broker.current_term()._ledgers


@each_end
def test_handles_times_and_counts_outlive_the_broker(end):
    rig = Rig(flushDiskType="SYNC_FLUSH")
    sent = rig.client.send_numbered(6)
    first, done, held, failed = rig.client.pop(4)
    rig.client.ack(done)
    held = rig.client.hide(held, 100)
    rig.client.hide(failed, 0)
    rig.advance(1)
    rig = end(rig)
    jobs = rig.client.pop_all(hidden_s=500)
    assert [(job.body, job.retries) for job in jobs] == [(sent[3], 1), (sent[4], 0), (sent[5], 0)]
    rig.advance(30)
    assert [(job.body, job.retries) for job in rig.client.pop_all()] == [(first.body, 1)]
    rig.client.ack(held)


def test_a_stop_loses_no_ack(rig, client):
    client.send_numbered(3)
    client.ack(*client.pop()[1:])
    assert bodies_of(rig.restarted(later_s=31).client.pop_all()) == [b"0"]


def test_a_kill_just_after_a_pop_gives_its_messages_out_again():
    rig = Rig(accessMessageInMemoryMaxRatio=0)
    rig.client.send(b"too old")
    rig.client.pop(init_mode=1)
    sent = rig.client.send_numbered(3)
    before = rig.client.pop(init_mode=1)
    client = rig.killed(later_s=1).client
    assert bodies_of(client.pop(init_mode=1)) == sent
    assert client.call(before[0].ack()).code == VOID


def test_acks_wait_while_earlier_ones_have_been_unsafe_for_too_long():
    rig = Rig(flushDiskType="SYNC_FLUSH")
    rig.client.send_numbered(2)
    first, second = rig.client.pop()
    rig.machine.syncer.is_held = True
    rig.client.ack(first)
    rig.advance(1)
    waiting = rig.client.begin(second.ack())
    assert rig.client.reply(waiting) is None
    rig.machine.syncer.is_held = False
    assert rig.client.reply(waiting).code == ResponseCode.SUCCESS


def test_a_start_reads_notes_in_proportion_to_what_is_in_flight(rig, client, monkeypatch):
    monkeypatch.setattr(bookkeeper, "LEAST_RESTATING_COST", 20)
    client.send_numbered(200)
    (straggler,) = client.pop(1, hidden_s=1000)
    for _ in range(199):
        client.ack(*client.pop(1))
        rig.advance(0.3)
    rig = rig.killed()
    keeper = rig.broker.current_term().writes().popping._bookkeeper
    assert rig.client.pop() == []
    assert 0 < keeper._cost < 40
    rig.client.ack(straggler)


def test_a_note_fits_a_log_file_however_scattered_the_acks():
    rig = Rig(mappedFileSizeCommitLog=8192)
    rig.client.send_numbered(2000)
    jobs = rig.client.pop_all()
    rig.client.ok(*batch_ack(jobs[::2]))
    rig.advance(1)
    assert bodies_of(rig.killed(later_s=30).client.pop_all()) == bodies_of(jobs[1::2])


def test_with_a_note_damaged_the_group_goes_on_from_its_oldest_unfinished(rig, client, log):
    sent = client.send_numbered(4)
    jobs = client.pop()
    rig.advance(1)
    client.ack(jobs[0], jobs[2])
    rig.stop()
    path = ROOT / "commitlog" / ("0" * 20)
    rig.disk.overwrite(path, rig.disk.read_all(path).index(b'["progress"'), b"\0")
    assert bodies_of(rig.reopened().client.pop_all()) == sent[1:]
    assert "go on from their oldest unfinished" in " ".join(log.lines("warn"))


class TestRetention:
    def test_a_hidden_message_keeps_its_file(self, rig, client):
        client.send(b"at work")
        (job,) = client.pop(hidden_s=1000)
        rig.expire_old_files()
        assert rig.log_start == 0
        client.ack(job)
        rig.expire_old_files()
        assert rig.log_start > 0

    def test_for_room_one_that_nobody_takes_again_becomes_a_dead_letter(self, rig, client):
        client.send(b"left behind")
        client.pop(hidden_s=1)
        rig.expire_old_files()
        assert rig.log_start > 0
        assert client.bodies("%DLQ%workers") == [b"left behind"]

    def test_a_pop_gets_nothing_from_a_file_that_is_being_deleted(self, rig, client, monkeypatch):
        def pop_meanwhile(retention, new_start):
            waiting.append(client.begin(pop_request()))
            return find_expired(retention, new_start)

        client.create_topic()
        client.pop()
        client.send(b"too old")
        waiting, find_expired = [], Retention._find_expired
        monkeypatch.setattr(Retention, "_find_expired", pop_meanwhile)
        rig.expire_old_files()
        assert (rig.log_start > 0, jobs_in(client.reply(waiting[0]))) == (True, [])

    def test_notes_are_stated_again_before_their_file_goes(self, rig, client):
        client.create_topic()
        client.ok(*mode_request(sharing=3))
        client.send_numbered(2, size=40_000, topic="Filler")
        client.send_numbered(2)
        slow, quick = client.pop(hidden_s=1000)
        client.ack(quick)
        rig.expire_old_files()
        assert rig.log_start > 0
        rig = rig.killed()
        assert rig.client.pop() == []
        assert ledgers(rig).find("workers", "Orders").sharing == 3
        rig.client.ack(slow)


class TestDeleting:
    @each_end
    def test_a_new_topic_of_the_same_name_has_nothing_in_flight(self, end):
        rig = Rig(flushDiskType="SYNC_FLUSH")
        rig.client.send_numbered(3)
        rig.client.ok(*mode_request())
        old = rig.client.pop()
        rig.advance(1)
        rig.client.ok(requests.DeleteTopic("Orders"))
        assert (ledgers(rig).readership_count, ledgers(rig).total_in_flight) == (0, 0)
        sent = rig.client.send_numbered(4, start=10)
        rig = end(rig)
        assert rig.client.call(old[0].ack()).code == VOID
        assert bodies_of(rig.client.pop_all()) == sent
        assert ledgers(rig).find("workers", "Orders").sharing is None

    @each_end
    def test_a_deleted_group_leaves_nothing(self, rig, client, end):
        client.send_numbered(3)
        client.pop(hidden_s=5, max_reconsume_times=0)
        waiting = client.begin(pop_request(wait_s=20))
        rig.advance(1)
        client.ok(requests.DeleteGroup("workers"))
        assert jobs_in(client.reply(waiting)) == []
        rig = end(rig)
        rig.advance(10)
        assert (ledgers(rig).readership_count, ledgers(rig).total_in_flight) == (0, 0)
        assert not [topic for topic in rig.core.topics.by_name if "workers" in topic]


def test_nobody_else_may_write_or_delete_the_notes(client):
    for request in (
        requests.SendV2("shop", POP_NOTES_TOPIC, 0),
        requests.DeleteTopic(POP_NOTES_TOPIC),
    ):
        assert client.call(request, b"[]").code != ResponseCode.SUCCESS


class TestFailover:
    @pytest.mark.parametrize("is_planned", [False, True])
    def test_a_new_master_knows_what_is_in_flight(self, is_planned):
        world = World().start()
        old = world.master()
        sent = old.client.send_numbered(4)
        done, held, dropped = old.client.pop(3, hidden_s=20)
        old.client.ack(done)
        if is_planned:
            world.hand_over(world.replicas()[0])
        else:
            world.advance(1)
            old.kill()
        client = world.master().client
        assert bodies_of(client.pop_all(hidden_s=100)) == sent[3:]
        (old.client if is_planned else client).ack(held)  # which the old one passes on
        world.advance(21)
        assert [(job.body, job.retries) for job in client.pop_all()] == [(dropped.body, 1)]

    def test_a_slave_refuses_pops(self):
        pair = Pair()
        pair.settle()
        pair.send(send_request())
        pair.advance(1)
        assert pair.slave.client.call(pop_request()).code == ResponseCode.SERVICE_NOT_AVAILABLE
