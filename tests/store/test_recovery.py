import errno
import random

import pytest

from tests.support.broker import ROOT, Rig, log_offset, send_request
from txrocket._errors import StartError
from txrocket.store.derived import checkpoints
from txrocket.store.recovery import recover as recovery
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode
from txrocket.wire.records import decode_record

LOG = ROOT / "commitlog" / ("0" * 20)
QUEUE = ROOT / "consumequeue/Orders/0"


def by_key(rig, key):
    found = rig.machine.wait(rig.core.store.lookup.by_key("Orders", key, range(2**62), 999, 2**24))
    return [decode_record(data).body for data in found]


def send_keyed(client, count, start=0):
    sent = [b"%d" % number + b"." * 300 for number in range(start, start + count)]
    for number, body in enumerate(sent, start):
        client.send(body, KEYS=f"key{number} all")
    return sent


@pytest.mark.parametrize("end", ["restarted", "killed", "after_power_cut"])
def test_messages_keys_and_offsets_carry_on(rig, end):
    sent = []
    for seed in range(3):
        sent += send_keyed(rig.client, 90, len(sent))
        rig.advance(5)
        sent += send_keyed(rig.client, 10, len(sent))
        rig = rig.after_power_cut(random.Random(seed)) if "cut" in end else getattr(rig, end)()
        assert rig.client.bodies() == by_key(rig, "all") == sent
    assert [by_key(rig, f"key{n}") for n in (0, 95, 299)] == [[sent[n]] for n in (0, 95, 299)]


def test_what_was_never_synced_was_never_seen_and_hides_no_later_message(rig, client):
    client.create_topic()
    rig.machine.syncer.is_held = True
    for _ in range(5):
        client.begin(send_request(), b"unsynced")
    reply = client.pull()
    client.commit(int(reply.fields["nextBeginOffset"]))
    rig.advance(5)
    assert reply.body == b""
    for seed in range(10):
        client = rig.after_power_cut(random.Random(seed)).client
        sent = client.send_numbered(5)
        assert client.bodies(offset=client.committed())[-5:] == sent


def test_recovery_syncs_what_it_is_about_to_serve(rig, client):
    client.create_topic()
    rig.machine.syncer.is_held = True
    client.begin(send_request(), b"in the page cache")
    rig = rig.killed()
    assert rig.client.bodies() == [b"in the page cache"]
    for seed in range(10):
        assert rig.after_power_cut(random.Random(seed)).client.bodies() == [b"in the page cache"]


def test_a_torn_tail_is_cut_and_zeroed_so_that_it_never_returns(rig, client):
    client.send(b"safe")
    rig.machine.syncer.is_held = True
    for _ in range(3):
        client.begin(send_request(), b"x" * 2000)
    rig.disk.overwrite(LOG, 1024, bytes(512))
    rig = rig.killed()
    rig.client.send(b"y" * 2000)  # ends where the second torn record began
    assert rig.killed().client.bodies() == [b"safe", b"y" * 2000]


def test_a_sector_lost_from_the_properties_is_a_torn_tail_too(rig, client):
    client.send(b"safe")
    rig.machine.syncer.is_held = True
    client.begin(send_request(properties={"long": "v" * 2000}), b"x")
    rig.disk.overwrite(LOG, 1024, bytes(512))
    assert rig.killed().client.bodies() == [b"safe"]


def test_a_hole_in_the_properties_is_seen_without_a_checkpoint_too(rig, client):
    client.send(b"safe")
    rig.machine.syncer.is_held = True
    client.begin(send_request(properties={"long": "v" * 900}), b"x")
    rig.disk.overwrite(LOG, 1024, bytes(512))
    rig.disk.overwrite(LOG.parent.parent / "checkpoint", 0, b"\xff")
    assert rig.killed().client.bodies() == [b"safe"]


DAMAGE = {
    "size": (1, b"\x7f"),
    "magic": (5, b"\x00"),
    "queue id": (15, b"\x02"),
    "queue offset": (26, b"\x01"),
    "own offset": (35, b"\xff"),
    "body": (100, b"!"),
    "topic": (88 + 1502 + 1, b"/"),
    "a sector": (0, bytes(1024)),
}


@pytest.mark.parametrize("state", ["stopped", "killed", "rebuilt"])
@pytest.mark.parametrize("part", DAMAGE)
def test_damage_in_the_middle_costs_that_record_alone_and_is_logged(rig, client, log, part, state):
    sent = client.send_numbered(30, start=10, size=1500)
    victim = client.read_all()[12].log_offset
    if state == "killed":
        rig.advance(1)
        disk = rig.disk.after_kill()
    else:
        rig.stop()
        disk = rig.disk
    at, data = DAMAGE[part]
    disk.overwrite(LOG, victim + at, data)
    if state == "rebuilt":
        disk.remove(ROOT / "consumequeue")
    client = rig.reopened(disk).client
    assert client.send(b"next").fields["queueOffset"] == "30"
    if state == "stopped" and part in ("queue id", "topic"):  # its queue still finds it whole
        assert client.bodies() == [*sent, b"next"]
    else:
        assert client.bodies() == [*sent[:12], *sent[13:], b"next"]
        assert any(str(victim) in line or "Stepping over" in line for line in log.lines("error"))


@pytest.mark.parametrize("time_ms", [-1, 0, 2**63 - 1, -(2**63)])
def test_a_store_time_that_damage_made_absurd_does_not_stop_a_rebuild(rig, client, time_ms):
    sent = send_keyed(client, 3)
    rig.disk.overwrite(LOG, 56, time_ms.to_bytes(8, "big", signed=True))
    assert rig.killed().client.bodies() == sent


def test_damage_is_logged_once_with_its_file_and_is_not_served_by_id(rig, client, log):
    client.send(b"first")
    victim = log_offset(client.send(b"second"))
    rig.disk.overwrite(LOG, victim + 90, b"!")
    assert client.bodies() == client.bodies(group="other") == [b"first"]
    assert client.call(requests.ViewMessage(victim)).code == ResponseCode.SYSTEM_ERROR
    (line,) = log.lines("error")
    assert f"{LOG} at byte {victim}" in line


@pytest.mark.parametrize("harm", ["last file", "first file", "folder", "short", "zeroed", "all"])
def test_a_queue_with_missing_or_short_files_is_rebuilt(rig, client, harm):
    sent = client.send_numbered(100)
    rig.stop()
    first, last = QUEUE / ("0" * 20), QUEUE / f"{1600:020}"
    if harm == "short":
        rig.disk.open(last).resize(100)
    elif harm == "zeroed":
        rig.disk.overwrite(last, 0, bytes(400))
    else:
        lost = {
            "last file": last,
            "first file": first,
            "folder": QUEUE,
            "all": ROOT / "consumequeue",
        }
        rig.disk.remove(lost[harm])
    rig = rig.reopened()
    sent += rig.client.send_numbered(1, start=100)
    records = rig.restarted().client.read_all()
    assert [(record.queue_offset, record.body) for record in records] == list(enumerate(sent))


@pytest.mark.parametrize("harm", ["missing", "short", "zeroed"])
@pytest.mark.parametrize("which", [0, 1, -1])
def test_a_harmed_index_file_is_rebuilt(rig, client, harm, which):
    sent = send_keyed(client, 300)
    rig.stop()
    path = ROOT / "index" / rig.disk.names(ROOT / "index")[which]
    if harm == "missing":
        rig.disk.remove(path)
    elif harm == "short":
        rig.disk.open(path).resize(1000)
    else:
        rig.disk.overwrite(path, 0, bytes(rig.disk.size(path)))
    assert by_key(rig.reopened(), "all") == sent


def test_a_long_rebuild_saves_as_it_goes_and_survives_being_cut_short(rig, client, monkeypatch):
    monkeypatch.setattr(recovery, "_RECORDS_BETWEEN_SAVES", 40)
    sent = send_keyed(client, 150)
    rig.stop()
    for folder in ("consumequeue", "index"):
        rig.disk.remove(ROOT / folder)
    chance, images = random.Random(0), []
    rig.disk.before = lambda *_: (
        chance.random() < 0.1 and images.append(rig.disk.after_power_cut(chance))
    )
    rig.reopened()
    rig.disk.mend()
    assert len(images) > 5
    for disk in images:
        after = rig.reopened(disk)
        assert after.client.bodies() == by_key(after, "all") == sent


@pytest.mark.parametrize("copies", [[""], ["", ".bak"]])
def test_zeroed_state_files_are_named_and_skip_no_message(rig, client, log, copies):
    client.create_topic(reads=2)
    sent = client.send_numbered(110)
    client.commit(100)
    rig.stop()
    for name in ("consumerOffset", "topics", "subscriptionGroup", "txrocketCheckpoint", "txrocket"):
        for path in (ROOT / "config" / f"{name}.json{copy}" for copy in copies):
            if size := rig.disk.size(path):
                rig.disk.overwrite(path, 0, bytes(size))
    client = rig.reopened(accessMessageInMemoryMaxRatio=0).restarted().client
    assert client.bodies(offset=client.committed()) == (sent[100:] if len(copies) == 1 else sent)
    assert any("consumerOffset.json is damaged" in line for line in log.lines("warn"))


def test_one_wrong_digit_in_the_checkpoint_is_noticed(rig, client, log):
    sent = client.send_numbered(35)
    rig.stop()
    path = ROOT / "config/txrocketCheckpoint.json"
    rig.disk.overwrite(path, rig.disk.read_all(path).index(b"[0,35]"), b"[0,25]")
    assert rig.reopened().client.bodies() == sent
    assert any("checksum" in line for line in log.lines("warn"))


@pytest.mark.parametrize("lost", ["commitlog", f"commitlog/{65536:020}"])
def test_a_missing_log_stops_the_start_and_nothing_is_deleted(rig, client, lost):
    client.send_numbered(30, size=3000)
    rig.stop()
    rig.disk.remove(ROOT / lost)
    with pytest.raises(StartError, match="missing from /data/store/commitlog"):
        rig.reopened()
    assert len(rig.disk.names(QUEUE)) == 2


def test_a_log_file_lost_in_the_middle_costs_only_its_own_records(rig, client):
    client.send_numbered(60, size=3000)
    kept = [record.body for record in client.read_all() if record.log_offset // 65536 != 1]
    rig.stop()
    for lost in (f"commitlog/{65536:020}", "consumequeue"):
        rig.disk.remove(ROOT / lost)
        rig = rig.reopened()
        assert (rig.client.bodies(), rig.client.offsets()) == (kept, (0, 60))
        rig.stop()


def test_a_second_broker_is_refused_before_it_changes_anything(rig):
    changes = []
    rig.disk.before = lambda operation, path: changes.append(operation)
    with pytest.raises(StartError, match="locked by another broker"):
        rig.reopened()
    assert set(changes) <= {"sync_folder"}


def test_memory_holds_only_what_came_since_the_last_checkpoint(rig, client, monkeypatch):
    monkeypatch.setattr(checkpoints, "DUE_RECORDS", 10)
    send_keyed(client, 304)  # and the note of their topic
    queue = rig.core.store.lookup.queue("Orders", 0)
    assert queue.end - queue.saved_end == 5


def test_senders_wait_for_an_overdue_checkpoint_and_are_refused_if_it_fails(monkeypatch):
    monkeypatch.setattr(checkpoints, "DUE_RECORDS", 1)
    rig = Rig()
    rig.client.create_topic()
    rig.machine.housekeeper.is_held = True
    sent = rig.client.send_numbered(4)
    waiting = rig.client.begin(send_request(), b"fifth")
    assert rig.client.reply(waiting) is None
    rig.disk.fail("write", "consumequeue", errno.ENOSPC)
    rig.machine.housekeeper.is_held = False
    assert "No space left" in rig.client.reply(waiting).remark
    rig.disk.mend()
    rig.advance(5)
    sent += rig.client.send_numbered(1)
    assert rig.killed().client.bodies() == sent
