"""`txrocket store check` and `repair`, on real files."""

import shutil

import pytest
from click.testing import CliRunner

from tests.store.test_format import CONF, WRITTEN_S, apache_files, assert_serves_what_apache_did
from tests.support.broker import ROOT, Rig
from txrocket.cli import logs, main
from txrocket.runtime.disk import OsDisk
from txrocket.store.log.scan import Found, LogScan
from txrocket.store.segments import Segments

FIRST = "0" * 20


@pytest.fixture(autouse=True)
def _leave_logging_alone(monkeypatch):
    monkeypatch.setattr(logs, "log_to_stderr", lambda quietly: None)


def run(*arguments):
    result = CliRunner().invoke(main, ["store", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def open_broker(root, **keys):
    return Rig(OsDisk(), storePathRootDir=root, diskMinFreeBytes=1, **keys)


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


@pytest.fixture
def records(tmp_path):
    """Those of a stopped store with three log files."""
    rig = open_broker(tmp_path, messageDelayLevel="1h")
    rig.client.send(b"waiting", "Later", DELAY="1")
    rig.client.send_numbered(50, size=3000, KEYS="key")
    rig.client.commit(7)
    records = rig.client.read_all()
    rig.stop()
    return records


def test_a_sound_store_is_left_alone(tmp_path, records):
    before = snapshot(tmp_path)
    for command in ("check", "repair"):
        code, output = run(command, tmp_path)
        assert (code, output.splitlines()[-1]) == (0, "53 good records, no problems")
    assert snapshot(tmp_path) == before


def test_a_killed_store_has_no_problem(tmp_path):
    rig = open_broker(tmp_path / "live")
    rig.client.send_numbered(30, KEYS="key")
    rig.advance(5)
    rig.client.send_numbered(30, KEYS="key")
    shutil.copytree(tmp_path / "live", tmp_path / "killed")
    code, output = run("check", tmp_path / "killed")
    assert (code, "not stopped cleanly" in output) == (0, True)


@pytest.mark.parametrize("victims", [[5], [5, 6], [19], [20], [49], [3, 30]], ids=str)
def test_damage_is_found_and_replaced_by_a_record_of_its_size(tmp_path, records, victims):
    log = Segments(OsDisk(), tmp_path / "commitlog", 65536)
    for victim in victims:
        offset = records[victim].log_offset
        overwrite(log.path(log.base_of(offset)), offset % 65536 + 2, b"scribble")
    before = snapshot(tmp_path)
    code, output = run("check", tmp_path)
    offset = records[victims[0]].log_offset
    assert (code, snapshot(tmp_path)) == (1, before)
    assert f"{log.path(log.base_of(offset))} at byte {offset % 65536}: " in output

    assert run("repair", tmp_path)[0] == run("check", tmp_path)[0] == 0
    assert all(isinstance(item, Found) for item in LogScan(log, 0, 0, holes_end_log=False))
    (copies,) = tmp_path.glob("repair-*")
    assert (copies / "commitlog" / f"{offset:020}").read_bytes()[2:10] == b"scribble"
    rig = open_broker(tmp_path, messageDelayLevel="1h")
    assert rig.client.read_all() == [r for r in records if r.queue_offset not in victims]
    assert (rig.client.offsets(), rig.client.committed()) == ((0, 50), 7)
    rig.advance(60)
    assert rig.client.bodies("Later") == []  # its hour was not forgotten


HARM = {
    "queue entry": lambda root: overwrite(root / "consumequeue/Orders/0" / FIRST, 47, b"\xff"),
    "tag hash": lambda root: overwrite(root / "consumequeue/Orders/0" / FIRST, 59, b"\xff"),
    "queue folder": lambda root: shutil.rmtree(root / "consumequeue/Orders"),
    "index entry": lambda root: overwrite(
        next((root / "index").iterdir()), 40 + 256 + 119, b"\x7f"
    ),
    "index slots": lambda root: overwrite(next((root / "index").iterdir()), 40, bytes(256)),
    "index folder": lambda root: shutil.rmtree(root / "index"),
    "offsets": lambda root: overwrite(root / "config/consumerOffset.json", 0, bytes(9)),
    "checkpoint": lambda root: overwrite(root / "config/txrocketCheckpoint.json", 0, bytes(9)),
    "tail": lambda root: overwrite(root / "commitlog" / f"{131072:020}", _end(root), b"torn"),
}


def _end(root):
    scan = LogScan(Segments(OsDisk(), root / "commitlog", 65536), 0, 0, holes_end_log=False)
    list(scan)
    return scan.position % 65536


@pytest.mark.parametrize("harm", HARM)
def test_other_harm_is_found_and_mended_without_loss(tmp_path, records, harm):
    HARM[harm](tmp_path)
    assert [run(command, tmp_path)[0] for command in ("check", "repair", "check")] == [1, 0, 0]
    client = open_broker(tmp_path).client
    assert client.read_all(tags="*") == client.by_key("key", max_num=64) == records
    assert client.committed() == 7


def test_the_newest_log_file_can_be_given_up_without_reusing_offsets(tmp_path, records):
    (tmp_path / "commitlog" / f"{131072:020}").unlink()
    assert [run(command, tmp_path)[0] for command in ("check", "repair", "check")] == [1, 0, 0]
    client = open_broker(tmp_path).client
    assert client.read_all() == [record for record in records if record.log_offset < 131072]
    assert client.send().fields["queueOffset"] == "50"


def test_apaches_store_is_checked_and_repaired_with_its_conf(tmp_path):
    root, conf = tmp_path / "store", tmp_path / "broker.conf"
    conf.write_text("".join(f"{key}={value}\n" for key, value in CONF.items()))
    for path, content in apache_files().items():
        (target := root / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    assert "maxHashSlotNum" in run("check", root)[1]
    assert run("check", root, "-c", conf)[0] == 0
    overwrite(root / "consumequeue/orders/1" / FIRST, 47, b"\xff")
    damaged = (root / "consumequeue/orders/1" / FIRST).read_bytes()
    assert run("check", root, "-c", conf)[0] == 1
    assert run("repair", tmp_path, "-c", conf)[0] == run("check", root)[0] == 0
    (copies,) = root.glob("repair-*")
    assert (copies / "consumequeue/orders/1" / FIRST).read_bytes() == damaged
    assert_serves_what_apache_did(open_broker(root, now_s=WRITTEN_S, **CONF))


@pytest.mark.parametrize("command", ["check", "repair"])
def test_what_cannot_be_worked_on_is_one_line_and_status_2(tmp_path, records, command):
    def complaint(root):
        code, output = run(command, root)
        assert code == 2
        return output.splitlines()[-1]

    assert "is not a store" in complaint(tmp_path / "nowhere")
    rig = open_broker(tmp_path)
    assert "locked by another broker" in complaint(tmp_path)
    rig.stop()
    shutil.rmtree(tmp_path / "commitlog")
    assert "is it mounted?" in complaint(tmp_path)
    assert (tmp_path / "consumequeue/Orders").is_dir()
