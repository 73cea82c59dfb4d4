"""What the store's upkeep costs must follow what changed, not how many queues there are."""

import errno
import random
from collections import Counter

import pytest

from tests.support.broker import ROOT, Rig, send_request
from tests.support.disk import os_error
from txrocket.store import retention, trash
from txrocket.store.derived import checkpoints, queue_files
from txrocket.store.derived.queues import ConsumeQueue, Queues
from txrocket.store.tools.check import check_store
from txrocket.wire import requests
from txrocket.wire.codes import ResponseCode

TRASH = ROOT / "txrocketTrash"


def send_round(rig, topics, body=b"hello"):
    """To each of four queues of so many topics, which are returned."""
    places = [(f"topic-{number}", queue) for queue in range(4) for number in range(topics)]
    sends = [rig.client.begin(send_request(*place), body) for place in places]
    assert {rig.client.reply(send).code for send in sends} == {ResponseCode.SUCCESS}
    return places


def count_operations(rig):
    counts = Counter()
    rig.disk.before = lambda operation, _: counts.update([operation])
    return counts


def checkpoint(rig):
    rig.machine.wait(rig.core.store.checkpoint())


def expect_after_power_cuts(rig, places, bodies, log):
    for seed in range(3):
        client = rig.after_power_cut(random.Random(seed)).client
        assert [client.bodies(topic=t, queue=q) for t, q in places] == [bodies] * len(places)
    assert not [line for line in log.lines("warn") if "Rebuilding" in line]


STEPS = {
    "checkpoint": checkpoint,
    "stop": Rig.stop,
    "deletion": lambda rig: rig.client.ok(requests.DeleteTopic("topic-0")),
}


@pytest.mark.parametrize("step", STEPS)
def test_ten_times_the_queues_take_no_more_syncs(step):
    def syncs(topics):
        rig = Rig(mappedFileSizeCommitLog=2**18)
        send_round(rig, topics)
        counts = count_operations(rig)
        STEPS[step](rig)
        return {operation: count for operation, count in counts.items() if "sync" in operation}

    assert syncs(100) == syncs(10)


def test_a_few_queues_do_not_sync_the_whole_file_system(rig):
    send_round(rig, 2)
    counts = count_operations(rig)
    checkpoint(rig)
    assert "sync_tree" not in counts


@pytest.mark.parametrize("has_trees", [True, False])
def test_every_queue_file_is_complete_and_durable_after_a_stop(rig, log, monkeypatch, has_trees):
    monkeypatch.setattr(checkpoints, "_QUEUES_A_TURN", 7)
    monkeypatch.setattr(queue_files, "_PARTS_A_CALL", 7)
    rig.disk.has_trees = has_trees
    send_round(rig, 10, b"first")
    checkpoint(rig)
    places = send_round(rig, 10, b"second")
    rig.stop()
    disk = rig.disk.after_power_cut(random.Random(0))
    assert not [*check_store(disk, rig.config, lambda *_: None).problems(rig.config)]
    expect_after_power_cuts(rig, places, [b"first", b"second"], log)


def test_what_a_failed_sync_lost_is_written_again(rig, log):
    send_round(rig, 10, b"first")
    rig.disk.fail("sync_tree", "consumequeue")
    rig.advance(5)
    assert "cannot be saved" in rig.core.store.trouble
    rig.disk.mend()
    places = send_round(rig, 10, b"second")
    rig.advance(5)
    assert rig.core.store.trouble is None
    expect_after_power_cuts(rig, places, [b"first", b"second"], log)


def test_a_checkpoint_and_a_deletion_visit_only_their_own_queues(rig, monkeypatch):
    send_round(rig, 50)
    checkpoint(rig)
    for walk in ("__iter__", "items", "keys", "values"):
        monkeypatch.setattr(Queues, walk, None)
    rig.client.send(b"one", topic="topic-7")
    counts = count_operations(rig)
    checkpoint(rig)
    assert counts["write"] == 3  # the queue, and both files that record a checkpoint
    rig.client.ok(requests.DeleteTopic("topic-0"))


def test_a_start_opens_no_file_of_its_own_for_each_queue(monkeypatch):
    rig = Rig()
    places = send_round(rig, 20)
    rig.stop()
    monkeypatch.setattr(ConsumeQueue, "saved_entry", None)
    assert rig.reopened().client.offsets(*places[-1]) == (0, 1)


@pytest.mark.parametrize("end", ["carry on", "kill", "power cut"])
def test_a_deletion_does_not_wait_for_a_checkpoint(rig, end):
    send_round(rig, 10, b"old")
    checkpoint(rig)
    send_round(rig, 10, b"old")
    rig.machine.housekeeper.is_held = True
    rig.advance(5)
    rig.client.ok(requests.DeleteTopic("topic-0"))
    rig.client.send(b"new", topic="topic-0")
    if end == "carry on":
        rig.machine.housekeeper.is_held = False
        rig = rig.restarted()
    else:
        rig = rig.killed() if end == "kill" else rig.after_power_cut(random.Random(0))
    found = [rig.client.offsets("topic-0", queue) for queue in (0, 1)]
    assert (found, rig.client.bodies(topic="topic-0")) == ([(0, 1), (0, 0)], [b"new"])


@pytest.fixture
def wide_rig(rig):
    rig.client.create_topic("Orders", 20)
    for queue in range(20):
        rig.client.send(b"hello", queue=queue)
    checkpoint(rig)
    return rig


def test_a_deleted_topics_files_go_a_few_at_a_time_even_after_a_restart(wide_rig, monkeypatch):
    monkeypatch.setattr(trash, "QUEUES_A_SWEEP", 3)
    counts = count_operations(wide_rig)
    wide_rig.client.ok(requests.DeleteTopic("Orders"))
    assert "Orders" not in wide_rig.disk.names(ROOT / "consumequeue")
    assert "remove" not in counts
    rig = wide_rig.restarted()
    housekeeper, counts, removals = rig.machine.housekeeper, count_operations(rig), []
    housekeeper.is_held = True
    rig.advance(10)
    while housekeeper.jobs:
        housekeeper.step()
        removals.append(counts.pop("remove", 0))
    assert max(removals) == 3 * 2  # each queue's file and folder
    assert TRASH.name not in rig.disk.names(ROOT)


@pytest.mark.parametrize("cause", [errno.EXDEV, errno.ENOSPC])
def test_queues_that_cannot_be_moved_are_removed_where_they_are(wide_rig, cause):
    def refuse_moves(operation, path):
        if operation == "rename" and path.parent == TRASH:
            raise os_error(cause)

    wide_rig.disk.before = refuse_moves
    wide_rig.client.ok(requests.DeleteTopic("Orders"))
    assert "Orders" not in wide_rig.disk.names(ROOT / "consumequeue")


def test_retention_searches_queues_in_slices_and_lists_no_folder_in_vain(rig, monkeypatch):
    monkeypatch.setattr(retention, "_QUEUES_A_SEARCH", 8)
    places, reads, listed = send_round(rig, 10), [], []
    read_parts, names = rig.disk.read_parts, rig.disk.names
    rig.disk.read_parts = lambda folder, parts: reads.append(parts) or read_parts(folder, parts)
    rig.disk.names = lambda folder: listed.append(folder) or names(folder)
    rig.expire_old_files()
    assert max(map(len, reads)) == 8
    assert sum(name.startswith("topic-") for parts in reads for name, _, _ in parts) == len(places)
    assert not [folder for folder in listed if "consumequeue" in folder.parts]
    client = rig.restarted().client
    assert {client.offsets(*place) for place in places} == {(1, 1)}


@pytest.mark.parametrize("probed", [1, 3, 128])
def test_searching_many_queues_finds_what_searching_each_does(rig, monkeypatch, probed):
    monkeypatch.setattr(queue_files, "_ENTRIES_A_PROBE", probed)
    chance, lookup = random.Random(0), rig.core.store.lookup
    for _ in range(150):
        rig.client.send(b"hello", queue=chance.choice((0, 0, 0, 1, 2)))
    checkpoint(rig)
    files = queue_files.QueueFiles(rig.disk, rig.config)
    stretches = [(queue, 2, queue.end) for queue in lookup.queues()]
    for at in range(0, lookup.written_end + 200, 200):
        assert files.find(at, stretches) == {q: q.find_saved(at, 2, q.end) for q, _, _ in stretches}


def test_more_gathers_for_many_queues_but_only_up_to_a_bound(rig, monkeypatch):
    monkeypatch.setattr(checkpoints, "_QUEUES_AN_ALLOWANCE", 1)
    send_round(rig, 16)  # which makes the topics, and notes of them
    checkpoint(rig)
    send_round(rig, 10)
    checkpoint(rig)
    monkeypatch.setattr(checkpoints, "DUE_RECORDS", 10)
    housekeeper = rig.machine.housekeeper
    housekeeper.is_held = True
    places = send_round(rig, 14)
    assert not housekeeper.jobs
    send_round(rig, 16)
    assert len(housekeeper.jobs) == 1
    assert rig.client.reply(rig.client.begin(send_request(*places[0]), b"the 121st")) is None
