"""What a restored store holds, whatever its broker did during and between backups."""

import pytest

from tests.support.backups import Shelf
from tests.support.broker import ROOT, Rig, log_offset
from tests.support.popping import bodies_of
from txrocket.store.backup.restore import restore
from txrocket.store.backup.source import Source
from txrocket.wire import requests


@pytest.fixture
def shelf():
    return Shelf()


def delete_orders(rig):
    rig.client.ok(requests.DeleteTopic("Orders"))
    rig.advance(5)


@pytest.mark.parametrize("state", ["running", "stopped", "killed"])
def test_it_holds_messages_tables_and_all_that_waits(rig, client, shelf, state):
    client.create_topic("Orders", 3)
    sent = client.send_numbered(40, size=4000, KEYS="order")
    client.commit(7)
    client.send(b"timer", queue=1, TIMER_DELAY_SEC="100")
    client.send(b"delayed", queue=1, DELAY="5")
    half = client.send_half(queue=2)
    client.send_numbered(3, topic="Jobs")
    done, *in_flight = client.pop(topic="Jobs", hidden_s=50)
    client.ack(done)
    if state == "stopped":
        rig.stop()
    elif state == "killed":
        rig.advance(5)
        rig.disk = rig.disk.after_kill()

    shelf.back_up(rig, lambda: rig.advance(6) if state == "running" else None)
    new = rig.reopened(shelf.restored())

    assert new.core.store.was_clean == (state == "stopped")
    assert new.core.topics.by_name["Orders"].write_queue_nums == 3
    assert (new.client.bodies(), new.client.committed()) == (sent, 7)
    assert len(new.client.by_key("order", max_num=32)) == 32
    assert new.client.bodies(queue=1) == new.client.bodies(queue=2) == []
    assert new.client.pop(topic="Jobs") == []
    new.client.decide(half)
    new.advance(101)
    assert new.client.bodies(queue=1) == [b"delayed", b"timer"]
    assert new.client.bodies(queue=2) == [b"half"]
    assert bodies_of(new.client.pop(topic="Jobs")) == bodies_of(in_flight) == [b"1", b"2"]


def test_an_empty_store_is_backed_up_and_continued(rig, client, shelf):
    shelf.back_up(rig)
    assert rig.reopened(shelf.restored()).core.store.lookup.written_end == 0
    client.send(b"first")
    shelf.back_up(rig)
    assert rig.reopened(shelf.restored()).client.bodies() == [b"first"]


def test_it_holds_what_is_acknowledged_but_not_yet_synced(shelf):
    rig = Rig(flushDiskType="ASYNC_FLUSH")
    sent = rig.client.send_numbered(30, size=4000)
    assert rig.core.store.lookup.unsynced_bytes > 100_000
    shelf.back_up(rig)
    assert rig.reopened(shelf.restored()).client.bodies() == sent


def test_it_changes_nothing_in_the_store(rig, client, shelf):
    client.send()
    changes = []
    rig.disk.before = lambda *change: changes.append(change)
    shelf.back_up(rig)
    assert changes == []


def test_a_later_one_adds_only_what_is_new(rig, client, shelf):
    sent = client.send_numbered(40, size=4000)
    rig.advance(6)
    first = shelf.back_up(rig).manifest
    assert first.size < (first.log_end - first.log_start) / 10
    assert shelf.back_up(rig).added_bytes == 0
    sent += client.send_numbered(1, start=40)
    second, added_bytes = shelf.back_up(rig)
    assert second.log[:-1] == first.log
    assert (second.log[-1].start, added_bytes) == (first.log_end, second.log[-1].part.size)
    assert rig.reopened(shelf.restored()).client.bodies() == sent


def test_a_restored_store_continues_its_backup(rig, client, shelf):
    client.send(b"first")
    shelf.back_up(rig)
    new = rig.reopened(shelf.restored())
    new.client.send(b"second")
    shelf.back_up(new)
    assert rig.reopened(shelf.restored()).client.bodies() == [b"first", b"second"]


def test_a_queue_whose_records_have_all_expired_keeps_its_end(rig, client, shelf):
    client.send_numbered(5)
    rig.expire_old_files()
    assert client.offsets() == (5, 5)
    shelf.back_up(rig)
    new = rig.reopened(shelf.restored())
    assert (new.log_start, new.client.offsets()) == (rig.log_start, (5, 5))
    assert new.client.send().fields["queueOffset"] == "5"


def test_what_has_expired_leaves_the_backup(rig, client, shelf):
    client.send(b"timer", TIMER_DELAY_SEC="1000")
    client.send_numbered(4, size=40_000, topic="Filler")
    rig.advance(5)
    former = shelf.back_up(rig).manifest
    client.send(b"kept", queue=1)
    rig.disk.disk_usage, roomy = rig.disk.disk_usage._replace(free_bytes=1), rig.disk.disk_usage
    rig.advance(10)
    rig.disk.disk_usage = roomy
    rig.advance(10)

    manifest = shelf.back_up(rig).manifest
    assert manifest.log[0].start == rig.log_start > 0
    assert manifest.log[0] in former.log
    assert former.log[0].part.file_name not in shelf.files()
    new = rig.reopened(shelf.restored(), later_s=1000)
    assert (new.client.bodies(), new.client.bodies(queue=1)) == ([b"timer"], [b"kept"])


@pytest.mark.parametrize("pieces_before", range(3))
def test_retention_may_overtake_it(rig, client, shelf, pieces_before):
    client.send(b"timer", queue=1, TIMER_DELAY_SEC="1000")
    client.send_numbered(40, size=4000)
    shelf.at_write("log", rig.expire_old_files, pieces_before)
    assert shelf.back_up(rig).manifest.log_start == rig.log_start > 0
    new = rig.reopened(shelf.restored(), later_s=1000)
    assert new.client.offsets() == client.offsets() == (40, 40)
    assert new.client.bodies("Filler") == client.bodies("Filler") != []
    assert new.client.bodies(queue=1) == [b"timer"]


@pytest.mark.parametrize("when", ["between", "copying", "reading the tables"])
def test_a_deleted_topic_does_not_come_back(rig, client, shelf, when, monkeypatch):
    def make_anew():
        delete_orders(rig)
        client.send(b"new")

    def read_then_make_anew(source, name, read=Source._read_state):
        data = read(source, name)
        if name == "txrocketDeletedTopics.json" and next(reads) == 0:
            make_anew()
        return data

    client.create_topic("Other")
    client.ok(requests.DeleteTopic("Other"))
    client.send_numbered(40, size=4000)
    client.commit(30)
    rig.advance(5)
    if when == "between":
        shelf.back_up(rig)
        make_anew()
    elif when == "copying":
        shelf.at_write("log", make_anew, skipping=1)
    else:
        view, reads = Source.view, iter(range(100))

        def disturbed_view(source):
            monkeypatch.setattr(Source, "_read_state", read_then_make_anew)
            return view(source)

        monkeypatch.setattr(Source, "view", disturbed_view)
    shelf.back_up(rig)
    new = rig.reopened(shelf.restored())
    assert (new.client.bodies(), new.client.offsets()) == ([b"new"], (0, 1))
    assert new.client.stored_offset("Orders", 0) == 0


def test_a_delay_that_ends_meanwhile_is_delivered_once(rig, client, shelf):
    client.send(b"delayed", DELAY="2")
    shelf.at_write("log", lambda: rig.advance(30))
    shelf.back_up(rig)
    assert rig.reopened(shelf.restored(), later_s=60).client.bodies() == [b"delayed"]


def test_a_log_with_a_folder_of_its_own_is_restored_into_the_store(shelf):
    rig = Rig(storePathCommitLog="/fast/log")
    rig.client.send(b"first")
    shelf.back_up(rig)
    assert Rig(shelf.restored()).client.bodies() == [b"first"]


def test_damage_in_the_store_is_counted_and_costs_only_its_record(rig, client, shelf):
    _, middle, last = (log_offset(client.send(body)) for body in (b"one", b"two", b"three"))
    rig.disk.overwrite(ROOT / "commitlog" / f"{0:020}", middle + 4, b"junk")
    assert shelf.back_up(rig).manifest.damaged_bytes == last - middle
    restore(shelf.archive, disk := type(rig.disk)(), ROOT)
    assert set(rig.reopened(disk).client.bodies()) == {b"one", b"three"}
