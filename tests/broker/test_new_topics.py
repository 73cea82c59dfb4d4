"""A new topic is one note in the log, and topics.json follows."""

import errno
import random

import pytest

from tests.support.broker import ROOT, Rig, send_request
from tests.support.disk import os_error
from tests.support.network import Pair
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import GroupConfig, TopicConfig, TopicTable
from txrocket.wire.codes import ResponseCode

SEND = send_request("New", default_topic_queue_nums=7)
NEW = TopicConfig("New", 7, 7)
CREATIONS = {
    "UpdateTopic": lambda client, name: client.create_topic(name),
    "a send": lambda client, name: client.send(topic=name),
    "UpdateGroup": lambda client, name: client.ok(
        requests.UpdateGroup(), fastjson.encode(GroupConfig(name))
    ),
    "a heartbeat": lambda client, name: client.join(name),
}


def with_stale_file(**keys):
    rig = Rig(**keys)
    rig.machine.saver.is_held = True
    return rig


def topic_in(rig):
    return rig.core.topics.by_name.get("New")


@pytest.mark.parametrize("create", CREATIONS.values(), ids=CREATIONS)
def test_creating_many_rewrites_no_file_for_each(create):
    rig, rewrites = Rig(), []
    rig.disk.before = lambda operation, path: operation == "write" and rewrites.append(path.name)
    for number in range(200):
        create(rig.client, f"name-{number}")
    rig.advance(0.1)
    assert 0 < len([name for name in rewrites if name.endswith(".json.tmp")]) <= 4
    files = (ROOT / "config" / name for name in ("topics.json", "subscriptionGroup.json"))
    assert any(b"name-199" in rig.disk.read_all(file) for file in files if rig.disk.size(file))


@pytest.mark.parametrize("flush", ["SYNC_FLUSH", "ASYNC_FLUSH"])
@pytest.mark.parametrize("seed", range(4))
def test_an_acknowledged_topic_keeps_its_settings_without_the_file(flush, seed):
    rig = with_stale_file(flushDiskType=flush)
    rig.client.ok(SEND)
    assert topic_in(rig.killed()) == topic_in(rig.after_power_cut(random.Random(seed))) == NEW


@pytest.mark.parametrize("has_queue_of_notes", [False, True])
def test_and_its_messages_even_if_the_checkpoint_is_lost(has_queue_of_notes):
    rig = with_stale_file()
    rig.client.ok(SEND, b"first")
    if has_queue_of_notes:
        rig.machine.wait(rig.core.store.checkpoint())
    disk = rig.disk.after_kill()
    for path in ("config/txrocketCheckpoint.json", "consumequeue/New"):
        disk.remove(ROOT / path)
    after = rig.reopened(disk)
    assert (topic_in(after), after.client.bodies("New")) == (NEW, [b"first"])


def test_a_stop_leaves_the_file_complete(rig, client):
    client.ok(SEND)
    rig.stop()
    saved = fastjson.decode(rig.disk.read_all(ROOT / "config/topics.json"), TopicTable)
    assert saved.topics["New"] == NEW


def test_a_note_that_could_not_be_written_comes_with_the_next_send():
    def fill_up(operation, _):
        if operation == "write":
            raise os_error(errno.ENOSPC)

    rig = with_stale_file()
    rig.disk.before = fill_up
    assert rig.client.call(SEND).code == ResponseCode.SERVICE_NOT_AVAILABLE
    rig.disk.mend()
    rig.client.send(topic="New")
    assert topic_in(rig.killed()) == NEW


@pytest.mark.parametrize("name", ["New", "Other"])
def test_an_operators_note_that_is_being_synced_is_not_lost_behind_a_sends(name):
    rig = Rig()
    rig.machine.syncer.is_held = True
    updating = rig.client.begin(requests.UpdateTopic(name, 9, 9))
    rig.client.begin(SEND)
    rig.machine.wait(rig.core.changes.save())
    rig.machine.saver.is_held = True
    rig.machine.syncer.is_held = False
    assert rig.client.reply(updating).code == ResponseCode.SUCCESS
    assert rig.killed().core.topics.by_name[name] == rig.core.topics.by_name[name]
    assert rig.core.topics.by_name[name].write_queue_nums == 9
    assert rig.core.changes.applied_end == 2


def test_a_slave_has_the_true_settings_with_the_first_message():
    pair = Pair()
    assert pair.send(SEND).code == ResponseCode.SUCCESS
    assert topic_in(pair.slave) == NEW
