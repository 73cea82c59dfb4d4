"""An operator's change of a topic or group is made whole or not at all."""

import errno
import itertools
import random

import pytest

from tests.support.broker import ROOT, Rig, send_request
from tests.support.disk import os_error
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import ResponseCode

CHANGES = {
    "delete a topic": (requests.DeleteTopic("Orders"), b""),
    "create a topic": (requests.UpdateTopic("New", 7, 7), b""),
    "change a topic": (requests.UpdateTopic("Orders", 9, 9), b""),
    "change a group": (
        requests.UpdateGroup(),
        fastjson.encode(GroupConfig("billing", broker_id=3)),
    ),
    "delete a group": (requests.DeleteGroup("billing", remove_offset=True), b""),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def used_broker(**keys):
    rig = Rig(**keys)
    rig.client.create_topic(reads=6)
    rig.client.send_numbered(3)
    rig.client.join()
    rig.client.commit(2)
    rig.advance(6)
    return rig


def state_of(rig):
    client = rig.client
    return (
        client.json(requests.GetAllTopics())["topicConfigTable"],
        client.json(requests.GetAllGroups())["subscriptionGroupTable"],
        client.stored_offset("Orders", 0),
        client.offsets(),
    )


def before_and_after(change):
    rig = used_broker()
    before = state_of(rig)
    rig.client.ok(*change)
    assert state_of(rig) != before
    return before, state_of(rig)


@each_change
def test_the_disk_may_fill_up_at_any_step(change):
    before, after = before_and_after(change)
    outcomes = set()
    for good_steps in itertools.count():
        rig, steps = used_broker(), itertools.count()

        def fill_up(operation, _, steps=steps, good_steps=good_steps):
            if operation in ("write", "create") and next(steps) >= good_steps:
                raise os_error(errno.ENOSPC)

        rig.disk.before = fill_up
        code = rig.client.call(*change).code
        expected = {ResponseCode.SUCCESS: after, ResponseCode.SERVICE_NOT_AVAILABLE: before}[code]
        assert state_of(rig) == state_of(rig.killed()) == expected
        outcomes.add(code)
        has_filled_up = next(steps) > good_steps
        rig.disk.mend()
        rig.advance(10)
        rig.client.send(queue=1, topic="Orders")
        if not has_filled_up:
            break
    assert len(outcomes) == 2


@each_change
@pytest.mark.parametrize("flush", ["SYNC_FLUSH", "ASYNC_FLUSH"])
def test_the_power_may_fail_at_any_step(change, flush):
    before, after = before_and_after(change)
    rig, chance, remains = used_broker(flushDiskType=flush), random.Random(0), []
    rig.disk.before = lambda *_: remains.append(rig.disk.after_power_cut(chance))
    rig.client.ok(*change)
    rig.disk.mend()
    states = [state_of(rig.reopened(disk)) for disk in remains]
    assert states[0] == before
    assert all(state in (before, after) for state in states)
    assert state_of(rig.after_power_cut(chance)) == after


def test_a_topic_stays_whole_if_the_note_of_its_deletion_cannot_be_synced():
    rig = used_broker()
    before = state_of(rig)
    rig.disk.fail("sync", "commitlog")
    refusal = rig.client.call(requests.DeleteTopic("Orders"))
    assert (refusal.code, state_of(rig)) == (ResponseCode.SERVICE_NOT_AVAILABLE, before)


def test_no_send_follows_the_note_of_its_topics_deletion():
    rig = used_broker()
    rig.machine.syncer.is_held = True
    rig.client.begin(requests.DeleteTopic("Orders"))
    assert "being deleted" in rig.client.call(send_request()).remark


def test_a_deletion_is_not_made_again_after_a_broker_that_keeps_no_count_of_notes():
    rig, count = used_broker(), ROOT / "config" / "txrocketTables.json"
    stale = rig.disk.read_all(count)
    rig.client.ok(requests.DeleteTopic("Orders"))
    rig.client.send(b"of the new topic")
    rig.stop()
    rig.disk.overwrite(count, 0, stale.ljust(100))
    assert rig.reopened().client.bodies() == [b"of the new topic"]


def test_a_note_does_not_expire_before_the_files_reflect_it(rig, client):
    rig.disk.fail("write", "topics.json")
    client.create_topic("Wide", 16)
    rig.expire_old_files()
    assert rig.log_start == 0
    rig.disk.mend()
    rig.expire_old_files()
    assert rig.log_start > 0
