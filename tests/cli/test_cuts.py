"""`txrocket store cuts`, on what a deposed master really cut."""

import json

import pytest

from tests.support.broker import ROOT, send_request
from tests.support.command import complaint, run, value
from tests.support.world.scenes import started, store_unconfirmed


@pytest.fixture
def cut_file(tmp_path):
    world, master, *_ = started(minInSyncReplicas=2)
    store_unconfirmed(world, master, b"plain\x1b")
    master.client.begin(send_request(properties={"DELAY": "3"}), b"later")
    master.client.begin(send_request(properties={"TRAN_MSG": "true"}, sys_flag=4), b"half")
    world.advance(10)
    world.network.heal()
    world.settle()
    (name,) = master.disk.names(folder := ROOT / "txrocketCuts")
    for made in ("commitlog", folder.name):
        (tmp_path / made).mkdir()
    (path := tmp_path / folder.name / name).write_bytes(master.disk.read_all(folder / name))
    return path


def test_it_shows_each_message_with_its_topic(cut_file, tmp_path):
    ran = run("store cuts", str(tmp_path))
    shown = [(line.partition(" 20")[0], line.split()[-1]) for line in ran.out.splitlines()]
    assert shown == [
        ("Orders", "plain\\x1b"),
        ("Orders (delayed)", "later"),
        ("Orders (in a transaction)", "half"),
    ]
    assert (ran.status, "stored in epoch 1" in ran.err, "3 messages" in ran.err) == (0, True, True)


def test_its_json_can_be_imported_and_commits_no_transaction(cut_file, tmp_path, rocketmq):
    ran = run("store cuts --json", str(tmp_path))
    assert "Left out: 1 half message" in ran.err
    (lines := tmp_path / "cut.jsonl").write_text(ran.out)
    value("topic create Orders")
    value("import", str(lines))
    ids = {json.loads(line)["message_id"] for line in ran.out.splitlines()}
    found = rocketmq.messages("Orders")
    assert ([m.body for m in found], {m.message_id for m in found}) == (
        [b"plain\x1b", b"later"],
        ids,
    )


def test_a_damaged_file_is_shown_as_far_as_it_goes(cut_file, tmp_path):
    cut_file.write_bytes(cut_file.read_bytes().replace(b"later", b"LATER"))
    ran = run("store cuts", str(tmp_path))
    assert (ran.status, len(ran.out.splitlines()), "is damaged" in ran.err) == (1, 1, True)


def test_no_cuts_and_no_store(tmp_path):
    assert "is not a store" in complaint("store cuts", str(tmp_path), status=2)
    (tmp_path / "store" / "commitlog").mkdir(parents=True)
    assert run("store cuts", str(tmp_path)) == (0, "", "Nothing has been cut.\n")
