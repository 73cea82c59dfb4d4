"""A broker that changes its role while it runs."""

import pytest
from twisted.internet.defer import Deferred

from tests.support.broker import Rig, log_offset, pull_request, send_request
from tests.support.name_server import FakeNameServer
from txrocket._errors import InvalidArgument, StartError
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.batch import RecordBatch
from txrocket.store.tools.check import check_store
from txrocket.wire import requests
from txrocket.wire.codes import Perm, ResponseCode
from txrocket.wire.registration import decode_registration

UNAVAILABLE = ResponseCode.SERVICE_NOT_AVAILABLE


def demote(rig, truncate_to=None):
    rig.machine.wait(rig.broker.roles.become_replica(1, truncate_to))


def promote(rig):
    rig.machine.wait(rig.broker.roles.become_master(waits_for_slave=False))
    rig.advance(60)


def test_one_connection_reads_throughout_and_sends_only_to_a_master(rig, client):
    client.send(b"first")
    demote(rig)
    assert (client.call(send_request()).code, client.bodies()) == (UNAVAILABLE, [b"first"])
    promote(rig)
    client.send(b"second")
    assert client.bodies() == [b"first", b"second"]


def test_name_servers_hear_of_each_role():
    rig = Rig(namesrvAddr="one:9876", promotionReadOnlyTime=1000)
    namesrv = FakeNameServer(rig, "one")

    def latest():
        while commands := namesrv.take():
            command = commands[-1]
        topics = decode_registration(command.body, False).table.topics
        return command.fields["brokerId"], topics["BenchmarkTest"].perm

    assert latest() == ("0", Perm.READ_WRITE)
    demote(rig)
    assert latest() == ("1", Perm.READ)
    rig.machine.wait(rig.broker.roles.become_master(waits_for_slave=False))
    assert latest() == ("0", Perm.READ)
    rig.advance(1)
    assert latest() == ("0", Perm.READ_WRITE)


def test_a_send_that_waits_for_the_disk_is_answered_before_the_term_ends(rig, client):
    rig.machine.syncer.is_held = True
    sending = client.begin(send_request(), b"hello")
    change = Deferred.fromCoroutine(rig.broker.roles.become_replica(1))
    assert "changing its role" in client.call(send_request()).remark
    assert not change.called
    rig.machine.syncer.is_held = False
    assert (client.reply(sending).code, change.called) == (ResponseCode.SUCCESS, True)


def test_an_ended_terms_writer_stores_nothing_in_the_next(rig):
    log = rig.broker.current_term().writes().log
    demote(rig)
    promote(rig)
    with pytest.raises(StoreUnavailable):
        log.writer.append(RecordBatch([log.note(("Orders", 0), b"late")]))


def test_a_retry_that_was_reading_when_the_term_ended_changes_nothing(rig, client):
    failed = log_offset(client.send())
    client.join(group="billing")
    rig.disk.is_cold = rig.machine.readers.is_held = True
    sending_back = client.begin(requests.SendBack(failed, "billing", delay_level=-1))
    demote(rig)
    rig.machine.readers.is_held = False
    assert client.reply(sending_back).code == UNAVAILABLE
    assert "%DLQ%billing" not in rig.core.topics.by_name


def test_terms_leave_no_timer_behind(rig, client):
    client.send(DELAY="18")
    client.send(TIMER_DELAY_SEC="9999")
    counts = set()
    for _ in range(3):
        demote(rig)
        promote(rig)
        counts.add(len(rig.clock.getDelayedCalls()))
    assert len(counts) == 1


def test_what_was_delivered_beyond_a_cut_is_delivered_again(rig, client):
    client.send(b"delay", DELAY="1")
    client.send(b"timer", TIMER_DELAY_SEC="2")
    half = client.send_half(b"half")
    cut_at = rig.core.store.lookup.committed_end
    client.decide(half)
    rig.advance(30)  # so that every snapshot counts them
    client.commit(3)
    assert len(client.bodies()) == 3

    demote(rig, cut_at)
    assert (client.bodies(), client.stored_offset("Orders", 0)) == ([], 0)
    rig = rig.killed()
    rig.advance(60)
    rig.client.decide(half)
    rig.settle()
    assert sorted(rig.client.bodies()) == [b"delay", b"half", b"timer"]


def test_a_pull_that_spans_a_cut_gives_and_skips_nothing(rig, client):
    client.send(b"kept")
    cut_at = log_offset(client.send(b"cut"))
    rig.disk.is_cold = True
    pulling = client.begin(pull_request(offset=1))
    rig.machine.readers.half_step()  # it has its bytes, and has not yet been told
    cold_read = rig.machine.readers.jobs.popleft()
    demote(rig, cut_at)
    rig.machine.readers.jobs.append(cold_read)
    assert client.reply(pulling).code == UNAVAILABLE


@pytest.mark.parametrize("offset", [-1, 7, 10**9])
def test_a_log_is_cut_only_between_records(rig, client, offset):
    client.send()
    with pytest.raises(InvalidArgument, match="begins or ends"):
        demote(rig, offset)
    assert client.bodies() == [b"hello"]


def test_a_cut_reads_nothing_again_and_leaves_the_keys_before_it(rig, client, log):
    client.send_numbered(40, KEYS="key")
    cut_at = log_offset(client.send(KEYS="key"))
    client.send_numbered(300, KEYS="key")  # into a second index file
    demote(rig, cut_at)
    assert len(client.by_key("key", max_num=64)) == 40
    assert not [line for line in log.lines("warn") if "Rebuilding" in line]


def test_a_store_whose_cut_fails_serves_nothing_until_a_start_has_finished_it(rig, client):
    client.send(b"kept")
    cut_at = log_offset(client.send(b"cut"))
    rig.disk.fail("resize", "commitlog")
    with pytest.raises(StoreUnavailable, match="restart the broker"):
        demote(rig, cut_at)
    assert client.pull().code == UNAVAILABLE
    rig.stop()
    rig.disk.mend()
    with pytest.raises(StartError, match="start the broker to finish"):
        check_store(rig.disk, rig.config, lambda *_: None)
    assert rig.reopened().client.bodies() == [b"kept"]
